"""Mistakes in Python kernels. A report must name the lines that are marked, first 1 and then 2."""

import inspect
import re

import numpy as np

import kaio
from kaio import Array, Array2D, BarrierError, Const, OutOfBoundsError, RaceError, i32
from tests.mistakes import Mistake

MISTAKES = {}
Unwritten = kaio.UninitializedReadError


def mistake(error, text, expected, *, grid=1, block=64, tool=None, blank=False):
    """Register a kernel of x, which counts from 0 and has the shape of `expected`, and out."""
    expected = np.asarray(expected, np.int32)

    def register(function):
        def run(device, fixed):
            x = device.alloc_from(np.arange(expected.size, dtype=np.int32).reshape(expected.shape))
            out = (device.alloc_empty if blank else device.alloc_zeros)(expected.shape, i32)
            kaio.kernel(function)[grid, block](x, out, fixed)
            result = out.to_host()
            assert not fixed or np.array_equal(result, expected), result

        lines, first = inspect.getsourcelines(function)
        marks = {m: n for n, line in enumerate(lines, first) for m in re.findall(r"# (\d)", line)}
        places = [rf"in_python\.py:{marks[mark]}\b" for mark in sorted(marks)]
        MISTAKES[function.__name__] = Mistake(run, error, (places[0], text, *places[1:]), tool)

    return register


RAMP = np.arange(64)
Vector, Flag = Array[i32], Const[bool]


@mistake(OutOfBoundsError, r"index 60 .*\bout\b.*thread \(60, 0, 0\)", RAMP[:60], tool="memcheck")
def past_the_end(x: Vector, out: Vector, fixed: Flag):
    i = kaio.global_idx.x
    if not fixed or i < len(out):
        out[i] = i  # 1


@mistake(OutOfBoundsError, r"index 8 .*axis 1", RAMP.reshape(8, 8), block=(9, 7))
def past_the_end_of_a_row(x: Array2D[i32], out: Array2D[i32], fixed: Flag):
    for row in range(kaio.thread_idx.y, 8 if fixed else 7, 7):
        if not fixed or kaio.thread_idx.x < 8:
            out[row, kaio.thread_idx.x] = 8 * row + kaio.thread_idx.x  # 1


@mistake(OutOfBoundsError, r"index 64 .*\btile\b", np.roll(RAMP, -1), tool="memcheck")
def past_a_shared_array(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
    tile[t] = x[t]
    kaio.barrier()
    out[t] = tile[(t + 1) % 64 if fixed else t + 1]  # 1


@mistake(Unwritten, r"out\[0\].*thread \(0, 0, 0\)", RAMP, tool="initcheck", blank=True)
def sum_into_fresh_memory(x: Vector, out: Vector, fixed: Flag):
    t = kaio.thread_idx.x
    if fixed:
        out[t] = 0
    out[t] += x[t]  # 1


@mistake(Unwritten, r"tile\[63\].*thread \(0, 0, 0\)", np.where(RAMP < 4, 0, RAMP[::-1]))
def tile_with_no_padding(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
    if t < 60:
        tile[t] = x[t]
    elif fixed:
        tile[t] = 0
    kaio.barrier()
    value = tile[63 - t]  # 1
    out[t] = value  # 2


@mistake(Unwritten, r"counts\[1\].*thread \(1, 0, 0\)", np.ones(64))
def local_array_half_cleared(x: Vector, out: Vector, fixed: Flag):
    counts, t = kaio.local(i32, 2), kaio.thread_idx.x
    for k in range(2 if fixed else 1):
        counts[k] = 0
    if counts[x[t] % 2] == 0:  # 1
        out[t] = 1


@mistake(Unwritten, r"bins\[0\]", [64])
def atomic_on_fresh_memory(x: Vector, out: Vector, fixed: Flag):
    bins = kaio.shared(i32, 1)
    if fixed:
        bins[0] = 0
    kaio.barrier()
    kaio.atomic.add(bins, 0, 1)  # 1
    kaio.barrier()
    out[0] = bins[0]


@mistake(RaceError, r"tile\[63\].*thread \(0, 0, 0\)", RAMP[::-1], tool="racecheck")
def no_barrier_before_reading(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
    tile[t] = x[t]  # 2
    if fixed:
        kaio.barrier()
    out[t] = tile[63 - t]  # 1


@mistake(RaceError, r"tile\[0\]", 2 * RAMP[::-1] + 1, tool="racecheck")
def no_barrier_before_overwriting(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
    for turn in kaio.range(2):
        tile[t] = x[t] + turn  # 1
        kaio.barrier()
        out[t] += tile[63 - t]  # 2
        if fixed:
            kaio.barrier()


@mistake(RaceError, r"cell\[0\]", np.full(64, 63), tool="racecheck")
def reader_comes_first(x: Vector, out: Vector, fixed: Flag):
    cell, t = kaio.shared(i32, 1), kaio.thread_idx.x
    if fixed:
        cell[0] = 63
        kaio.barrier()
    out[t] = cell[0]  # 2
    if t == 63 and not fixed:
        cell[0] = t  # 1


@mistake(RaceError, r"tile\[1\].*thread \(0, 0, 0\)", RAMP[:32] ^ 1, block=32, tool="racecheck")
def race_inside_a_warp(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 32), kaio.thread_idx.x
    tile[t] = x[t]  # 2
    if fixed:
        kaio.warp.sync()
    out[t] = tile[t ^ 1]  # 1


@mistake(RaceError, r"tile\[32\]", RAMP ^ 32, tool="racecheck")
def warp_barrier_between_warps(x: Vector, out: Vector, fixed: Flag):
    tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
    tile[t] = x[t]  # 2
    (kaio.barrier if fixed else kaio.warp.sync)()
    out[t] = tile[t ^ 32]  # 1


@mistake(RaceError, r"out\[0\].*different values", [63])
def different_values_in_one_store(x: Vector, out: Vector, fixed: Flag):
    out[0] = 63 if fixed else kaio.thread_idx.x  # 1


@mistake(RaceError, r"out\[0\].*block \(\d, 0, 0\)", [4], grid=4, block=1)
def sum_across_blocks(x: Vector, out: Vector, fixed: Flag):
    if fixed:
        kaio.atomic.add(out, 0, 1)
    else:
        out[0] += 1  # 1


@mistake(RaceError, r"out\[0\].*block \(999, 0, 0\)", [7], grid=1000, block=256)
def blocks_far_apart(x: Vector, out: Vector, fixed: Flag):
    if kaio.global_idx.x == 0 and not fixed:
        out[0] = 5  # 2
    if kaio.global_idx.x == 999 * 256:
        out[0] = 7  # 1


@mistake(RaceError, r"out\[0\].*scope", [128], grid=2)
def atomics_of_too_small_a_scope(x: Vector, out: Vector, fixed: Flag):
    kaio.atomic.add(out, 0, 1, scope="device" if fixed else "block")  # 1


@mistake(RaceError, r"out\[1\].*fence", [1, 42, 42], grid=2, block=1)
def flag_with_no_fence(x: Vector, out: Vector, fixed: Flag):
    if kaio.block_idx.x == 0:
        out[1] = 42  # 2
        if fixed:
            kaio.fence()
        kaio.atomic.store(out, 0, 1)
    else:
        while kaio.atomic.load(out, 0) == 0:
            pass
        kaio.fence()
        out[2] = out[1]  # 1


@mistake(RaceError, r"out\[1\].*acquire", [0, 16], grid=4, block=4)
def lock_with_no_acquire(x: Vector, out: Vector, fixed: Flag):
    while kaio.atomic.cas(out, 0, 0, 1, order="acquire" if fixed else "relaxed") != 0:
        pass
    out[1] += 1  # 1
    kaio.atomic.store(out, 0, 0, order="release")


@mistake(BarrierError, r"threads 0-15", RAMP < 16, tool="synccheck")
def barriers_in_both_branches(x: Vector, out: Vector, fixed: Flag):
    t = kaio.thread_idx.x
    if t < 16 or fixed:
        out[t] = i32(t < 16)
        kaio.barrier()  # 1
    else:
        kaio.barrier()
        out[t] = 0


@mistake(BarrierError, r"threads 16-63 went round", RAMP)
def barrier_in_a_branch(x: Vector, out: Vector, fixed: Flag):
    t = kaio.thread_idx.x
    if t < 16 or fixed:
        kaio.barrier()  # 1
    out[t] = t  # 2


@mistake(BarrierError, r"threads 36-63 went round", 1 + (RAMP < 36))
def barrier_in_an_uneven_loop(x: Vector, out: Vector, fixed: Flag):
    t, count = kaio.thread_idx.x, 0
    for i in range(t, len(x) + 36 + 28 * fixed, 64):
        count += i32(i < 100)
        kaio.barrier()  # 1
    out[t] = count  # 2


@mistake(BarrierError, r"threads 0-31 went round", RAMP)
def barrier_in_an_uneven_loop_that_all_enter(x: Vector, out: Vector, fixed: Flag):
    t = kaio.thread_idx.x
    for _ in range(2 if fixed else t // 32 + 1):
        kaio.barrier()  # 1
    out[t] = t  # 2


@mistake(BarrierError, r"threads 1-63: waiting", [1])
def flag_raised_behind_a_barrier(x: Vector, out: Vector, fixed: Flag):
    t = kaio.thread_idx.x
    if t == 1 and fixed:
        kaio.atomic.store(out, 0, 1)
    while t == 0 and kaio.atomic.load(out, 0) == 0:  # 1
        pass
    kaio.barrier()  # 2
    kaio.atomic.store(out, 0, 1)
