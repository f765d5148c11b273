"""Quantized matmul for batches of tokens on sm_90a: `wgmma` on weights unpacked in registers.

It computes the transposed product, since only the left operand of `wgmma` can come from registers.
Two consumer warpgroups each take 64 of a weight's columns. In the producer warpgroup, one warp
loads weights and activations by TMA, and others load the scales and zeros by `cp.async`.
"""

import functools
from typing import Any, Literal, NamedTuple

import kaio
from kaio import f32, i32
from kaio.ops._quantized._weight import GROUP
from kaio.ops._quantized._work import Share, integers_in

_WARPGROUP, _CONSUMERS, _OWN_COLUMNS = 128, 2, 64
_MAX_STAGES = 8


class Config(NamedTuple):
    bits: int
    tokens: int
    #: The groups of 128 rows in a pipeline stage.
    groups: int
    stages: int = 0
    #: Each weight is read only once, so it is loaded with L2's evict-first policy.
    streams: bool = False

    @property
    def columns(self) -> int:
        return _CONSUMERS * _OWN_COLUMNS

    def fitted(self, shared_bytes: int) -> "Config":
        """Return this with as many stages as fit, allowing for f32 scales and for zeros."""
        group = self.columns * (GROUP * self.bits // 8 + 5) + self.tokens * GROUP * 2
        room = shared_bytes - 1024 - self.tokens * self.columns * 2
        return self._replace(stages=min(room // (self.groups * group), _MAX_STAGES))


class Block:
    """A block's shared memory, and the code of its producers and its consumers."""

    def __init__(self, config: Config, x: Any, weights: Any) -> None:
        self.config, self.x, self.weights = config, x, weights
        stages, self.depth = config.stages, config.groups * GROUP
        packed = kaio.tile(i32, (stages, config.columns, self.depth * config.bits // 32))
        activations = kaio.tile(x.dtype, (stages, config.tokens, self.depth))
        buffers = kaio.tile(x.dtype, (_CONSUMERS, config.tokens, _OWN_COLUMNS))
        #: The scales, and any zeros.
        self.factors = [
            kaio.shared(each.dtype, (stages, config.groups, config.columns))
            for each in weights[0][1:]
        ]
        producers = 1 + kaio.warp.size * len(self.factors)
        ring = kaio.pipeline(stages, consumers=4 * _CONSUMERS, producers=producers)
        self.packed, self.activations, self.buffers, self.ring = packed, activations, buffers, ring
        self.share = Share(x, weights, config.tokens, config.columns)
        self.steps = i32(kaio.cdiv(x.shape[1], self.depth))

    def fetch_operands(self, step: Any) -> None:
        stage = self.ring.acquire(self.packed[0].nbytes + self.activations[0].nbytes)
        full = self.ring.full[stage]
        evict: Literal["first", "normal"] = "first" if self.config.streams else "normal"

        def fetch(weight: Any) -> None:
            at = self.share.column, step * self.packed.shape[-1]
            kaio.tma.load(self.packed[stage], weight[0], at, full, evict=evict)

        self.share.with_own(self.weights, fetch)
        kaio.tma.load(self.activations[stage], self.x, (self.share.token, step * self.depth), full)

    def fetch_factors(self, step: Any, number: int) -> None:
        stage, at = self.ring.acquire(), (step * self.config.groups, self.share.column)

        def fetch(weight: Any) -> None:
            target = self.factors[number][stage]
            kaio.cp_async.load(target, weight[1 + number], at, threads=kaio.warp.size)

        self.share.with_own(self.weights, fetch)
        kaio.cp_async.arrive(self.ring.full[stage])

    def produce(self) -> None:
        warp = kaio.warp.index() % 4
        if warp == 3 and kaio.warp.elect():
            for step in kaio.range(self.steps, unroll=False):
                self.fetch_operands(step)
        for number in kaio.unroll(range(len(self.factors))):
            if warp == number:
                for step in kaio.range(self.steps, unroll=False):
                    self.fetch_factors(step, number)
                kaio.cp_async.commit()
                kaio.cp_async.wait()

    def unpacked(self, stage: Any, group: int, is_last: bool) -> Any:
        """Unpack a group to a fragment. In the packed layout, a lane needs only its own words."""
        bits, (line, quarter) = self.config.bits, divmod(kaio.warp.lane(), 4)
        first, words = kaio.warp.index() * 16 + line, GROUP * bits // 32
        rows: list[Any] = []
        for row in (first, first + 8):
            zero = self.factors[1][stage, group, row] if len(self.factors) > 1 else None
            own = [self.packed[stage][row, group * words + n + quarter] for n in range(0, words, 4)]
            if is_last and len(rows) == 1:
                kaio.tma.fence()  # `release` needs one, and it costs least right after these loads
            rows.append(
                [pair for word in own for pair in integers_in(word, bits, zero, self.x.dtype)]
            )
        return kaio.mma.from_pairs(rows, warps=4)

    def consume(self, left: Any) -> Any:
        """Multiply by the exact integers, and scale each group's sums once, in f32."""
        groups, shape = self.config.groups, (_OWN_COLUMNS, self.config.tokens)
        parts = [kaio.wgmma.accumulator(f32, shape) for _ in range(groups)]
        totals = kaio.mma.fragment(f32, shape, warps=4)
        for _ in kaio.range(self.steps, unroll=False):
            stage = self.ring.wait()
            for n, part in enumerate(parts):
                tokens = self.activations[stage][:, n * GROUP : (n + 1) * GROUP]
                part.multiply(self.unpacked(stage, n, n == groups - 1), tokens.T, add=False)
            scales = [
                totals.load_like(self.factors[0][stage, n][:, None], (left, 0))
                for n in range(groups)
            ]
            for n, part in enumerate(parts):
                kaio.wgmma.wait(groups - 1 - n)
                if n == groups - 1:
                    self.ring.release()
                totals = totals.map(
                    lambda total, x, by: x * f32(by) + total, part.read(), scales[n]
                )
        return totals

    def write(self, totals: Any, consumer: Any, result: Any) -> None:
        (out, *bias), column = result, self.share.column + consumer * _OWN_COLUMNS
        if bias:
            added = totals.load_like(bias[0][:, None], (column, 0))
            totals = totals.map(lambda total, x: total + f32(x), added)
        buffer = self.buffers[consumer]
        totals.T.store(buffer)
        kaio.warpgroup.barrier()
        buffer.copy_to(out, (self.share.token, column), threads=_WARPGROUP)


@functools.lru_cache(256)
def kernel(config: Config) -> Any:
    @kaio.kernel(block=(_CONSUMERS + 1) * _WARPGROUP, any_size=True)
    def quantized_matmul_hopper(x: Any, weights: Any, results: Any) -> None:
        """A weight is its values, scales and any zeros. Its result is an array and any bias."""
        block, role = Block(config, x, weights), kaio.warpgroup.index()
        if role == _CONSUMERS:
            kaio.warpgroup.set_registers(56)
            block.produce()
        else:
            kaio.warpgroup.set_registers(224)
            totals = block.consume(role * _OWN_COLUMNS)
            block.share.with_own(results, lambda result: block.write(totals, role, result))

    return quantized_matmul_hopper
