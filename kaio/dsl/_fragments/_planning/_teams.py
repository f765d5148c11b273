"""A thread's place in its team and in a layout. A team is known by its number of threads."""

import functools
import math
import operator

import numpy as np

from kaio import ir
from kaio._types._dtypes import boolean, i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant
from kaio.dsl._fragments._planning._layout import Axis, Digit, Layout, levels
from kaio.dsl._intrinsics._collectives import ALL_LANES, lane, thread_rank
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores import _warpgroups as warpgroups
from kaio.dsl._tensor_cores._requirements import Index
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.ir._targets import WARP_SIZE

TRUE = constant(True, boolean)


def block_threads() -> int:
    """Return the threads of the declared block, or the most that a block can have."""
    code = builder()
    return math.prod(code.options.block or code.target.max_block[:1])


def team_name(threads: int) -> str:
    if threads == block_threads():
        return "block"
    return "warp" if threads == WARP_SIZE else "warpgroup"


def team_index(threads: int) -> Index:
    """Return which of the block's teams this thread is in."""
    is_block = threads == block_threads()
    return 0 if is_block else warpgroups.warp_index() // (threads // WARP_SIZE)


def barrier(threads: int) -> None:
    if threads == WARP_SIZE:
        builder().emit("bar.warp.sync", ir.Imm(ALL_LANES))
    elif threads == block_threads():
        builder().emit("bar.sync", ir.Imm(0))
    else:
        warpgroups.barrier()


def thread_digit(stride: int, size: int) -> Value:
    """Return `thread // stride % size`."""
    if stride >= WARP_SIZE:
        return typed(warpgroups.warp_index() // (stride // WARP_SIZE) % size)
    return (lane() if stride * size <= WARP_SIZE else thread_rank()) // stride % size


def first(axis: Axis, least_stride: int = 1) -> Index:
    """Return this thread's first index. With a `least_stride` of 32, that of its warp's first."""
    counted = tuple(each for each in axis.digits if each.stride >= least_stride)
    return builder().recall(counted, lambda: _first(counted))


def _first(counted: tuple[Digit, ...]) -> Index:
    index: Index = 0
    weight = 1
    for _, size, stride in levels(Axis(0, counted)):
        if stride:
            index = index + thread_digit(stride, size) * weight
        weight *= size
    return index


def indices(axis: Axis) -> list[Value]:
    start = first(axis)
    return [typed(start + offset, i32) for offset in axis.offsets]


def along(layout: Layout, at: int, values: list[Value]) -> Grid:
    """Return a value for each of a thread's places on one axis, so as to broadcast."""
    shape = [len(values) if n == at else 1 for n in range(len(layout.axes))]
    return grid_of(values, tuple(shape))


def real_elements(layout: Layout, axes: "tuple[int, ...] | None" = None) -> Grid:
    """Return whether each of this thread's elements is no padding, on these axes or on all."""
    found = grid_of([TRUE], (1,) * len(layout.axes))
    for at in range(len(layout.axes)) if axes is None else axes:
        if (axis := layout.axes[at]).is_padded:
            start = typed(first(axis))
            found = found & along(layout, at, [start < axis.size - n for n in axis.offsets])
    return np.broadcast_to(found, layout.counts)


def is_first_copy(layout: Layout) -> Value:
    """Whether this thread is the one that acts for the elements that it holds."""
    tests = (thread_digit(*part) == 0 for part in layout.copies() or ())
    return functools.reduce(operator.and_, tests, TRUE)
