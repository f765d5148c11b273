"""Custom ops bring the attributes of a dataclass or NamedTuple that are no fields."""

import pytest

import kaio
from tests.jit.test_structs import Frozen, Grid, Named, having, spaced

pytestmark = pytest.mark.parametrize("kind", [Grid, Frozen, Named])


def grids(kind):
    return kind(4), having(kind(4), spacing=0.25), having(kind(4), spacing=0.5, log=[])


def test_torch(kind, place, compiled):
    # Before 2.13, torch.compile fails on a NamedTuple whose instance has attributes of its own.
    x = pytest.importorskip("torch", "2.13" if kind is Named else None).ones(1, device=place)
    op = kaio.torch.custom_op(spaced, grid=1, block=1, outputs={"y": "x"})
    for function in (op, compiled(lambda x, grid: op(x, grid))):
        assert [function(x, grid).item() for grid in grids(kind)] == [1, 0.25, 0.5]


def test_jax(kind, jax_device):
    x = pytest.importorskip("jax").numpy.ones(1)
    op = kaio.jax.custom_op(spaced, grid=1, block=1, outputs={"y": "x"})
    assert [op(x, grid).item() for grid in grids(kind)] == [1, 0.25, 0.5]
