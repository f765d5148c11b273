"""Arithmetic on shapes and strides. Strides count elements unless a name says otherwise."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio._types._signature import VECTOR_BYTES, ArraySpec
from kaio._types._sizes import SMALL

Shape = tuple[int, ...]

_CACHED_LAYOUTS = 4096
_OVERLAP_EFFORT: Any = 10_000


def as_shape(shape: Any, *, least: int = 0) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is an int or a tuple of ints, not {shape!r}") from None
    if any(size < least for size in sizes):
        raise ArgumentError(f"the shape {shape!r} has a negative size")
    return sizes


def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def is_contiguous(shape: Shape, strides: Shape) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if stride != step and size != 1:
            return 0 in shape
        step *= size
    return True


class Layout:
    """An array's element type, shape and strides. `layout_of` makes these, and reuses them."""

    __slots__ = ("dtype", "high", "is_small", "low", "shape", "specs", "strides")

    def __init__(self, dtype: ScalarType, shape: Shape, strides: Shape) -> None:
        # Equal NumPy and Python ints share an entry in `layout_of`'s cache, so convert them.
        # Otherwise a later caller could get NumPy ints back.
        shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
        self.dtype, self.shape, self.strides = dtype, shape, strides
        spans = [
            (size - 1) * step * dtype.itemsize for size, step in zip(shape, strides, strict=True)
        ]
        #: The byte offsets, from the first element, of its lowest byte and of the one past its
        #: highest. Both are 0 for an empty array.
        self.low = 0 if 0 in shape else sum(span for span in spans if span < 0)
        self.high = 0 if 0 in shape else sum(span for span in spans if span > 0) + dtype.itemsize
        #: Whether it is in the size class that 32-bit indices serve.
        self.is_small = max(((self.high - self.low) // dtype.itemsize, *shape)) <= SMALL
        spec = _strongest_spec(dtype, shape, strides)
        #: The most specific spec of this layout: first at an aligned address, then at any other.
        self.specs = tuple(
            _interned(each, self.is_small) for each in (spec, spec._replace(aligned=False))
        )


@functools.lru_cache(_CACHED_LAYOUTS)
def layout_of(dtype: ScalarType, shape: Shape, strides: Shape | None = None) -> Layout:
    """Return a layout, by default in C order."""
    if strides is None:
        return layout_of(dtype, shape, contiguous_strides(shape))
    return Layout(dtype, shape, strides)


@functools.cache
def _interned(spec: ArraySpec, is_small: bool) -> ArraySpec:
    """Return one object for each spec and size class, so that one `is` in a wrapper tests both."""
    return spec._replace()


def _strongest_spec(dtype: ScalarType, shape: Shape, strides: Shape) -> ArraySpec:
    lanes = VECTOR_BYTES // dtype.itemsize
    if is_contiguous(shape, strides):
        return ArraySpec(dtype, len(shape), "contiguous", len(shape) < 2 or shape[-1] % lanes == 0)
    if strides[-1] == 1:
        return ArraySpec(dtype, len(shape), "rows", not any(step % lanes for step in strides[:-1]))
    return ArraySpec(dtype, len(shape), "strided", False)


def ranges_overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def may_overlap_itself(itemsize: int, shape: Shape, byte_strides: Shape) -> bool:
    """Whether two indices may name the same memory, as in a broadcast or a sliding window."""
    reach = itemsize
    for stride, size in sorted(zip(map(abs, byte_strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in shape
        reach += (size - 1) * stride
    return False


def may_share_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays have a byte in common. It is True if NumPy gives up on the question."""
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True
