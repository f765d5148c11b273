"""Packed weights, and products with them. Scales are powers of two, so answers are exact."""

import io
import os
import pickle

import ml_dtypes
import numpy as np
import pytest

import kaio
from kaio import bf16, cdiv, f16, f32, i32, u8
from kaio.ops import (
    QuantizedWeight,
    dequantize,
    pack_weight,
    quantize,
    quantized_matmul,
    quantized_qkv,
    unpack_weight,
)
from kaio.ops._quantized import _hopper, _launches, _streaming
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

KINDS = [(4, False), (4, True), (8, False), (8, True)]


def by_row(per_group, rows):
    return np.repeat(to_f64(per_group), 128, axis=0)[:rows]


class Example:
    """A weight that NumPy has packed as the docs say, and the matrix that it stands for."""

    def __init__(self, k, n, bits, has_zeros, scale_type=f16, seed=0):
        rng, groups = np.random.default_rng(seed), cdiv(k, 128)
        fields = rng.integers(0, 2**bits, (groups * 128, n))
        scales = (2.0 ** rng.integers(-5, -2, (groups, n))).astype(scale_type.dtype)
        zeros = rng.integers(0, 2**bits, (groups, n)).astype(np.uint8) if has_zeros else None
        self.integers = fields[:k] - (0 if has_zeros else 2 ** (bits - 1))
        self.matrix = by_row(scales, k) * (self.integers - (by_row(zeros, k) if has_zeros else 0))
        chunks = fields.T.reshape(n, groups * bits, 16 // bits, 4, 2)
        runs = chunks.transpose(0, 1, 3, 4, 2).reshape(n, groups * 4 * bits, 32 // bits)
        values = np.ascontiguousarray((runs << np.arange(0, 32, bits)).sum(axis=2), np.uint32)
        self.weight = QuantizedWeight(values.view(np.int32), scales, zeros, bits, k, 1)

    def on(self, device, layout=DENSE):
        kinds = i32, f32 if self.weight.scales.dtype == np.float32 else f16, u8
        arrays = [
            None if each is None else Placed(device, to_f64(each), dtype, layout, 99).buffer
            for each, dtype in zip(self.weight, kinds, strict=False)
        ]
        return QuantizedWeight(*arrays, *self.weight[3:])


def check(device, dtype, x_shape, example, layouts=(DENSE,) * 3, has_bias=False):
    x, bias = integers(x_shape, 1), integers(example.matrix.shape[1], 2) * has_bias
    expected = rounded(x @ example.matrix + bias, dtype)
    out = new_out(device, expected.shape, dtype, layouts[2])
    result = quantized_matmul(
        Placed(device, x, dtype, layouts[0]).buffer,
        example.on(device, layouts[1]),
        bias=Placed(device, bias, dtype).buffer if has_bias else None,
        out=out.buffer,
    )
    assert result is out.buffer
    out.assert_holds(expected)


@pytest.mark.parametrize(("bits", "has_zeros"), KINDS)
def test_integers_are_packed_as_documented_and_come_back(device, bits, has_zeros):
    example = Example(130, 7, bits, has_zeros)
    _, scales, zeros, *numbers = example.weight
    weight = pack_weight(example.integers, scales, zeros, bits=bits)
    assert list(weight[3:]) == numbers
    whole = 128 * bits // 32
    np.testing.assert_array_equal(weight.values[:, :whole], example.weight.values[:, :whole])
    found = unpack_weight(weight)
    assert found[0].dtype == (np.uint8 if has_zeros else np.int8)
    for actual, expected in zip(found, (example.integers, scales, zeros), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert_same(dequantize(weight), example.matrix)


@pytest.mark.parametrize(
    ("bits", "symmetric", "dtype"),
    [(4, True, f16), (4, False, kaio.f64), (8, True, f32), (8, False, bf16)],
    ids=str,
)
def test_quantizing_rounds_to_the_nearest_step(device, bits, symmetric, dtype):
    matrix = np.random.default_rng(0).standard_normal((9, 200)).T * [0, 1e-7, 1e3, *[1] * 6]
    matrix[:, 3], matrix[:, 4] = matrix[:, 3] + 9, -abs(matrix[:, 4])
    matrix[5, 7], matrix[150, 8] = np.nan, np.inf
    matrix = matrix.astype(dtype.dtype)
    weight, exact = quantize(matrix, bits, symmetric=symmetric), to_f64(matrix)
    assert (weight.zeros is None, weight.rows) == (symmetric, 200)
    error, steps = abs(dequantize(weight, f32) - exact), by_row(weight.scales, 200)
    spoilt = np.zeros(matrix.shape, bool)
    spoilt[:128, 7] = spoilt[128:, 8] = True
    assert not np.isfinite(error[spoilt]).any()
    assert (error <= 0.5001 * steps)[~spoilt].all()
    low, high = exact[:128, 2:7].min(axis=0, initial=0), exact[:128, 2:7].max(axis=0, initial=0)
    least = (
        np.maximum(high, -low) / (2 ** (bits - 1) - 1)
        if symmetric
        else (high - low) / (2**bits - 1)
    )
    np.testing.assert_allclose(steps[0, 2:7], least, rtol=2**-7)


@pytest.mark.parametrize("dtype", [f16, bf16, f32], ids=str)
@pytest.mark.parametrize(("bits", "has_zeros"), KINDS)
def test_the_largest_weights_stay_finite(device, bits, has_zeros, dtype):
    rng, largest = np.random.default_rng(0), float(ml_dtypes.finfo(dtype.dtype).max)
    ends = np.stack([1 - rng.random(24) ** 8 / 8, -rng.random(24).round(1)])
    matrix = np.vstack([ends, ends * rng.random((2, 24))]) * rng.choice([-largest, largest], 24)
    matrix[:2, :3] = [largest, -largest, largest], [0, 0, -largest]
    matrix = matrix.astype(dtype.dtype)
    weight = quantize(matrix, bits, symmetric=not has_zeros)
    fields, scales, zeros = unpack_weight(weight)
    stored = to_f64(scales) * (fields.astype(int) - (zeros if has_zeros else 0))
    assert abs(stored).max() <= largest * (1 + 2**-25)
    rounding = largest * float(ml_dtypes.finfo(dtype.dtype).eps)
    assert (abs(stored - to_f64(matrix)) <= np.maximum(0.5001 * to_f64(scales), rounding)).all()
    assert_same(dequantize(weight), rounded(stored, dtype))


@pytest.mark.parametrize(
    ("dtype", "bits", "scale"), [(f16, 4, 9360), (f16, 8, 516), (bf16, 8, 2.0**121 * 1.0078125)]
)
def test_a_stored_level_just_past_the_largest_number(device, force, dtype, bits, scale):
    """An earlier `quantize` gave that number these scales. The last level is truly too large."""
    top, largest = 2 ** (bits - 1) - 1, float(ml_dtypes.finfo(dtype.dtype).max)
    levels = np.array([[top], [-top], [1], [-top - 1]])
    weight = pack_weight(levels, np.full((1, 1), scale, dtype.dtype), bits=bits)
    assert to_f64(dequantize(weight)).ravel().tolist() == [largest, -largest, scale, -np.inf]
    force(_launches, "choose", lambda *_: None)
    x = np.full((1, 1), 0.25, dtype.dtype)
    assert to_f64(quantized_matmul(x, weight._replace(rows=1))) == largest / 4


@pytest.mark.parametrize("has_bias", [False, True])
def test_unpacking_to_f16_keeps_weights_that_are_outside_its_range(device, force, has_bias):
    force(_launches, "choose", lambda *_: None)
    example, x = Example(130, 4, 8, True, f32), integers((3, 130)) * [[2.0**-14], [2.0**10], [1]]
    powers, bias = np.float32([2**14, 2**-24, 1, 0]), np.float16([0, 0, 3, 5]) * has_bias
    weight = example.weight._replace(scales=example.weight.scales * powers)
    result = quantized_matmul(x.astype(np.float16), weight, bias=bias if has_bias else None)
    with np.errstate(over="ignore"):
        assert_same(result, rounded(x @ (example.matrix * powers) + bias, f16))


@pytest.mark.parametrize(
    ("dtype", "bits", "has_zeros", "tokens"),
    [(f16, 4, False, 1), (f16, 8, True, 3), (bf16, 8, True, 19)],
    ids=str,
)
def test_few_tokens(device, dtype, bits, has_zeros, tokens):
    check(device, dtype, (tokens, 333), Example(333, 21, bits, has_zeros), has_bias=has_zeros)


@pytest.mark.parametrize("uses_tma", [True, False])
def test_a_warp_with_several_slabs_goes_round_its_ring(hopper, force, uses_tma):
    config = _streaming.Config(4, 16, tiles=3, warps=2, stages=2, uses_tma=uses_tma)
    force(_launches, "choose", lambda *_: config)
    device = hopper if uses_tma else kaio.Device("sim:sm_80")
    check(device, bf16, (16, 1152), Example(1152, 64, 4, True, f32))


@pytest.mark.parametrize(
    ("config", "dtype", "has_zeros"),
    [(_hopper.Config(4, 16, 2, 2), bf16, True), (_hopper.Config(8, 32, 1, 2), f16, False)],
    ids=["4", "8"],
)
def test_batches_by_wgmma(hopper, force, config, dtype, has_zeros):
    force(_launches, "choose", lambda *_: config)
    check(hopper, dtype, (35, 601), Example(601, 131, config.bits, has_zeros), has_bias=has_zeros)


def test_unpacking_first(device, force):
    force(_launches, "choose", lambda *_: None)
    check(device, bf16, (2, 40, 130), Example(130, 41, 4, True), has_bias=True)


@pytest.mark.sim
def test_a_target_without_mma():
    check(kaio.Device("sim:sm_70"), f16, (130,), Example(130, 9, 8, False))


def test_any_strides(device):
    example = Example(140, 18, 4, True)
    turned = Layout(steps=(1, 1, 2))
    check(device, f16, (2, 3, 140), example, (turned, LAYOUTS["reversed"], DENSE))
    check(device, f16, (5, 140), example, (LAYOUTS["strided"], DENSE, LAYOUTS["transposed"]))
    check(device, f16, (2, 3, 140), example, (DENSE, DENSE, turned))


@pytest.mark.parametrize(
    "config",
    [_streaming.Config(4, 4, 2, 1, 2, True), _hopper.Config(4, 16, 1, 2), None],
    ids=["streaming", "wgmma", "unpacked"],
)
def test_three_projections_of_different_widths(hopper, force, config):
    force(_launches, "choose", lambda *_: config)
    examples = [Example(256, n, 4, False, seed=n) for n in (40, 8, 24)]
    x, bias = integers((1, 5, 256)), integers(8)
    results = quantized_qkv(
        x.astype(np.float16),
        *(each.weight for each in examples),
        bias=(None, bias.astype(np.float32), None),
    )
    for result, example, added in zip(results, examples, (0, bias, 0), strict=True):
        assert_same(result, rounded(x @ example.matrix + added, f16))


def test_infinities_and_nan_stay_in_their_tokens(device):
    example, x = Example(333, 21, 4, True), integers((3, 333))
    x[0, 332], x[1, 5] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = rounded((x[:, :, None] * example.matrix).sum(axis=1), f16)
    assert_same(quantized_matmul(x.astype(np.float16), example.weight), expected)


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (2, 3, 0)], ids=str)
def test_empty_arrays(device, sizes):
    m, n, k = sizes
    weight = quantize(np.zeros((k, n), np.float16), 4)
    assert dequantize(weight).shape == (k, n)
    result = quantized_matmul(np.ones((m, k), np.float16), weight, bias=np.ones(n, np.float16))
    assert_same(result, np.ones((m, n)))


def test_a_weight_can_be_saved(device):
    example, file = Example(130, 7, 4, True), io.BytesIO()
    np.savez(file, **example.weight._asdict())
    file.seek(0)
    for weight in (QuantizedWeight(**np.load(file)), pickle.loads(pickle.dumps(example.weight))):
        assert_same(dequantize(weight), example.matrix)


@pytest.mark.gpu
@pytest.mark.parametrize(("bits", "has_zeros"), KINDS)
@pytest.mark.parametrize(
    "sizes",
    [(1, 14336, 2048), (16, 4100, 4224), (50, 9001, 1100), (250, 8192, 1024), (5000, 1000, 256)],
    ids=str,
)
def test_large_products(device, bits, has_zeros, sizes):
    m, n, k = sizes
    example, x = Example(k, n, bits, has_zeros), integers((m, k))
    result = quantized_matmul(x.astype(bf16.dtype), example.weight)
    assert_same(result, rounded(x @ example.matrix, bf16))


@pytest.mark.gpu
def test_torch_tensors(device):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(300, 50, device="cuda", dtype=torch.bfloat16).requires_grad_(False)
    x, weight = torch.randn(4, 300, device="cuda").bfloat16(), quantize(layer.weight.T, 8)
    matrix = dequantize(weight, torch.float32)
    torch.testing.assert_close(matrix, layer.weight.T.float(), rtol=0, atol=3e-4)
    expected = (x.double() @ matrix.double() + layer.bias).bfloat16()
    torch.testing.assert_close(quantized_matmul(x, weight, bias=layer.bias), expected)


W, X = Example(130, 7, 4, False).weight, np.ones((2, 130), np.float16)
INTEGERS, ZEROS = np.zeros((130, 7), np.int64), np.zeros((2, 7), np.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantized_matmul(X, W._replace(version=2)), "has version 2 of the packed layout"),
        (lambda: quantized_matmul(X, W.values), "must be a QuantizedWeight, not ndarray"),
        (lambda: quantized_matmul(X, W._replace(bits=8)), r"'weight.values' .* shape \(7, 64\)"),
        (lambda: quantized_matmul(X, W._replace(rows=None)), "must be integers"),
        (lambda: quantized_matmul(X, W._replace(scales=W.scales.T)), "'weight.scales' must be"),
        (lambda: quantized_matmul(X, W._replace(zeros=8)), "'weight.zeros' .* is no array"),
        (lambda: quantized_matmul(X[:, 1:], W), "'weight' is 130 by 7"),
        (lambda: quantized_matmul(X.astype(np.float32), W), "must be of f16 or bf16"),
        (lambda: quantized_matmul(X, W, bias=X[0]), r"'bias' .* shape \(7,\)"),
        (lambda: quantized_matmul(X, W, out=X[:, :7]), "overlaps 'x'"),
        (lambda: quantized_qkv(X, W, W, Example(130, 7, 8, False).weight), "'v' has 8 bits"),
        (lambda: quantized_qkv(X, W, W, W, bias=X[0, :7]), "a tuple of three"),
        (lambda: quantize(X, 3), "bits must be 4 or 8"),
        (lambda: quantize(X[0], 4), "must have two axes"),
        (lambda: quantize(INTEGERS, 4), "'matrix' must be of f16"),
        (lambda: dequantize(W, i32), "dtype must be f16, bf16 or f32"),
        (lambda: pack_weight(INTEGERS, W.scales[:1], bits=4), r"'scales' .* shape \(2, 7\)"),
        (lambda: pack_weight(INTEGERS + 8, W.scales, bits=4), r"integers\[0, 0\] .* -8 to 7"),
        (
            lambda: pack_weight(INTEGERS - 1, W.scales, ZEROS, bits=4),
            "with zeros, 4 bits hold 0 to 15",
        ),
        (
            lambda: pack_weight(INTEGERS, W.scales, 16 * np.eye(2, 7, 5, int)[::-1], bits=4),
            r"zeros\[0, 6\] is out",
        ),
    ],
    ids=lambda item: item if type(item) is str else "",
)
def test_bad_arguments(device, call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call()


COMPILED = [("sm_90a", 4, True, 128), ("sm_80", 8, True, 8)]
if os.environ.get("KAIO_ALL_CASES"):
    _TARGETS = "sm_80", "sm_86", "sm_90a"
    COMPILED = [
        (t, *kind, m) for t in _TARGETS for kind in KINDS for m in (1, 8, 16, 32, 64, 128, 4096)
    ]


@pytest.mark.parametrize(("target", "bits", "has_zeros", "tokens"), COMPILED, ids=str)
def test_no_kernel_spills_or_draws_a_note(target, bits, has_zeros, tokens):
    def call(empty):
        weights = []
        for n in (12288, 1024, 1024):
            zeros = empty((32, n), u8) if has_zeros else None
            arrays = empty((n, 128 * bits), i32), empty((32, n), f32), zeros
            weights.append(QuantizedWeight(*arrays, bits, 4096, 1))
        quantized_qkv(empty((tokens, 4096), bf16), *weights)

    assert_compiles_cleanly(target, call)
