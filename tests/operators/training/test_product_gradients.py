"""The gradients of matmul, and of the scaled and quantised products."""

import weakref

import pytest

import kaio
from kaio import ops
from tests.operators.gradients import check_in_jax, check_in_torch, randoms, torch

SHAPES = [
    ((5, 7), (7, 3)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((2, 5, 7), (7,)),
    ((2, 3, 5, 7), (7, 3)),
    ((5, 7), (2, 7, 3)),
    ((2, 3, 5, 7), (2, 1, 7, 3)),
    ((2, 1, 5, 7), (3, 7, 3)),
    ((0, 7), (7, 3)),
    ((5, 0), (0, 3)),
    ((0, 5, 7), (7, 3)),
    ((5, 7), (0, 7, 3)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes(shapes, place):
    check_in_torch(ops.matmul, torch.matmul, randoms(shapes, place=place))


@pytest.mark.parametrize("shapes", [SHAPES[n] for n in (2, 4, 7, 8)], ids=str)
def test_shapes_in_jax(shapes, jax_device):
    check_in_jax(ops.matmul, torch.matmul, randoms(shapes, torch.float32))


def test_a_gradient_is_stored_as_its_operand_is(place):
    a, b = randoms([(2, 7, 5), (3, 7)], place=place)
    found = check_in_torch(ops.matmul, torch.matmul, [a.mT, b.T])
    assert [each.mT.is_contiguous() for each in found] == [True, True]


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_16_bits(dtype, place):
    inputs = randoms([(2, 1, 9, 24), (2, 24, 8)], torch.bfloat16, place)
    check_in_torch(lambda a, b: ops.matmul(a, b, dtype=dtype), torch.matmul, inputs)


def test_second_derivatives(place):
    inputs = [x.requires_grad_() for x in randoms([(2, 1, 2), (2, 3)], place=place)]
    assert torch.autograd.gradgradcheck(ops.matmul, inputs, fast_mode=True)


def test_the_input_of_a_frozen_layer_is_not_kept(place):
    x, weight = randoms([(5, 7), (7, 3)], place=place)
    hidden = x.requires_grad_() + 1
    y, gone = ops.matmul(hidden, weight), weakref.ref(hidden)
    del hidden
    assert gone() is None
    y.sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(1).expand(5, 7))


def test_no_gradient_passes_through_an_epilogue(place):
    a, b = randoms([(5, 7), (7, 3)], place=place)
    with pytest.raises(kaio.ArgumentError, match="through an epilogue"):
        ops.matmul(a.requires_grad_(), b, epilogue=abs)


def packed_weights(place, *columns):
    matrices = randoms([(24, n) for n in columns], torch.float16, place)
    weights = [ops.quantize(matrix, 4, symmetric=False) for matrix in matrices]
    return weights, [ops.dequantize(weight, kaio.f32).double() for weight in weights]


def test_quantized_products(place):
    weights, matrices = packed_weights(place, 8, 16, 8)
    x, bias = randoms([(3, 1, 24), (8,)], torch.float16, place)
    check_in_torch(
        lambda x, bias: ops.quantized_qkv(x, *weights, bias=(None, None, bias)),
        lambda x, bias: (x @ matrices[0], x @ matrices[1], x @ matrices[2] + bias),
        [x, bias.float()],
    )
    check_in_torch(
        lambda x: ops.quantized_matmul(x, weights[0]), lambda x: x @ matrices[0], [x[0, 0]]
    )
    weights[0].scales.requires_grad_()
    with pytest.raises(kaio.ArgumentError, match=r"'weight\.scales' needs a gradient"):
        ops.quantized_matmul(x, weights[0])


def test_a_quantized_product_in_jax(jax_device):
    (weight,), (matrix,) = packed_weights("cpu", 8)
    weight = ops.QuantizedWeight(*[x.numpy() for x in weight[:3]], *weight[3:])
    inputs = randoms([(3, 24)], torch.float16)
    check_in_jax(lambda x: ops.quantized_matmul(x, weight), lambda x: x @ matrix, inputs)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_scaled_product(framework, place, request):
    a, b, *factors = randoms([(2, 9, 32), (32, 8), (9, 1), (), (8,)], torch.float32, place)
    if framework == "jax":
        request.getfixturevalue("jax_device")
    (check_in_jax if framework == "jax" else check_in_torch)(
        lambda a, b, by_row, by_all, bias: ops.scaled_matmul(a, b, by_row, by_all, bias=bias),
        lambda a, b, by_row, by_all, bias: a @ b * by_row * by_all + bias,
        [a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), *factors],
    )
