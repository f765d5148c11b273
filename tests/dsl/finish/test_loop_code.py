"""Loops reach ptxas in the form that it makes fast, and still mean the same."""

import math
import re

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32, i32, i64, u32, u64


def loop_text(kernel, label="$for_j"):
    """Return the instructions from a label to the jump back to it."""
    text = kernel.ptx().partition(f"{label}:\n")[2]
    return text[: text.index(f"bra {label};")]


@kaio.kernel(block=32)
def row_sums(x: Array2D[f32], out: Array2D[f32]):
    total = 0.0
    for j in range(kaio.thread_idx.x, x.shape[1], 32):
        total += x[kaio.block_idx.x, j]
    out[kaio.block_idx.x, kaio.thread_idx.x] = total


def test_a_loop_ends_in_one_conditional_jump_on_the_next_index():
    text = loop_text(row_sums)
    following = re.search(r"add\.s64 (%\w+), %\w+, 32;", text)[1]
    flag = re.search(rf"setp\.lt\.u64 (%\w+), {following},", text)[1]
    assert text.endswith(f"@{flag} ")
    assert "bra" not in text


def test_the_address_of_a_row_is_computed_before_the_loop():
    assert "mad" in row_sums.ptx()
    assert not re.search("mad|mul", loop_text(row_sums))


def test_neighbouring_rows_share_a_multiplication():
    @kaio.kernel(block=8)
    def differences(x: Array2D[i32], out: Array[i32]):
        i = kaio.thread_idx.x + 2
        out[i] = x[i - 2, 0] - x[i - 1, 1] + x[i, 0] - x[i + 1, 1] + x[i + 3, 2]

    x, out = np.arange(39, dtype=np.int32).reshape(13, 3) ** 2, np.zeros(10, np.int32)
    differences[1, 8](x, out)
    assert np.array_equal(out[2:], x[:8, 0] - x[1:9, 1] + x[2:10, 0] - x[3:11, 1] + x[5:, 2])
    assert differences.ptx().count("mad.lo.s64") == 1


def test_values_of_the_last_trip_outlive_the_loop():
    @kaio.kernel
    def fibonacci(out: Array[i32]):
        older, old, new = 0, 0, 1
        for k in kaio.range(10):
            older, old, new = old, new, old + new
        out[:] = k, older, old, new

    out = np.zeros(4, np.int32)
    fibonacci[1, 1](out)
    assert out.tolist() == [9, 34, 55, 89]


def running_sums(unroll):
    @kaio.kernel
    def kernel(x: Array2D[i32], out: Array2D[i32]):
        n, total = kaio.thread_idx.x, 0
        for j in kaio.range(1, n, 3, unroll=unroll):
            total += x[n, j]
            out[n, j] = total
        out[n, 0] = total

    return kernel


@pytest.mark.parametrize("unroll", [True, False])
def test_a_loop_that_loads_and_stores_is_unrolled_unless_told(unroll, device):
    kernel = running_sums(unroll)
    assert kernel.ptx().count("ld.global") == (16 + 4 + 1 if unroll else 1)

    x = np.random.default_rng(0).integers(1, 100, (120, 120), np.int32)
    out, expected = np.zeros_like(x), np.zeros_like(x)
    device.load_module(kernel.ir()).function("kernel")[1, 120](x, out)  # unchecked, so unrolled
    for n in range(120):
        expected[n, 1:n:3], expected[n, 0] = x[n, 1:n:3].cumsum(), x[n, 1:n:3].sum()
    assert np.array_equal(out, expected)


@pytest.mark.parametrize("dtype", [i32, u32, i64, u64], ids=str)
def test_an_unrolled_loop_ends_rightly_at_the_top_of_its_type(dtype):
    top = dtype.max if dtype.is_signed else dtype.max // 2

    @kaio.kernel
    def visit(bounds: Array2D[dtype], zeros: Array[dtype], seen: Array2D[dtype]):
        t, trips = kaio.thread_idx.x, 0
        start, stop, step = (bound & top for bound in bounds.load((t, 0), 3))
        for index in range(start, stop, max(step, 1)):
            seen[t, trips] = index + zeros[trips]
            trips += 1

    cases = [(top - room, top, step) for room in range(20) for step in (2, 3, top)]
    cases += [(1, top, top // parts + extra) for parts in range(2, 10) for extra in (-1, 0, 1)]
    seen = np.zeros((len(cases), 11), dtype.dtype)
    visit[1, len(cases)](np.array(cases, dtype.dtype), np.zeros(11, dtype.dtype), seen)
    assert seen.tolist() == [[*range(*case), *[0] * 11][:11] for case in cases]
    assert "_unrolled:" in visit.ptx()


def test_a_division_that_no_trip_changes_is_made_before_the_loop():
    @kaio.kernel
    def smooth(x: Array[f32], sigma: f32, n: i32):
        for j in range(len(x)):
            if x[j] > 0:
                x[j] *= math.sqrt(n) / (2 * sigma * sigma)

    before, _, loop = smooth.ptx(small=True).partition("ld.global")
    assert "div.rn" in before and "sqrt.rn" in before and not re.search("div|sqrt.rn", loop)


def test_sliding_windows_are_tested_once_and_unrolled_whole():
    @kaio.kernel
    def match(image: Array2D[f32], patch: Array2D[f32], out: Array[f32]):
        y = kaio.global_idx.x
        for x in range(len(out)):
            rows = zip(image[y : y + 3, x : x + 3], patch[y : y + 3, y : y + 3], strict=False)
            out[x] = sum(sum(p * q for p, q in zip(a, b, strict=False)) for a, b in rows)

    loop = re.search(r"vote.*?\$for_x:(.*?)bra \$for_x;", match.ptx(small=True), re.DOTALL)[1]
    assert loop.count("fma.rn.f32") == 9 and "bra" not in loop


def ramps(x, first, stop, dt):
    for k in range(first, stop):
        x[k - first] += (k + 0.5) * dt
    for k in range(stop, first, -1):
        if k % 3:
            x[stop - k] *= k * 0.3


@pytest.mark.parametrize(("first", "count"), [(0, 9), (-4, 6), (2**31 - 9, 8), (2**53 - 4, 9)])
def test_a_counter_that_becomes_a_float_keeps_its_value(device, first, count):
    got, want = np.ones((2, count))
    ramps(want, first, first + count, 0.125)
    kernel = kaio.kernel(ramps, fma=False)
    kernel.configure(1, 1, device=device)(got, first, first + count, 0.125)
    assert got.tolist() == want.tolist()


def test_a_counter_in_f64_is_not_converted_in_the_loop():
    @kaio.kernel
    def sample(x: Array[f32], dt: float):
        for j in range(len(x)):
            x[j] = j * dt

    assert "cvt.rn.f64" not in sample.ptx(small=True).partition("$for_j:")[2]


def test_a_link_that_is_tested_and_followed_is_loaded_once(device):
    @kaio.kernel
    def roots(parent: Array[i32], out: Array[i32]):
        j = i32(kaio.thread_idx.x)
        while parent[j] != j:
            j = parent[j]
        out[kaio.thread_idx.x] = j

    roots.configure(1, 5, device=device)(np.int32([0, 0, 1, 3, -3]), out := np.ones(5, np.int32))
    assert out.tolist() == [0, 0, 0, 3, 0] and roots.ptx(small=True).count("ld.global") == 1
