"""Types, sizes, layouts and batches."""

import random

import numpy as np
import pytest

from kaio import ArgumentError, bf16, f16, f32, f64
from kaio.ops import matmul
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    PADDED,
    TRANSPOSED,
    Layout,
    Placed,
    assert_same,
    broadcast,
    check_product,
    integers,
    restrided,
    rounded,
    to_f64,
)

ALL_PADDED = (PADDED,) * 3
KINDS = {"f16": (f16, False), "bf16": (bf16, False), "f32": (f32, False), "tf32": (f32, True)}
KINDS["f64"] = f64, False


def assert_within_rounding(device, kind, m, n, k):
    dtype, tf32 = KINDS[kind]
    rng = np.random.default_rng(0)
    a, b = (rounded(rng.standard_normal(shape), dtype) for shape in [(m, k), (k, n)])
    result = matmul(device.alloc_from(a, dtype), device.alloc_from(b, dtype), tf32=tf32)
    assert result.dtype == dtype.dtype

    exact, spread = a @ b, np.sqrt(a**2 @ b**2)
    last_rounding = {f16: 2**-11, bf16: 2**-8}.get(dtype, 0) * abs(exact) + 2**-25 * (dtype is f16)
    # Tensor cores truncate as they add, so the error of a sum can grow in step with its length.
    summing = (k / 2 + 32) * (2**-52 if dtype is f64 else 2**-23) * spread
    allowed = last_rounding + summing + tf32 * 2**-9 * spread
    assert np.max(abs(to_f64(result) - exact) / allowed) <= 1


@pytest.mark.parametrize("kind", ["f16", "tf32"])
def test_random_numbers_on_each_target(each_target, kind):
    assert_within_rounding(each_target, kind, 70, 40, 136)


@pytest.mark.parametrize("kind", ["bf16", "f32", "f64"])
def test_random_numbers(device, kind):
    assert_within_rounding(device, kind, 70, 40, 136)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", [(2048, 2048, 2048), (1023, 1025, 1027), (16, 4096, 4096)])
def test_large_random_products(device, kind, sizes):
    assert_within_rounding(device, kind, *sizes)


def test_tf32_rounds_its_inputs_and_is_not_the_default(device):
    if device.info().compute_capability < (8, 0):
        pytest.skip("needs sm_80")
    a = np.full((70, 136), 1 + 2**-11 + 2**-12, np.float32)
    b = np.eye(136, 40, dtype=np.float32)
    assert_same(matmul(a, b), np.full((70, 40), a[0, 0], np.float64))
    assert_same(matmul(a, b, tf32=True), np.full((70, 40), 1 + 2**-10))


def test_infinities_and_nans_reach_only_their_own_rows_and_columns(each_target):
    a, b = integers((70, 136), 1), integers((136, 40), 2)
    a[3, 135], a[69, 0], b[64, 39], b[135, 5] = np.inf, np.nan, -np.inf, 0
    a[10], b[:, 10] = 60000, 1  # whose sum is finite until it is rounded
    with np.errstate(invalid="ignore"):
        expected = rounded((a[:, :, None] * b).sum(axis=1), f16)
    result = to_f64(matmul(each_target.alloc_from(a, f16), each_target.alloc_from(b, f16)))
    assert_same(result, expected)


def test_sizes_of_zero_and_one_on_each_target(each_target):
    for m, n, k in [(0, 5, 3), (5, 0, 3), (0, 0, 0), (1, 1, 1)]:
        check_product(each_target, bf16, (m, k), (k, n), ALL_PADDED)


@pytest.mark.parametrize(("m", "n", "k"), [(5, 3, 0), (1, 9, 5), (9, 1, 5), (9, 7, 1)])
def test_sizes_of_zero_and_one(device, m, n, k):
    check_product(device, bf16, (m, k), (k, n), ALL_PADDED)


def test_odd_sizes_over_several_tiles(each_target):
    check_product(each_target, bf16, (131, 67), (67, 259))


def test_few_rows_and_a_long_k(each_target):
    check_product(each_target, bf16, (3, 1035), (1035, 70), ALL_PADDED)


def test_few_columns(device):
    check_product(device, bf16, (200, 200), (200, 17), ALL_PADDED)


def test_few_tiles_with_a_long_k(device):
    check_product(device, bf16, (40, 2059), (2059, 48), ALL_PADDED)


@pytest.mark.parametrize(
    "shapes",
    [((21,), (21,)), ((21,), (21, 5)), ((5, 21), (21,)), ((21,), (3, 21, 5))],
    ids=str,
)
def test_vectors(device, shapes):
    check_product(device, bf16, *shapes)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(device, name):
    check_product(device, bf16, (45, 70), (70, 51), (LAYOUTS[name],) * 3)


def test_tf32_of_a_transposed_operand(device):
    check_product(device, f32, (45, 70), (70, 56), (TRANSPOSED, PADDED, DENSE), tf32=True)


def test_operands_that_repeat_a_row_or_a_column(device):
    for a_shape, b_shape in [((1, 72), (72, 1)), ((48, 1), (1, 40))]:
        a, b = integers(a_shape, 1), integers(b_shape, 2)
        left, right = (Placed(device, each, bf16).buffer for each in (a, b))
        expected = np.broadcast_to(a, (48, 72)) @ np.broadcast_to(b, (72, 40))
        result = matmul(broadcast(left, (48, 72)), broadcast(right, (72, 40)))
        assert_same(result, rounded(expected, bf16))


def test_sliding_windows_times_their_own_transpose(device):
    signal = integers(400)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 72)[::8][:40]
    buffer = device.alloc_from(signal, bf16)
    result = matmul(restrided(buffer, (40, 72), (8, 1)), restrided(buffer, (72, 40), (1, 8)))
    assert_same(result, rounded(windows @ windows.T, bf16))


def test_batches_of_transposed_matrices(each_target):
    check_product(each_target, bf16, (3, 35, 20), (3, 20, 37), (TRANSPOSED, TRANSPOSED, PADDED))


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 35, 20), (20, 37)),
        ((35, 20), (3, 20, 37)),
        ((3, 1, 20), (3, 20, 37)),
        ((2, 1, 35, 20), (3, 20, 37)),
        ((1, 1, 35, 20), (1, 20, 37)),
        ((2, 1, 2, 1, 5, 9), (2, 1, 2, 9, 3)),
        ((0, 35, 20), (1, 20, 37)),
    ],
    ids=str,
)
def test_batches_broadcast(device, shapes):
    check_product(device, bf16, *shapes, ALL_PADDED)


def random_case(rng, sizes):
    m, n, k = (rng.choice(sizes) for _ in "mnk")
    batch = [rng.choice([1, 2, 3]) for _ in range(rng.choice([0, 0, 1, 1, 2, 3]))]

    def shape(*matrix):
        if rng.random() < 0.1:
            return (k,)
        own = [size if rng.random() < 0.7 else 1 for size in batch]
        return (*own[rng.choice([0, 0, 0, 1, 2]) :], *matrix)

    def layout():
        steps = tuple(rng.choice([1, 1, 1, 1, 2, -1]) for _ in range(4))
        return Layout(rng.random() < 0.4, steps, rng.choice([1, 8, 8]), rng.choice([0, 0, 0, 1]))

    dtype, tf32 = KINDS[rng.choice(list(KINDS))]
    return (dtype, shape(m, k), shape(k, n), (layout(), layout(), layout())), {"tf32": tf32}


def test_random_shapes_and_layouts(each_target):
    rng = random.Random(str(each_target.info().target))
    case, options = random_case(rng, [1, 2, 7, 8, 16, 33, 64, 65])
    check_product(each_target, *case, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60))
def test_larger_random_shapes_and_layouts(device, seed):
    case, options = random_case(random.Random(seed), [1, 5, 16, 33, 64, 129, 256, 300, 520])
    check_product(device, *case, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [DENSE, TRANSPOSED], ids=["dense", "transposed"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((4096, 512), (512, 4096)),
        ((1000, 5000), (5000, 3000)),
        ((2047, 2051), (2051, 2049)),
        ((1, 4096), (4096, 14336)),
        ((14336, 1024), (1024, 24)),
        ((64, 65543), (65543, 64)),
        ((70_000, 2, 8), (70_000, 8, 3)),
        ((8, 12, 200, 64), (8, 1, 64, 200)),
    ],
    ids=str,
)
def test_large_products(device, shapes, layout):
    check_product(device, bf16, *shapes, (DENSE, layout, DENSE))


@pytest.mark.parametrize("sizes", [(70, 72, 40), (3, 40, 1100)], ids=["tiles", "split"])
def test_an_f32_result_keeps_the_whole_sum(each_target, sizes):
    m, n, k = sizes
    a, b = integers((m, k), 1), integers((k, n), 2)
    result = matmul(each_target.alloc_from(a, f16), each_target.alloc_from(b, f16), dtype=f32)
    assert result.dtype == np.float32
    assert_same(result, a @ b)


@pytest.mark.parametrize(("given", "asked"), [(f32, f16), (f16, bf16), (f64, f32), (f16, "real")])
def test_other_dtypes_of_the_result_are_refused(given, asked):
    a = np.ones((2, 2), given.dtype)
    with pytest.raises(ArgumentError, match=f"dtype must be {given}"):
        matmul(a, a, dtype=asked)
