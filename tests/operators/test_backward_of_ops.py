"""An op with a backward takes the same route into torch and JAX as a custom op."""

import numpy as np
import pytest

import kaio
from kaio._operators._backward import Backward
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result


@kaio.kernel
def power_kernel(x, y, exponent: kaio.Const[int]):
    i = kaio.global_idx.x
    if i < len(x):
        y[i] = x[i] ** exponent


def add_launch(plan, arguments, outputs, exponent):
    plan.launch(power_kernel, 1, *arguments, *outputs, exponent, block=32)


def power_backward(grad, exponent, x):
    return {"x": grad * exponent * power(x, exponent - 1)}


POWER = PlannedOperator(
    "power",
    lambda arguments, exponent: [Result(arguments[0].dtype, arguments[0].shape)],
    add_launch,
    arrays=["x"],
    backward=Backward("power", power_backward, ["out"], options=1),
)


def power(x, exponent, out=None):
    return POWER({"x": x}, out, exponent)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch_differentiates_it(place, compiled, is_compiled):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 2.0, 3.0], device=place)
    for _ in range(3):  # a call without gradients must not be taken for one with them
        assert power(x, 3).tolist() == [1, 8, 27]
    function = compiled(lambda x: power(x, 3)) if is_compiled else lambda x: power(x, 3)
    function(x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [3, 12, 27]


def test_no_gradient_passes_through_out(place):
    torch = pytest.importorskip("torch")
    x, out = torch.ones(3, device=place, requires_grad=True), torch.zeros(3, device=place)
    with pytest.raises(kaio.ArgumentError, match="writes into 'out'"):
        power(x, 2, out)
    assert out.tolist() == [0, 0, 0]


def test_jax_differentiates_it_twice(jax_device):
    jax = pytest.importorskip("jax")
    first = jax.grad(lambda x: power(x, 3).sum())
    second = jax.grad(lambda x: first(x).sum())
    x = np.float32([1, 2, 3])
    assert jax.jit(first)(x).tolist() == [3, 12, 27]
    assert second(x).tolist() == [6, 12, 18]
