"""Selective checkpointing, unusual upstream gradients, host arrays and export."""

import subprocess
import sys

import numpy as np
import pytest

import kaio
from kaio import ops
from tests.operators.gradients import assert_close, check_in_torch, randoms, torch

checkpointing = pytest.importorskip("torch.utils.checkpoint")


@kaio.kernel
def add_squares(x, total):
    if kaio.global_idx.x < len(x):
        kaio.atomic.add(total, 0, x[kaio.global_idx.x] ** 2)


@pytest.mark.parametrize("saved", ["kaio", "aten", "", "nothing"])
def test_selective_checkpointing(place, saved):
    """The outputs are made by the op, made by the user's function, and given as `out`."""
    outputs = {"total": lambda c: c.x.new_zeros(1)}
    squares = kaio.torch.custom_op(
        add_squares, over=lambda c: len(c.x), outputs=outputs, backward="auto"
    )

    def own(x, w):
        y = ops.matmul(x, w)
        fixed = ops.matmul(x.detach(), w.detach(), out=torch.empty_like(y))
        return (y * squares(y.view(-1)) * fixed).sin()

    def exact(x, w):
        return (x @ w * (x @ w).square().sum() * (x @ w).detach()).sin()

    def policy(context, op, *args, **kwargs):  # torch refuses to save what is then written
        return op.name().startswith(saved) and op is not torch.ops.aten.empty_like.default

    def contexts():
        return checkpointing.create_selective_checkpoint_contexts(policy)

    check_in_torch(
        lambda *x: checkpointing.checkpoint(own, *x, use_reentrant=False, context_fn=contexts),
        exact,
        [x / 2 for x in randoms([(3, 5), (5, 4)], place=place)],
    )


def test_an_op_that_a_checkpoint_saved_runs_once(place, monkeypatch):
    runs, run = [], ops._matmul.MATMUL.run
    monkeypatch.setattr(ops._matmul.MATMUL, "run", lambda *call: runs.append(run(*call)))
    x, w = randoms([(3, 5), (5, 4)], place=place)
    checkpointing.checkpoint(
        lambda x: ops.matmul(x, w).sin(),
        x.requires_grad_(),
        use_reentrant=False,
        context_fn=lambda: checkpointing.create_selective_checkpoint_contexts(
            lambda context, op, *args, **kwargs: op.name().startswith("kaio::matmul")
        ),
    ).sum().backward()
    assert len(runs) == 1
    assert_close(x.grad, (x @ w).cos() @ w.T, x.dtype)


@pytest.mark.parametrize(
    "after",
    [torch.sgn, lambda y: torch.view_as_real(torch.complex(y.detach(), y).conj() * 1)],
    ids=["a lazy zero", "a lazy negation"],
)
def test_gradients_that_autograd_leaves_lazy(place, after):
    inputs = randoms([(3, 5), (5, 4)], place=place)
    check_in_torch(lambda a, b: after(ops.matmul(a, b)), lambda a, b: after(a @ b), inputs)


def test_a_sparse_gradient(place):
    x, w, grad = randoms([(3, 5), (5, 4), (3, 4)], place=place)
    ops.matmul(x.requires_grad_(), w).backward(grad.to_sparse())
    assert_close(x.grad, grad @ w.T, x.dtype)


def test_batched_gradients(place):
    inputs = tuple(randoms([(3, 5), (5, 4)], place=place))
    jacobian = torch.autograd.functional.jacobian
    found = jacobian(ops.matmul, inputs, vectorize=True)
    torch.testing.assert_close(found, jacobian(torch.matmul, inputs))


def test_targets_whose_memory_is_used_again(device, place):
    (x,), targets = randoms([(3, 4)], place=place), np.arange(3)
    exact = torch.nn.functional.cross_entropy(x.requires_grad_(), torch.arange(3, device=place))
    loss = ops.cross_entropy(x, targets)
    targets[:] = 3
    assert_close(*(torch.autograd.grad(each, x)[0] for each in (loss, exact)), x.dtype)
    with pytest.raises(kaio.ArgumentError, match=r"'targets' is a .*Buffer"):
        ops.cross_entropy(x, device.alloc_from(targets))


def test_host_targets_that_are_used_again_in_jax(jax_device):
    import jax

    def total(x):
        targets, loss = np.zeros(1, np.int32), 0
        for targets[0] in 0, 1:
            loss += ops.cross_entropy(x, targets)
        return loss

    np.testing.assert_allclose(jax.jit(jax.grad(total))(np.zeros((1, 2), "f")), 0, atol=1e-6)


def test_a_second_derivative_in_jax_is_refused_as_that(jax_device):
    import jax

    with pytest.raises(kaio.ArgumentError, match="cross_entropy has no second derivative"):
        jax.hessian(lambda x: ops.cross_entropy(x, jax.numpy.array(1)))(jax.numpy.ones(3))


_EXPORT = """
import math, sys, torch, kaio

def clipped(v):
    return min(max(math.pow(v, 2), 1), 5)

class Model(torch.nn.Module):
    def forward(self, x):
        return kaio.ops.softmax(kaio.elementwise(clipped)(x))

x = torch.arange(8, device=sys.argv[1]).reshape(2, 4)
for model in torch.export.export(Model(), (x,)).module(), Model():
    torch.testing.assert_close(model(x), x.square().clip(1, 5).float().softmax(-1))
"""


@pytest.mark.gpu  # it starts a process, which takes long to import torch
def test_a_first_use_inside_export(place, tmp_path):
    """While it runs, torch.export replaces Python's `min`, `max` and `math.pow`."""
    (script := tmp_path / "first_use.py").write_text(_EXPORT)
    done = subprocess.run([sys.executable, script, place], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_exported_program_says_why_it_has_no_gradients(place):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return ops.matmul(x, self.weight)

    x = torch.ones(2, 2, device=place)
    program = torch.export.export(Model(2, 2, device=place), (x,)).module()
    with pytest.raises(kaio.ArgumentError, match=r"torch\.export"):
        program(x)
