"""A function among an op's options computes with what it captured at the call, or is refused."""

import functools
import types

import numpy as np
import pytest

import kaio
from kaio import ops
from tests.operators.gradients import torch
from tests.operators.training.trainable import slow

SCALE = 1.0


def times_global(t):
    return t * SCALE


class Layer:
    def __call__(self, t):
        return self.finish(t) if self.helper is times_global else t

    def finish(self, t):
        return times_global(t)

    helper = staticmethod(times_global)


def by_epilogue(x, function):
    return ops.matmul(x, x * 0 + 1, epilogue=function)


def by_elementwise(x, function):
    return kaio.elementwise(function)(x)


_apply = kaio.elementwise(lambda t, function: function(t))
_scaled = kaio.elementwise(times_global)


def with_variable(op, x):
    for scale in 2.0, 3.0:
        x = op(x, lambda t: t * scale)
    return x


def with_global(function, op, x):
    global SCALE
    for SCALE in 2.0, 3.0:
        x = op(x, function)
    SCALE = 1.0
    return x


LOOPS = {
    "epilogue": functools.partial(with_variable, by_epilogue),
    "elementwise": functools.partial(with_variable, by_elementwise),
    "a function as an argument": functools.partial(with_variable, _apply),
    "a global in a method's helper": functools.partial(with_global, Layer(), by_elementwise),
    "a global in an elementwise epilogue": functools.partial(with_global, _scaled, by_epilogue),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loops_variable(place, loop):
    y = LOOPS[loop](x := torch.ones(1, 1, device=place, requires_grad=True))
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (6, 6)


@pytest.mark.parametrize("loop", ["epilogue", *map(slow, [*LOOPS][1:])])
def test_a_loops_variable_in_jax(jax_device, loop):
    import jax

    function = jax.value_and_grad(lambda x: LOOPS[loop](x).sum())
    for each in function, jax.jit(function):
        assert [made.item() for made in each(jax.numpy.ones((1, 1)))] == [6, 6]


def test_a_compiled_backward_has_the_values_of_its_own_forward(place, compiled, monkeypatch):
    function, results = compiled(lambda x: by_epilogue(x, times_global)), []
    x = torch.ones(1, 1, device=place, requires_grad=True)
    for scale in 1.0, 3.0:
        monkeypatch.setitem(globals(), "SCALE", scale)
        results.append(function(x))
    assert [(y.item(), torch.autograd.grad(y, x)[0].item()) for y in results] == [(1, 1), (3, 3)]


def test_compiled_code_that_assigns_what_is_captured(place, compiled):
    settings = types.SimpleNamespace(scale=1.0)
    scaled = kaio.elementwise(lambda t: t * settings.scale)

    def by_attribute(x):
        settings.scale = 2.0
        return scaled(x)

    def by_global(x):
        global SCALE
        SCALE = 3.0
        x = _scaled(x)
        SCALE = 1.0
        return x

    x = torch.ones(1, device=place)
    assert [compiled(f, fullgraph=False)(x).item() for f in (by_attribute, by_global)] == [2, 3]


@pytest.mark.parametrize("what", ["attribute", "item", "array"])
def test_an_object_that_changes_is_refused(place, what):
    held = types.SimpleNamespace(scale=1.0, items=[{"scale": 1.0}], table=np.ones(1, "f"), log=[])
    y = by_epilogue(
        x := torch.ones(1, 1, device=place, requires_grad=True),
        lambda t: t * held.scale * held.items[0]["scale"] * held.table[0],
    )
    held.log.append("the epilogue doesn't read this")
    assert torch.autograd.grad(y, x, retain_graph=True)[0].item() == 1
    holder, key = {"attribute": (vars(held), "scale"), "item": (held.items[0], "scale")}.get(
        what, (held.table, 0)
    )
    holder[key] = 2.0
    with pytest.raises(kaio.ArgumentError, match="has changed since the forward call"):
        y.backward()


@pytest.mark.parametrize("kind", ["epilogue", "kernel"])
def test_what_changes_while_jax_traces_and_cant_be_frozen(jax_device, kind):
    import jax

    settings = {}

    @kaio.kernel
    def scale(x, y):
        y[0, 0] = x[0, 0] * settings["scale"]

    op = kaio.jax.custom_op(scale, grid=1, block=1, outputs={"y": "x"})

    def layers(x):
        for settings["scale"] in 2.0, 3.0:
            x = op(x) if kind == "kernel" else by_epilogue(x, lambda t: t * settings["scale"])
        return x

    with pytest.raises(Exception, match="has changed since the forward call"):
        jax.jit(layers)(jax.numpy.ones((1, 1))).item()


def test_what_else_a_module_changes_is_no_change(place, monkeypatch):
    class Counting(torch.nn.Module):
        scale, calls = 2.0, 0

        def forward(self, x):
            self.calls += 1
            return by_epilogue(x, lambda t: t * self.scale)

    layer, x = Counting(), torch.ones(1, 1, device=place, requires_grad=True)
    y = layer(x)
    with monkeypatch.context() as patches:
        patches.setattr("kaio._jit._kernel.trace", None)
        y = layer(y)
    assert torch.autograd.grad(y, x)[0].item() == 4


def test_functions_that_differ_only_in_their_supplied_derivatives(place):
    def with_slope(slope):
        kaio.derivative(function := lambda t: t)(lambda t: slope)
        return function

    x = torch.ones(1, device=place, requires_grad=True)
    results = [_apply(x, with_slope(slope)) for slope in (2.0, 3.0)]
    assert [torch.autograd.grad(y, x)[0].item() for y in results] == [2, 3]
