"""Sorts a thread's array by exchanging neighbours, which keeps it in registers."""

from typing import Any

import numpy as np

from kaio._types._dtypes import i64
from kaio.dsl._core._value import constant
from kaio.dsl._scalar._operators import conversion, select
from kaio.dsl._thread_arrays._array import grid_of
from kaio.dsl._thread_arrays._operands import as_array, elements
from kaio.dsl._thread_arrays._reductions import array_of, real_type, reduce, total_type


def _ordered(line: list[Any]) -> list[tuple[Any, Any]]:
    """Return the items in order, each with its old position. It is stable, and NaNs come last."""
    pairs = [(item, constant(at, i64)) for at, item in enumerate(line)]
    for sweep in range(len(pairs)):
        for at in range(sweep % 2, len(pairs) - 1, 2):
            (a, i), (b, j) = pairs[at : at + 2]
            swaps = ~(a <= b) & (b == b) if a.dtype.is_float else b < a
            pairs[at] = select(swaps, b, a), select(swaps, j, i)
            pairs[at + 1] = select(swaps, a, b), select(swaps, i, j)
    return pairs


def _along(a: Any, axis: int | None, part: int) -> Any:
    array = array_of(a)
    values = elements(as_array(elements(array), array.dtype))
    lines = values.ravel() if axis is None else np.moveaxis(values, axis, -1)
    ordered = (_ordered(lines[at].tolist()) for at in np.ndindex(lines.shape[:-1]))
    found = grid_of((pair[part] for line in ordered for pair in line), lines.shape)
    return as_array(np.moveaxis(found, -1, axis or 0), i64 if part else array.dtype)


def sort(a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    return _along(a, axis, 0)


def argsort(a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    return _along(a, axis, 1)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def middle(line: list[Any], dtype: Any) -> Any:
        real = real_type(dtype)
        items = [conversion(item, total_type(real)) for item, _ in _ordered(line)]
        half, last = len(items) // 2, items[-1]
        found = items[half] if len(items) % 2 else (items[half - 1] + items[half]) / 2
        return conversion(select(last != last, last, found), real)

    return reduce(middle, as_array(np.atleast_1d(elements(a))), axis, keepdims)
