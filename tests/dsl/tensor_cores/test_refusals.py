"""A wrong shape, type or target is an error at the user's line."""

import numpy as np
import pytest

import kaio
from kaio import (
    Array,
    Array2D,
    CompileError,
    InvalidConfigError,
    bf16,
    boolean,
    cluster,
    cp_async,
    f8e4m3,
    f16,
    f32,
    f64,
    i8,
    i32,
    mbarrier,
    mma,
    pipeline,
    tile,
    tma,
    warpgroup,
    wgmma,
)


def t(dtype=f16, shape=(64, 64)):
    return tile(dtype, shape)


def sums(shape=(64, 64), dtype=f32):
    return mma.fragment(dtype, shape)


def acc(shape=(64, 64), dtype=f32):
    return wgmma.accumulator(dtype, shape)


def operands(dtype=f16, other=None):
    return mma.load_a(t(dtype)), mma.load_b(t(other or dtype))


def rename(item):
    item.dtype = f32


# fmt: off
MISTAKES = [
    (lambda x: tile(f16, 64), "a tile is a matrix of numbers"),
    (lambda x: tile(boolean, (8, 32)), "a tile is a matrix of numbers"),
    (lambda x: tile(f16, (4, 64)), "a multiple of 8 rows and of 16 columns"),
    (lambda x: tile(f16, (len(x), 64)), "must be known at compile time"),
    (lambda x: tile(f32, (64, 64), over=t()), "takes 16384 bytes, and the tile has only 8192"),
    (lambda x: tile(f16, (8, 16), over=t()[:8]), "over= takes a whole tile"),
    (lambda x: tile(f16, (8, 64), over=t(f16, (2, 40, 16))[1]), "a multiple of 1024 bytes"),
    (lambda x: t()[0], "two indices for an element or two slices"),
    (lambda x: t()[0, 0, 0], "too many indices"),
    (lambda x: t()[64, 0], "index 64 is out of bounds for axis 0"),
    (lambda x: t()[..., :8], "two indices for an element or two slices"),
    (lambda x: t(f16, (2, 8, 16))[:1], "an index must be an integer, not a slice"),
    (lambda x: t()[4:12], "must start at a multiple of 8"),
    (lambda x: t()[len(x) : len(x) + 8], "must start at a multiple of 8"),
    (lambda x: t()[: len(x)], "needs a constant length"),
    (lambda x: t()[::2], "and no step"),
    (lambda x: t().load((0, 2), 4), "index 2 into the tile is not a multiple of the 4"),
    (lambda x: t().load(np.s_[:8], 4), "need an index for each of the axes"),
    (lambda x: t().store((0, 0), sums()), "takes a sequence of numbers, not a warp's fragment"),
    (lambda x: t().store((0, 0), 1), "takes a sequence of numbers, not 1"),
    (lambda x: t(i8).store((0, 0), [1.5]), "would drop its fraction"),
    (lambda x: mma.from_pairs([[1, 2]]), "all of kaio.f16x2 or all of kaio.bf16x2"),
    (lambda x: mma.from_pairs([[kaio.f16x2(0, 1)], []]), "equally long lists"),
    (lambda x: mma.from_pairs([[kaio.f16x2(0, 1)]], warps=4), "must be multiples of"),
    (lambda x: t().base, "has no attribute 'base'"),
    (lambda x: list(t()), "is not a sequence"),
    (lambda x: t().T.copy_to(x, (0, 0)), "a copy can't transpose"),
    (lambda x: t(f32).copy_to(x, (0, 0)), "a copy can't convert"),
    (lambda x: t().copy_to(x[0], (0,)), "must be an array with two axes or more"),
    (lambda x: t().copy_to(x, 0), "a place in it is a tuple of 2, not 0"),
    (lambda x: t().copy_to(x, (-1, 0)), "can't start at -1"),
    (lambda x: t().copy_to(x, (0, 0), threads=256), "threads must be 1 to 128, not 256"),
    (lambda x: cp_async.load(x, t(), (0, 0)), "must be a tile, or a shared array"),
    (lambda x: cp_async.load(kaio.shared(f16, (8, 0)), x, None), "must be a tile, or a shared"),
    (lambda x: cp_async.load(t(), kaio.shared(f16, (8, 8)), None), "must be global"),
    (lambda x: cp_async.load(t(f16, (2, 8, 16)), x, (0, 0)), "must be one matrix"),
    (lambda x: cp_async.wait(len(x)), "pending must be known at compile time"),
    (lambda x: cp_async.arrive(pipeline(2, consumers=1)), "needs an mbarrier, not a pipeline"),
    (lambda x: sums((8, 8, 8)), "a fragment has two axes"),
    (lambda x: sums((12, 8)), "must be multiples of (8, 8), and are (12, 8)"),
    (lambda x: sums((512, 512)), "can't have the shape (512, 512)"),
    (lambda x: mma.fragment(f32, (64, 8), warps=2), "over 1 warp or the 4 of a warpgroup"),
    (lambda x: mma.fragment(i32, (8, 8), 0.5), "would drop its fraction"),
    (lambda x: mma.load_a(x), "needs two axes of constant sizes"),
    (lambda x: mma.load_a(sums()), "must be a tile, not a warp's fragment"),
    (lambda x: mma.load_a(t(f64)), "but not f64"),
    (lambda x: mma.load_b(t(i8)[:8, :8]), "multiples of (16, 8), and are (8, 8)"),
    (lambda x: mma.multiply(t(), t(), sums()), "a must be a fragment, not a tile"),
    (lambda x: mma.multiply(*operands(), acc()), "sums must be a fragment, not an accumulator"),
    (lambda x: mma.multiply(*operands(f16, bf16), sums()), "f16 can't be multiplied with bf16"),
    (lambda x: mma.multiply(*operands(i8, f8e4m3), sums()), "can't be multiplied"),
    (lambda x: mma.multiply(*operands(f32), sums()), "keep 11 of the 24 bits"),
    (lambda x: mma.multiply(*operands(), sums(), tf32=True), "tf32=True is for operands of f32"),
    (lambda x: mma.multiply(*operands(i8), sums()), "summed in i32, not in f32"),
    (lambda x: mma.multiply(*operands(), sums((64, 8))), "the shapes don't fit"),
    (lambda x: mma.multiply(operands()[0][:8], operands()[1], sums((8, 64))), "of 16 rows, not 8"),
    (lambda x: 1 if sums() else 0, "one number or truth is needed"),
    (lambda x: sums()[len(x) :], "needs constant bounds"),
    (lambda x: sums().map(sums(), max), "map takes a function first"),
    (lambda x: sums().map(max, x), "goes with fragments and numbers"),
    (lambda x: sums().map(max, sums((8, 8))), "don't broadcast"),
    (lambda x: sums().store(t(i8)), "would drop its fractions"),
    (lambda x: sums().load_like(x[0]), "a fragment of 2 axes doesn't fit x"),
    (lambda x: sums().held, "has no attribute 'held'"),
    (lambda x: acc(dtype=f16), "of f32 or i32, not of f16"),
    (lambda x: acc((32, 64)), "a multiple of 64 rows"),
    (lambda x: acc((64, 40), i32), "a multiple of 16 columns"),
    (lambda x: acc((128, 256)), "takes 256 registers"),
    (lambda x: acc().store(x), "has no attribute 'store'"),
    (lambda x: acc()[0, 0], "can't be indexed"),
    (lambda x: acc().write(sums()), "can't be set to a warp's fragment"),
    (lambda x: acc().multiply(x, t()), "operand a must be a tile"),
    (lambda x: acc().multiply(*operands()), "operand b must be a tile"),
    (lambda x: acc().multiply(operands()[0], t()), "must be a warpgroup's"),
    (lambda x: acc().multiply(t(f8e4m3), t(f8e4m3)), "transposes only 16-bit operands"),
    (lambda x: acc().multiply(t()[:, :8], t()[:8]), "a multiple of 16, not 8"),
    (lambda x: acc().multiply(t()[:, 8:24], t()[:16]), "must start at a multiple of 16"),
    (lambda x: acc().multiply(t(), t(f16, (64, 128))[:, 8:72]), "start at a multiple of 64"),
    (lambda x: acc().multiply(t(), t(), add=None), "add= must be a boolean or a number, not None"),
    (lambda x: wgmma.wait(-1), "pending must be 0 or more"),
    (lambda x: tma.load(t(), x[1:], (0, 0), mbarrier()), "a whole array argument"),
    (lambda x: tma.load(kaio.shared(f16, (8, 8)), x, (0, 0), mbarrier()), "must be a tile"),
    (lambda x: tma.load(t(f32), x, (0, 0), mbarrier()), "a copy can't convert"),
    (lambda x: tma.load(t().T, x, (0, 0), mbarrier()), "a copy can't transpose"),
    (lambda x: tma.load(t()[:, :32], x, (0, 0), mbarrier()), "of 8 rows and 64 columns"),
    (lambda x: tma.load(t(), x, (0, 4), mbarrier()), "a multiple of 8 in the last axis of x"),
    (lambda x: tma.load(t(), x, (0.0, 0), mbarrier()), "an index must be an integer"),
    (lambda x: tma.load(t(), x, (2**31, 0), mbarrier()), "2147483648"),
    (lambda x: tma.load(t(), x, (0, 0), mbarrier(count=2)), "this needs one mbarrier"),
    (lambda x: tma.load(t(), x, (0, 0), mbarrier(), tf32=True), "is for arrays of f32"),
    (lambda x: tma.load(t(), x, (0, 0), mbarrier(), evict=True), "the eviction can't be True"),
    (lambda x: tma.load(t(), x, (0, 0), mbarrier(), multicast=3), "multicast can't be 3"),
    (lambda x: tma.load(t()[:8], x, (0, 0), mbarrier(), multicast=True), "can't be shared out"),
    (lambda x: tma.store(t(), (0, 0), x), "must be a tile"),
    (lambda x: tma.store(x, (-8, 0), t()), "can't start at -8"),
    (lambda x: tma.store(x, (0, 0), t(), reduce="xor"), "the reduction can't be 'xor'"),
    (lambda x: mbarrier(0), "arrivals must be 1 to"),
    (lambda x: mbarrier(scope="device"), "the scope can't be 'device'"),
    (lambda x: mbarrier() if len(x) else None, "making an mbarrier"),
    (lambda x: mbarrier()[0], "is one mbarrier, and not an array"),
    (lambda x: mbarrier(count=2)[2], "index 2 is out of bounds"),
    (lambda x: mbarrier(count=2).wait(0), "this needs one mbarrier"),
    (lambda x: mbarrier().wait(0.5), "a phase must be an integer"),
    (lambda x: mbarrier().arrive(1 << 20), "nbytes must be 0 to 1048575, not 1048576"),
    (lambda x: mbarrier().arrive(block=1), "is for its own block alone"),
    (lambda x: mbarrier(scope="cluster").arrive(block=2), "no block with the rank 2"),
    (lambda x: pipeline(2, consumers=128), "a number of warps, must be 1 to 32"),
    (lambda x: pipeline(2, consumers=1, multicast="x"), "must be True or False"),
    (lambda x: pipeline(2, consumers=1).skip(-1), "to skip can't be -1"),
    (lambda x: pipeline(2, consumers=1).empty, "has no attribute 'empty'"),
    (lambda x: cluster.peer(t(), 0), "takes an array from kaio.shared"),
    (lambda x: cluster.barrier("release"), "the order can't be 'release'"),
    (lambda x: warpgroup.set_registers(100), "multiples of 8"),
    (lambda x: warpgroup.set_registers(16), "must be 24 to 256"),
]
#: With the kernel's options and its target.
MISFITS = [
    (lambda x: mma.multiply(*operands(), sums()), {}, "sm_75", "needs sm_80 or later"),
    (lambda x: mma.multiply(*operands(f8e4m3), sums()), {}, "sm_80", "of fp8 needs sm_89"),
    (lambda x: cp_async.commit(), {}, "sm_75", "needs sm_80 or later"),
    (lambda x: mbarrier(), {}, "sm_70", "needs sm_80 or later"),
    (lambda x: mbarrier().arrive(16), {}, "sm_80", "needs sm_90 or later"),
    (lambda x: tma.fence(), {}, "sm_89", "needs sm_90 or later"),
    (lambda x: cluster.rank(), {}, "sm_80", "needs sm_90 or later"),
    (lambda x: acc(), {"block": 128}, "sm_90", "needs sm_90a, and the target is sm_90"),
    (lambda x: warpgroup.set_registers(40), {"block": 128}, "sm_80", "needs sm_90a"),
    (lambda x: acc(), {}, "sm_90a", "must know the block's size"),
    (lambda x: acc(), {"block": 64}, "sm_90a", "a block of 128 threads or more"),
    (lambda x: sums(), {"block": 16}, "sm_80", "a block of 32 threads or more"),
    (lambda x: warpgroup.set_registers(40), {"block": 160}, "sm_90a", "whole warpgroups"),
    (lambda x: t().copy_to(x, (0, 0)), {}, "sm_80", "must know the block's size"),
    (lambda x: pipeline(2, consumers=1, multicast=True), {}, "sm_90", "the cluster's size"),
    (lambda x: cluster.peer(kaio.shared(f32, 1), 0), {}, "sm_90", "the cluster's size"),
]
# fmt: on
CASES = [(f, {"block": 128, "cluster": 2}, "sm_90a", says) for f, says in MISTAKES] + MISFITS


@pytest.mark.parametrize(("mistake", "options", "target", "says"), CASES, ids=[c[3] for c in CASES])
def test_the_error_says_what_and_where(mistake, options, target, says):
    @kaio.kernel(**options)
    def wrong(x: Array2D[f16]):
        mistake(x)

    with pytest.raises(CompileError) as caught:
        wrong.ptx(target)
    assert says in str(caught.value).partition("\n")[0]
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(caught.value)


def test_what_needs_a_statement_or_other_arguments():
    def assigns(x: Array2D[f16]):
        t()[:8] = sums((8, 64))

    def sets(x: Array2D[f16]):
        rename(t())

    def one_axis(x: Array[f16]):
        tma.load(t(), x, (0,), mbarrier())

    def reduces(x: Array2D[f32]):
        tma.store(x, (0, 0), t(f32), reduce="max")

    def chooses(x: Array2D[f16]):
        first, second = acc(), acc()
        (first if len(x) else second).read()

    def too_large(x: Array2D[f16]):
        t(f16, (4, 256, 128))[0].copy_to(x, (0, 0))

    for function, says in [
        (assigns, "only single elements"),
        (sets, "the dtype of this can't be set"),
        (one_axis, "arrays of 2 to 5 axes"),
        (reduces, "reduce='max' is for .*, and x is of f32"),
        (chooses, "accumulator"),
        (too_large, "the shared arrays take 262144 bytes"),
    ]:
        with pytest.raises(CompileError, match=rf"test_refusals.py:\d+: .*{says}"):
            kaio.kernel(block=128)(function).ptx("sm_90a")


def test_options_that_cannot_be():
    def nothing():
        pass

    with pytest.raises(CompileError, match=r"test_refusals.py:\d+: cluster= needs sm_90"):
        kaio.kernel(cluster=2)(nothing).ptx("sm_80")
    with pytest.raises(InvalidConfigError, match="needs block="):
        kaio.kernel(min_blocks=2)
    with pytest.raises(InvalidConfigError, match="must be a multiple of the cluster"):
        kaio.kernel(cluster=2)(nothing)[3, 32]()
    with pytest.raises(InvalidConfigError, match="can have at most"):
        kaio.kernel(cluster=32)(nothing)[32, 32]()
