"""The gradients of matmul, and of the scaled and quantised products."""

import weakref

import pytest

import kaio
from kaio import ops
from kaio._operators._planned import PlannedOperator
from tests.operators.gradients import assert_close, check_in_jax, check_in_torch, randoms, torch
from tests.operators.training.trainable import slow

SHAPES = [
    ((2, 3, 5, 7), (7, 3)),
    ((2, 1, 5, 7), (3, 7, 3)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    slow(((5, 7), (7, 3))),
    slow(((2, 5, 7), (7,))),
    slow(((5, 7), (2, 7, 3))),
    slow(((2, 3, 5, 7), (2, 1, 7, 3))),
    ((0, 7), (7, 3)),
    ((5, 0), (0, 3)),
    ((0, 5, 7), (7, 3)),
    ((5, 7), (0, 7, 3)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes(shapes, place):
    check_in_torch(ops.matmul, torch.matmul, randoms(shapes, place=place))


@pytest.mark.parametrize(
    "shapes", [SHAPES[0], slow(SHAPES[1]), slow(SHAPES[3]), SHAPES[8]], ids=str
)
def test_shapes_in_jax(shapes, jax_device):
    check_in_jax(ops.matmul, torch.matmul, randoms(shapes, torch.float32))


def test_a_gradient_is_stored_as_its_operand_is(place):
    a, b = randoms([(2, 7, 5), (3, 7)], place=place)
    found = check_in_torch(ops.matmul, torch.matmul, [a.mT, b.T])
    assert [each.mT.is_contiguous() for each in found] == [True, True]


@pytest.mark.parametrize("dtype", [slow(None), torch.float32])
def test_16_bits(dtype, place):
    inputs = randoms([(2, 1, 9, 24), (2, 24, 8)], torch.bfloat16, place)
    check_in_torch(lambda a, b: ops.matmul(a, b, dtype=dtype), torch.matmul, inputs)


@pytest.mark.gpu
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


def biased(total, bias, residual):
    return total + bias + residual


def scaled(total, bias, factor):
    return total * factor + bias


def gated(total, bias, gate):
    return max(total + bias, 0) * gate


#: An epilogue, its reference, its last operand's shape or value, and the ops of its backward.
EPILOGUES = {
    "biased": (biased, biased, (2, 5, 3), ["sum", "matmul", "matmul"]),
    "scaled": (scaled, scaled, 0.5, ["sum", "epilogue", "matmul", "matmul"]),
    "gated": (
        gated,
        lambda total, bias, gate: (total + bias).relu() * gate,
        (5, 1),
        ["matmul", "epilogue", "sum", "sum", "matmul", "matmul"],
    ),
}


def with_epilogue(name, dtype, place):
    """Return the op, its reference and their inputs."""
    epilogue, reference, last, _ = EPILOGUES[name]
    shapes, numbers = ([last], ()) if isinstance(last, tuple) else ([], (last,))
    return (
        lambda a, b, *rest: ops.matmul(a, b, epilogue=epilogue, operands=rest + numbers),
        lambda a, b, *rest: reference(a @ b, *rest, *numbers),
        randoms([(2, 5, 7), (7, 3), (3,), *shapes], dtype, place),
    )


@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_takes_only_the_kernels_that_it_needs(name, place, monkeypatch):
    op, reference, inputs = with_epilogue(name, torch.float64, place)
    check_in_torch(op, reference, inputs)
    made, called, call = op(*[x.requires_grad_() for x in inputs]), [], PlannedOperator.__call__
    monkeypatch.setattr(
        PlannedOperator, "__call__", lambda *a: called.append(a[0].name.split()[-1]) or call(*a)
    )
    made.backward(made.detach())
    assert called == EPILOGUES[name][-1]


@pytest.mark.gpu
def test_an_epilogue_on_16_bits_in_each_framework(place, compiled, jax_device):
    op, reference, inputs = with_epilogue("gated", torch.bfloat16, place)
    check_in_torch(compiled(op), reference, inputs)
    check_in_jax(op, reference, inputs)


def test_an_epilogue_of_vectors_under_vmap(place):
    check_in_torch(
        torch.vmap(lambda w, x: ops.matmul(w, x, epilogue=ops.gelu), (None, 0)),
        lambda w, x: torch.nn.functional.gelu(x @ w.T),
        randoms([(3, 7), (5, 7)], place=place),
    )


FACTOR = 1.0


def test_the_backward_sees_a_new_value_that_an_epilogue_captures(place, monkeypatch):
    inputs = randoms([(5, 7), (7, 3)], place=place)
    for factor in 1.0, 3.0:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        check_in_torch(
            lambda a, b: ops.matmul(a, b, epilogue=lambda total: total * FACTOR),
            lambda a, b: a @ b * FACTOR,
            inputs,
        )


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


@pytest.mark.parametrize("framework", ["torch", slow("jax")])
def test_a_scaled_product(framework, place, request):
    a, b, *factors = randoms([(2, 9, 32), (32, 8), (9, 1), (), (8,)], torch.float32, place)
    if framework == "jax":
        request.getfixturevalue("jax_device")
    (check_in_jax if framework == "jax" else check_in_torch)(
        lambda a, b, by_row, by_all, bias: ops.scaled_matmul(a, b, by_row, by_all, bias=bias),
        lambda a, b, by_row, by_all, bias: a @ b * by_row * by_all + bias,
        [a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), *factors],
    )


@pytest.mark.parametrize(("size", "others"), [(1e-9, 1e4), (1e6, 1e-3)])
def test_packed_weights_outside_the_range_of_f16(place, size, others):
    matrix, x, grad = randoms([(24, 8), (3, 24), (3, 8)], torch.float32, place)
    weight, x = ops.quantize(matrix * size, 8), (x * others).half().requires_grad_()
    ops.quantized_matmul(x, weight).backward(grad := (grad * others).half())
    assert_close(x.grad, grad.double() @ ops.dequantize(weight, kaio.f32).double().T, x.dtype)


@pytest.mark.parametrize(
    ("options", "factor", "upstream"),
    [
        ({"epilogue": lambda total: total * 2**-14}, 2**-14, 2**-13),
        ({"dtype": kaio.f32}, 1, 2**-27),
        ({"dtype": kaio.f32}, 1, 0),
    ],
)
def test_a_gradient_of_the_sums_outside_the_range_of_f16(place, options, factor, upstream):
    a, b = (torch.full((8, 8), 2.0**12, dtype=torch.float16, device=place) for _ in "ab")
    y = ops.matmul(a.requires_grad_(), b, **options)
    y.backward(torch.full_like(y, upstream))
    assert a.grad.unique().tolist() == [8 * 2**12 * factor * upstream]


@pytest.mark.parametrize("shapes", [[(3, 5), (5, 4), (2, 4)], slow([(5,), (3, 5, 4), (2, 4)])])
def test_vmap_over_an_operand_alone(place, shapes):
    check_in_torch(
        lambda a, b, biases: torch.vmap(
            lambda c: ops.matmul(a, b, epilogue=lambda t, c: t + c, operands=(c,))
        )(biases),
        lambda a, b, biases: a @ b + biases[:, None],
        randoms(shapes, place=place),
    )


def test_vmap_over_a_scale_alone(jax_device):
    import jax

    ones = jax.numpy.ones((4, 4), "int8")
    made = jax.vmap(lambda s: ops.scaled_matmul(ones, ones, s, 1.0))(jax.numpy.array([1.0, 2.0]))
    assert made.reshape(2, 16).tolist() == [[4] * 16, [8] * 16]


def test_a_scaled_gradient_has_no_derivative_of_its_own(place):
    a, b = (torch.ones(8, 8, dtype=torch.float16, device=place) for _ in "ab")
    loss = ops.matmul(a.requires_grad_(), b, dtype=kaio.f32).square().sum()
    with pytest.raises(kaio.ArgumentError, match="no second derivative"):
        torch.autograd.grad(loss, a, create_graph=True)[0].sum().backward()
