"""Attention's backward for sm_90a, with five products in each step.

A persistent block keeps a tile of keys and values in shared memory, and streams the queries that
see them. Each of two warpgroups has 64 of the keys. It computes the scores transposed, so that the
weights and their gradients are left operands in its registers, where `dk` and `dv` stay too.

Each step also gives a part of `dq`, which spare warps add to `f32` sums in global memory. To make
those repeatable, the tiles of keys take turns, in ascending order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import f32, i32, u32
from kaio.ops._attention._backward._statistics import DELTA, SHIFT

KEYS, _OWN = 128, 64
_THREADS, _WARPS, _ADDERS = 256, 8, 3
#: A step's part of `dq` has a row for each consumer thread, with its registers in their order.
PART = (_THREADS, 32)


class Config(NamedTuple):
    #: The larger head size, rounded up to 64 or 128.
    dim: int
    causal: bool
    #: The parts of `dq` are added in a fixed order.
    ordered: bool
    order: str = "early"
    rotated: bool = True
    registers: tuple[int, int] = (24, 240)
    stages: int = 2

    @property
    def rows(self) -> int:
        """The queries of a step. Each warpgroup then has 64 by 64 elements of their `dq`."""
        return 2 * _OWN * _OWN // self.dim


class Task(NamedTuple):
    """A tile of keys. Its steps go from the last queries back, and through a group's heads."""

    batch: Any
    key_head: Any
    tile: Any
    steps: Any


class Block:
    """A block's shared memory and barriers, and the work of its spare warps."""

    def __init__(self, config: Config, q: Any, k: Any) -> None:
        self.config, dim, rows, stages = config, config.dim, config.rows, config.stages
        self.q, self.k = q, k
        self.group = u32(q.shape[1]) // u32(k.shape[1])
        self.query_tiles = i32(kaio.cdiv(q.shape[2], rows))
        #: Under a causal mask, query `i` sees the keys up to `i + offset`.
        self.offset = i32(k.shape[2]) - i32(q.shape[2])

        tasks, task_ring = kaio.shared(i32, (2, 4)), kaio.pipeline(2, consumers=_WARPS + _ADDERS)
        self.tasks, self.task_ring = tasks, task_ring
        keys, values = kaio.tile(q.dtype, (KEYS, dim)), kaio.tile(q.dtype, (KEYS, dim))
        key_ring = kaio.pipeline(1, consumers=_WARPS)
        self.keys, self.values, self.key_ring = keys, values, key_ring
        queries = kaio.tile(q.dtype, (stages, rows, dim))
        grads = kaio.tile(q.dtype, (stages, rows, dim))
        statistics = kaio.tile(f32, (stages, 8, rows))  # a copy has at least 8 rows
        ring = kaio.pipeline(stages, consumers=_WARPS)
        self.queries, self.grads, self.statistics, self.ring = queries, grads, statistics, ring
        part = kaio.tile(f32, PART)
        # A waiter must see every phase of an mbarrier, so each adder has one of its own.
        part_full, part_free = kaio.mbarrier(_THREADS, count=_ADDERS), kaio.mbarrier()
        self.part, self.part_full, self.part_free = part, part_full, part_free

    def _task(self, ticket: Any, band: Any) -> Task:
        """Return the task with this number. It has no steps if all have been handed out.

        A band of heads takes its first tiles of keys, then its second, and so on. So long tasks
        start first, and a task starts well after the one whose turn comes before its own.
        """
        heads, tiles = u32(self.k.shape[1]), u32(kaio.cdiv(self.k.shape[2], KEYS))
        matrices = u32(self.k.shape[0]) * heads
        first = min(ticket // (band * tiles), matrices // band - 1) * band
        width = band if first + 2 * band <= matrices else matrices - first
        tile, matrix = divmod(ticket - first * tiles, width)
        count = self.query_tiles
        if self.config.causal and tile > 0:  # the first also writes the queries that see no key
            count -= max(i32(tile) * KEYS - self.offset, 0) // self.config.rows
        steps = count * i32(self.group) if tile < tiles else 0
        return Task(*map(i32, (*divmod(first + matrix, heads), tile, steps)))

    def _place(self, task: Task, step: Any) -> tuple[Any, Any]:
        """Return the head of a step, and its tile of queries."""
        back, member = divmod(u32(step), self.group)
        return task.key_head * i32(self.group) + i32(member), self.query_tiles - 1 - i32(back)

    def produce(self, v: Any, grad: Any, statistics: Any, counters: Any, band: Any) -> None:
        """In one thread, take tasks, announce them to the block, and load their tiles.

        Tasks are numbered as they are taken, so a turn only ever waits for a running block.
        """
        while True:
            task = self._task(u32(kaio.atomic.add(counters, 0, 1)), u32(band))
            stage = self.task_ring.acquire()
            self.tasks.store((stage, 0), [*task])
            self.task_ring.full[stage].arrive()
            if task.steps == 0:
                break
            for step in kaio.range(task.steps, unroll=False):
                head, tile = self._place(task, step)
                stage = self.ring.acquire(2 * self.queries[0].nbytes + self.statistics[0].nbytes)
                at, full = (task.batch, head, tile * self.config.rows, 0), self.ring.full[stage]
                kaio.tma.load(self.queries[stage], self.q, at, full)
                kaio.tma.load(self.statistics[stage], statistics, (*at[:2], 0, at[2]), full)
                kaio.tma.load(self.grads[stage], grad, at, full)
                if step == 0:  # the last task holds its keys for longer than its queries
                    full = self.key_ring.full[self.key_ring.acquire(2 * self.keys.nbytes)]
                    at = task.batch, task.key_head, task.tile * KEYS, 0
                    kaio.tma.load(self.keys, self.k, at, full, evict="first")
                    kaio.tma.load(self.values, v, at, full, evict="first")

    def next_task(self) -> Task:
        stage = self.task_ring.wait()
        task = Task(*[kaio.warp.shuffle(each, 0) for each in self.tasks.load((stage, 0), 4)])
        self.task_ring.release()
        return task

    def add_parts(self, adder: Any, sums: Any, counters: Any) -> None:
        """In one warp, add every third step's part to its sums.

        Waiting for a turn, adding, and passing the turn on take longer together than a step does.
        """
        step, phase = i32(adder), i32(0)
        while True:
            task = self.next_task()
            if task.steps == 0:
                break
            while step < task.steps:
                head, tile = self._place(task, step)
                slot = (task.batch * i32(self.q.shape[1]) + head) * self.query_tiles + tile
                if kaio.warp.elect():
                    self._add_part(self.part_full[adder], phase, sums, counters, slot, task.tile)
                kaio.warp.sync()
                step, phase = step + _ADDERS, phase ^ 1
            step -= task.steps

    def _add_part(
        self, full: Any, phase: Any, sums: Any, counters: Any, slot: Any, turn: Any
    ) -> None:
        ordered, counter = self.config.ordered, u32(slot) + 1
        if ordered:
            while kaio.atomic.load(counters, counter, order="acquire") != turn:
                pass
            kaio.asm("fence.proxy.async.global")
        full.wait(phase)
        if ordered and turn == 0:
            kaio.tma.store(sums, (slot, 0, 0), self.part)
        else:
            kaio.tma.store(sums, (slot, 0, 0), self.part, reduce="add")
        kaio.tma.wait_stores()
        self.part_free.arrive()
        if ordered:
            kaio.tma.wait_stores(written=True)
            kaio.asm("fence.proxy.async.global")
            kaio.atomic.store(counters, counter, turn + 1, order="release")


class Consumer:
    """A warpgroup that has 64 keys of each task."""

    def __init__(self, block: Block, index: Any, scale: Any) -> None:
        config, dtype = block.config, block.q.dtype
        self.block, self.index, self.top, self.scale = block, index, index * _OWN, scale
        # The warpgroups exchange the scores' gradients, since `dq` needs those of all the keys.
        exchange = kaio.tile(dtype, (2, KEYS, config.rows))
        results = kaio.tile(dtype, (2, _OWN, _OWN))
        self.exchange, self.buffer = exchange, results[index]
        #: How many parts have been handed over, and which adder takes the next.
        self.count, self.adder = i32(0), i32(0)

    def run(self, dk: Any, dv: Any) -> None:
        while True:
            task = self.block.next_task()
            if task.steps == 0:
                break
            self.work(task, dk, dv)
        if kaio.warpgroup.elect():
            kaio.tma.wait_stores()

    def work(self, task: Task, dk: Any, dv: Any) -> None:
        """Each product starts before the last one's result is used, so that one is always running."""
        block, config = self.block, self.block.config
        keys, values = (each[self.top : self.top + _OWN] for each in (block.keys, block.values))
        key_sums, value_sums = (kaio.wgmma.accumulator(f32, (_OWN, config.dim)) for _ in range(2))
        scores, slopes = (kaio.wgmma.accumulator(f32, (_OWN, config.rows)) for _ in range(2))
        part = kaio.wgmma.accumulator(f32, (_OWN, _OWN))
        first_key = task.tile * KEYS + self.top
        unmasked = self._unmasked_steps(task, first_key)

        def start_scores() -> Any:
            stage = block.ring.wait()
            scores.multiply(keys, block.queries[stage].T, add=False)
            return stage

        def take_step(step: Any, stage: Any) -> None:
            slopes.multiply(values, block.grads[stage].T, add=False)
            if not config.rotated:
                kaio.wgmma.wait(1)
            weights = scores.read()
            columns = weights.indices()[1]
            shifts = columns.load_like(block.statistics[stage], (SHIFT, 0))
            weights = weights.map(lambda s, shift: kaio.fast.exp2(s * self.scale - shift), shifts)
            if step >= unmasked:
                weights = self._masked(weights, task, first_key, step)
            if config.order != "late":
                rounded = weights.astype(keys.dtype)
                value_sums.multiply(rounded, block.grads[stage])
            if config.order == "packed":
                weights = rounded.astype(f32)
            deltas = columns.load_like(block.statistics[stage], (DELTA, 0))
            kaio.wgmma.wait(0 if config.order == "late" else 1)
            ds = (weights * (slopes.read() - deltas)).astype(keys.dtype)
            if config.order == "late":
                value_sums.multiply(weights.astype(keys.dtype), block.grads[stage])
            exchanged = self.exchange[self.count & 1]
            ds.store(exchanged[self.top : self.top + _OWN])
            key_sums.multiply(ds, block.queries[stage])
            kaio.tma.fence()
            kaio.warpgroup.barrier(pair=True)
            if config.rows == _OWN:
                part.multiply(exchanged.T, block.keys[:, self.top : self.top + _OWN], add=False)
            else:
                part.multiply(exchanged[:, self.top : self.top + _OWN].T, block.keys, add=False)
            kaio.wgmma.wait(1)
            block.ring.release()

        block.key_ring.wait()
        if config.rotated:
            stage = start_scores()
            kaio.wgmma.wait()
            for step in kaio.range(task.steps - 1, unroll=False):
                take_step(step, stage)
                stage = start_scores()
                kaio.wgmma.wait(1)
                self._hand_over(part.read())
                kaio.wgmma.wait()
            take_step(task.steps - 1, stage)
            kaio.wgmma.wait()
            block.key_ring.release()
            self._hand_over(part.read())
        else:
            for step in kaio.range(task.steps, unroll=False):
                take_step(step, start_scores())
                kaio.wgmma.wait()
                self._hand_over(part.read())
            block.key_ring.release()
        at = task.batch, task.key_head, first_key
        self._write(value_sums.read(), dv, at)
        self._write(key_sums.read() * (self.scale * math.log(2)), dk, at)

    def _unmasked_steps(self, task: Task, first_key: Any) -> Any:
        block = self.block
        if not block.config.causal:
            return task.steps if first_key + _OWN <= i32(block.k.shape[2]) else 0
        masked = kaio.cdiv(max(first_key + _OWN - 1 - block.offset, 0), block.config.rows)
        return (block.query_tiles - masked) * i32(block.group)

    def _masked(self, weights: Any, task: Task, first_key: Any, step: Any) -> Any:
        """Keys past the end are masked too, since the weight of their score of 0 can overflow."""
        block, (keys, queries) = self.block, weights.indices()
        if not block.config.causal:
            return np.where(keys < i32(block.k.shape[2]) - first_key, weights, 0)
        first_query = block._place(task, step)[1] * block.config.rows
        return np.where(keys + (first_key - first_query - block.offset) <= queries, weights, 0)

    def _hand_over(self, part: Any) -> None:
        block, first = self.block, self.index * (_THREADS // 2)
        block.part_free.wait(self.count + 1 & 1)
        by_thread = part.reshape(4, 2, 8, 8, 4, 2).transpose(0, 2, 4, 3, 1, 5).reshape(-1, PART[1])
        by_thread.store(block.part[first : first + _THREADS // 2])
        kaio.tma.fence()
        block.part_full[self.adder].arrive()
        self.count, self.adder = self.count + 1, 0 if self.adder == _ADDERS - 1 else self.adder + 1

    def _write(self, result: Any, out: Any, at: tuple[Any, ...]) -> None:
        is_leader = kaio.warpgroup.elect()
        for left in kaio.unroll(range(0, result.shape[1], _OWN)):
            if is_leader:
                kaio.tma.wait_stores()
            kaio.warpgroup.barrier()
            result[:, left : left + _OWN].store(self.buffer)
            kaio.tma.fence()
            kaio.warpgroup.barrier()
            if is_leader:
                kaio.tma.store(out, (*at, left), self.buffer)


@functools.lru_cache(64)
def kernel(config: Config) -> Any:
    @kaio.kernel(block=_THREADS + 128, any_size=True)
    def attention_backward_hopper(
        q: Any,
        k: Any,
        v: Any,
        grad: Any,
        statistics: Any,
        sums: Any,
        dk: Any,
        dv: Any,
        counters: Any,
        scale: f32,
        band: i32,
    ) -> None:
        """`counters` starts as zeros: the next task, and then the turn of each of the `sums`."""
        block, role = Block(config, q, k), kaio.warpgroup.index()
        if role == 2:
            kaio.warpgroup.set_registers(config.registers[0])
            warp = kaio.warp.index() - _WARPS
            if warp < _ADDERS:
                block.add_parts(warp, sums, counters)
            elif kaio.warp.elect():
                block.produce(v, grad, statistics, counters, band)
        else:
            kaio.warpgroup.set_registers(config.registers[1])
            Consumer(block, role, scale).run(dk, dv)

    return attention_backward_hopper


@functools.lru_cache(2)
def finishing_kernel(dim: int) -> Any:
    rows = 2 * _OWN * _OWN // dim

    @kaio.kernel(block=_THREADS, any_size=True)
    def attention_backward_finish(sums: Any, dq: Any, scale: f32) -> None:
        """Scale and round one slot of the sums, and put its elements back in order."""
        slot = kaio.grid_dim.x - 1 - kaio.block_idx.x  # the last slots are still in L2
        rest, tile = divmod(u32(slot), u32(kaio.cdiv(dq.shape[2], rows)))
        by_thread = kaio.block.load(sums, (slot, 0, 0), PART) * (scale * math.log(2))
        halves = by_thread.astype(dq.dtype).reshape(2, 4, 8, 4, 8, 2, 2)
        order = (1, 5, 2, 0, 4, 3, 6) if rows == _OWN else (0, 1, 5, 2, 4, 3, 6)
        at = (*divmod(rest, u32(dq.shape[1])), i32(tile) * rows, 0)
        halves.transpose(order).reshape(rows, dim).store(dq, at)

    return attention_backward_finish
