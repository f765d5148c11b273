"""softmax, layer_norm and rms_norm, as a user calls them."""

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import layer_norm, rms_norm, softmax
from tests.ops.products import DENSE, LAYOUTS, PADDED, Layout, broadcast, to_f64
from tests.ops.rows import OPS, assert_close, check_rows, normal, reference

each_op = pytest.mark.parametrize("op", OPS)


@each_op
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(f16, (37, 1)), (bf16, (5, 27, 24)), (f32, (3, 43)), (f64, (70,)), (bf16, (135, 776))],
    ids=str,
)
def test_short_rows(device, op, dtype, shape):
    check_rows(device, op, dtype, shape)


@pytest.mark.parametrize(
    ("op", "dtype", "shape"),
    [(softmax, bf16, (2, 9000)), (layer_norm, f16, (2, 20008)), (rms_norm, f32, (2, 70001))],
    ids=["softmax", "layer_norm", "rms_norm"],
)
def test_long_rows_in_place_on_each_target(each_target, op, dtype, shape):
    check_rows(each_target, op, dtype, shape, in_place=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout(device, name):
    own = LAYOUTS[name]
    layouts = own, PADDED, own._replace(transposed=False)
    check_rows(device, layer_norm, f32, (2, 3, 8), layouts)
    check_rows(device, softmax, f32, (2, 3, 8), (DENSE, own, DENSE))


def test_leading_axes_that_cannot_be_joined(device):
    layouts = Layout(steps=(1, 1, 2, 1, 3)), Layout(steps=(1, 2)), DENSE
    check_rows(device, rms_norm, f16, (2, 3, 1, 4, 16), layouts, in_place=False)


def test_broadcast_arguments(device):
    x, weight = normal((1, 8), f32), normal((1,), f32, 1)
    row, scale = (device.alloc_from(each.astype(np.float32)) for each in (x, weight))
    result = rms_norm(broadcast(row, (3, 8)), broadcast(scale, (8,)))
    assert_close(rms_norm, f32, result, reference(rms_norm, x.repeat(3, 0), weight))


@pytest.mark.parametrize(
    ("dtype", "parameters", "length"),
    [
        (bf16, (f32, f64), 264),
        (f16, (None, f32), 24),
        (f32, (bf16, None), 132),
        (f16, (None, None), 24),
    ],
    ids=str,
)
def test_weights_of_other_types_or_none(device, dtype, parameters, length):
    check_rows(device, layer_norm, dtype, (3, length), parameters=parameters)


@pytest.mark.parametrize("op", [layer_norm, rms_norm])
def test_eps_is_that_of_each_call(device, op):
    x = normal((3, 6), f64) * 1e-3
    on_device = device.alloc_from(x)
    for eps in (0.1, 0, np.float32(2)):
        assert_close(op, f64, op(on_device, eps=eps), reference(op, x, eps=float(eps)))


@each_op
def test_empty_and_host_arrays(device, op):
    for shape in [(0,), (3, 0), (0, 5)]:
        assert op(np.ones(shape, np.float32)).shape == shape
    x = normal((3, 43), f32)
    result = op(x.astype(np.float32))
    assert type(result) is np.ndarray and result.dtype == np.float32
    assert_close(op, f32, result, reference(op, x))


def test_the_reference_treats_special_values_as_torch_does():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1, np.inf], [1, -np.inf], [np.nan, 1], [-np.inf] * 2, [0, 0]]).double()
    functions = torch.nn.functional
    peers = x.softmax(-1), functions.layer_norm(x, (2,)), functions.rms_norm(x, (2,), eps=1e-6)
    for op, expected in zip(OPS, peers, strict=True):
        assert_close(op, f64, reference(op, x.numpy()), expected.numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: softmax([1.0]), "softmax: argument 'x' must be an array"),
        (lambda x: softmax(x[0, 0, ...]), "'x' has no axes"),
        (lambda x: softmax(x.astype(np.int32)), "'x' must be of f16, bf16, f32 or f64"),
        (lambda x: softmax(x, out=x.astype(np.float16)), "'out' must be of f32"),
        (lambda x: softmax(x[:2], out=x[1:]), "'out' overlaps 'x'"),
        (
            lambda x: rms_norm(x, x[0, :3].copy()),
            r"rms_norm: .*'weight' must have the shape \(4,\)",
        ),
        (lambda x: rms_norm(x, 2.0), "'weight' must be an array or None"),
        (lambda x: rms_norm(x, None, x[0]), "'eps' must be a real number"),
        (lambda x: rms_norm(x[1], x[0], out=x[0]), "'out' overlaps 'weight'"),
        (lambda x: layer_norm(x, None, x), "layer_norm: argument 'bias' must have the shape"),
        (lambda x: layer_norm(x, None, x[0] > 0), "'bias' must be of f16"),
    ],
)
def test_what_is_refused(device, call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call(np.ones((3, 4), np.float32))


@pytest.mark.gpu
@each_op
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (bf16, (301, 32768)),
        (f16, (101, 131064)),
        (f32, (140, 50257)),
        (bf16, (5, 500_000)),
        (f64, (3, 200_000)),
        (f32, (2, 3_000_001)),
    ],
    ids=str,
)
def test_large_arrays(device, op, dtype, shape):
    check_rows(device, op, dtype, shape, in_place=op is rms_norm)


@pytest.mark.gpu
@pytest.mark.parametrize("length", [64, 2**15, 2**18, 2**31 + 2**18])
def test_more_elements_than_32_bits_count(device, length):
    x = device.alloc_zeros(((2**31 + 2**18) // length, length), bf16)
    x[-1, -8:].copy_from(np.full(8, 2**10, bf16.dtype))
    softmax(x, out=x)
    assert to_f64(x[-1, -9:]).tolist() == [0] + [1 / 8] * 8
