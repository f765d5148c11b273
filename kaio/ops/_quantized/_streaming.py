"""Quantized matmul for few tokens, from sm_80. It reads each weight once, at memory bandwidth.

It computes the transposed product, so that 16 columns of a weight, a *tile*, are the rows of an
`mma.sync`. A block has a few tiles. K is cut into *slabs*, which are dealt to the warps in turn.
Each warp has its own ring of stages and keeps its slab's activations in registers, so the warps
synchronise only at the end, to add up their sums.
"""

import functools
from typing import Any, NamedTuple

import kaio
from kaio import f32, i32, i64, u32
from kaio.ops._quantized._weight import GROUP
from kaio.ops._quantized._work import Share, integers_in, pair_type

#: The columns in a tile, and the packed words of each column in a slab.
TILE, SLAB_WORDS = 16, 32
#: The tokens in one `mma.sync`.
RUN = 8
#: Pads each token's row in shared memory, to avoid bank conflicts.
_PADDING = 8


class Config(NamedTuple):
    bits: int
    #: A power of two, up to 16. Fewer than RUN tokens are repeated to fill the instruction.
    tokens: int
    tiles: int
    warps: int
    stages: int
    uses_tma: bool

    @property
    def runs(self) -> int:
        return max(self.tokens // RUN, 1)

    @property
    def columns(self) -> int:
        return self.tiles * TILE

    @property
    def depth(self) -> int:
        """The rows of K in a slab."""
        return SLAB_WORDS * 32 // self.bits

    @property
    def shared_bytes(self) -> int:
        """An upper bound on a block's shared memory, which allows for f32 scales and for zeros."""
        ring = self.stages * (TILE * SLAB_WORDS * 4 + 8)
        per_column = 4 * self.runs * RUN + 2 * 5 * self.depth // GROUP
        activations = self.tokens * (self.depth + _PADDING) * 2
        return 1024 + self.warps * (8 + ring + activations + self.tiles * TILE * per_column)


class Warp:
    """One warp's share of a block's work, and the shared memory that it has for itself."""

    def __init__(self, config: Config, x: Any, weights: Any) -> None:
        self.config, self.x, self.weights = config, x, weights
        warps, tokens, columns = config.warps, config.tokens, config.columns
        self.index, self.groups = kaio.warp.index(), config.depth // GROUP
        ring = kaio.tile(i32, (warps * config.stages, TILE, SLAB_WORDS))
        full = kaio.mbarrier(1 if config.uses_tma else kaio.warp.size, count=warps * config.stages)
        activations = kaio.shared(x.dtype, (warps, tokens, config.depth + _PADDING))
        sums = kaio.shared(f32, (warps, config.tiles, config.runs, kaio.warp.size, 4))
        slabs_full = kaio.mbarrier(kaio.warp.size, count=warps)
        self.ring, self.full, self.slab_full, self.sums = ring, full, slabs_full[self.index], sums
        self.activations = activations[self.index]
        #: The scales, and any zeros, of this slab and of the next.
        self.factors = [
            kaio.shared(each.dtype, (warps, 2, self.groups, columns))[self.index]
            for each in weights[0][1:]
        ]
        self.slabs = i32(kaio.cdiv(x.shape[1], config.depth))

        self.share = Share(x, weights, tokens, columns)
        self.next_slab, self.next_tile = self.index, i32(0)

    def fetch_stage(self, stage: Any) -> None:
        """Start to fill a stage with this warp's next tile of weights, if there is one."""
        at = self.share.column + self.next_tile * TILE, self.next_slab * SLAB_WORDS
        tile, full = self.ring[stage], self.full[stage]

        def fetch(weight: Any) -> None:
            if self.config.uses_tma:
                kaio.tma.load(tile, weight[0], at, full, evict="first")
            else:
                kaio.cp_async.load(tile, weight[0], at, threads=kaio.warp.size)

        if self.next_slab < self.slabs:
            if not self.config.uses_tma:
                self.share.with_own(self.weights, fetch)
                kaio.cp_async.arrive(full)
            elif kaio.warp.elect():
                full.arrive(tile.nbytes)
                self.share.with_own(self.weights, fetch)
        self.next_tile += 1
        if self.next_tile == self.config.tiles:
            self.next_slab, self.next_tile = self.next_slab + self.config.warps, 0

    def fetch_slab(self, slab: Any, side: Any) -> None:
        """Start to fetch a slab's activations and scales."""
        depth, warp = self.config.depth, kaio.warp.size

        def fetch_factors(weight: Any) -> None:
            for shared, array in zip(self.factors, weight[1:], strict=True):
                at = slab * self.groups, self.share.column
                kaio.cp_async.load(shared[side], array, at, threads=warp)

        if slab < self.slabs:
            self.share.with_own(self.weights, fetch_factors)
            at = self.share.token, i64(slab) * depth
            kaio.cp_async.load(self.activations[:, :depth], self.x, at, threads=warp)
            kaio.cp_async.arrive(self.slab_full)

    def own_activations(self) -> list[list[Any]]:
        """For each RUN tokens, return the pairs of activations for this thread's weights.

        They are not in K order. A product may take K in any order that both operands share.
        """
        token, quarter = divmod(kaio.warp.lane(), 4)
        chunk, pair, result = self.config.depth // 8, pair_type(self.x.dtype), []
        for run in kaio.unroll(range(self.config.runs)):
            row = self.activations[(run * RUN + token) % self.config.tokens]
            own = [
                value
                for start in (quarter * chunk, (quarter + 4) * chunk)
                for k in range(0, chunk, 8)
                for value in row.load(start + k, 8)
            ]
            result.append([pair(*own[n : n + 2]).packed_bits for n in range(0, len(own), 2)])
        return result

    def unpacked(self, chunks: Any, zero: Any) -> list[Any]:
        """Return the pairs of integers in chunks of four words, in the order of K."""
        result = []
        for chunk in chunks:
            words = [integers_in(word, self.config.bits, zero, self.x.dtype) for word in chunk]
            result += [pair.packed_bits for pairs in zip(*words, strict=True) for pair in pairs]
        return result

    def multiply(self, words: Any, activations: Any, tile: Any, side: Any) -> None:
        """Add a slab's product to a tile's sums. Each group's exact sum is scaled once."""
        dtype, lane, per_group = self.x.dtype, kaio.warp.lane(), len(words[0]) // self.groups
        mma = f"mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32"
        sums = self.sums[self.index, tile]
        totals = [sums.load((n, lane, 0), 4) for n in range(len(activations))]
        for group in kaio.unroll(range(self.groups)):
            at = side, group, tile * TILE + _first_column(lane)
            scales, *zeros = (each.load(at, 2) for each in self.factors)
            upper, lower = (
                self.unpacked(row[group * per_group :][:per_group], zero)
                for row, zero in zip(words, zeros[0] if zeros else (None, None), strict=True)
            )
            for n, pairs in enumerate(activations):
                part, right = (f32(0),) * 4, pairs[group * len(upper) :]
                for k in range(0, len(upper), 2):
                    left = upper[k], lower[k], upper[k + 1], lower[k + 1]
                    part = kaio.asm(mma, left, (right[k], right[k + 1]), part)
                totals[n] = [part[i] * f32(scales[i // 2]) + totals[n][i] for i in range(4)]
        for n, total in enumerate(totals):
            sums.store((n, lane, 0), total)

    def stream(self) -> None:
        config, lane = self.config, kaio.warp.lane()
        first = self.index * config.stages
        self.fetch_slab(self.index, 0)
        for stage in kaio.range(config.stages, unroll=False):
            self.fetch_stage(first + stage)
        for tile in range(config.tiles):
            for n in range(config.runs):
                self.sums.store((self.index, tile, n, lane, 0), (0.0,) * 4)
        stage, lap, side = i32(0), 0, 0
        for slab in kaio.range(self.index, self.slabs, config.warps, unroll=False):
            self.slab_full.wait(side)
            activations = self.own_activations()
            kaio.warp.sync()
            self.fetch_slab(slab + config.warps, 1 - side)
            for tile in kaio.range(config.tiles, unroll=False):
                self.full[first + stage].wait(lap)
                packed, at = self.ring[first + stage], lane % 4 * 4
                words = [
                    [packed.load((row, at), 4), packed.load((row, at + 16), 4)]
                    for row in (_first_column(lane), _first_column(lane) + 1)
                ]
                if config.uses_tma:
                    kaio.tma.fence()  # or the next TMA copy could overwrite the stage early
                self.multiply(words, activations, tile, side)
                kaio.warp.sync()
                self.fetch_stage(first + stage)
                stage += 1
                if stage == config.stages:
                    stage, lap = 0, lap ^ 1
            side = 1 - side

    def write(self, result: Any) -> None:
        """Add up the warps' sums, always in one order."""
        (out, *bias), (warps, tiles, runs, *_) = result, self.sums.shape
        lane, end = kaio.warp.lane(), min(len(out), self.share.token + self.config.tokens)
        for number in kaio.range(self.index, tiles * runs, warps, unroll=False):
            tile, run = divmod(number, runs)
            parts = [self.sums.load((warp, tile, run, lane, 0), 4) for warp in range(warps)]
            for i in kaio.unroll(range(4)):
                token = self.share.token + run * RUN + lane % 4 * 2 + i % 2
                column = self.share.column + tile * TILE + _first_column(lane) + i // 2
                if (token < end) & (column < out.shape[1]):
                    total = sum(part[i] for part in parts)
                    at = u32(token), u32(column)
                    out[at] = total + f32(bias[0][at[1]]) if bias else total


def _first_column(lane: Any) -> Any:
    """Return the first of a lane's two columns in a tile. This order avoids bank conflicts."""
    group = lane // 4
    return (group // 4 * 4 + group % 2 * 2 + group // 2 % 2) * 2


@functools.lru_cache(256)
def kernel(config: Config) -> Any:
    # Copying without TMA needs more registers than ptxas uses by default, and would spill.
    @kaio.kernel(
        block=config.warps * kaio.warp.size,
        min_blocks=None if config.uses_tma else 1,
        any_size=True,
    )
    def quantized_matmul(x: Any, weights: Any, results: Any) -> None:
        """A weight is its values, scales and any zeros. Its result is an array and any bias."""
        warp = Warp(config, x, weights)
        warp.stream()
        kaio.barrier()
        warp.share.with_own(results, warp.write)

    return quantized_matmul
