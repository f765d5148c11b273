"""A kernel that needs an array's size as a constant is compiled for that size."""

from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32

CENTRE = 1, 2, 3, 4


class Vector(NamedTuple):
    x: float
    y: float
    z: float = 100


def add_up(points, out, first=0, step=1):
    for i in range(first, len(out), step):
        out[i] = sum(Vector(*points[i]))
        out[i] += sum([p - c for p, c in zip(points[i], CENTRE, strict=False)])


def sums(points, out):
    add_up(points, out, kaio.global_idx.x, kaio.global_dim.x)


@pytest.mark.parametrize("any_size", [False, True])
def test_each_size_gets_its_own_code(device, any_size):
    kernel = kaio.kernel(any_size=any_size)(sums)
    for count, width in [(5, 2), (5, 3), (90, 2), (7, 3)] * 3:
        points = np.arange(count * width, dtype=np.float32).reshape(count, width)
        add_up(points, want := np.zeros(count, np.float32))
        got = device.alloc_zeros(count, f32)
        for _ in range(3):  # the last launches take the wrapper
            kernel[1, 1](device.alloc_from(points), got)
        assert got.to_host().tolist() == want.tolist()
    assert len(kernel._compiled) == 2


def test_the_start_of_an_array_of_any_length(device):
    @kaio.kernel(any_size=True)
    def head(x, out):
        out[0] = sum([v * 2 for v in x[:3]])

    out = device.alloc_zeros(1, f32)
    for length in [2, 3, 64, 65, 1000, 1, 70] * 3:
        for _ in range(3):
            head[1, 1](device.alloc_from(np.ones(length, np.float32)), out)
        assert out.to_host()[0] == 2 * min(length, 3)


def test_lists_and_local_arrays_of_a_rows_length():
    @kaio.kernel
    def reverse(m):
        items, spare = [0] * m.shape[1], kaio.local(m.dtype, len(m[0]))
        for k in range(len(items)):
            items[k] = spare[k] = m[0, k]
        m[0], m[1] = items[::-1], spare

    reverse[1, 1](m := np.int32([[1, 2, 3], [0, 0, 0]]))
    assert m.tolist() == [[3, 2, 1], [1, 2, 3]]


@kaio.kernel
def ordered(x: Array[f32], rows: Array2D[f32]):
    rows[0] = sorted(x)


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(kaio.CompileError, match=r"up to 64, and x.shape\[0\] is larger"):
        ordered[1, 1](np.ones(65, np.float32), np.ones((1, 65), np.float32))


def test_ptx_needs_an_example():
    with pytest.raises(kaio.CompileError, match=r"x.shape\[0\]. Without one, give specialize"):
        ordered.ptx()
    assert ordered.specialize(x=np.ones(3, np.float32)).ptx().count("ld.global") == 3


def test_a_length_that_depends_on_data_is_refused():
    @kaio.kernel
    def some(x):
        x[0] = sorted(x[: int(x[0])])[0]

    with pytest.raises(kaio.CompileError, match="the shape of this part of x is known only when"):
        some[1, 1](np.ones(3))


def test_a_tuned_kernel():
    tuned = kaio.autotune({"block": [32, 64]})(kaio.kernel(sums))
    for width in 2, 3:
        add_up(points := np.ones((4, width)), want := np.zeros(4))
        tuned[1](points, got := np.zeros(4))
        assert got.tolist() == want.tolist()
