"""What range analysis does to the variant for small launches, and that it means the same."""

import itertools
import math
import re

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, Array3D, f32, i32, i64
from kaio.dsl._finish._integer_passes import _intervals
from kaio.dsl._finish._integer_passes._steps import Operation
from tests.dsl.oracle import agrees


def wide_arithmetic(kernel):
    """The instructions on 64-bit integers, but for those that make an address."""
    text = re.sub(r"mul\.wide\.s32 .*\s+add\.s64 .*|.*_(ptr|at)\b.*", "", kernel.ptx(small=True))
    return re.findall(r"^\s+(\w[\w.]*\.[sub]64) ", text, re.MULTILINE)


@kaio.kernel
def periodic(u: Array3D[f32], out: Array3D[f32], r: int):
    k, j, i = kaio.global_idx.x, kaio.global_idx.y, kaio.global_idx.z
    nx, ny, nz = u.shape
    if i < nx and j < ny and k < nz:
        out[i, j, k] = u[(i - r) % nx, j, k] + u[i, (j + r) % ny, min(k + 1, nz - 1)]


@kaio.kernel(block=96)
def search(keys: Array[f32], out: Array[i32]):
    for i in range(kaio.global_idx.x, len(out), kaio.global_dim.x):
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if keys[middle] < i else (low, middle)
        out[i] = low


@kaio.kernel
def insert(a: Array2D[f32]):
    row = a[kaio.block_idx.x]
    for i in range(len(row) - 1, 0, -2):
        j = i
        while j + 1 < len(row) and row[j] > row[j + 1]:
            row[j], row[j + 1] = row[j + 1], row[j]
            j += 1


@pytest.mark.parametrize("kernel", [periodic, search, insert], ids=lambda each: each.__name__)
def test_index_arithmetic_takes_32_bits_and_no_division(kernel):
    assert wide_arithmetic(kernel) == []
    assert not re.search(r"\b(div|rem)\.", kernel.ptx(small=True))
    assert re.search(r"setp\.\w+\.[su]64", kernel.ptx())


def test_a_total_that_may_pass_32_bits_keeps_64():
    @kaio.kernel
    def total(out: Array[i64], n: int):
        t = 0
        for k in range(n - 5, n):
            t += k
        out[:] = t, n * n, (n + n + n) // 3

    total[1, 1](out := np.zeros(3, np.int64), n := 2**30)
    assert out.tolist() == [5 * n - 15, n * n, n]


def sums(x, out, n, m):
    total = best = count = 0
    for i in range(n):
        for j in range(m):
            total += int(x[i + j]) * 2**14
            count += x[j] > 9
            best = max(best - 3, 0) + int(x[j])
        total -= 5
    out[:] = total // 7, count // 7, best // 7


@pytest.mark.parametrize("counts", [(16, 16), (1, 16), (17, 40), (0, 0)])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2"])
def test_totals_take_32_bits_only_if_their_trips_allow(device, counts, dtype):
    for fill in np.iinfo(dtype).min, np.iinfo(dtype).max:
        x, (got, want) = np.full(60, fill, dtype), np.zeros((2, 3), np.int64)
        sums(x, want, *counts)
        kaio.kernel(sums).configure(1, 1, device=on_gpu_code(device))(x, got, *counts)
        assert got.tolist() == want.tolist()


def test_a_cursor_that_indexes_an_array_takes_32_bits():
    @kaio.kernel
    def walk(children: Array[i32], out: Array[i32]):
        stack, top = kaio.local(i32, 8), 1
        stack[0] = out[0] = 0
        while top > 0:
            top -= 1
            node = stack[top]
            out[0] = out[0] * 10 + node
            if children[node] >= 0:
                stack[top], stack[top + 1] = children[node] + 1, children[node]
                top += 2

    walk[1, 1](np.int32([1, 3, -1, -1, -1]), out := np.zeros(1, np.int32))
    assert out[0] == 1342 and wide_arithmetic(walk) == []


def test_a_count_of_elements_takes_32_bits():
    @kaio.kernel
    def share(x: Array[f32]):
        count = 0
        for v in x:
            if v > 0:
                count += 1
        x[0] = count

    assert wide_arithmetic(share) == []


def test_a_test_that_the_ranges_decide_goes_with_its_branch():
    @kaio.kernel
    def clamped(x: Array[f32], n: int):
        i = kaio.global_idx.x
        if i + n < 0 or len(x) > 2**31:
            for k in range(n):
                x[k // n] = 7
        x[max(i, 0)] = 1

    assert "bra" in clamped.ptx()
    assert not re.search("bra|max|setp|multiplier", clamped.ptx(small=True))


def borders(x, out):
    n = len(x) - 1
    for k in range(len(x)):
        i, j = int(x[k]), x[n - k]
        out[k] = (0 <= i < n) + 2 * (j < 0 or j > len(x)) + 4 * (i >= 0 and j >= 0 and i < j)
        out[k] += 8 * (i > -1 and j != 3 and len(x) > i) + 16 * (0 <= i < j)
        if 0 <= i <= n and x[i] > 0 and x[-i] != 4:
            out[k] += 32
        elif i < 0 or i > n or x[i] == 0:
            out[k] += 64


test_tests_of_both_bounds = agrees([-1, 0, 4, 5, 6, 7, 3], [-(2**31), 2**31 - 1, 1, 3], [0])(
    borders
)


def test_both_bounds_take_one_comparison_and_a_chain_merges_no_flag():
    @kaio.kernel
    def walk(x: Array[i32]):
        i = x[0] + kaio.global_idx.x
        while 0 <= i < len(x) and x[i] != 0:
            i = x[i]
        x[0] = i

    text = walk.ptx(small=True)
    assert text.count("setp") == 2 and "mov.pred" not in text and "min" not in text


@kaio.kernel
def column_dot(a: Array2D[i64], b: Array2D[i64], ends: Array[i32], out: Array[i64]):
    total = 0
    for k in range(ends[0], ends[1]):
        total = total * 3 + a[1, k] * b[k + 1, 2]
    out[0] = total


def test_an_unrolled_loop_steps_its_addresses():
    text = column_dot.ptx(small=True).partition("$for_k_unrolled:\n")[2]
    text = text[: text.index("bra $for_k_unrolled")]
    assert re.findall(r"\+(\d+)\]", text) == ["16", "8", "16", "16", "16", "24", "16"]
    assert text.count("mul.wide") == 1 + 4 and "min" not in text


@pytest.mark.parametrize("ends", [(0, 19), (3, 7), (-1, 9), (-2, 9), (-12, -3), (5, 5)])
def test_stepped_addresses_still_count_from_the_end(device, ends):
    a, b = np.arange(40).reshape(2, 20) ** 2, np.arange(60).reshape(20, 3) - 7
    want = 0
    for k in range(*ends):
        want = want * 3 + a[1, k] * b[k + 1, 2]
    column_dot.configure(1, 1, device=on_gpu_code(device))(
        a, b, np.int32(ends), out := np.zeros(1, np.int64)
    )
    assert out[0] == want


def on_gpu_code(device):
    return kaio.Device("sim", gpu_code=True) if str(device).startswith("sim") else device


def sweeps(x, out, first, stop):
    for k in range(stop - 1, first - 1, -1):
        x[k] += x[k + 1] * 3
    total = 0
    for k in range(first, stop):
        if 0 <= (at := 2**32 + 6 - k - out[1]) < len(x):
            total = total * 3 + x[at]
    out[0] = total


@pytest.mark.parametrize("far", [0, 2**32])
@pytest.mark.parametrize("ends", [(0, 18), (1, 8), (2, 4), (-3, 6), (-19, -2), (3, 3)])
def test_loops_that_count_down_or_skip_their_accesses(device, ends, far):
    got, want = ((np.arange(20) % 7, np.int64([0, far])) for _ in range(2))
    sweeps(*want, *ends)
    kaio.kernel(sweeps).configure(1, 1, device=on_gpu_code(device))(*got, *ends)
    assert all(map(np.array_equal, got, want))


def accumulate(x: Array[i64], c: Array2D[i64], d: Array[i64], at: int, n: int):
    for k in range(n):
        c[at, 0] += x[k] * c[at, 1]
        c[at, 1] = k
        c[at, 2] = c[at, 0] + 1
    for k in range(n):
        c[at, 0] += x[k]
        d[0] += c[at, 0]
    for k in range(n):
        if x[k] > 10**15:
            d[999] += 1


@pytest.mark.parametrize("n", [0, 1, 7])
@pytest.mark.parametrize("overlap", ["none", "read", "written"])
def test_an_element_that_a_loop_updates(device, n, overlap):
    def run(function):
        memory = np.arange(40) % 5
        c = memory[:10].reshape(2, 5)
        x, d = (
            memory[2 if overlap == "read" else 10 :][:9],
            memory[5 if overlap == "written" else 30 :][:5],
        )
        function(x, c, d, -1, n)
        return memory

    launch = kaio.kernel(accumulate).configure(1, 1, device=on_gpu_code(device))
    assert np.array_equal(run(launch), run(accumulate))


def test_an_element_that_a_loop_updates_stays_in_a_register():
    text = kaio.kernel(accumulate).ptx(small=True).partition("$for_k_unrolled")[2]
    assert not re.search(r"(st\.global|ld\.global\.s64)", text.partition("bra $for_k_unrolled")[0])


@agrees([3, 9], [0, 2], [2**31 - 1, 4], [-5, 3])
def test_what_a_branch_showed_is_forgotten_when_the_variable_changes(x, out):
    a, b = int(x[0]), 2**35
    for k in range(x[1]):
        small = a < 100
        a, b = b + k, a
        if small:
            out[k] = a // 7 + b


def clamps(x, out):
    for k, v in enumerate(x):
        out[k, 0] = int(min(max(v, 0), len(out) - 1)) * 2**20 // 7
        out[k, 1] = int(max(-3.5, min(2.0**30, v))) * 3 // 7
        out[k, 2] = int(min(v, 5.0)) // 7 + int(max(v, -5.0)) // 11
        out[k, 3] = int(min(max(v, x[0]), x[1])) // 7


def test_a_clamped_float_gives_a_small_integer():
    x = np.float32([-(2.0**40), 2.0**40, -4, -0.5, 2.5, 2.0**30, 2.0**31, -(2.0**31) - 256, np.nan])
    got, want = np.zeros((2, len(x), 4), np.int64)
    clamps(x[:-1], want)
    want[-1, 1] = 2**30 * 3 // 7
    kaio.kernel(clamps)[1, 1](x, got)
    assert np.array_equal(got, want)

    @kaio.kernel
    def nearest(x: Array[f32]):
        x[0] = x[min(int(min(max(x[1], 0), len(x))) + 1, len(x) - 1)]

    assert wide_arithmetic(nearest) == ["cvt.u32.u64"]


@agrees(np.uint32([0x80000001, 0x12345678]), np.uint32([2**32 - 1, 5]))
def test_rotations_and_what_looks_like_them(x, out):
    a, b = x[0], x[1]
    out[:4] = a << 13 | a >> 19, a >> 7 | a << 25, a << 13 | b >> 19, a << 13 | a >> 18
    out[4] = np.int32(a) << 4 | np.int32(a) >> 28


def _numbers(interval, bits):
    return [each % 2**bits for each in range(interval[0], interval[1] + 1)]


MEANINGS = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul.lo": int.__mul__,
    "and": int.__and__,
    "or": int.__or__,
    "xor": int.__xor__,
    "min": min,
    "max": max,
    "floordiv": int.__floordiv__,
    "mod": int.__mod__,
    "abs": lambda a, _: abs(a),
    "not": lambda a, _: ~a,
    "neg": lambda a, _: -a,
    **{name: getattr(int, f"__{name}__") for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}


@pytest.mark.parametrize("kind", "su")
@pytest.mark.parametrize("name", MEANINGS)
def test_every_interval_of_three_bits(name, kind):
    op, meaning = Operation(name, kind, 3), MEANINGS[name]
    every = {_intervals.wrapped(lo, lo + width, 3) for lo in range(8) for width in range(8)}

    def read(bits):
        return bits - 8 * (kind == "s" and bits > 3)

    for a, b in itertools.product(every, repeat=2):
        pairs = itertools.product(map(read, _numbers(a, 3)), map(read, _numbers(b, 3)))
        if len(name) == 2 and name != "or":
            found, results = (
                _intervals.restricted(a, name, b, op),
                [x for x, y in pairs if meaning(x, y)],
            )
        else:
            found = _intervals.wrapped(*_intervals.result(op, (a, b)), 3)
            results = [meaning(x, y) for x, y in pairs if y or name not in ("floordiv", "mod")]
        assert {each % 8 for each in results} <= {*_numbers(found, 3)}, (a, b)


def test_a_cell_that_is_only_tested_or_clamped_is_rounded_to_32_bits(device):
    @kaio.kernel
    def look_up(x: Array[f32], table: Array[i32], out: Array2D[i32]):
        t = kaio.global_idx.x
        cell, nearest = math.floor(x[t]), round(x[t])
        out[t, 0] = table[cell] if 0 <= cell < len(table) else -1 - (cell > 0)
        out[t, 1] = table[min(max(nearest, 0), len(table) - 1)]

    @kaio.kernel
    def periodic(x: Array[f32], out: Array[i64]):
        t = kaio.global_idx.x
        cell = math.floor(x[t])
        out[t] = (cell > 2**31) + 2 * (cell % 7)

    x = np.float32([1.7, -0.2, 3, 2**31, 2**32, 2**32 + 512, -(2**32), np.nan, np.inf, -np.inf])
    shape = {"grid": 1, "block": len(x), "device": on_gpu_code(device)}
    look_up.configure(**shape)(x, np.int32([5, 6, 7]), out := np.zeros((len(x), 2), np.int32))
    assert out[:, 0].tolist() == [6, -1, -2, -2, -2, -2, -1, 5, -2, -1]
    assert out[:, 1].tolist() == [7, 5, 7, 7, 7, 7, 5, 5, 7, 5]
    assert wide_arithmetic(look_up) == [] and "s64.f32" not in look_up.ptx(small=True)
    periodic.configure(**shape)(x, out := np.zeros(len(x), np.int64))
    assert out[:7].tolist() == [(c > 2**31) + 2 * (c % 7) for c in map(math.floor, x[:7])]


@pytest.mark.parametrize(("dtype", "is_one_step"), [(np.int16, True), (np.int32, False)])
def test_a_distance_is_one_instruction_unless_its_difference_may_wrap(device, dtype, is_one_step):
    @kaio.kernel
    def distances(a, b, out):
        out[kaio.thread_idx.x] = abs(a[kaio.thread_idx.x] - b[kaio.thread_idx.x])

    ends = np.iinfo(dtype)
    a, out = np.array([ends.min, ends.max, -3, 5], dtype), np.zeros(4, np.int32)
    distances.configure(1, 4, device=on_gpu_code(device))(a, b := a[::-1].copy(), out)
    assert out.tolist() == abs(a.astype(np.int32) - b).tolist()
    assert ("sad.s32" in distances.specialize(a=a, b=b, out=out).ptx(small=True)) == is_one_step


@pytest.mark.parametrize("largest", [9, 2**29, 2**40])
def test_scores_from_a_table_take_32_bits_only_if_its_numbers_allow(device, largest):
    scores = np.array([largest, -3, 1, -largest])

    def best_run(text, out):
        best = run = 0
        for at in kaio.range(40):
            run = max(0, run + scores[text[at]])
            best = max(best, run)
        out[0] = best == 38 * largest - 3

    text, kernel = np.uint8([3, *[0] * 30, 1, *[0] * 8]), kaio.kernel(best_run)
    kernel.configure(1, 1, device=on_gpu_code(device))(text, out := np.zeros(1, np.int32))
    wide = "max.s64" in kernel.specialize(text=text, out=out).ptx(small=True)
    assert out[0] == 1 and wide == (largest > 9)
