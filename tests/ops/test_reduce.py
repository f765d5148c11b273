"""`sum` and `max`, on small integers, whose sums are exact in any order."""

import numpy as np
import pytest

import kaio
from kaio import bf16, boolean, f16, f32, f64, i8, i32, u8, u32, u64
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    PADDED,
    Placed,
    assert_same,
    integers,
    new_out,
    rounded,
)


def check(device, op, dtype, shape, axis, layout=DENSE, **options):
    values = integers(shape)
    if op == "max":  # all negative, and seldom equal
        values = rounded(np.random.default_rng(0).uniform(-200, -1, shape), dtype)
    expected = rounded(getattr(np, op)(values, axis, **options), dtype)
    out = new_out(device, expected.shape, dtype)
    x = Placed(device, values, dtype, layout).buffer
    assert getattr(kaio.ops, op)(x, axis, out=out.buffer, **options) is out.buffer
    out.assert_holds(expected, (op, shape, axis, layout))


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "axis", "layout"),
    [
        ("sum", f32, (), None, DENSE),
        ("sum", f32, (70_003,), None, DENSE),
        ("max", bf16, (3, 23_339), None, DENSE),
        ("sum", f16, (5, 2051), -1, PADDED),
        ("sum", bf16, (3, 11, 67), 2, DENSE),
        ("max", f32, (301, 3), 1, DENSE),
        ("sum", f64, (37, 101), 1, DENSE),
        ("sum", bf16, (2101, 24), 0, DENSE),
        ("max", f64, (2101, 3), 0, DENSE),
        ("sum", f32, (3, 2, 1028), 1, DENSE),
        ("max", f16, (5, 37, 41), -2, DENSE),
        ("sum", f32, (5, 6, 7, 8), (0, 2), DENSE),
        ("max", f32, (5, 6, 7, 8), (3, 1), DENSE),
        ("sum", f32, (5, 1, 7), 1, DENSE),
        ("sum", f32, (9, 33, 20), None, LAYOUTS["transposed"]),
        ("sum", f32, (9, 33, 20), 2, LAYOUTS["reversed"]),
        ("max", f32, (9, 33, 20), 0, LAYOUTS["strided"]),
        ("sum", f16, (9, 33, 24), (1, 2), LAYOUTS["misaligned"]),
        ("sum", f32, (3, 0, 5), 1, DENSE),
        ("sum", f32, (0,), None, DENSE),
        ("max", f32, (0, 5), 1, DENSE),
    ],
)
def test_shapes_and_layouts(device, op, dtype, shape, axis, layout):
    check(device, op, dtype, shape, axis, layout)


def test_keepdims(each_target):
    check(each_target, "max", bf16, (4, 70, 8), (0, 1), keepdims=True)


@pytest.mark.parametrize("dtype", [boolean, i8, u8, i32, u32, u64])
def test_integers_add_up_in_64_bits(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(dtype.min, dtype.max, 77, dtype.dtype, endpoint=True)
    total, most = kaio.ops.sum(x), kaio.ops.max(x)
    assert (total.shape, total.dtype) == ((), np.uint64 if dtype is u64 else np.int64)
    assert (total, most, most.dtype) == (x.sum(), x.max(), dtype)


def test_infinities_and_nan():
    x = np.ones((4, 3), np.float32)
    x[0, 0], x[1, 2], x[2, :2], x[3] = np.nan, np.inf, (np.inf, -np.inf), -np.inf
    assert_same(kaio.ops.sum(x, 1), np.array([np.nan, np.inf, np.nan, -np.inf]))
    assert_same(kaio.ops.max(x, 1), np.array([np.nan, np.inf, np.inf, -np.inf]))


def test_halves_are_added_in_f32_between_the_kernels_too():
    x = np.full(70_003, 1024, np.float16)
    x[35_000:], x[-3:] = -1024, 1
    x = np.random.default_rng(0).permutation(x)  # so that each part's sum is too large for an f16
    assert kaio.ops.sum(x) == 3


@pytest.mark.parametrize(
    ("op", "shape", "axis", "message"),
    [
        ("max", (0,), None, "no largest of no elements"),
        ("max", (3, 0), 1, "no largest of no elements"),
        ("sum", (3, 4), -3, r"shape \(3, 4\), and no axis -3"),
        ("sum", (3, 4), (1, -1), "names an axis twice"),
        ("sum", (3, 4), 1.0, "must be an integer"),
        ("cumsum", (3, 4), 2, "no axis 2"),
        ("cumsum", (3, 4), (0, 1), "one integer"),
    ],
)
def test_bad_axes(op, shape, axis, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        getattr(kaio.ops, op)(np.ones(shape), axis)


def test_out_must_not_overlap():
    x = np.ones((4, 4))
    with pytest.raises(kaio.ArgumentError, match="'out' overlaps 'x'"):
        kaio.ops.sum(x, 0, out=x[0])
