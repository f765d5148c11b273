"""Arithmetic on shapes and strides. Strides count elements unless a name says otherwise."""

import operator
from typing import Any

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio._types._signature import VECTOR_BYTES, ArraySpec

Shape = tuple[int, ...]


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


def classify(dtype: ScalarType, address: int, shape: Shape, strides: Shape) -> ArraySpec:
    """Return the strongest spec that is true of an array."""
    lanes = VECTOR_BYTES // dtype.itemsize
    aligned = address % VECTOR_BYTES == 0
    if is_contiguous(shape, strides):
        aligned = aligned and (len(shape) < 2 or shape[-1] % lanes == 0)
        return ArraySpec(dtype, len(shape), "contiguous", aligned)
    if strides[-1] == 1:
        aligned = aligned and not any(stride % lanes for stride in strides[:-1])
        return ArraySpec(dtype, len(shape), "rows", aligned)
    return ArraySpec(dtype, len(shape), "strided", False)


def byte_range(itemsize: int, address: int, shape: Shape, strides: Shape) -> tuple[int, int]:
    """Return the lowest address of an array and the one past its highest; (0, 0) if empty."""
    low = high = 0
    for size, stride in zip(shape, strides, strict=True):
        if size == 0:
            return 0, 0
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return address + low * itemsize, address + (high + 1) * itemsize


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
