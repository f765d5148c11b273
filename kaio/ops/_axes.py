"""Indexing for arrays of any rank: the host merges axes, and a kernel unravels flat indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio._operators._views import Shape, View

#: Shapes with at least this many elements are indexed in 64 bits.
_WIDE_INDEX_SIZE = 2**31


def merge_axes(views: Sequence[View]) -> list[View]:
    """Merge the axes of views of one shape wherever all their strides allow, keeping C order.

    Axes of size 1 are dropped, but at least one axis is left.
    """
    sizes: list[int] = []
    strides: list[Shape] = []
    for axis, size in enumerate(views[0].shape):
        steps = tuple(view.strides[axis] for view in views)
        if sizes and strides[-1] == tuple(step * size for step in steps):
            sizes[-1], strides[-1] = sizes[-1] * size, steps
        elif size != 1:
            sizes.append(size)
            strides.append(steps)
    return [
        view.with_axes(
            [(n, steps[at]) for n, steps in zip(sizes, strides, strict=True)] or [(1, 1)]
        )
        for at, view in enumerate(views)
    ]


def merge_leading_axes(views: Sequence[View]) -> list[View]:
    """Like `merge_axes`, but leave the last axis alone. A lone row gets its length as stride."""
    outer, length = merge_axes([v.with_axes(v.axes()[:-1]) for v in views]), views[0].shape[-1]
    return [
        view.with_axes([*((n, s if n > 1 else length) for n, s in rows.axes()), view.axes()[-1]])
        for view, rows in zip(views, outer, strict=True)
    ]


def select_axes(view: View, axes: Sequence[int]) -> View:
    """Return a view with only these axes, in this order."""
    return view.with_axes([view.axes()[axis] for axis in axes])


def in_memory_order(views: Sequence[View]) -> list[View]:
    """Sort the axes of views of one shape by the first view's strides, and then merge them."""
    strides = views[0].strides
    order = sorted(range(len(strides)), key=lambda axis: (strides[axis] != 0, -abs(strides[axis])))
    return merge_axes([select_axes(view, order) for view in views])


def power_of_two(least: int) -> int:
    """Return the smallest power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


class Divisor(NamedTuple):
    """A size, with the magic numbers that divide by it with a multiply. All are u32 or all u64."""

    size: Any
    reciprocal: Any
    shift: Any


def divisors(shape: Shape) -> tuple[Divisor, ...]:
    """Return what `unravel` needs for a shape that is not empty."""
    kind = np.uint32 if np.prod(shape, dtype=object) < _WIDE_INDEX_SIZE else np.uint64
    made = []
    for size in shape[1:]:
        shift = (size - 1).bit_length()
        reciprocal = (2**shift - size << 8 * kind().itemsize) // size + 1
        made.append(Divisor(kind(size), kind(reciprocal), kind(shift)))
    return tuple(made)


def unravel(number: Any, inner: Sequence[Divisor]) -> tuple[Any, ...]:
    """In a kernel, turn a flat index in C order into an index for each axis."""
    indices: list[Any] = []
    for size, reciprocal, shift in reversed(inner):
        number = size.dtype(number)
        quotient = kaio.bits.mul_high(number, reciprocal) + number >> shift
        indices.insert(0, size.dtype(number - quotient * size))
        number = quotient
    return (number, *indices)
