"""The backwards of elementwise functions and activations, and `kaio.check_gradient`."""

import math

import numpy as np
import pytest

import kaio
from kaio import Const, ops

torch = pytest.importorskip("torch")
from tests.dsl.gradients.test_kernels import agree, auto  # noqa: E402

F = torch.nn.functional


@kaio.elementwise
def mixed(x, y, counts, scale, mode: Const[str] = "tanh"):
    value = math.tanh(x * scale) if mode == "tanh" else x
    for _ in range(counts):
        value *= y
    return value, x > y, ops.gelu(y)


def test_broadcast_arguments_and_several_results(device):
    def reference(x, y, counts, scale):
        return (x * scale).tanh() * y**counts, F.gelu(y).expand(4, 3, 5)

    agree(device, mixed, reference, (4, 1, 5), (3, 1), torch.arange(5), 0.7)


ACTIVATIONS = {
    "gelu": (lambda x, _: ops.gelu(4 * x), lambda x, _: F.gelu(4 * x)),
    "tanh": (
        lambda x, _: ops.gelu(4 * x, approximate="tanh"),
        lambda x, _: F.gelu(4 * x, approximate="tanh"),
    ),
    "silu_gate": (lambda x, y: ops.silu_gate(4 * x.T, y), lambda x, y: F.silu(4 * x.T) * y),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-12), (torch.float32, 2e-5), (torch.float16, 3e-3)]
)
def test_activations(device, name, dtype, tolerance):
    agree(device, *ACTIVATIONS[name], (7, 33), (7,), dtype=dtype, tolerance=tolerance)


def test_a_second_derivative_is_refused():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(kaio.ArgumentError, match="backward of gelu"):
        torch.autograd.grad(ops.gelu(x).sum(), x, create_graph=True)[0].sum().backward()


def squared_neighbours(x, y):
    if (i := kaio.global_idx.x) < len(x):
        y[i] = x[i] * x[i - 1]


@pytest.mark.sim
def test_derived_backwards_compile_with_torch():
    op, x = auto(squared_neighbours, {"y": "x"}), torch.randn(9, requires_grad=True)
    compiled = torch.compile(lambda x: ops.gelu(op(x)).sum(), backend="aot_eager", fullgraph=True)
    gradients = [torch.autograd.grad(e, x) for e in (compiled(x), F.gelu(x * x.roll(1)).sum())]
    torch.testing.assert_close(*gradients)


def test_derived_backwards_in_jax():
    jax = pytest.importorskip("jax")
    launch = {"over": lambda c: len(c.x), "outputs": {"y": "x"}, "backward": "auto"}
    op, x = (
        kaio.jax.custom_op(kaio.kernel(squared_neighbours), **launch),
        np.arange(5, dtype="f4") / 4,
    )
    found = jax.jit(jax.grad(lambda x: mixed(op(x), x[:1] + 2, x.astype(int), 0.5)[0].sum()))(x)
    expected = jax.grad(
        lambda x: (
            jax.numpy.tanh(x * jax.numpy.roll(x, 1) / 2) * (x[:1] + 2) ** x.astype(int)
        ).sum()
    )
    np.testing.assert_allclose(found, expected(jax.numpy.asarray(x)), 1e-5)
    kaio.check_gradient(op, x, samples=1)


@pytest.mark.sim
def test_check_gradient_names_a_wrong_element():
    x = np.array([1.0, 2, 3], np.float32)
    kaio.check_gradient(auto(squared_neighbours, {"y": "x"}), x)
    kaio.check_gradient(ops.silu_gate, x, torch.ones(40, 3), samples=2)
    launch = {"over": 3, "outputs": {"y": "x"}, "backward": lambda dy, x: {"x": dy * x.roll(1)}}
    with pytest.raises(AssertionError, match=r"gradient of argument 0 at \[0\] is"):
        kaio.check_gradient(kaio.torch.custom_op(kaio.kernel(squared_neighbours), **launch), x)
    with pytest.raises(kaio.ArgumentError, match="needs an array of floats"):
        kaio.check_gradient(ops.gelu, np.arange(3))


def test_a_derivative_holds_from_when_it_is_supplied():
    def rounded(v):
        return np.rint(v)

    op, x = kaio.elementwise(rounded), torch.tensor([0.3, 1.6], requires_grad=True)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [0, 0]
    kaio.derivative(rounded)(lambda v: 1.0)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [1, 1]


def test_a_derivative_that_would_lose_a_gradient_is_refused():
    def whole(v):
        return round(v)

    def captures(v, scale):
        def scaled(v):
            return np.rint(v) * scale

        kaio.derivative(scaled)(lambda v: scale)
        return scaled(v)

    kaio.derivative(whole)(lambda v: 1.0)
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(kaio.CompileError, match="must return one float") as caught:
        kaio.elementwise(lambda v: whole(v) * 0.5)(x).sum().backward()
    assert "_elementwise/" not in str(caught.value)
    with pytest.raises(kaio.CompileError, match="has no partial for"):
        kaio.elementwise(captures)(x, x).sum().backward()


@pytest.mark.parametrize("kind", ["elementwise", "kernel"])
def test_a_captured_value_may_not_change_before_the_backward(kind):
    settings = {"scale": 2.0}

    @kaio.kernel
    def scale(x, y):
        if kaio.global_idx.x == 0:
            y[0] = x[0] * settings["scale"]

    op = kaio.elementwise(lambda v: v * settings["scale"])
    if kind == "kernel":
        op = kaio.torch.custom_op(scale, over=1, outputs={"y": "x"}, backward="auto")
    x = torch.ones(1, requires_grad=True)
    early, settings["scale"] = op(x), 3.0
    assert torch.autograd.grad(op(x), x)[0].item() == 3
    with pytest.raises(kaio.ArgumentError, match="has changed since the forward call"):
        early.backward()
