"""Products of 8-bit operands. Scales are powers of two, so the right answer is known exactly."""

import os

import numpy as np
import pytest

import kaio
from kaio import bf16, f8e4m3, f8e5m2, f16, f32, i8, u8
from kaio.ops import scaled_matmul
from kaio.ops._matmul import _launches, _rules
from kaio.ops._matmul._hopper import Config
from tests.ops.compiled import assert_compiles_cleanly
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    Layout,
    Placed,
    assert_same,
    integers,
    new_out,
    rounded,
    to_f64,
)

ALIGNED = Layout(row_unit=16), Layout(transposed=True, row_unit=16), Layout(row_unit=8)


def check(device, dtypes, sizes, layouts=ALIGNED, dtype=bf16, batch=(), **options):
    (m, n, k), rng = sizes, np.random.default_rng(0)
    most = 127 if dtypes[0] is i8 else 4
    a, b = (rng.integers(-most - 1, most + 1, shape) * 1.0 for shape in [(*batch, m, k), (k, n)])
    a_scale, b_scale = (2.0 ** rng.integers(-6, -2, shape) for shape in [(*batch, m, 1), n])
    bias = integers(n)
    expected = rounded(rounded(a @ b * a_scale * b_scale + bias, f32), dtype)
    out = new_out(device, expected.shape, dtype, layouts[2])
    operands = zip((a, b), dtypes, layouts, strict=False)
    scaled_matmul(
        *(Placed(device, *each, around=7).buffer for each in operands),
        *(device.alloc_from(each.astype(np.float32)) for each in (a_scale, b_scale)),
        bias=device.alloc_from(bias.astype(dtype.dtype)),
        dtype=dtype,
        out=out.buffer,
        **options,
    )
    out.assert_holds(expected, (dtypes, sizes, layouts))


@pytest.mark.parametrize("dtypes", [(i8, i8), (f8e4m3, f8e5m2)], ids=["i8", "fp8"])
def test_odd_sizes_on_each_target(each_target, dtypes):
    check(each_target, dtypes, (37, 41, 263), (DENSE,) * 3, f16)


@pytest.mark.sim
def test_fp8_by_mma_sync():
    check(kaio.Device("sim:sm_89"), (f8e4m3,) * 2, (37, 41, 400))


def test_few_rows(device):
    check(device, (f8e4m3,) * 2, (3, 70, 300), dtype=f32)


def test_batches_and_strides(device):
    layouts = LAYOUTS["reversed"], LAYOUTS["strided"], DENSE
    check(device, (i8, i8), (33, 40, 50), layouts, batch=(2,))


@pytest.mark.parametrize(
    ("config", "parts", "dtype", "sizes"),
    [
        (Config(128, 256, 2), 1, f8e4m3, (70, 264, 140)),
        (Config(128, 128, 2, cluster=2, defers=True), 1, f8e4m3, (130, 136, 300)),
        (Config(64, 64, 3, consumers=1), 2, i8, (40, 40, 500)),
    ],
    ids=["fp8 in halves", "fp8 deferred", "split"],
)
def test_the_configurations_for_large_products(hopper, force, config, parts, dtype, sizes):
    def choose(info, path, product, form):
        return _rules.with_grid(info._replace(multiprocessors=2), product, config, parts)

    force(_launches, "choose", choose)
    check(hopper, (dtype,) * 2, sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [i8, f8e4m3, f8e5m2], ids=str)
@pytest.mark.parametrize(
    "sizes", [(2100, 4100, 700), (4096, 4096, 512), (1000, 1001, 1003), (16, 9000, 2048)], ids=str
)
def test_large_products(device, dtype, sizes):
    check(device, (dtype,) * 2, sizes)


def test_fp8_sums_are_promoted_unless_fast(hopper):
    rng = np.random.default_rng(0)
    a, b = (rng.random((40, 896)).astype(f8e4m3.dtype) for _ in range(2))
    expected = to_f64(a) @ to_f64(b).T
    errors = [
        np.abs(scaled_matmul(a, b.T, 1, 1.0, dtype=f32, fast=fast) / expected - 1).max()
        for fast in (False, True)
    ]
    assert errors[0] < 1e-3 < errors[1] < 3e-2


def test_one_scale_for_each_tensor_and_special_values(device):
    a, b = integers((4, 16), 1), integers((16, 5), 2)
    a[0, 0], a[1, 1], a[2, 2:4], b[2:4, 0] = np.inf, np.nan, (np.inf, -np.inf), 1
    a, b = (each.astype(f8e5m2.dtype) for each in (a, b))
    with np.errstate(invalid="ignore"):
        expected = (to_f64(a)[:, :, None] * to_f64(b)).sum(axis=1) * 0.125
    assert_same(scaled_matmul(a, b, 0.5, np.array(0.25, np.float32), dtype=np.float32), expected)


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_empty_operands(device, sizes):
    m, n, k = sizes
    result = scaled_matmul(np.ones((m, k), np.int8), np.ones((k, n), np.int8), 1, 1, bias=2.0)
    assert result.dtype == bf16.dtype
    assert_same(result, np.full((m, n), 2.0))


def ones(shape, dtype=f32):
    return np.ones(shape, dtype.dtype)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": ones((4, 8), f8e4m3)}, "not of f8e4m3 and i8"),
        ({"a": ones((4, 8), u8), "b": ones((8, 4), u8)}, "must both be of i8"),
        ({"a": ones((4, 9), i8)}, "inner sizes 9 and 8"),
        ({"a": ones(8, i8)}, "at least two axes"),
        ({"a": ones((1, 2**17), i8), "b": ones((2**17, 1), i8)}, "could overflow"),
        ({"a_scale": ones(4)}, r"'a_scale' has the shape \(4,\), which .* to \(4, 1\)"),
        ({"b_scale": ones((4, 1))}, r"'b_scale' .* to \(1, 4\)"),
        ({"b_scale": None}, "not None"),
        ({"bias": ones(4, i8)}, "'bias' must be of f16, bf16 or f32"),
        ({"dtype": i8}, "dtype must be f16, bf16 or f32"),
        ({"out": ones((4, 4))}, "'out' must be of bf16"),
    ],
)
def test_bad_arguments(device, changes, message):
    given = {"a": ones((4, 8), i8), "b": ones((8, 4), i8), "a_scale": 1.0, "b_scale": 1.0}
    with pytest.raises(kaio.ArgumentError, match=f"scaled_matmul: .*{message}"):
        scaled_matmul(**given | changes)


CUBE = (4096,) * 3
COMPILED = [("sm_90a", f8e4m3, CUBE, bf16)]
if os.environ.get("KAIO_ALL_CASES"):
    COMPILED = [
        (target, dtype, sizes, result)
        for target in ("sm_70", "sm_80", "sm_89", "sm_90a")
        for dtype in (i8, f8e4m3)
        for sizes in (CUBE, (1024,) * 3, (1536, 2112, 512), (16, 14336, 4096), (4095, 4097, 4099))
        for result in (bf16, f32)
    ]


@pytest.mark.parametrize(("target", "dtype", "sizes", "result"), COMPILED, ids=str)
def test_no_kernel_spills_or_draws_a_note(target, dtype, sizes, result):
    m, n, k = sizes

    def call(empty):
        arrays = empty((m, k), dtype), empty((k, n), dtype), empty((m, 1), f32), empty(n, f32)
        scaled_matmul(*arrays, bias=empty(n, result), dtype=result)

    assert_compiles_cleanly(target, call)
