"""Matmul for sm_90a, with persistent blocks: one thread loads by TMA, and warpgroups run `wgmma`.

A consumer warpgroup writes its result in *pieces*, each of which fills one shared-memory buffer.
"""

import functools
import operator
from typing import Any, Literal, NamedTuple

import kaio
from kaio import f32, i32
from kaio.ops._matmul._groups import tiles_for
from kaio.ops._matmul._work import Form, Place, finish_fragment, sum_type

WARPGROUP = 128
#: The K of one pipeline stage, and the width of an output buffer, in bytes.
ROW_BYTES = 128
BUFFER_ROWS, BUFFERS = 64, 2
#: The height of a band of tiles that run at the same time. See `Tiles`.
_BAND_ROWS = 2048
#: With promotion, a wider tile is multiplied in halves. There aren't enough registers for both its
#: totals and one step's sums.
_MOST_PROMOTED = 192


class Config(NamedTuple):
    rows: int
    columns: int
    stages: int
    #: The warpgroups that multiply.
    consumers: int = 2
    #: The blocks in a cluster. Their tiles are in one column, so they share b by multicast.
    cluster: int = 1
    #: Ping-pong: the consumers alternate tiles, so that one multiplies during the other's epilogue.
    alternates: bool = False
    #: Write a tile's pieces during the first K steps of the next tile, one piece per step. Every
    #: tile must then have that many steps.
    defers: bool = False
    #: How the result is stored: from a buffer by TMA or by threads, or straight from registers.
    output: Literal["tma", "threads", "direct"] = "tma"
    #: For a and for b: it is read only once, so it is loaded with L2's evict-first policy.
    streams: tuple[bool, bool] = (False, False)
    #: Loop over a tile's pieces at run time, so that a long epilogue fits the instruction cache.
    loops: bool = False

    @property
    def own_rows(self) -> int:
        return self.rows if self.alternates else self.rows // self.consumers


class Block:
    """A block's shared memory, and the code of its producer and its consumers."""

    def __init__(self, config: Config, form: Form, a: Any, b: Any, out: Any, extras: Any) -> None:
        self.config, self.form, self.a, self.b, self.out = config, form, a, b, out
        self.depth = ROW_BYTES // a.itemsize
        a_tiles = kaio.tile(a.dtype, (config.stages, *form.stored(0, config.rows, self.depth)))
        b_tiles = kaio.tile(b.dtype, (config.stages, *form.stored(1, config.columns, self.depth)))
        warps = 4 if config.alternates else 4 * config.consumers
        ring = kaio.pipeline(config.stages, consumers=warps, multicast=config.cluster > 1)
        self.a_tiles, self.b_tiles, self.ring = a_tiles, b_tiles, ring
        self.width = min(ROW_BYTES // out.itemsize, config.columns)
        #: The pieces in a consumer's share of a tile.
        self.count = config.own_rows // BUFFER_ROWS * config.columns // self.width
        if config.output != "direct":
            buffers = kaio.tile(out.dtype, (config.consumers, BUFFERS, BUFFER_ROWS, self.width))
            self.buffers = buffers
        if config.alternates:
            turns = kaio.mbarrier(WARPGROUP, count=2)
            self.turns = turns
        #: The steps of a tile that come before the loop over the others.
        self.early = self.count if config.defers else 1
        shape = config.rows, config.columns, self.depth
        band = _BAND_ROWS // (config.rows * config.cluster)
        self.tiles, self.extras = tiles_for(
            form, a, out, extras, shape, band, config.cluster, least_steps=self.early
        )
        self.first = kaio.block_idx.x // config.cluster
        self.stride = kaio.grid_dim.x // config.cluster

    def place(self, number: Any, below: Any = 0) -> Place:
        place: Place = self.tiles[number]
        return place._replace(row=i32(place.row) + below, column=i32(place.column))

    def produce(self) -> None:
        config, ring = self.config, self.ring
        a_way, b_way = (
            dict[str, Any](tf32=self.a.dtype is f32, evict="first" if streams else "normal")
            for streams in config.streams
        )
        for number in range(self.first, self.tiles.count, self.stride):
            place = self.place(number)
            for step in kaio.range(place.steps, unroll=False):
                a_at, b_at = self.tiles.corners(place, step)
                stage = ring.acquire(self.a_tiles[0].nbytes + self.b_tiles[0].nbytes)
                b_tile, full = self.b_tiles[stage], ring.full[stage]
                kaio.tma.load(self.a_tiles[stage], self.a, a_at, full, **a_way)
                if config.cluster > 1 and place.shares_b:
                    kaio.tma.load(b_tile, self.b, b_at, full, multicast=True, **b_way)
                else:
                    kaio.tma.load(b_tile, self.b, b_at, full, **b_way)
        if config.cluster > 1:
            ring.drain()

    def step(self, sums: Any, totals: list[Any], top: Any, is_first: Any) -> None:
        """Start the `wgmma` on the next stage, and release the stage before.

        With promotion, wait for the product instead, and add it to the pieces' `totals`.
        """
        stage = self.ring.wait()
        a = self.form.k_last_view(0, self.a_tiles[stage])[top : top + self.config.own_rows]
        b = self.form.k_last_view(1, self.b_tiles[stage]).T
        if self.form.promotes:
            return self.promote(sums, totals, a, b)
        sums.multiply(a, b, add=not is_first, tf32=a.dtype is f32)
        if not is_first:
            kaio.wgmma.wait(1)
            self.ring.release()

    def promote(self, sums: Any, totals: list[Any], a: Any, b: Any) -> None:
        """Add one stage's product to the f32 totals. The other consumer multiplies meanwhile."""
        width, number = sums.shape[1], 0
        for left in kaio.unroll(range(0, self.config.columns, width)):
            sums.multiply(a, b[:, left : left + width], add=False)
            kaio.wgmma.wait()
            if left + width == self.config.columns:
                self.ring.release()
            for piece in self.pieces(sums.read()):
                totals[number] = totals[number].map(operator.add, piece)
                number += 1

    def corner(self, place: Place, number: Any) -> tuple[Any, Any]:
        """Return the first row and column of a piece."""
        across, down = divmod(i32(number), self.config.own_rows // BUFFER_ROWS)
        return place.row + down * BUFFER_ROWS, place.column + across * self.width

    def pieces(self, sums: Any) -> list[Any]:
        return [
            sums[top : top + BUFFER_ROWS, left : left + self.width]
            for left in range(0, sums.shape[1], self.width)
            for top in range(0, self.config.own_rows, BUFFER_ROWS)
        ]

    def finished(self, piece: Any, place: Place, number: Any) -> Any:
        done = finish_fragment(self.form, piece, self.extras, place, *self.corner(place, number))
        return done.astype(self.out.dtype)

    def write(self, piece: Any, consumer: Any, place: Place, number: Any) -> None:
        output, at = self.config.output, (*place.matrix, *self.corner(place, number))
        is_ragged = self.form.grouped == "rows"
        out = self.tiles.rows_of(place) if is_ragged else self.out
        if output == "direct":
            piece.store(out, at)
            return
        buffer, is_leader = self.buffers[consumer, number % BUFFERS], kaio.warpgroup.elect()
        # After an odd number of pieces, the next tile starts with the buffer that was used last.
        repeats = self.count % BUFFERS == 1 and number == 0
        if output == "tma" and is_leader:
            if repeats:
                kaio.tma.wait_stores()
            else:
                kaio.tma.wait_stores(BUFFERS - 1)
        if output == "tma" or repeats:
            kaio.warpgroup.barrier()
        piece.store(buffer)
        if output == "tma":
            kaio.tma.fence()
        kaio.warpgroup.barrier()
        # TMA stops only at the array's end, so threads store a piece that passes its group's.
        if output == "threads" or (is_ragged and at[0] + BUFFER_ROWS > place.stop):
            buffer.copy_to(out, at, threads=WARPGROUP)
            if output == "tma" and is_leader:  # the next piece counts on a store for this one
                kaio.tma.wait_stores()
        elif is_leader:
            kaio.tma.store(self.out, at, buffer)

    def consume(self, consumer: Any) -> None:
        config, promotes = self.config, self.form.promotes
        shape = config.own_rows, config.columns
        width = config.columns // (2 if promotes and config.columns > _MOST_PROMOTED else 1)
        sums = kaio.wgmma.accumulator(sum_type(self.a.dtype), (config.own_rows, width))
        top = 0 if config.alternates else consumer * config.own_rows
        first, stride, turn = self.first, self.stride, i32(0)
        if config.alternates:
            first, stride = first + consumer * stride, 2 * stride
        place = self.place(first, top)
        held = self.pieces(kaio.mma.fragment(self.out.dtype, shape, warps=4))
        for number in range(first, self.tiles.count, stride):
            if config.alternates and number != self.first:
                self.ring.skip(self.tiles.steps_of(number - self.stride))
                self.turns[consumer].wait(turn)
                turn += 1
            pieces = self.pieces(kaio.mma.fragment(f32, shape, warps=4)) if promotes else []
            for step in kaio.unroll(range(self.early)):
                self.step(sums, pieces, top, step == 0)
                if config.defers and number != first:
                    self.write(held[step], consumer, place, step)
            place = self.place(number, top)
            for _ in kaio.range(self.early, place.steps, unroll=False):
                self.step(sums, pieces, top, False)
            if config.alternates:
                self.turns[1 - consumer].arrive()
            if not promotes:
                kaio.wgmma.wait()
                self.ring.release()
                pieces = self.pieces(sums.read())
            if config.defers:
                held = [self.finished(piece, place, n) for n, piece in enumerate(pieces)]
            elif config.loops:
                for n in kaio.range(self.count, unroll=False):
                    self.write(self.finished(_chosen(pieces, n), place, n), consumer, place, n)
            else:
                for n, piece in enumerate(pieces):
                    self.write(self.finished(piece, place, n), consumer, place, n)
        # Only with groups of rows may the grid have a block with no tile.
        if config.defers and (self.form.grouped != "rows" or first < self.tiles.count):
            for n in kaio.unroll(range(self.count)):
                self.write(held[n], consumer, place, n)
        if config.output == "tma" and kaio.warpgroup.elect():
            kaio.tma.wait_stores()


def _chosen(fragments: list[Any], number: Any) -> Any:
    """`fragments[number]`, for a number that is known only when the kernel runs."""
    chosen = fragments[0]
    for n, fragment in enumerate(fragments):
        if number == n:
            chosen = fragment
    return chosen


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    # Two consumers need more than an equal share of the registers.
    shares_registers = config.consumers > 1
    threads = config.consumers * WARPGROUP + (WARPGROUP if shares_registers else kaio.warp.size)

    @kaio.kernel(
        block=threads, cluster=config.cluster if config.cluster > 1 else None, any_size=True
    )
    def matmul_hopper(a: Any, b: Any, out: Any, extras: Any) -> None:
        block, role = Block(config, form, a, b, out, extras), kaio.warpgroup.index()
        if role == config.consumers:
            if shares_registers:
                kaio.warpgroup.set_registers(40)
            if kaio.warpgroup.elect():
                block.produce()
        else:
            if shares_registers:
                kaio.warpgroup.set_registers(232)
            block.consume(role)

    return matmul_hopper
