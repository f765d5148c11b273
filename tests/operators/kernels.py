"""Kernels that both frameworks' tests wrap."""

from typing import NamedTuple, TypeVar

import kaio
from kaio import Array, Const, f32, i32

T = TypeVar("T")


@kaio.kernel
def scale(x: Array[T], y: Array[T], alpha: T = 2.0, *, square: Const[bool] = False):
    i = kaio.global_idx.x
    if i < len(x):
        y[i] = alpha * x[i] * x[i] if square else alpha * x[i]


@kaio.kernel
def add_to_either(a, b, first: Const[int], step):
    i = kaio.global_idx.x
    if i < len(a):
        if first:
            a[i] += b[i] + step
        else:
            b[i] += a[i] + step


@kaio.kernel
def reverse(x: Array[f32], y: Array[f32]):
    for i in range(len(x)):
        y[i] = x[len(x) - 1 - i]


@kaio.kernel
def histogram(x: Array[i32], counts: Array[i32], doubled: Array[i32]):
    i = kaio.global_idx.x
    if i < len(x):
        kaio.atomic.add(counts, x[i], 1)
        doubled[i] = 2 * x[i]


class Line(NamedTuple):
    slope: Array[f32]
    offset: f32


@kaio.kernel
def on_line(x: Array[f32], line: Line, y: Array[f32], function: Const):
    i = kaio.global_idx.x
    if i < len(x):
        y[i] = function(line.slope[i] * x[i] + line.offset)


@kaio.autotune({"block": [32, 64], "STEP": [1, 2]}, progress=False)
@kaio.kernel
def tuned_increment(x: Array[f32], STEP: Const[int]):
    for k in range(STEP):
        i = kaio.global_idx.x * STEP + k
        if i < len(x):
            x[i] += 1


def length(c):
    return len(c.x)


def tuned_grid(c):
    return kaio.cdiv(len(c.x), c.block * c.STEP)
