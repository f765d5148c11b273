"""What a backward must get right as it replays a kernel: detours, counters and shared memory."""

import math

import pytest

import kaio
from kaio import block, f32, warp
from kaio.dsl._core._builder import Builder

torch = pytest.importorskip("torch")
from tests.dsl.gradients.test_kernels import agree, auto  # noqa: E402


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-10), (torch.float32, 1e-5)])
def test_a_sine_of_a_huge_angle(device, dtype, tolerance):
    def waves(x, y):
        i = kaio.thread_idx.x
        y[i] = math.sin(x[i] * 2.0**44) * x[i] / 2.0**44 + x[i]

    def reference(x):
        return (x * 2.0**44).sin() * x / 2.0**44 + x

    op = auto(waves, {"y": "x"}, 4, grid=1)
    agree(device, op, reference, (4,), dtype=dtype, tolerance=tolerance)


def test_a_stride_that_an_outer_loop_changes(device, monkeypatch):
    def strided(x, y, rounds):
        step, total = 1, 0.0
        for _ in range(rounds):
            for j in range(0, len(x), step):
                total += x[j] * j
            step *= 2
        y[:] = total

    def reference(x, rounds):
        return sum((x * torch.arange(99).to(x))[:: 2**n].sum() for n in range(rounds)).expand(99)

    # The order of the registers' names must not matter.
    number = Builder._next
    monkeypatch.setattr(Builder, "_next", lambda *args: 9999 - number(*args))
    agree(device, auto(strided, {"y": "x"}, 1, grid=1), reference, (99,), 3)


def test_shared_memory_that_is_overwritten_after_each_threads_own_loop(device):
    def pairs(x, y, steps):
        i, tile = kaio.thread_idx.x, kaio.shared(x.dtype, 8)
        value = tile[i] = x[i]
        for step in range(steps):
            kaio.barrier()
            for j in range(i):
                value += tile[j] * tile[i] / 8
            if step != 1:
                kaio.barrier()
                tile[i] = value
        y[i] = value

    def reference(x, steps):
        tile = x
        for step in range(steps):
            x = x + (tile.cumsum(0) - tile) * tile / 8
            tile = x if step != 1 else tile
        return x

    agree(device, auto(pairs, {"y": "x"}, 8, grid=1), reference, (8,), 4)


def returns_at_the_end_of_a_trip(x, y, n):
    i, tile = kaio.thread_idx.x, kaio.shared(f32, 64)
    tile[i] = x[i]
    for trip in range(n):
        kaio.barrier()
        y[i] = tile[i - 1]
        if i < trip:
            return


def skips_the_last_barrier(x, y, n):
    i, tile = kaio.thread_idx.x, kaio.shared(f32, 64)
    tile[i] = x[i]
    kaio.barrier()
    if i < n:
        kaio.barrier()
        y[i] = tile[i - 1]


def returns_between_a_warps_barriers(x, y, n):
    i, tile = kaio.thread_idx.x, kaio.shared(f32, 64)
    tile[i] = x[i]
    warp.sync()
    if i % 2:
        return
    warp.sync()
    y[i] = tile[i + 1]


def returns_after_a_shuffle(x, y, n):
    i, tile = kaio.thread_idx.x, kaio.shared(f32, 2)
    total = warp.sum(x[i])
    if i % 32:
        return
    tile[i // 32] = total
    kaio.barrier()
    y[i] = tile[0] * tile[1]


@pytest.mark.parametrize(
    "function",
    [
        returns_at_the_end_of_a_trip,
        skips_the_last_barrier,
        returns_between_a_warps_barriers,
        returns_after_a_shuffle,
    ],
)
def test_threads_that_leave_others_at_a_barrier_are_refused(function):
    with pytest.raises(kaio.CompileError, match="some threads may leave here"):
        auto(function, {"y": "x"}, 64, grid=1).backward_ptx(torch.ones(64), 3)


def test_threads_may_leave_if_no_other_waits_for_them(device):
    def halves(x, y, n):
        i, tile = kaio.thread_idx.x, kaio.shared(x.dtype, 64)
        if i >= 64:
            return
        tile[i] = x[i]
        for _ in range(n):
            kaio.barrier()
        if i < 32:
            tile[i] *= tile[i + 32]
            warp.sync()
            y[i] = y[i + 32] = tile[i ^ 1]

    def sums(x, y, n):
        value = x[kaio.thread_idx.x]
        for _ in range(n + int(value > 99)):
            value *= block.sum(value) / 64
        y[kaio.thread_idx.x] = value

    def swapped(x, n):
        return (x[:32] * x[32:]).view(16, 2).flip(1).flatten().repeat(2)

    agree(device, auto(halves, {"y": "x"}, 96, grid=1), swapped, (64,), 2)
    agree(device, auto(sums, {"y": "x"}, 64, grid=1), lambda x, n: x * x.mean(), (64,), 1)
