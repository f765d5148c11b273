"""The kernels of the ops that stream memory have wide accesses, and neither divide nor spill."""

import re

import pytest

import kaio
from kaio import bf16, f32, i32
from kaio.ops import cumsum, gelu, silu_gate
from tests import ptxas
from tests.ops.compiled import assert_compiles_cleanly, launched_kernels
from tests.ops.products import restrided

SQUARE = 4096, 4096


def add(x, y):
    return kaio.elementwise(lambda a, b: a + b)(x, y)


def turned(x):
    return restrided(x, x.shape[::-1], x._array.strides[::-1])


#: A dtype, and a call on a square of it.
CASES = {
    "a row": (bf16, lambda x: add(x, x[0])),
    "a column": (f32, lambda x: add(x, x[:, :1])),
    "an odd row": (f32, lambda x: add(x.reshape(-1)[: 4095**2].reshape(4095, -1), x[0, 1:])),
    "transposed": (f32, lambda x: add(x, turned(x))),
    "gelu": (bf16, gelu),
    "halves": (bf16, lambda x: silu_gate(x[:, :2048], x[:, 2048:])),
    "sum": (f32, lambda x: kaio.ops.sum(x.reshape(-1)[:-1])),
    "sum of odd rows": (bf16, lambda x: kaio.ops.sum(x[:, :-1], 1)),
    "sum of columns": (f32, lambda x: kaio.ops.sum(x, 0)),
    "max of columns": (bf16, lambda x: kaio.ops.max(x, 0)),
    "cumsum": (f32, cumsum),
    "cumsum of halves": (bf16, cumsum),
    "cumsum of integers": (i32, cumsum),
}


@ptxas.required
@pytest.mark.sim
@pytest.mark.parametrize("name", CASES)
def test_the_code(name):
    dtype, call = CASES[name]
    kernel, *_ = launched_kernels("sm_90a", lambda empty: call(empty(SQUARE, dtype)))
    text, stats = kernel.ptx("sm_90a"), kaio.stats(kernel, "sm_90a")
    assert (stats.spill_stores, stats.stack_bytes, stats.notes) == (0, 0, ()), stats
    assert not re.search(r"\b(div|rem)\.", text)
    assert re.search(r"ld\.global(\.nc)?\.v4\.", text)
    assert re.search(r"st\.global\.(v4\.\w32|v2\.\w64)", text) or name in ("sum", "sum of odd rows")


@pytest.mark.sim
def test_the_tiles_that_need_most_registers_do_not_spill():
    assert_compiles_cleanly("sm_70", lambda empty: cumsum(empty(SQUARE, f32)))
    assert_compiles_cleanly("sm_90a", lambda empty: cumsum(empty(2**19, kaio.f64)))
