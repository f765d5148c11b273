"""Products of small vectors and matrices, and their determinants, inverses and solutions."""

import math
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, boolean
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._links import recording, with_partials
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import constant
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import conversion, select
from kaio.dsl._scalar._promote import number, promote_all, typed
from kaio.dsl._scalar._reports import check
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.dsl._thread_arrays._operands import applied, as_array, elements, elementwise
from kaio.dsl._thread_arrays._reductions import add_product, real_type, total, total_type

_LARGEST_SYSTEM = 4


def _common_type(*operands: Grid | ArrayValue) -> ScalarType:
    samples = (
        [constant(0, each.dtype)] if isinstance(each, ArrayValue) else each.flat
        for each in operands
    )
    dtype, weak = promote_all([number(each) for items in samples for each in items])
    return typed(0.0).dtype if weak and dtype.is_float else dtype


def _sum_of_products(a: Any, b: Any, dtype: ScalarType) -> Any:
    found = total(add_product, constant(0, total_type(dtype)), a, b)
    return conversion(found, dtype) if dtype.is_float or dtype is boolean else found


def matmul(a: Any, b: Any) -> Any:
    if type(a) is type(b) is ArrayValue and a.ndim == b.ndim == 1:  # a loop takes any length
        lengths = typed(a.shape[0]), typed(b.shape[0])
        if not (differ := lengths[0] != lengths[1]).const:
            check(differ, "fault", "can't multiply vectors of ", lengths[0], " and ", lengths[1])
            return _sum_of_products(a, b, _common_type(a, b))
    x, y = elements(a), elements(b)
    if not (x.ndim and y.ndim) or x.shape[-1] != y.shape[-min(y.ndim, 2)]:
        raise Refusal(
            f"can't multiply matrices of the shapes {x.shape} and {y.shape}\n"
            "The rows of the first must be as long as the columns of the second."
        )
    if not (x.size and y.size):
        zeros = np.zeros(x.shape, int) @ np.zeros(y.shape, int)
        return as_array(elements(zeros), typed(0.0).dtype) if zeros.ndim else 0
    dtype, rows, columns = _common_type(x, y), _lines(x), _lines(y.mT if y.ndim > 1 else y)
    if min(x.ndim, y.ndim) > 1:
        rows, columns = rows[..., None], columns[..., None, :]
    return as_array(applied(lambda p, q: _sum_of_products(p, q, dtype), rows, columns))


def _lines(values: Grid) -> Grid:
    """Return a grid whose items are lists, which hold what the last axis did."""
    return grid_of(values.reshape(-1, values.shape[-1]).tolist(), values.shape[:-1])


def dot(a: Any, b: Any) -> Any:
    ranks = [each.ndim if type(each) is ArrayValue else elements(each).ndim for each in (a, b)]
    if ranks[1] > 2:
        raise Refusal("np.dot() takes up to two axes on its right here\nUse @ for a stack.")
    return matmul(a, b) if all(ranks) else elementwise(_times, a, b)


def einsum(subscripts: str, /, *operands: Any, optimize: Any = False) -> Any:
    grids = [*map(elements, operands)]
    dtype = _common_type(*grids)
    wide = [applied(lambda each: conversion(each, total_type(dtype)), grid) for grid in grids]
    found = np.asarray(np.einsum(subscripts, *(applied(_Term, grid) for grid in wide)), object)
    is_kept = dtype.is_float or dtype is boolean
    return as_array(applied(lambda term: term.value, found), dtype if is_kept else None)


class _Term:
    """Lets NumPy's own `einsum` add and multiply, without asking a run-time value for its truth."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __add__(self, other: Any) -> "_Term":
        return _Term(self.value + other.value) if type(other) is _Term else self

    def __mul__(self, other: "_Term") -> "_Term":
        return _Term(self.value * other.value)

    __radd__ = __add__


def outer(a: Any, b: Any) -> Any:
    return as_array(applied(_times, elements(a).reshape(-1, 1), elements(b).ravel()))


@device_function
def _times(a: Any, b: Any) -> Any:
    return a * b


@device_function
def _cross(p: Any, q: Any) -> Any:
    # Fused products would leave a rounding error in the cross product of parallel vectors.
    return [_times(p[i], q[j]) - _times(p[j], q[i]) for i, j in ((1, 2), (2, 0), (0, 1))]


def cross(a: Any, b: Any) -> Any:
    x, y = elements(a), elements(b)
    if x.shape[-1:] != (3,) or y.shape[-1:] != (3,):
        raise Refusal(f"np.cross() needs vectors of 3, not the shapes {x.shape} and {y.shape}")
    return as_array(elements(applied(_cross, _lines(x), _lines(y)).tolist()))


def _square(name: str, item: Any) -> Grid:
    values = elements(item)
    if values.ndim != 2 or not len(values) == values.shape[1] <= _LARGEST_SYSTEM:
        raise Refusal(
            f"np.linalg.{name}() takes one square matrix of up to {_LARGEST_SYSTEM} rows here, "
            f"not the shape {values.shape}"
        )
    return values


@device_function
def _eliminate(rows: Any) -> Any:
    """Make the leading square of these rows triangular, and return whether that turned its sign.

    Each pivot is the largest in its column, as in LAPACK.
    """
    is_turned = constant(False, boolean)
    for k, _ in enumerate(rows):
        for other in tuple(range(k + 1, len(rows))):
            swaps = abs(rows[other][k]) > abs(rows[k][k])
            pairs = [*zip(rows[k], rows[other], strict=True)]
            rows[k] = [select(swaps, b, a) for a, b in pairs]
            rows[other] = [select(swaps, a, b) for a, b in pairs]
            is_turned = is_turned ^ swaps
        pivot = select(rows[k][k] == 0, 1, rows[k][k])  # the column is then all zeros
        for other in tuple(range(k + 1, len(rows))):
            factor = rows[other][k] / pivot
            # Unfused, so that equal rows cancel exactly.
            rows[other] = [b - _times(factor, a) for a, b in zip(rows[k], rows[other], strict=True)]
    return is_turned


@device_function
def _substitute(rows: Any) -> Any:
    """Return the solutions of a triangular system, whose right sides end its rows."""
    count = len(rows)
    found: dict[int, list[Any]] = {}
    for k in tuple(reversed(range(count))):
        check(rows[k][k] == 0, "fault", "the matrix is singular")
        rest = rows[k][count:]
        for j, later in found.items():
            rest = [b - rows[k][j] * x for b, x in zip(rest, later, strict=True)]
        found[k] = [b / rows[k][k] for b in rest]
    return [found[k] for k in range(count)]


def _as_rows(*parts: Grid) -> tuple[list[list[Any]], ScalarType]:
    dtype = real_type(_common_type(*parts))
    rows = np.concatenate(parts, axis=1).tolist()
    return [[conversion(each, total_type(dtype)) for each in row] for row in rows], dtype


def det(a: Any) -> Any:
    rows, dtype = _as_rows(_square("det", a))

    def without(i: int, j: int) -> Any:
        minor = [row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]]
        found = select(_eliminate(minor), -1, one) if minor else one
        return math.prod((row[k] for k, row in enumerate(minor)), start=found)

    one, size = constant(1, total_type(dtype)), len(rows)
    with recording(False):
        found = without(size, size) + 0.0  # NumPy gives no negative zero
    if builder().records_links:  # the elimination has no derivative at a pivot of zero
        with recording(False):
            terms = [
                (rows[i][j], (-1) ** (i + j) * without(i, j)) for i, j in np.ndindex(size, size)
            ]
        found = with_partials(found, terms)
    return conversion(found, dtype)


def solve(a: Any, b: Any) -> Any:
    matrix, sides = _square("solve", a), elements(b)
    if sides.ndim not in (1, 2) or len(sides) != len(matrix):
        raise Refusal(f"can't solve a system of the shape {matrix.shape} for one of {sides.shape}")
    rows, dtype = _as_rows(matrix, sides.reshape(len(sides), -1))
    _eliminate(rows)
    return as_array(elements(_substitute(rows)).reshape(sides.shape), dtype)


def inv(a: Any) -> Any:
    matrix = _square("inv", a)
    return solve(matrix, np.eye(len(matrix), dtype=bool))
