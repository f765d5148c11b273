"""Reads the operands of whole-array arithmetic, and makes arrays of its results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, boolean, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._flow._reading import read_buffers
from kaio.dsl._flow._state import current
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, is_typed, number, promote_all, typed
from kaio.dsl._thread_arrays._array import Grid, ThreadArray, check_size, grid_of


def is_array(item: Any) -> bool:
    """Whether this is an array whose elements are known only at run time."""
    return type(item) in (ThreadArray, ArrayValue)


def is_operand(item: Any) -> bool:
    """Whether NumPy would take this as an array. A class with operators of its own is not."""
    if isinstance(item, tuple):
        return type(item).__add__ is tuple.__add__ and type(item).__mul__ is tuple.__mul__
    return is_array(item) or is_number(item) or type(item) in (list, range, np.ndarray)


def are_arrays(a: Any, b: Any) -> bool:
    """Whether an operator on these gives a thread's array."""
    kinds = type(usable(a)), type(usable(b))
    if ThreadArray in kinds or ArrayValue in kinds:
        return is_operand(a) and is_operand(b)
    return np.ndarray in kinds and Value in kinds


def elements(item: Any) -> Grid:
    """Return an operand's scalars as they are now. A view is loaded."""
    if is_number(usable(item)):
        return grid_of([number(item)], ())
    if type(item) is ThreadArray:
        return item.values()
    if type(item) is ArrayValue:
        check_size(shape := item.constant_shape())
        return grid_of((item[at] for at in np.ndindex(shape)), shape)
    if type(item) is np.ndarray and item.dtype != object:
        check_size(item.shape)
        read_buffers(current(), [item])
        return grid_of(map(number, item.flat), item.shape)
    if not isinstance(item, tuple | list | range | np.ndarray):
        raise Refusal(f"expected an array or a number here, not {describe(item)}")
    check_size((len(item),))
    rows = [*map(elements, item)]
    if len({each.shape for each in rows}) > 1:
        raise ValueError("the items of an array must all have one shape")
    return np.stack(rows) if rows else grid_of([], (0,))


def as_array(values: Grid, dtype: ScalarType | None = None) -> Any:
    """Give scalars one type. With no axes, the result is a scalar."""
    items = [*map(number, values.flat)]
    if not values.shape and dtype is None:
        return items[0]
    if not any(map(is_typed, items)):
        builder().note_inexact("array")  # in an unrolled loop, NumPy would have made this one
    if dtype is None and not items:
        dtype = builder().options.default_float
    elif dtype is None:
        dtype, weak = promote_all(items)
        if weak and dtype is not boolean:
            is_huge = dtype.is_integer and dtype.max > i64.max
            dtype = builder().options.default_float if dtype.is_float else dtype if is_huge else i64
        items = [typed(each, dtype) for each in items]
    values = grid_of((conversion(each, dtype) for each in items), values.shape)
    return ThreadArray.of(values, dtype) if values.shape else values[()]


def applied(function: Callable[..., Any], *operands: Grid) -> Grid:
    """Call a function of scalars for each element of the operands, which are broadcast."""
    try:
        shape = np.broadcast_shapes(*(each.shape for each in operands))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in operands)
        raise Refusal(
            f"the shapes {shapes} don't broadcast\nFrom the last axis back, their sizes must be "
            "equal or 1. Add an axis with [:, None] where one is missing."
        ) from None
    check_size(shape)
    return grid_of(map(function, *(np.broadcast_to(each, shape).flat for each in operands)), shape)


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Like `applied`, from operands to an array, or to several if the function gives a tuple."""
    results = applied(function, *map(elements, operands))
    if not results.size or type(first := results.flat[0]) is not tuple:
        return as_array(results)
    parts = (
        grid_of((each[at] for each in results.flat), results.shape) for at in range(len(first))
    )
    return tuple(map(as_array, parts))
