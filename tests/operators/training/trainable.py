"""A call of each op that has a backward, for the tests of the frameworks' transforms."""

import pytest

import kaio
from kaio import ops
from tests.operators.gradients import randoms, torch


@kaio.elementwise
def blend(x, y):
    return x * y + x


def _rope(q, k, cos, sin):
    return ops.rope(q, k, cos, sin)[1]


#: For each op: a call, the shapes of the arrays that get gradients, and those of the others. The
#: first array, and each of the same first size, has a batch on that axis.
CASES = {
    "matmul": (ops.matmul, [(4, 3, 8), (8, 5)], []),
    "elementwise": (blend, [(4, 3, 8), (8,)], []),
    "silu_gate": (ops.silu_gate, [(4, 3, 8), (4, 3, 8)], []),
    "sum": (lambda x: ops.sum(x, -1), [(4, 3, 8)], []),
    "max": (lambda x: ops.max(x, 1, keepdims=True), [(4, 3, 8)], []),
    "cumsum": (lambda x: ops.cumsum(x, 1), [(4, 3, 8)], []),
    "softmax": (ops.softmax, [(4, 3, 8)], []),
    "rms_norm": (ops.rms_norm, [(4, 3, 8), (8,)], []),
    "layer_norm": (ops.layer_norm, [(4, 3, 8), (8,), (8,)], []),
    "attention": (lambda q, k: ops.attention(q, k, k, True), [(4, 6, 3, 8), (4, 2, 3, 8)], []),
    "rope": (_rope, [(4, 6, 3, 8), (4, 2, 3, 8)], [(3, 2), (3, 2)]),
    "cross_entropy": (ops.cross_entropy, [(4, 3, 8)], ["targets"]),
    "linear_cross_entropy": (ops.linear_cross_entropy, [(4, 3, 8), (5, 8)], ["targets"]),
}


def slow(*values):
    """A case that is left to the runs on a GPU, to keep those on the simulator short."""
    return pytest.param(*values, marks=pytest.mark.gpu)


def ops_with(*on_the_simulator, among=CASES):
    names = [name if name in on_the_simulator else slow(name) for name in among]
    return pytest.mark.parametrize("name", names)


def tensors(name, place="cpu"):
    """Return the tensors that get gradients, and the others."""
    _, shapes, others = CASES[name]
    targets = torch.tensor([[0, 1, 2], [3, -100, -100], [4, 0, 1], [2, 3, 4]], device=place)
    rest = [targets] if others == ["targets"] else randoms(others, torch.float32, place)
    return randoms(shapes, torch.float32, place), rest


def loss_of(name):
    return lambda floats, rest: (CASES[name][0](*floats, *rest) ** 2).sum()


def plain_gradients(name, floats, rest):
    floats = [x.detach().requires_grad_() for x in floats]
    return list(torch.autograd.grad(loss_of(name)(floats, rest), floats))
