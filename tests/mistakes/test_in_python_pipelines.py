"""Mistakes in pipelines that are written in Python. Reports name the user's lines and tiles."""

import re

import numpy as np
import pytest

import kaio
from kaio import Array2D, BarrierError, Const, RaceError, f16, f32

STEPS, TILES = 3, 2


def specialised(a: Array2D[f16], b: Array2D[f16], c: Array2D[f32], wrong: Const[str]):
    left, right = kaio.tile(f16, (2, 128, 64)), kaio.tile(f16, (2, 16, 64))
    out = kaio.tile(f32, (2, 64, 16))
    ring = kaio.pipeline(2, consumers=8, multicast=wrong != "one block")
    top, group = kaio.block_idx.x * 128, kaio.warpgroup.index()
    if group == 2:
        kaio.warpgroup.set_registers(40)
        if kaio.warpgroup.elect():
            for step in range(TILES * STEPS):
                nbytes = left[0].nbytes + right[0].nbytes * (wrong != "too few")
                if wrong == "no acquire":
                    stage = step % 2
                    ring.full[stage].arrive(nbytes)
                else:
                    stage = ring.acquire(nbytes + 16 * (wrong == "too many"))
                k, full = step % STEPS * 64, ring.full[stage]
                kaio.tma.load(left[stage], a, (top, k), full)
                kaio.tma.load(right[stage], b, (step // STEPS * 16, k), full, multicast=True)
    else:
        kaio.warpgroup.set_registers(240 if wrong == "registers" else 232)
        sums = kaio.wgmma.accumulator(f32, (64, 16))
        for column in range(0, TILES * 16, 16):
            for step in range(STEPS):
                stage = step % 2 if wrong == "no wait" else ring.wait()
                stage += 2 * group * (wrong == "no such stage")
                rows = left[stage][group * 64 : group * 64 + 64]
                sums.multiply(rows, right[stage].T, add=step > 0)
                kaio.wgmma.wait(2 if wrong == "early release" else 1)
                if step > 0:
                    ring.release()
            early = sums.read() if wrong == "early read" else None
            kaio.wgmma.wait()
            ring.release()
            if wrong != "store in use":
                kaio.tma.wait_stores()
            kaio.warpgroup.barrier()
            (sums.read() if early is None else early).store(out[group])
            if wrong != "no fence" or group == 0:
                kaio.tma.fence()
            kaio.warpgroup.barrier()
            if kaio.warpgroup.elect():
                kaio.tma.store(c, (top + group * 64, column), out[group])
        if wrong != "early exit":
            kaio.tma.wait_stores()
    kaio.cluster.barrier()


def from_registers(a: Array2D[f16], b: Array2D[f16], c: Array2D[f32], wrong: Const[str]):
    left, right = kaio.tile(f16, (STEPS, 64, 64)), kaio.tile(f16, (STEPS, 32, 64))
    top, landed = kaio.block_idx.x * 64, kaio.mbarrier(count=STEPS)
    if kaio.thread_idx.x == 0:
        for step in range(STEPS):
            landed[step].arrive(left[0].nbytes + right[0].nbytes)
            kaio.tma.load(left[step], a, (top, step * 64), landed[step])
            kaio.tma.load(right[step], b, (0, step * 64), landed[step])
    sums = kaio.wgmma.accumulator(f32, (64, 32))
    for step in kaio.range(a.shape[1] // 64 - (wrong == "unused load")):
        landed[step].wait(1 if wrong == "parity" else 0)
        factors = kaio.mma.load_a(left[step], warps=4)
        sums.multiply(factors, right[step].T)
        kaio.wgmma.wait(1 if wrong == "factors in use" else 0)
    kaio.wgmma.wait()
    sums.read().store(c, (top, 0))


def with_factors_in_flight(a: Array2D[f16], b: Array2D[f16], c: Array2D[f32], wrong: Const[str]):
    """The next factors are loaded while a multiplication still reads the last ones."""
    left, right = kaio.tile(f16, (STEPS, 64, 64)), kaio.tile(f16, (STEPS, 32, 64))
    top = kaio.block_idx.x * 64
    for step in range(STEPS):
        kaio.cp_async.load(left[step], a, (top, step * 64))
        kaio.cp_async.load(right[step], b, (0, step * 64))
    kaio.cp_async.commit()
    kaio.cp_async.wait()
    kaio.tma.fence()
    kaio.barrier()
    sums, steps = kaio.wgmma.accumulator(f32, (64, 32)), a.shape[1] // 64
    factors = kaio.mma.load_a(left[0], warps=4)
    for step in range(steps):
        sums.multiply(factors, right[step].T)
        factors = kaio.mma.load_a(left[(step + 1) % steps], warps=4)
        kaio.wgmma.wait(1 if wrong == "carried factors" else 0)
    kaio.wgmma.wait()
    sums.read().store(c, (top, 0))


def double_buffered(a: Array2D[f16], b: Array2D[f16], c: Array2D[f32], wrong: Const[str]):
    left, right = kaio.tile(f16, (2, 32, 64)), kaio.tile(f16, (2, 32, 64))
    top, rows = kaio.block_idx.x * 32, kaio.warp.index() * 16
    sums = kaio.mma.fragment(f32, (16, 32))
    for step in range(-1, STEPS):
        if step + 1 < STEPS:
            kaio.cp_async.load(left[(step + 1) % 2], a, (top, step * 64 + 64))
            kaio.cp_async.load(right[(step + 1) % 2], b, (0, step * 64 + 64))
        kaio.cp_async.commit()
        if step >= 0:
            kaio.cp_async.wait(2 if wrong == "copy in flight" else 1)
            kaio.barrier()
            factors = kaio.mma.load_a(left[step % 2][rows : rows + 16])
            sums = kaio.mma.multiply(factors, kaio.mma.load_b(right[step % 2].T), sums)
            if wrong != "no barrier":
                kaio.barrier()
    sums.store(c, (top + rows, 0))


#: The rows that a block computes, and the kernel's options.
KERNELS = {
    specialised: (128, {"block": 384, "cluster": 2}),
    from_registers: (64, {"block": 128}),
    with_factors_in_flight: (64, {"block": 128}),
    double_buffered: (32, {"block": 64}),
}


def multiply(function, wrong=""):
    (rows, options), random = KERNELS[function], np.random.default_rng(0)
    a, b = (random.integers(-4, 5, (n, 64 * STEPS)).astype(np.float16) for n in (2 * rows, 32))
    c = np.zeros((2 * rows, 32), np.float32)
    kaio.kernel(**options)(function).configure(grid=2)(a, b, c, wrong)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)


def line(text):
    """A pattern for a place in this file, and its quoted line."""
    return rf"test_in_python_pipelines\.py:\d+: [^\n]*\n    [^\n]*{re.escape(text)}"


MISTAKES = {
    "registers": (
        specialised,
        BarrierError,
        r"register budget.* 240 \+ 240 \+ 40 = 520 .* 504",
        line("set_registers(240"),
        line("set_registers(40)"),
    ),
    "too many": (
        specialised,
        BarrierError,
        r"ring\.full\[0\] expected 18448 bytes in phase 0, and copies brought 18432",
        line("ring.acquire("),
        line("load(left"),
    ),
    "too few": (
        specialised,
        BarrierError,
        r"ring\.full\[0\] expected 16384 bytes in phase 0, and copies brought 18432",
        r"load\(right",
        line("ring.acquire("),
    ),
    "no acquire": (
        specialised,
        RaceError,
        r"reused too early: write of left\[0, 0, 0\]",
        "must wait",
    ),
    "early release": (
        specialised,
        RaceError,
        r"reused too early: write of left\[0, 0, 0\]",
        line("sums.multiply("),
        line("ring.release()"),
        r"kaio\.wgmma\.wait",
    ),
    "one block": (
        specialised,
        RaceError,
        r"reused too early: write of right\[0, 8, 0\].*multicast",
    ),
    "no wait": (specialised, RaceError, r"left\[0, 0, 0\].*for phase 0 of .* ring\.full\[0\]"),
    "no such stage": (specialised, kaio.OutOfBoundsError, "index 2 .* axis 0 of left"),
    "early read": (
        specialised,
        RaceError,
        "accumulator in %sums",
        "early = sums.read",
        line("sums.multiply("),
    ),
    "store in use": (
        specialised,
        RaceError,
        r"reused too early: write of out\[0, 0, 0\]",
        line("kaio.tma.store("),
        r"kaio\.tma\.wait_stores",
    ),
    "no fence": (
        specialised,
        RaceError,
        r"reads out\[1, 0, 0\], and may not see",
        line(".store(out[group])"),
        r"kaio\.tma\.fence",
    ),
    "early exit": (
        specialised,
        RaceError,
        r"may exit.* out\[0, ",
        line("kaio.tma.store("),
        "wait_stores",
    ),
    "unused load": (
        from_registers,
        RaceError,
        "may exit.* still landing",
        line("load(right"),
        r"landed\[2\]",
    ),
    "factors in use": (
        from_registers,
        RaceError,
        "operand A in %factors.* is written before the wgmma",
        "load_a",
        line("sums.multiply("),
    ),
    "parity": (
        from_registers,
        BarrierError,
        r"parity 1 for phase 1 of .* landed\[0\].*missed phase 0",
    ),
    "carried factors": (
        with_factors_in_flight,
        RaceError,
        "operand A in %factors",
        line("sums.multiply("),
    ),
    "copy in flight": (
        double_buffered,
        RaceError,
        r"read of left\[0, 0, 0\] before an asynchronous write",
        line("cp_async.load(left"),
        r"kaio\.cp_async\.wait",
    ),
    "no barrier": (
        double_buffered,
        RaceError,
        r"reused too early: .*left\[0, ",
        line("load_a"),
        "Put a barrier",
    ),
}


@pytest.mark.sim
@pytest.mark.parametrize("wrong", MISTAKES)
def test_a_mistake_is_named(wrong):
    function, error, *says = MISTAKES[wrong]
    with pytest.raises(error) as caught:
        multiply(function, wrong)
    assert re.search(".*".join(says), str(caught.value), re.DOTALL), caught.value
    assert "_cores" not in str(caught.value)


@pytest.mark.parametrize("function", KERNELS)
def test_the_corrected_twin_passes(function, device):
    multiply(function)
