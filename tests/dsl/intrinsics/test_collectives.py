"""kaio.warp and kaio.block, against NumPy."""

import math

import numpy as np
import pytest

import kaio
import kaio.block
import kaio.warp
from kaio import Array, Const, bf16, boolean, f8e4m3, f16, f32, f64, i8, i32, i64, u32, u64
from tests.dsl.intrinsics.support import (
    FLOATS,
    SCALARS,
    bits_of,
    cumsum,
    sample,
    sum_type,
    with_oldest_target,
)
from tests.dsl.oracle import assert_same

TEAMS = pytest.mark.parametrize("team", [kaio.warp, kaio.block], ids=["warp", "block"])


def rank():
    t, d = kaio.thread_idx, kaio.block_dim
    return ((kaio.block_idx.x * d.z + t.z) * d.y + t.y) * d.x + t.x


def launcher(function, block, declared, where=None, grid=2):
    kernel = kaio.kernel(block=block)(function) if declared else kaio.kernel(function)
    return kernel.configure(grid=grid, block=block, device=kaio.Device(where))


def teams_of(team, threads, grid=2):
    step = 32 if team is kaio.warp else threads
    for start in range(0, grid * threads, threads):
        for first in range(0, threads, step):
            yield slice(start + first, start + min(first + step, threads))


def reduce_all(team, x, block, declared, where=None):
    def reductions(x, sums, extremes):
        i = rank()
        total, running = team.sum(x[i]), team.cumsum(x[i])
        least, most = team.min(x[i]), team.max(x[i])
        assert total.dtype == running.dtype == sums.dtype
        assert least.dtype == most.dtype == x.dtype
        sums[0, i], sums[1, i], extremes[0, i], extremes[1, i] = total, running, least, most

    sums = np.zeros((2, len(x)), sum_type(next(t for t in SCALARS if t.dtype == x.dtype)))
    extremes = np.zeros((2, len(x)), x.dtype)
    launcher(reductions, block, declared, where)(x, sums, extremes)
    return *sums, *extremes


def check_reductions(team, dtype, block, declared, where=None):
    threads = math.prod(block) if isinstance(block, tuple) else block
    x = sample(dtype, 2 * threads)
    total, running, least, most = reduce_all(team, x, block, declared, where)
    for part in teams_of(team, threads):
        assert_same(running[part], cumsum(x[part], dtype))
        assert_same(total[part], cumsum(x[part], dtype)[-1])
        assert_same(least[part], x[part].min())
        assert_same(most[part], x[part].max())


@TEAMS
@with_oldest_target
@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_reductions_of_every_type(team, dtype, where):
    check_reductions(team, dtype, 75 if where else 96, not where, where)


@TEAMS
@pytest.mark.parametrize("block", [1, 19, 32, 48, (5, 3, 7), 256, 288, 993, 1024], ids=str)
def test_reductions_in_any_block(team, block):
    check_reductions(team, f32, block, declared=True)
    check_reductions(team, f32, block, declared=False)


@pytest.mark.parametrize("block", [64, 128, 160, 300])
def test_wide_totals_of_a_declared_block(block):
    check_reductions(kaio.block, i64, block, declared=True)


@TEAMS
@pytest.mark.parametrize("block", [45, 224, 416])
def test_float_sums_depend_on_neither_lane_nor_target_nor_declaration(team, block):
    x = np.random.default_rng(1).normal(size=2 * block).astype(np.float32)
    total, running, *_ = reduce_all(team, x, block, True)
    other_total, other_running, *_ = reduce_all(team, x, block, False, "sim:sm_70")
    assert_same(total, other_total)
    assert_same(running, other_running)
    for part in teams_of(team, block):
        assert len(set(bits_of(total[part]))) == 1
        assert total[part][0] == pytest.approx(x[part].sum(dtype=np.float64), abs=1e-4)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_infinity_and_zeros(dtype):
    x = np.ones((6, 32), dtype.dtype)
    x[0, 7], x[1, 30], x[2, 3], x[2, 4] = np.nan, -np.nan, np.inf, -np.inf
    x[3], x[4], x[5] = -0.0, -0.0, -np.inf
    x[4, 9] = 0.0
    total, _, least, most = (each[::32] for each in reduce_all(kaio.warp, x.ravel(), 96, True))
    nan, inf = np.nan, np.inf
    assert_same(total, np.array([nan, nan, nan, -0.0, 0.0, -inf], dtype.dtype))
    assert_same(least, np.array([nan, nan, -inf, -0.0, -0.0, -inf], dtype.dtype))
    assert_same(most, np.array([nan, nan, inf, -0.0, 0.0, -inf], dtype.dtype))


@pytest.mark.parametrize(("block", "declared"), [(128, True), (512, True), (100, False)])
def test_block_operations_in_loops_and_branches(block, declared):
    def rounds(x, out, trips: i32):
        value, acc = x[rank()], i64(0)
        for trip in range(trips):
            acc += kaio.block.sum(value + trip)
            if trip % 3 == 1:
                acc += kaio.block.max(i64(value) * trip) + kaio.block.cumsum(value)
        out[rank()] = acc

    x, out = sample(i8, (2, block)).astype(np.int32), np.zeros((2, block), np.int64)
    launcher(rounds, block, declared)(x.ravel(), out.ravel(), 6)
    expected = sum((x + trip).sum(1, keepdims=True) for trip in range(6))
    assert (out == expected + 5 * x.max(1, keepdims=True) + 2 * x.cumsum(1)).all()


@pytest.mark.parametrize("dtype", [boolean, i8, u32, i64, f8e4m3, f16, bf16, f32, f64], ids=str)
def test_shuffles_of_every_type(dtype):
    def shuffles(x, out):
        i, warp = rank(), kaio.warp
        out[0, i], out[1, i] = warp.shuffle(x[i], 20), warp.shuffle_up(x[i], 3)
        out[2, i], out[3, i] = warp.shuffle_down(x[i], 5), warp.shuffle_xor(x[i], 9)

    x, out = sample(dtype, 84), np.zeros((4, 84), dtype.dtype)
    launcher(shuffles, 42, declared=False)(x, out)
    for part in teams_of(kaio.warp, 42):
        lane = np.arange(len(x[part]))
        source = np.array([0 * lane + 20, lane - 3, lane + 5, lane ^ 9])
        assert_same(out[:, part], x[part][np.where(np.isin(source, lane), source, lane)])


@pytest.mark.parametrize("dtype", [i8, i32, u32, i64, u64], ids=str)
@pytest.mark.parametrize(("block", "declared"), [(64, True), (50, True), (50, False)])
def test_a_shuffle_from_a_missing_lane_gives_the_own_value(dtype, block, declared):
    def shuffles(amounts, out):
        i, warp = rank(), kaio.warp
        functions = warp.shuffle, warp.shuffle_up, warp.shuffle_down, warp.shuffle_xor
        for row, shuffle in enumerate(functions):
            out[row, i] = shuffle(warp.lane(), amounts[i])

    amounts = np.random.default_rng(2).integers(-20, 40, 2 * block).astype(dtype.dtype)
    amounts[:2], out = (dtype.min, dtype.max), np.zeros((4, 2 * block), np.int32)
    launcher(shuffles, block, declared)(amounts, out)
    for part in teams_of(kaio.warp, block):
        for lane, by in enumerate(amounts[part].tolist()):
            sources = by, lane - by, lane + by, lane ^ by
            expected = [s if 0 <= s < len(amounts[part]) else lane for s in sources]
            assert out[:, part][:, lane].tolist() == expected


def test_votes():
    def votes(x, out):
        i, warp, block = rank(), kaio.warp, kaio.block
        warp.sync()
        out[i] = (
            *(warp.ballot(x[i]), warp.any(x[i]), warp.all(x[i] > 0)),
            *(block.count(x[i]), block.any(x[i]), block.all(x[i])),
        )

    x, out = sample(boolean, 120).astype(np.float32), np.zeros((120, 6), np.int64)
    x[32:80], x[80:] = 1, 0
    launcher(votes, (10, 4), declared=False, grid=3)(x, out)
    for part in teams_of(kaio.warp, 40, 3):
        ballot = sum(int(vote) << lane for lane, vote in enumerate(x[part]))
        assert (out[part, :3] == (ballot, x[part].any(), x[part].all())).all()
    for part in teams_of(kaio.block, 40, 3):
        assert (out[part, 3:] == (x[part].sum(), x[part].any(), x[part].all())).all()


COLLECTIVES = {
    "warp.sum": kaio.warp.sum,
    "warp.cumsum": kaio.warp.cumsum,
    "warp.ballot": kaio.warp.ballot,
    "warp.shuffle": lambda value: kaio.warp.shuffle(value, 31),
    "block.max": kaio.block.max,
    "block.cumsum": kaio.block.cumsum,
    "block.count": kaio.block.count,
}


@pytest.mark.sim
@pytest.mark.parametrize("name", COLLECTIVES)
@pytest.mark.parametrize("block", [32, 64])
def test_threads_that_returned_are_reported(name, block):
    def early(x: Array[f32]):
        i = kaio.thread_idx.x
        if i >= len(x):
            return
        x[i] = COLLECTIVES[name](x[i])

    message = rf"test_collectives.py:\d+(?s:.*){name} needs all \d+ threads .* but only (29|61)"
    with pytest.raises(kaio.KernelError, match=message):
        launcher(early, block, declared=True, grid=1)(np.ones(block - 3, np.float32))


@pytest.mark.sim
@pytest.mark.parametrize("name", COLLECTIVES)
def test_calls_in_different_branches_are_reported(name):
    def divergent(x: Array[f32]):
        i = kaio.thread_idx.x
        if i % 2:
            x[i] = COLLECTIVES[name](x[i])
        else:
            x[i] = COLLECTIVES[name](-x[i])

    with pytest.raises(kaio.KernelError, match=r"needs all 32|divergent barrier"):
        launcher(divergent, 64, declared=False, grid=1)(np.ones(64, np.float32))


def test_whole_warps_may_skip_a_warp_operation():
    def first_warp(out):
        if kaio.thread_idx.x >= 32:
            return
        out[rank()] = kaio.warp.sum(1)

    out = np.zeros(64, np.int32)
    launcher(first_warp, 64, declared=False, grid=1)(out)
    assert out.tolist() == [32] * 32 + [0] * 32


def test_a_declared_block_gets_tight_code():
    @kaio.kernel(block=256)
    def softmax_totals(x: Array[f32]):
        i = kaio.thread_idx.x
        x[i] = kaio.block.sum(x[i] - kaio.block.max(x[i]))

    ptx = softmax_totals.ptx("sm_80")
    assert [ptx.count(word) for word in ("redux", "shfl", "bar.", "match")] == [1, 5, 2, 0]
    assert ptx.count(".shared .align") == 1
    assert softmax_totals.ptx("sm_70").count("shfl") == 10


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: kaio.block.sum(x), "takes one number from each thread, not a 1-d global"),
        (lambda x: kaio.warp.any(None), "takes one number"),
        (lambda x: kaio.warp.shuffle(x[0], 1.5), "must be an integer"),
        (lambda x: kaio.warp.max(f8e4m3(x[0])), "only for storage"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong(x: Array[f32], use: Const[object]):
        use(x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.specialize(use=use).ptx()


def test_outside_a_kernel():
    with pytest.raises(kaio.CompileError, match="only inside a kernel"):
        kaio.warp.sum(1)
