"""Inductor, torch.compile's default backend, which the other tests skip on a CPU for its time."""

import pytest

import kaio
from tests.operators import kernels

torch = pytest.importorskip("torch")


def test_ops_and_a_custom_op_train(place):
    scale = kaio.torch.custom_op(
        kernels.scale,
        over=lambda c: len(c.x),
        outputs={"y": "x"},
        backward=lambda grad, alpha: {"x": scale(grad, alpha)},
    )

    def model(x, weight, softmax, scaled):
        # This is both read by the op that overwrites its source, and used afterwards.
        sines = x.sin()
        softmax(sines, out=x)
        hidden = (sines + x) @ weight
        return scaled(hidden.flatten().sin(), 3.0).square().sum()

    x, weight = torch.randn(4, 8, device=place), torch.randn(8, 6, device=place).requires_grad_()
    expected = model(x.clone(), weight, lambda x, out: torch.softmax(x, -1, out=out), torch.mul)
    torch.compiler.reset()
    loss = torch.compile(lambda *a: model(*a, kaio.ops.softmax, scale), fullgraph=True)(x, weight)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, weight) for each in (loss, expected)))


@kaio.kernel
def add_one(x):
    if kaio.global_idx.x < len(x):
        x[kaio.global_idx.x] += 1


def test_an_update_of_a_layer_of_dynamic_shape_whose_old_values_are_needed(place):
    increment = kaio.torch.custom_op(add_one, over=lambda c: len(c.x))

    def step(cache):
        old = cache * 2
        increment(cache)
        return old + cache

    caches, expected = (torch.arange(20.0, device=place).reshape(4, 5) for _ in "ab")
    torch.compiler.reset()
    function = torch.compile(step, dynamic=True, fullgraph=True)
    for layer in 1, 3:
        assert function(caches[layer]).tolist() == step(expected[layer]).tolist()
    assert caches.tolist() == expected.tolist()
