"""Neighbouring accesses become vectors, and long minima and maxima take the GPU's instruction."""

import math
import re

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32
from tests.dsl.finish.test_integer_passes import on_gpu_code
from tests.dsl.oracle import assert_same


def rows(a, b, out):
    for i in range(len(a)):
        x, y, z, w = a[i, 0], a[i, 1], a[i, 2], a[i, 3]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = w, z, y, x
        first = b[i, 0]
        out[i, 1] = first
        out[i, 0] = b[i, 1]
        out[i, 3] = out[i, 2] + b[i, 3]
        out[i, 2] = 5
        out[i, 2] = b[i, 2]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8", "i2"])
@pytest.mark.parametrize(("width", "start"), [(4, 0), (8, 0), (6, 0), (5, 0), (8, 1), (8, 2)])
@pytest.mark.parametrize("overlap", [False, True])
def test_rows_of_any_alignment(device, dtype, width, start, overlap):
    def run(function, memory):
        a, b, out = (memory[at, :, start:] for at in (0, 2 if overlap else 1, 2))
        function(a, b, out)
        return memory

    want = np.arange(3 * 3 * width).astype(dtype).reshape(3, 3, width)
    got = run(kaio.kernel(rows)[1, 1], on_gpu_code(device).alloc_from(want))
    assert np.array_equal(got.to_host(), run(rows, want))


def test_a_row_of_four_is_one_load_and_one_store(device):
    @kaio.kernel
    def reverse(a: Array2D[f32], out: Array[f32]):
        i = kaio.thread_idx.x
        x, y, z, w = a[i]
        out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3] = w, z, y, x

    accesses = re.findall(r"\w+\.global\S*f32", reverse.ptx(small=True))
    assert accesses == ["ld.global.nc.v4.f32", "st.global.v4.f32"]
    loaded = device.load_module(reverse.ir(str(device.info().target), small=True))
    a, out = device.alloc_zeros((1, 4), f32), device.alloc_zeros(5, f32)
    with pytest.raises(kaio.ArgumentError, match="'out' is not aligned"):
        loaded.function("reverse")[1, 1](a, out[1:])


@pytest.mark.parametrize("extreme", [min, max])
@pytest.mark.parametrize("length", [9, 17, 40])
def test_a_long_extreme_keeps_pythons_zeros_and_nans(device, extreme, length):
    @kaio.kernel
    def reduce(x: Array2D[f32], out: Array[f32]):
        out[kaio.thread_idx.x] = extreme([x[kaio.thread_idx.x, k] for k in range(length)])

    rng, loser = np.random.default_rng(length), 1.0 if extreme is min else -1.0
    choices = np.float32([0.0, -0.0, np.nan, loser, loser * np.inf, -loser, -loser * 1e-45])
    odds = [
        [4, 4, 3, 9, 1, 0, 0],
        [1, 1, 9, 50, 1, 0, 0],
        [1, 1, 30, 0, 0, 0, 0],
        [9] * 5 + [1] * 2,
    ]
    x = np.vstack([rng.choice(choices, (64, length), p=np.divide(p, sum(p))) for p in odds])
    reduce.configure(1, 256, device=on_gpu_code(device))(x, out := np.zeros(256, np.float32))
    assert_same(out, np.float32([extreme(row) for row in x]))
    assert reduce.ptx(small=True).count(f"{extreme.__name__}.f32") > length * 0.7


def relax(costs, x, steps):
    for step in range(steps):
        x[step % 24] = min([x[k] + costs[k] for k in range(24)])


def test_a_loop_round_a_long_extreme_loads_its_table_once(device):
    costs, got, want = np.float32(range(3, 27)), *np.float32([range(96, 0, -4)] * 2)
    relax(costs, want, 23)
    kernel = kaio.kernel(relax)
    kernel.configure(1, 1, device=on_gpu_code(device))(costs, got, 23)
    assert_same(got, want)
    text = kernel.specialize(costs=costs, x=got, steps=23).ptx(small=True)
    assert "min.f32" in text and ".nc." not in text.partition("$for_step:")[2]


def test_read_only_loads_start_before_a_division(device):
    def blend(x, at, out):
        for i in range(len(out)):
            q = 1 / x[i]
            out[i] = q
            out[i] += x[at[i]] + x[2 * i + 1] + x[int(q)] + out[i - 1]

    x, at = np.float32([0.5, 0.25, 3, 1, 0.2, 7]), np.int32([4, -1, 0])
    got, want = np.ones((2, 3), np.float32)
    blend(x, at, want)
    (kernel := kaio.kernel(blend)).configure(1, 1, device=on_gpu_code(device))(x, at, got)
    assert_same(got, want)
    text = kernel.specialize(x=x, at=at, out=got).ptx(small=True)
    assert text.partition("rcp.rn.f32")[0].count("ld.global.nc") == 4


def choices(x, out):
    for i in range(len(x)):
        a, b, c = x[i]
        near, far = max(max(0.0, a), b), min(min(5.0, b), c)
        out[i, 0] = near <= far
        out[i, 1] = max(a, 0) * max(a, 0) + min(b, 0.0) ** 2
        out[i, 2], out[i, 3] = min(a, 2.5), max(-1.0, b)
        out[i, 4], out[i, 5] = max(c, 0), min(0.0, c)
        out[i, 6] = min(a, c) < 1


def test_short_extremes_give_pythons_results(device):
    numbers = np.float32([0.0, -0.0, np.nan, 1, -3, 7, np.inf, -np.inf])
    x = np.stack(np.meshgrid(numbers, numbers, numbers), -1).reshape(-1, 3)
    got, want = np.zeros((2, len(x), 7), np.float32)
    choices(x, want)
    (kernel := kaio.kernel(choices)).configure(1, 1, device=on_gpu_code(device))(x, got)
    assert_same(got, want)
    text = kernel.specialize(x=x, out=got).ptx(small=True).partition("$for_i:")[2]
    assert len(re.findall(r"(min|max)\.f32", text)) == 5 and text.count(".NaN.f32") == 3


def slabs(x, out):
    for i in range(len(x)):
        a, b, c, d, e, f = x[i]
        enter = max(min(a, b), min(c, d), min(e, f))
        leave = min(max(a, b), max(c, d), max(e, f))
        out[i] = (leave >= enter) + 2 * (enter < 1) + 4 * (leave > -3)


def test_many_choices_share_one_test_for_nan(device):
    numbers = np.float32([0.0, -0.0, np.nan, 1, -3, 7, np.inf, -np.inf])
    x, (got, want) = np.random.default_rng(0).choice(numbers, (600, 6)), np.zeros((2, 600), int)
    slabs(x, want)
    (kernel := kaio.kernel(slabs)).configure(1, 1, device=on_gpu_code(device))(x, got)
    assert got.tolist() == want.tolist()
    text = kernel.specialize(x=x, out=got).ptx(small=True).partition("$for_i:")[2]
    assert len(re.findall(r"(min|max)\.f32", text)) == 10 and text.count("setp.nan") == 2


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("rounding", [round, int, math.floor, math.ceil])
def test_a_rounded_float_that_is_used_as_a_float_is_converted_once(device, target, rounding):
    @kaio.kernel
    def there_and_back(x: Array[f32]):
        x[kaio.thread_idx.x] = rounding(x[kaio.thread_idx.x])

    finite = [0.0, -0.0, -0.3, 0.5, 1.5, -2.5, 1e-45, 8388607.5, -3e18]
    x = np.float32([*finite, np.nan, 1e30, -np.inf])
    where = kaio.Device(f"sim:{target}") if str(device).startswith("sim") else device
    there_and_back.configure(1, len(x), device=where)(x)
    assert_same(x, np.float32([*map(rounding, np.float32(finite)), 0, 2**63, -(2**63)]))
    assert there_and_back.ptx(target, small=True).count("cvt.r") == 1


def pick(x, out):
    for i in range(len(x)):
        if x[i] % 2:
            out[i] = out[i] + out[i - 1]
        else:
            out[i] = out[i]
        if x[i] > 2:
            out[-1] += 1
            out[i] = out[-1]
        else:
            out[i] = out[-1] - out[i]


def test_what_both_arms_load_and_store_is_done_once(device):
    x, (got, want) = np.int32([1, 2, 3, 4, 1, 7]), np.int32([range(5, 11)] * 2)
    pick(x, want)
    (kernel := kaio.kernel(pick)).configure(1, 1, device=on_gpu_code(device))(x, got)
    assert got.tolist() == want.tolist()
    assert kernel.specialize(x=x, out=got).ptx(small=True).partition("$for_i:")[2].count("st.") == 3
