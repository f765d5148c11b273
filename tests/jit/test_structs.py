"""A dataclass or NamedTuple argument never gives its class's value in place of its own."""

import dataclasses
import functools
import sys
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, Const, f32


@dataclasses.dataclass
class Grid:
    cells: int
    spacing = 1.0
    mode = "plain"
    weights = (1,)

    @functools.cached_property
    def doubled(self):
        return 2 * self.cells


@dataclasses.dataclass(frozen=True)
class Frozen:
    cells: int
    spacing = 1.0
    weights = (1,)


class Slotted(Grid):
    __slots__ = ("late",)


class _Fields(NamedTuple):
    cells: int


class Named(_Fields):
    spacing = 1.0
    weights = (1,)


def having(item, **attributes):
    for name, value in attributes.items():
        object.__setattr__(item, name, value)
    return item


def storing(read):
    @kaio.kernel
    def kernel(out: Array[f32], grid):
        out[0] = read(grid)

    return kernel


def launched(kernel, grid):
    out = kaio.Device().alloc_zeros(1, f32)
    kernel[1, 1](out, grid)
    return out.to_host()[0]


@pytest.mark.parametrize(
    ("kind", "read", "attributes"),
    [
        (Grid, lambda g: g.spacing, {"spacing": 0.25}),
        (Frozen, lambda g: g.spacing, {"spacing": np.float32(0.25)}),
        (Named, lambda g: g.spacing * g[0] * len(g), {"spacing": 0.25}),
        (Grid, lambda g: g.mode == "plain", {"mode": "fancy"}),
        (Grid, lambda g: sum(g.weights), {"weights": (2, 3)}),
        (Grid, lambda g: g.doubled, {"doubled": 3}),
        (Grid, lambda g: getattr(g, "late", 5), {"late": 3}),
        (Grid, lambda g: hasattr(g, "late"), {"late": 3}),
        (Slotted, lambda g: getattr(g, "late", 5), {"late": 3}),
    ],
)
def test_instances_that_differ(kind, read, attributes):
    kernel, special = storing(read), having(kind(4), **attributes)
    assert read(kind(4)) != read(special)
    for grid in [kind(4)] * 3 + [special] * 3 + [kind(4)]:  # a third launch takes the fast path
        assert launched(kernel, grid) == read(special if grid is special else kind(4))


def test_attributes_for_the_host_cost_no_compilation():
    compiles = []
    kernel = storing(lambda g: compiles.append(1) or g.cells + g.spacing)
    for n in range(20, 24):
        host = {"name": f"grid {n}", "data": np.zeros(n), "log": [n], "most": sys.float_info.max}
        assert launched(kernel, having(Grid(4), spacing=n, seed=2**70, **host)) == 4 + n
    assert len(compiles) == 1


@pytest.mark.parametrize("kind", [Grid, Named])
def test_what_stays_on_the_host_is_refused(kind):
    with pytest.raises(kaio.CompileError, match=r"grid.weights is no field"):
        launched(storing(lambda g: g.weights[0]), having(kind(4), weights=[2]))


def test_a_merged_tuple_does_not_lose_its_attributes():
    kernel = storing(lambda g: (g if kaio.thread_idx.x == 0 else Named(1)).spacing)
    with pytest.raises(kaio.CompileError, match="can't be used here"):
        launched(kernel, having(Named(4), spacing=0.25))


@kaio.kernel
def constant(out: Array[f32], grid: Const[Frozen]):
    out[0] = grid.spacing * grid.weights[0]


@pytest.mark.parametrize("kind", [Frozen, Named])
@pytest.mark.usefixtures("early_wrapper")
def test_constants_with_equal_fields(kind):
    grids = [kind(4), having(kind(4), spacing=2), *(having(kind(4), weights=[n]) for n in (3, 4))]
    assert [launched(constant, grid) for grid in grids] == [1, 2, 3, 4]


def test_a_specialised_kernel():
    @kaio.kernel
    def kernel(out: Array[f32], grid: Grid):
        out[0] = grid.spacing

    def loaded(specialised):
        return kaio.Device().load_module(specialised.ir()).function("kernel")

    grid = having(Grid(4), spacing=0.25)
    assert launched(loaded(kernel.specialize(grid=having(Grid(1), spacing=2.0))), grid) == 0.25
    assert launched(loaded(kernel), Grid(4)) == 1
    with pytest.raises(kaio.ArgumentError, match="attribute 'spacing'"):
        launched(loaded(kernel), grid)


@kaio.kernel
def spaced(x: Array[f32], grid, y: Array[f32]):
    y[0] = x[0] * grid.spacing


@pytest.mark.parametrize("kind", [Grid, Named])
def test_a_tuned_kernel(kind):
    tuned = kaio.autotune({"block": [1]})(spaced)
    x, y = np.ones(1, np.float32), np.zeros(1, np.float32)
    tuned.over(1)(x, having(kind(4), spacing=0.25, log=[]), y)
    assert y[0] == 0.25
