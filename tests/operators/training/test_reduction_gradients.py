"""The gradients of sum, max and cumsum."""

import pytest

from kaio import ops
from kaio.ops._reduce import sum_to_shape
from tests.operators.gradients import check_in_jax, check_in_torch, randoms, torch

#: An op, its reference and the shape of its input.
CASES = {
    "sum of all": (ops.sum, torch.sum, (3, 5)),
    "sum of two axes": (lambda x: ops.sum(x, (0, -1)), lambda x: x.sum((0, -1)), (3, 2, 5)),
    "sum of none": (lambda x: ops.sum(x, 0, keepdims=True), lambda x: x.sum(0, True), (0, 5)),
    "sum of one": (ops.sum, torch.sum, ()),
    "max of all": (ops.max, torch.amax, (3, 5)),
    "max of a view": (lambda x: ops.max(x.T[::2], 0), lambda x: x.T[::2].amax(0), (3, 5)),
    "max of no rows": (lambda x: ops.max(x, 1), lambda x: x.amax(1), (0, 5)),
    "cumsum of all": (lambda x: ops.cumsum(x.T), lambda x: x.T.flatten().cumsum(0), (3, 5)),
    "cumsum of columns": (lambda x: ops.cumsum(x, 0), lambda x: x.cumsum(0), (19, 5)),
    "cumsum of tiles": (lambda x: ops.cumsum(x, -1), lambda x: x.cumsum(-1), (2, 9001)),
    "cumsum of none": (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1), (2, 0)),
}


@pytest.mark.parametrize("name", CASES)
def test_in_torch(name, place):
    op, reference, shape = CASES[name]
    check_in_torch(op, reference, randoms([shape], place=place))


@pytest.mark.parametrize("name", ["sum of two axes", "max of a view", "cumsum of columns"])
def test_in_jax(name, jax_device):
    op, reference, shape = CASES[name]
    check_in_jax(op, reference, randoms([shape], torch.bfloat16))


@pytest.mark.gpu
def test_a_long_cumsum(place):
    check_in_torch(ops.cumsum, lambda x: x.cumsum(0), randoms([(5_000_003,)], place=place))


def test_ties_share_the_gradient_and_nan_spreads(place):
    x = torch.tensor([[1, 3, 3], [2, float("nan"), 0]], device=place, requires_grad=True)
    (found,), (expected,) = (torch.autograd.grad(y.sum(), x) for y in (ops.max(x, 1), x.amax(1)))
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_a_sum_to_a_shape_is_rounded_once(place):
    x = torch.full((3, 99, 2), 1.0, dtype=torch.bfloat16, device=place)
    assert sum_to_shape(x, (1, 2), torch.float32).tolist() == [[297, 297]]
    assert sum_to_shape(x.float(), (), torch.bfloat16).item() == 592
    assert sum_to_shape(x, (3, 99, 2), torch.bfloat16).data_ptr() == x.data_ptr()
