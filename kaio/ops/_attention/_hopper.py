"""Attention for sm_90a, with persistent blocks that overlap the softmax with `wgmma`.

A producer thread loads tiles by TMA. Each consumer warpgroup starts two products together: the
scores of one key block, and the previous block's weights times its values. It computes the softmax
of the first while the second is still running.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import kaio
from kaio import f32, i32, u32
from kaio.ops._attention._masked_values import Watch, remake_rows
from kaio.ops._attention._softmax import Softmax
from kaio.ops._attention._work import Form, Place, Tiles

WARPGROUP, OWN_ROWS = 128, 64
#: For each number of consumers: the registers per thread of the producer, and of a consumer.
_REGISTERS = {2: (40, 232), 3: (32, 160)}


class Config(NamedTuple):
    consumers: int
    keys: int
    #: The head sizes of the keys and of the values, rounded up to multiples of 64.
    dims: tuple[int, int]
    stages: int = 2
    #: The result is stored by TMA from shared memory. Otherwise it is stored from registers.
    stages_result: bool = False
    #: A block takes a long tile and a short one together, to balance the work under a causal mask.
    pairs: bool = False

    @property
    def rows(self) -> int:
        return self.consumers * OWN_ROWS


class Block:
    """A block's shared memory and pipelines, its loop over tiles, and its producer."""

    def __init__(self, config: Config, tiles: Tiles, dtype: Any) -> None:
        self.config, self.tiles = config, tiles
        (dim, value_dim), warps = config.dims, 4 * config.consumers
        q_tile = kaio.tile(dtype, (config.rows, dim))
        k_tiles = kaio.tile(dtype, (config.stages, config.keys, dim))
        v_tiles = kaio.tile(dtype, (config.stages, config.keys, value_dim))
        q_ring = kaio.pipeline(1, consumers=warps)
        k_ring = kaio.pipeline(config.stages, consumers=warps)
        v_ring = kaio.pipeline(config.stages, consumers=warps)
        self.q_tile, self.k_tiles, self.v_tiles = q_tile, k_tiles, v_tiles
        self.q_ring, self.k_ring, self.v_ring = q_ring, k_ring, v_ring

    def for_each_tile(self, work: Callable[[Place], None]) -> None:
        tiles, each = self.tiles, 2 if self.config.pairs else 1
        items = kaio.cdiv(tiles.down, each)
        for number in range(kaio.block_idx.x, i32(tiles.matrices * items), kaio.grid_dim.x):
            matrix, item = divmod(u32(number), items)
            ends = tiles.down - 1 - item, item
            count = 2 if self.config.pairs and ends[0] != ends[1] else 1
            for n in kaio.range(count, unroll=False) if self.config.pairs else [0]:
                work(tiles.place(matrix, ends[1] if n else ends[0]))

    def produce(self, q: Any, k: Any, v: Any) -> None:
        def fetch(ring: Any, stages: Any, array: Any, place: Place, block: Any) -> None:
            stage, at = ring.acquire(stages[0].nbytes), (place.batch, place.key_head)
            kaio.tma.load(
                stages[stage], array, (*at, block * self.config.keys, 0), ring.full[stage]
            )

        def work(place: Place) -> None:
            fetch(self.k_ring, self.k_tiles, k, place, place.last)
            full = self.q_ring.full[self.q_ring.acquire(self.q_tile.nbytes)]
            kaio.tma.load(self.q_tile, q, (place.batch, place.head, place.row, 0), full)
            for block in kaio.range(place.last, place.first, -1, unroll=False):
                fetch(self.k_ring, self.k_tiles, k, place, block - 1)
                fetch(self.v_ring, self.v_tiles, v, place, block)
            fetch(self.v_ring, self.v_tiles, v, place, place.first)

        self.for_each_tile(work)


class Consumer:
    """A warpgroup that computes 64 rows of each tile."""

    def __init__(self, block: Block, index: Any, scale: Any, out: Any, logs: Any) -> None:
        config = block.config
        self.block, self.out, self.logs = block, out, logs
        self.top = index * OWN_ROWS
        self.softmax = Softmax(block.tiles.form, scale, OWN_ROWS, 4)
        scores = kaio.wgmma.accumulator(f32, (OWN_ROWS, config.keys))
        sums = kaio.wgmma.accumulator(f32, (OWN_ROWS, config.dims[1]))
        self.scores, self.sums = scores, sums
        if block.tiles.form.causal:
            self.watch = Watch(config.consumers * WARPGROUP)
        if config.stages_result:
            results = kaio.tile(
                out.dtype, (config.consumers, OWN_ROWS, math.gcd(sums.shape[1], 128))
            )
            self.buffer = results[index]

    def start_scores(self) -> None:
        block = self.block
        keys = block.k_tiles[block.k_ring.wait()]
        self.scores.multiply(block.q_tile[self.top : self.top + OWN_ROWS], keys.T, add=False)

    def weigh(self, place: Place, masked_block: Any) -> tuple[Any, Any]:
        tiles, scores, limits = self.block.tiles, self.scores.read(), None
        self.block.k_ring.release()
        if masked_block is not None:
            start = masked_block * tiles.keys
            limits = scores.indices()[0].map(lambda i: tiles.limit(place, i) - start)
        return self.softmax.weigh(scores, limits)

    def step(self, earlier: Any, values: Any, place: Place, masked_block: Any = None) -> Any:
        """Process one key block.

        It takes the previous block's weights and the stage of its values, and returns this block's.
        """
        self.start_scores()
        self.sums.multiply(earlier, self.block.v_tiles[values])
        # With three consumers and a mask, ptxas would start this wait midway through the softmax.
        waits_early = self.block.config.consumers == 3 and self.block.tiles.form.causal
        if waits_early:
            values = self.block.v_ring.wait()
        kaio.wgmma.wait(1)
        weights, factors = self.weigh(place, masked_block)
        if not waits_early:
            # This wait compiles to a loop, which stops ptxas from moving the softmax below the
            # `wgmma` wait that follows. That would undo the overlap.
            values = self.block.v_ring.wait()
        kaio.wgmma.wait()
        self.block.v_ring.release()
        self.sums.write(self.sums.read().map(operator.mul, factors))
        return weights.astype(earlier.dtype), values

    def work(self, whole: Place) -> None:
        block, place = self.block, self.block.tiles.part_of(whole, self.top, OWN_ROWS)
        # Under a causal mask, other warpgroups see key blocks that this one doesn't. It must still
        # release their stages.
        for _ in kaio.range(place.last, whole.last, unroll=False) if block.tiles.is_sloped else ():
            for ring in (block.k_ring, block.v_ring):
                ring.wait()
                ring.release()
        self.softmax.restart()
        self.sums.write(kaio.mma.fragment(f32, self.sums.shape, warps=4))
        block.q_ring.wait()
        self.start_scores()
        kaio.wgmma.wait()
        weights = self.weigh(place, place.last)[0].astype(block.q_tile.dtype)
        values = block.v_ring.wait()
        if block.tiles.form.causal:
            for number in kaio.range(place.last - 1, place.masked - 1, -1, unroll=False):
                weights, values = self.step(weights, values, place, number)
        for _ in kaio.range(place.first, place.masked, unroll=False):
            weights, values = self.step(weights, values, place)
        block.q_ring.release()
        self.sums.multiply(weights, block.v_tiles[values])
        kaio.wgmma.wait()
        block.v_ring.release()
        if place.row >= 0:
            self.write(self.softmax.normalised(self.sums.read(), self.logs, place), place)

    def write(self, result: Any, place: Place) -> None:
        at = (*place.matrix, place.row)
        if self.block.tiles.form.causal:
            self.watch.note(result)
        if not self.block.config.stages_result:
            result.store(self.out, (*at, 0))
            return
        is_leader, width = kaio.warpgroup.elect(), self.buffer.shape[1]
        for left in kaio.unroll(range(0, result.shape[1], width)):
            if is_leader:
                kaio.tma.wait_stores()
            kaio.warpgroup.barrier()
            result[:, left : left + width].store(self.buffer)
            kaio.tma.fence()
            kaio.warpgroup.barrier()
            if is_leader:
                kaio.tma.store(self.out, (*at, left), self.buffer)

    def remake_spoilt_rows(self, arrays: Any, scale: Any) -> None:
        """Recompute the rows that a masked NaN or infinity may have corrupted.

        This runs after all the tiles, so that it takes no registers from their loops.
        """
        kaio.warpgroup.barrier()
        if not self.watch.has_seen_any(4):
            return
        config, tiles, rows = self.block.config, self.block.tiles, OWN_ROWS // 4
        if config.stages_result and kaio.warpgroup.elect():
            kaio.tma.wait_stores(written=True)
        kaio.warpgroup.barrier()

        def remake(whole: Place) -> None:
            place, top = tiles.part_of(whole, self.top, OWN_ROWS), kaio.warp.index() % 4 * rows
            remake_rows(tiles, place, top, rows, arrays, scale, config.dims[1])

        self.block.for_each_tile(remake)


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    registers = _REGISTERS.get(config.consumers)

    @kaio.kernel(
        block=config.consumers * WARPGROUP + (WARPGROUP if registers else kaio.warp.size),
        any_size=True,
    )
    def attention_hopper(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f32, queries: i32
    ) -> None:
        tiles = Tiles(form, q, k, out, queries, config.rows, config.keys, OWN_ROWS)
        block, role = Block(config, tiles, q.dtype), kaio.warpgroup.index()
        if role == config.consumers:
            if registers:
                kaio.warpgroup.set_registers(registers[0])
            if kaio.warpgroup.elect():
                block.produce(q, k, v)
        else:
            if registers:
                kaio.warpgroup.set_registers(registers[1])
            consumer = Consumer(block, role, scale, out, logs)
            block.for_each_tile(consumer.work)
            if form.causal:
                consumer.remake_spoilt_rows((q, k, v, out), scale)
            if config.stages_result and kaio.warpgroup.elect():
                kaio.tma.wait_stores()

    return attention_hopper
