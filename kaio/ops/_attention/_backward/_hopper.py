"""Attention's backward for sm_90a, with five products in each step.

A persistent block keeps a tile of keys and values in shared memory, and streams the queries that
see them. Each of two warpgroups has 64 of the keys. It computes the scores transposed, so that the
weights and their gradients are left operands in its registers, where `dk` and `dv` stay too.
It starts a product before it works on the result of the one before, so the tensor cores keep busy.

Each step also gives a part of `dq`, which spare warps add to `f32` sums in global memory. To make
those repeatable, the tiles of keys take turns, in ascending order. Under a window or a mask, a
list says which tiles of queries each takes, and when its turn comes.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import f32, i32, u32
from kaio.ops._attention._backward._statistics import DELTA, SHIFT
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._scoring import Positions, Scoring
from kaio.ops._attention._sequences import Sequences
from kaio.ops._attention._sparsity import Steps

KEYS, _OWN, _WARPGROUP = 128, 64, 128
#: The threads and warps of both consumers, and the spare warps that add parts of `dq`.
_THREADS, _WARPS, _ADDERS = 2 * _WARPGROUP, 8, 3
_STAGES = 2
#: A step's part of `dq` has a row for each consumer thread, with its registers in their order.
PART = (_THREADS, _OWN * _OWN // _WARPGROUP)
#: The rows of 64 by 64 sums are warps, registers and lanes, and their columns are registers, lanes
#: and registers. `_BY_THREAD` puts the warps and lanes first.
_FACTORS, _BY_THREAD = (4, 2, 8, 8, 4, 2), (0, 2, 4, 3, 1, 5)


class Config(NamedTuple):
    #: The larger head size, rounded up to 64 or 128.
    dim: int
    #: The parts of `dq` are added in a fixed order.
    ordered: bool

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

    def __init__(self, config: Config, sequences: Sequences, q: Any, k: Any, dk: Any) -> None:
        self.config, dim, rows = config, config.dim, config.rows
        self.q, self.k, self.sequences, self.lists = q, k, sequences, sequences.extras.steps
        #: `dk` may have several heads for each of `k`, which share out its group of query heads.
        self.heads, self.group = u32(dk.shape[1]), u32(q.shape[1]) // u32(dk.shape[1])
        self.query_tiles = i32(kaio.cdiv(q.shape[2], rows))
        #: Under a causal mask, query `i` sees the keys up to `i + offset`.
        self.offset = i32(k.shape[2]) - i32(q.shape[2])

        tasks, task_ring = kaio.shared(i32, (2, 4)), kaio.pipeline(2, consumers=_WARPS + _ADDERS)
        self.tasks, self.task_ring = tasks, task_ring
        keys, values = kaio.tile(q.dtype, (KEYS, dim)), kaio.tile(q.dtype, (KEYS, dim))
        key_ring = kaio.pipeline(1, consumers=_WARPS)
        self.keys, self.values, self.key_ring = keys, values, key_ring
        queries = kaio.tile(q.dtype, (_STAGES, rows, dim))
        grads = kaio.tile(q.dtype, (_STAGES, rows, dim))
        statistics = kaio.tile(f32, (_STAGES, 8, rows))  # a copy has at least 8 rows
        ring = kaio.pipeline(_STAGES, consumers=_WARPS)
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
        heads, tiles = self.heads, u32(kaio.cdiv(self.k.shape[2], KEYS))
        matrices = u32(self.k.shape[0]) * heads
        first = min(ticket // (band * tiles), matrices // band - 1) * band
        width = band if first + 2 * band <= matrices else matrices - first
        tile, matrix = divmod(ticket - first * tiles, width)
        count = self.query_tiles
        at = *divmod(first + matrix, heads), tile
        if self.lists is not None:
            count = Steps(self.lists[at]).count if tile < tiles else 0
        elif self.sequences.form.causal and tile > 0:
            # The first tile also writes the queries that see no key.
            count -= max(i32(tile) * KEYS - self.offset, 0) // self.config.rows
        return Task(*map(i32, (*at, count * i32(self.group) if tile < tiles else 0)))

    def listed(self, task: Task, step: Any) -> tuple[Steps, Any]:
        """Return a task's list, and a step's place in it."""
        steps = Steps(self.lists[u32(task.batch), u32(task.key_head), u32(task.tile)])
        return steps, u32(task.steps - 1 - step) // self.group

    def place(self, task: Task, step: Any) -> tuple[Any, Any]:
        """Return the head of a step, and its tile of queries."""
        back, member = divmod(u32(step), self.group)
        head = task.key_head * i32(self.group) + i32(member)
        if self.lists is None:
            return head, self.query_tiles - 1 - i32(back)
        return head, Steps.tile(*self.listed(task, step))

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
                head, tile = self.place(task, step)
                stage = self.ring.acquire(2 * self.queries[0].nbytes + self.statistics[0].nbytes)
                at, full = (task.batch, head, tile * self.config.rows, 0), self.ring.full[stage]
                kaio.tma.load(self.queries[stage], self.q, at, full)
                kaio.tma.load(self.statistics[stage], statistics, (*at[:2], 0, at[2]), full)
                kaio.tma.load(self.grads[stage], grad, at, full)
                if step == 0:  # the task before frees a stage sooner than it frees its keys
                    full = self.key_ring.full[self.key_ring.acquire(2 * self.keys.nbytes)]
                    key_head = u32(task.key_head) // (self.heads // u32(self.k.shape[1]))
                    at = task.batch, key_head, task.tile * KEYS, 0
                    kaio.tma.load(self.keys, self.k, at, full, evict="first")
                    kaio.tma.load(self.values, v, at, full, evict="first")

    def next_task(self) -> Task:
        """In a whole warp, get the next task. The shuffle tells ptxas that the lanes agree."""
        stage = self.task_ring.wait()
        task = Task(*[kaio.warp.shuffle(each, 0) for each in self.tasks.load((stage, 0), 4)])
        self.task_ring.release()
        return task

    def add_parts(self, adder: Any, sums: Any, counters: Any) -> None:
        """In one warp, add every third step's part to its sums.

        Waiting for a turn, adding, and passing the turn on take longer together than a step does.
        """
        step, phase = i32(adder), i32(0)
        while (task := self.next_task()).steps > 0:
            while step < task.steps:
                head, tile = self.place(task, step)
                slot = (task.batch * i32(self.q.shape[1]) + head) * self.query_tiles + tile
                turn = task.tile if self.lists is None else Steps.turn(*self.listed(task, step))
                if kaio.warp.elect():
                    full, turns = self.part_full[adder], (turn, task.tile + 1)
                    self._add_part(full, phase, sums, counters, slot, turns)
                kaio.warp.sync()
                step, phase = step + _ADDERS, phase ^ 1
            step -= task.steps

    def _add_part(
        self, full: Any, phase: Any, sums: Any, counters: Any, slot: Any, turns: Any
    ) -> None:
        """`turns` has the counter's value when this part's turn comes, and when it is over."""
        ordered, counter, (turn, following) = self.config.ordered, u32(slot) + 1, turns
        if self.lists is not None and turn < 0:  # the step only stands in for an empty list
            full.wait(phase)
            return self.part_free.arrive()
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
            kaio.atomic.store(counters, counter, following, order="release")


class Consumer:
    """A warpgroup that has 64 keys of each task."""

    def __init__(self, block: Block, index: Any, scale: Any) -> None:
        config, dtype = block.config, block.q.dtype
        self.block, self.index, self.scale = block, index, scale
        self.scoring = Scoring(block.sequences, scale, dtype)
        self.own = slice(index * _OWN, index * _OWN + _OWN)
        # The warpgroups exchange their `ds`, since `dq` needs that of all the keys.
        exchange = kaio.tile(dtype, (2, KEYS, config.rows))
        results = kaio.tile(dtype, (2, _OWN, _OWN))
        self.exchange, self.buffer = exchange, results[index]
        scores, dp = (kaio.wgmma.accumulator(f32, (_OWN, config.rows)) for _ in range(2))
        self.scores, self.dp, self.part = scores, dp, kaio.wgmma.accumulator(f32, (_OWN, _OWN))
        #: The parity of the number of parts handed over, and the adder that takes the next.
        self.parity, self.adder = i32(0), i32(0)

    def run(self, dk: Any, dv: Any) -> None:
        while (task := self.block.next_task()).steps > 0:
            self._work(task, dk, dv)
        if kaio.warpgroup.elect():
            kaio.tma.wait_stores()

    def _work(self, task: Task, dk: Any, dv: Any) -> None:
        """The last step is apart, since ptxas serialises a loop that is left during a product."""
        block, first_key = self.block, task.tile * KEYS + self.own.start
        sums = [kaio.wgmma.accumulator(f32, (_OWN, block.config.dim)) for _ in range(2)]
        unmasked = self._unmasked_steps(task, first_key)

        def take_step(step: Any, stage: Any) -> None:
            self.dp.multiply(block.values[self.own], block.grads[stage].T, add=False)
            is_masked = step >= unmasked
            if block.lists is not None:
                is_masked = Steps.is_partial(*block.listed(task, step))
            elif self.scoring.changes_scores:  # the score of a query past the end may be huge
                is_masked |= step < i32(block.group)
            self._start_gradients(*self._weights(task, step, stage, is_masked), stage, *sums)

        block.key_ring.wait()
        stage = self._start_scores()
        kaio.wgmma.wait()
        for step in kaio.range(task.steps - 1, unroll=False):
            take_step(step, stage)
            stage = self._start_scores()
            kaio.wgmma.wait(1)
            self._hand_over()
            kaio.wgmma.wait()
        take_step(task.steps - 1, stage)
        kaio.wgmma.wait()
        block.key_ring.release()
        self._hand_over()
        at = task.batch, task.key_head, first_key
        self._write(sums[0].read() * (self.scale * math.log(2)), dk, at)
        boost = self.scoring.boost
        self._write(sums[1].read() if boost is None else sums[1].read() * boost, dv, at)

    def _start_scores(self) -> Any:
        block, stage = self.block, self.block.ring.wait()
        self.scores.multiply(block.keys[self.own], block.queries[stage].T, add=False)
        return stage

    def _statistic(self, like: Any, stage: Any, row: int) -> Any:
        return like.indices()[1].load_like(self.block.statistics[stage], (row, 0))

    def _weights(self, task: Task, step: Any, stage: Any, is_masked: Any) -> tuple[Any, Any]:
        """Return the weights that dropout keeps, and all the weights times their scores' slopes."""
        block, scoring, scores = self.block, self.scoring, self.scores.read()
        head, tile = block.place(task, step)
        span, first_key = block.sequences.locate(task.batch, task.tile, KEYS, of_keys=True)
        first_query, first_key = tile * block.config.rows, first_key + self.own.start
        where = Positions.of_box(span, head, first_query, first_key, scores, by_keys=True)
        weights, sloped = scoring.weights(scores, self._statistic(scores, stage, SHIFT), where)
        if is_masked:
            weights = scoring.only_seen(weights, where)
            sloped = np.where(weights == 0, 0, sloped) if scoring.changes_scores else sloped
        dtype, sloped = block.q.dtype, sloped if scoring.changes_scores else weights
        if scoring.changes_scores or scoring.boost is not None:
            return scoring.dropped(weights, where).astype(dtype), sloped.astype(dtype)
        return (weights := weights.astype(dtype)), weights

    def _start_gradients(
        self, weights: Any, sloped: Any, stage: Any, key_sums: Any, value_sums: Any
    ) -> None:
        """Start a step's last three products. That of `dq` is still running afterwards."""
        block, exchanged = self.block, self.exchange[self.parity]
        value_sums.multiply(weights, block.grads[stage])
        deltas = self._statistic(weights, stage, DELTA)
        kaio.wgmma.wait(1)
        # The registers can't hold the weights as they were before rounding, too.
        dp: Any = self.dp.read()
        if (boost := self.scoring.boost) is not None:
            dp = np.where(weights != 0, dp * boost, 0)
        ds = (sloped.astype(f32) * (dp - deltas)).astype(weights.dtype)
        ds.store(exchanged[self.own])
        key_sums.multiply(ds, block.queries[stage])
        kaio.tma.fence()
        kaio.warpgroup.barrier(pair=True)
        if block.config.rows == _OWN:
            self.part.multiply(exchanged.T, block.keys[:, self.own], add=False)
        else:
            self.part.multiply(exchanged[:, self.own].T, block.keys, add=False)
        kaio.wgmma.wait(1)
        block.ring.release()

    def _unmasked_steps(self, task: Task, first_key: Any) -> Any:
        """Without a list, return how many steps come before those that need a mask."""
        block = self.block
        if self.scoring.has_mask:
            return 0
        if not block.sequences.form.causal:
            return task.steps if first_key + _OWN <= i32(block.k.shape[2]) else 0
        masked = kaio.cdiv(max(first_key + _OWN - 1 - block.offset, 0), block.config.rows)
        return (block.query_tiles - masked) * i32(block.group)

    def _hand_over(self) -> None:
        """Give a part of `dq` to an adder. In the order of the registers, no banks conflict."""
        block, first = self.block, self.index * _WARPGROUP
        by_thread = self.part.read().reshape(_FACTORS).transpose(_BY_THREAD).reshape(_WARPGROUP, -1)
        block.part_free.wait(self.parity ^ 1)
        by_thread.store(block.part[first : first + _WARPGROUP])
        kaio.tma.fence()
        block.part_full[self.adder].arrive()
        self.parity, self.adder = self.parity ^ 1, (self.adder + 1) % _ADDERS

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
def kernel(config: Config, form: Form) -> Any:
    @kaio.kernel(block=_THREADS + _WARPGROUP, any_size=True)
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
        extras: Any,
    ) -> None:
        """`counters` starts as zeros: the next task, and then the turn of each of the `sums`."""
        sequences = Sequences(form, Extras.of(extras), q.shape[2], k.shape[2])
        block, role = Block(config, sequences, q, k, dk), kaio.warpgroup.index()
        if role == 2:
            kaio.warpgroup.set_registers(24)
            warp = kaio.warp.index() - _WARPS
            if warp < _ADDERS:
                block.add_parts(warp, sums, counters)
            elif kaio.warp.elect():
                block.produce(v, grad, statistics, counters, band)
        else:
            kaio.warpgroup.set_registers(240)
            Consumer(block, role, scale).run(dk, dv)

    return attention_backward_hopper


@functools.lru_cache(64)
def finishing_kernel(config: Config) -> Any:
    @kaio.kernel(block=_THREADS, any_size=True)
    def attention_backward_finish(sums: Any, dq: Any, scale: f32) -> None:
        """Scale and round one slot of the sums, and put its elements back in order."""
        slot = kaio.grid_dim.x - 1 - kaio.block_idx.x  # the last slots are still in L2
        rest, tile = divmod(u32(slot), u32(kaio.cdiv(dq.shape[2], config.rows)))
        part = (kaio.block.load(sums, (slot, 0, 0), PART) * (scale * math.log(2))).astype(dq.dtype)
        # The warpgroups' halves lie side by side, or one above the other.
        axes = [1 + _BY_THREAD.index(n) for n in range(len(_FACTORS))]
        axes.insert(3 if config.rows == _OWN else 0, 0)
        part = part.reshape(2, *[_FACTORS[n] for n in _BY_THREAD]).transpose(axes)
        at = (*divmod(rest, u32(dq.shape[1])), i32(tile) * config.rows, 0)
        part.reshape(config.rows, config.dim).store(dq, at)

    return attention_backward_finish
