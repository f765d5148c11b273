"""Walking arrays of any rank: the host merges axes, and a kernel turns numbers into indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio._operators._views import Shape, View

#: From this many places on, they are numbered in 64 bits.
_MANY_PLACES = 2**31


def merged(views: Sequence[View]) -> list[View]:
    """Return views of one shape with as few axes as keep their C order, and at least one."""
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


def picked(view: View, axes: Sequence[int]) -> View:
    """Return a view with only these axes, in this order."""
    return view.with_axes([view.axes()[axis] for axis in axes])


def in_memory_order(views: Sequence[View]) -> list[View]:
    """Merge the axes of views of one shape, after sorting them as the first view stores them."""
    strides = views[0].strides
    order = sorted(range(len(strides)), key=lambda axis: (strides[axis] != 0, -abs(strides[axis])))
    return merged([picked(view, order) for view in views])


def power_of_two(least: int) -> int:
    """Return the smallest that is not below `least`."""
    return 1 << max(least - 1, 0).bit_length()


class Divisor(NamedTuple):
    """A size, with what divides by it in one multiplication. All are u32, or all u64."""

    size: Any
    reciprocal: Any
    shift: Any


def divisors(shape: Shape) -> tuple[Divisor, ...]:
    """Return what `unravel` needs for a shape that is not empty."""
    kind = np.uint32 if np.prod(shape, dtype=object) < _MANY_PLACES else np.uint64
    made = []
    for size in shape[1:]:
        shift = (size - 1).bit_length()
        reciprocal = (2**shift - size << 8 * kind().itemsize) // size + 1
        made.append(Divisor(kind(size), kind(reciprocal), kind(shift)))
    return tuple(made)


def unravel(number: Any, inner: Sequence[Divisor]) -> tuple[Any, ...]:
    """In a kernel, return the index of a place from its number in C order."""
    indices: list[Any] = []
    for size, reciprocal, shift in reversed(inner):
        number = size.dtype(number)
        quotient = kaio.bits.mul_high(number, reciprocal) + number >> shift
        indices.insert(0, size.dtype(number - quotient * size))
        number = quotient
    return (number, *indices)
