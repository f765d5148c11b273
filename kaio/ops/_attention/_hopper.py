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
from kaio.ops._attention._form import Form
from kaio.ops._attention._masked_values import Watch, remake_rows
from kaio.ops._attention._pages import Cache
from kaio.ops._attention._softmax import Softmax
from kaio.ops._attention._work import Place, Tiles

WARPGROUP, OWN_ROWS = 128, 64
#: The elements in 16 bytes.
_VECTOR = 8
#: The first of two named barriers that kaio's own functions leave free.
_FIRST_TURN_BARRIER = 13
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
    #: How many blocks share a multiprocessor.
    residents: int = 1
    #: Two consumers start their products in turn, so one's softmax overlaps the other's products.
    takes_turns: bool = False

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
        #: A sequence's last values land here first, so that the producer can clear the rest.
        self.tail: Any = kaio.mbarrier() if tiles.extras.has_device_lengths else None
        self.tail_phase = i32(0)
        if config.takes_turns:
            #: Nothing arrives here, so a wait for the phase before its first returns at once.
            self.open_barrier = kaio.mbarrier()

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
        """One thread runs this, or a whole warp if the lengths are on the device."""
        tiles = self.tiles

        def fetch_keys(place: Place, step: Any) -> None:
            self._fetch(self.k_ring, self.k_tiles, tiles.cache(place, k), place, step)

        def fetch_values(place: Place, step: Any) -> None:
            self._fetch(self.v_ring, self.v_tiles, tiles.cache(place, v), place, step, True)

        def work(place: Place) -> None:
            fetch_keys(place, place.last)
            full = self.q_ring.full[self.q_ring.acquire()]
            if self._is_leader():
                at = place.span.batch, place.head, place.span.first_query + place.row, 0
                full.arrive(self.q_tile.nbytes)
                kaio.tma.load(self.q_tile, q, at, full)
            for step in kaio.range(place.last, place.first, -1, unroll=False):
                fetch_keys(place, step - 1)
                fetch_values(place, step)
            fetch_values(place, place.first)

        self.for_each_tile(work)

    def _is_leader(self) -> Any:
        """Where a warp produces, this also keeps its lanes from missing a phase of a barrier."""
        if not self.tiles.extras.has_device_lengths:
            return True
        kaio.warp.sync()
        return kaio.warp.lane() == 0

    def _fetch(
        self, ring: Any, stages: Any, cache: Cache, place: Place, step: Any, clears: bool = False
    ) -> None:
        """Load a block of keys or values. Each lane takes one piece of a paged cache."""
        keys, first = self.config.keys, self.tiles.first_key(place, step)
        piece = cache.piece(keys)
        number = 0 if piece == keys else kaio.warp.lane()
        page, row = cache.find(first + min(number, keys // piece - 1) * piece)
        stage = ring.acquire()
        tile, present = stages[stage], place.span.keys - first
        is_ragged = clears and self.tail is not None and present < keys
        full = self.tail if is_ragged else ring.full[stage]
        if is_leader := self._is_leader():
            full.arrive(tile.nbytes)
        if is_leader if piece == keys else number < keys // piece:
            rows = tile[number * piece : number * piece + piece]
            kaio.tma.load(rows, cache.array, (page, cache.head, row, 0), full)
        if is_ragged:
            self._clear_from(tile, max(present, 0))
            if self._is_leader():
                ring.full[stage].arrive()

    def _clear_from(self, tile: Any, first: Any) -> None:
        """Zero the values past a sequence's end, since a weight of 0 times a stale NaN is NaN."""
        self.tail.wait(self.tail_phase)
        self.tail_phase ^= 1
        across = tile.shape[1] // _VECTOR
        for number in kaio.range(
            first * across + kaio.warp.lane(), tile.shape[0] * across, kaio.warp.size, unroll=False
        ):
            row, vector = divmod(u32(number), across)
            tile.store((row, vector * _VECTOR), [0] * _VECTOR)
        kaio.tma.fence()


class Consumer:
    """A warpgroup that computes 64 rows of each tile."""

    def __init__(self, block: Block, index: Any, out: Any, logs: Any) -> None:
        config = block.config
        self.block, self.out, self.logs = block, out, logs
        self.index, self.top = index, index * OWN_ROWS
        self.takes_turns = config.takes_turns
        if self.takes_turns and index == 1:
            self.pass_turn()
        self.softmax = Softmax(block.tiles, OWN_ROWS, 4)
        scores = kaio.wgmma.accumulator(f32, (OWN_ROWS, config.keys))
        sums = kaio.wgmma.accumulator(f32, (OWN_ROWS, config.dims[1]))
        self.scores, self.sums = scores, sums
        if block.tiles.scoring.hides_keys:
            self.watch = Watch(config.consumers * WARPGROUP)
        if config.stages_result:
            results = kaio.tile(
                out.dtype, (config.consumers, OWN_ROWS, math.gcd(sums.shape[1], 128))
            )
            self.buffer = results[index]

    def await_turn(self) -> None:
        if self.takes_turns:
            kaio.asm("bar.sync", u32(_FIRST_TURN_BARRIER + self.index), 2 * WARPGROUP)

    def pass_turn(self) -> None:
        if self.takes_turns:
            kaio.asm("bar.arrive", u32(_FIRST_TURN_BARRIER + 1 - self.index), 2 * WARPGROUP)

    def start_scores(self) -> None:
        block = self.block
        keys = block.k_tiles[block.k_ring.wait()]
        self.scores.multiply(block.q_tile[self.top : self.top + OWN_ROWS], keys.T, add=False)

    def weigh(self, place: Place, first_key: Any, is_masked: Any) -> tuple[Any, Any]:
        products = self.scores.read()
        self.block.k_ring.release()
        scores = self.block.tiles.scores(place, first_key, products, is_masked)
        factors = self.softmax.follow(scores)
        return self.softmax.weigh(place, first_key, scores, factors), factors

    def step(self, earlier: Any, values: Any, place: Place, step: Any, is_masked: Any) -> Any:
        """Process one key block.

        It takes the previous block's weights and the stage of its values, and returns this block's.
        """
        first_key = self.block.tiles.first_key(place, step)
        self.await_turn()
        self.start_scores()
        self.sums.multiply(earlier, self.block.v_tiles[values])
        self.pass_turn()
        # With three consumers and a mask, ptxas would start this wait midway through the softmax.
        waits_early = self.block.config.consumers == 3 and self.block.tiles.form.causal
        if waits_early:
            values = self.block.v_ring.wait()
        kaio.wgmma.wait(1)
        weights, factors = self.weigh(place, first_key, is_masked)
        # Either wait compiles to a loop, which stops ptxas from moving the softmax below the
        # `wgmma` wait that follows. That would undo the overlap.
        if self.takes_turns:  # the values are awaited later, so the last ones are released sooner
            self.block.open_barrier.wait(1)
        elif not waits_early:
            values = self.block.v_ring.wait()
        kaio.wgmma.wait()
        self.block.v_ring.release()
        self.sums.write(self.sums.read().map(operator.mul, factors))
        weights = weights.astype(earlier.dtype)
        return weights, self.block.v_ring.wait() if self.takes_turns else values

    def work(self, whole: Place) -> None:
        block, tiles = self.block, self.block.tiles
        place = tiles.part_of(whole, self.top, OWN_ROWS)
        # Under a causal mask, other warpgroups see key blocks that this one doesn't. It must still
        # release their stages.
        for _ in kaio.range(place.last, whole.last, unroll=False) if tiles.is_sloped else ():
            self.await_turn()
            self.pass_turn()
            for ring in (block.k_ring, block.v_ring):
                ring.wait()
                ring.release()
        self.softmax.restart()
        self.sums.write(kaio.mma.fragment(f32, self.sums.shape, warps=4))
        block.q_ring.wait()
        self.start_scores()
        kaio.wgmma.wait()
        weights = self.weigh(place, tiles.first_key(place, place.last), True)[0]
        weights = weights.astype(block.q_tile.dtype)
        values = block.v_ring.wait()
        # A second copy of the loop saves the main one a test, which matters only if it is short.
        if tiles.masks_only_the_end and tiles.scoring.is_cheap:
            if tiles.sequences.has_upper_edge:
                for step in kaio.range(place.last - 1, place.masked - 1, -1, unroll=False):
                    weights, values = self.step(weights, values, place, step, True)
            for step in kaio.range(place.masked - 1, place.first - 1, -1, unroll=False):
                weights, values = self.step(weights, values, place, step, False)
        else:
            for step in kaio.range(place.last - 1, place.first - 1, -1, unroll=False):
                is_masked = tiles.is_masked(place, step, OWN_ROWS)
                weights, values = self.step(weights, values, place, step, is_masked)
        block.q_ring.release()
        self.sums.multiply(weights, block.v_tiles[values])
        kaio.wgmma.wait()
        block.v_ring.release()
        if place.row >= 0:
            self.write(self.softmax.normalised(self.sums.read(), self.logs, place), place)

    def write(self, result: Any, place: Place) -> None:
        at = (*place.matrix, place.row)
        if self.block.tiles.scoring.hides_keys:
            self.watch.note(result)
        if not self.block.config.stages_result:
            self.block.tiles.store(place, result, self.out)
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

    def remake_spoilt_rows(self, arrays: Any) -> None:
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
            remake_rows(tiles, place, top, rows, arrays, config.dims[1])

        self.block.for_each_tile(remake)


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    registers = _REGISTERS.get(config.consumers)

    @kaio.kernel(
        block=config.consumers * WARPGROUP + (WARPGROUP if registers else kaio.warp.size),
        min_blocks=config.residents if config.residents > 1 else None,
        any_size=True,
    )
    def attention_hopper(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f32, queries: i32, extras: Any
    ) -> None:
        tiles = Tiles(form, (q, k, out, scale, queries, extras), config.rows, config.keys, OWN_ROWS)
        block, role = Block(config, tiles, q.dtype), kaio.warpgroup.index()
        if role == config.consumers:
            if registers:
                kaio.warpgroup.set_registers(registers[0])
            is_warp = tiles.extras.has_device_lengths
            if kaio.warp.index() % 4 == 0 if is_warp else kaio.warpgroup.elect():
                block.produce(q, k, v)
        else:
            if registers:
                kaio.warpgroup.set_registers(registers[1])
            consumer = Consumer(block, role, out, logs)
            block.for_each_tile(consumer.work)
            if role == 0:  # it is left with a turn, and no block may end with a barrier half met
                consumer.await_turn()
            if tiles.scoring.hides_keys:
                consumer.remake_spoilt_rows((q, k, v, out))
            if config.stages_result and kaio.warpgroup.elect():
                kaio.tma.wait_stores()

    return attention_hopper
