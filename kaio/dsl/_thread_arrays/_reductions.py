"""Sums, extremes and the like, as NumPy has them.

Each works on nested lists, which are unrolled, and on views of any shape, which are looped over.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, boolean, f32, i64, scalar_type, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._links import recording, with_partials
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import constant, semantics
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import conversion, select
from kaio.dsl._scalar._promote import typed
from kaio.dsl._scalar._reports import check
from kaio.dsl._thread_arrays._array import ThreadArray, grid_of
from kaio.dsl._thread_arrays._operands import as_array, elements, is_array

#: A long sum is made of sums of this many terms, which keeps its rounding error near NumPy's.
_RUN = 128

#: Takes a view or a list, and the dtype of its elements.
Reduction = Callable[..., Any]


def array_of(item: Any) -> ThreadArray | ArrayValue:
    """Return an operand as an array, with one element if it is a scalar."""
    return item if is_array(item) else as_array(np.atleast_1d(elements(item)))  # type: ignore[no-any-return]


def reduce(reduction: Reduction, item: Any, axis: Any, keepdims: bool, *options: Any) -> Any:
    """Reduce some axes of an operand, or all of them."""
    array = array_of(item)
    if isinstance(array, ArrayValue) and not keepdims and _takes_all(axis, array.ndim):
        return reduction(array, array.dtype, *options)
    values = elements(array)
    axes = np.lib.array_utils.normalize_axis_tuple(
        range(values.ndim) if axis is None else axis, values.ndim
    )
    kept = [at for at in range(values.ndim) if at not in axes]
    length = math.prod(values.shape[at] for at in axes)
    lines = values.transpose(*kept, *sorted(axes))
    lines = lines.reshape(*(values.shape[at] for at in kept), length)
    results = (
        reduction([typed(each, array.dtype) for each in lines[at]], array.dtype, *options)
        for at in np.ndindex(lines.shape[:-1])
    )
    if not length:  # no element tells the type, and a Python number takes that of what it meets
        results = (each.const if each.const in (0, 1) else each for each in results)
    shape = tuple(1 if at in axes else n for at, n in enumerate(values.shape))
    return as_array(grid_of(results, shape if keepdims else lines.shape[:-1]))


def _takes_all(axis: Any, ndim: int) -> bool:
    return axis is None or len(np.lib.array_utils.normalize_axis_tuple(axis, ndim)) == ndim


def _has_rows(items: Any) -> bool:
    return isinstance(items, ArrayValue) and items.ndim > 1


def _count(items: Any) -> Any:
    return items.size if isinstance(items, ArrayValue) else len(items)


def total_type(dtype: ScalarType) -> ScalarType:
    """The type that a sum of these is made in."""
    if dtype.is_float:
        return dtype if dtype.bits >= 32 else f32
    return u64 if dtype is u64 else i64


def real_type(dtype: ScalarType) -> ScalarType:
    return dtype if dtype.is_float else builder().options.default_float


def _as_result(value: Any, dtype: ScalarType) -> Any:
    """A total of narrow floats has their type again, as in NumPy."""
    return conversion(value, dtype) if dtype.is_float and dtype.bits > 8 else value


@device_function
def total(add: Any, start: Any, *sequences: Any) -> Any:
    """Return `start` after `start = add(start, *items)` for the items at each position."""
    first = sequences[0]
    if _has_rows(first):
        for at in range(len(first)):
            start = start + total(add, constant(0, start.dtype), *[e[at] for e in sequences])
        return start
    for at in range(min(len(first), _RUN)):
        start = add(start, *[each[at] for each in sequences])
    for begin in range(_RUN, len(first), _RUN):
        run = constant(0, start.dtype)
        for at in range(begin, min(begin + _RUN, len(first))):
            run = add(run, *[each[at] for each in sequences])
        start = start + run
    return start


@device_function
def _fold(step: Any, state: Any, items: Any) -> Any:
    for item in items:
        state = _fold(step, state, item) if _has_rows(items) else step(state, item)
    return state


@device_function
def add_product(start: Any, a: Any, b: Any) -> Any:
    return start + conversion(a, start.dtype) * conversion(b, start.dtype)


def sum_(items: Any, dtype: ScalarType, stated: Any = None) -> Any:
    result = dtype if stated is None else scalar_type(stated)
    wide = total_type(result)
    found = total(
        lambda t, v: t + conversion(conversion(v, result), wide), constant(0, wide), items
    )
    return _as_result(found, dtype) if stated is None else conversion(found, result)


def product(items: Any, dtype: ScalarType) -> Any:
    wide = total_type(dtype)
    return _as_result(_fold(lambda t, v: t * conversion(v, wide), constant(1, wide), items), dtype)


def count_nonzero(items: Any, _: ScalarType) -> Any:
    return total(lambda t, v: t + conversion(conversion(v, boolean), i64), constant(0, i64), items)


def any_(items: Any, _: ScalarType) -> Any:
    return _fold(lambda found, v: found | conversion(v, boolean), constant(False, boolean), items)


def all_(items: Any, _: ScalarType) -> Any:
    return _fold(lambda holds, v: holds & conversion(v, boolean), constant(True, boolean), items)


def _mean(items: Any, dtype: ScalarType) -> Any:
    real = total_type(real_type(dtype))
    # A sum of 64-bit integers might wrap.
    terms = real if dtype.is_float or dtype.bits == 64 else i64
    return conversion(sum_(items, dtype, terms), real) / conversion(_count(items), real)


def mean(items: Any, dtype: ScalarType) -> Any:
    return _as_result(_mean(items, dtype), dtype)


def variance(items: Any, dtype: ScalarType, ddof: Any, is_root: bool) -> Any:
    middle = _mean(items, dtype)

    def add(start: Any, item: Any) -> Any:
        return add_product(start, *[conversion(item, middle.dtype) - middle] * 2)

    freedom = conversion(_call(max, _count(items) - ddof, 0), middle.dtype)
    found = total(add, constant(0, middle.dtype), items) / freedom
    return _as_result(_call(math.sqrt, found) if is_root else found, dtype)


def norm(items: Any, dtype: ScalarType, order: Any) -> Any:
    zero = constant(0, total_type(real_type(dtype)))
    if order in (None, 2, "fro"):
        found = _call(math.sqrt, total(lambda t, v: add_product(t, v, v), zero, items))
    elif order == 1:
        found = total(lambda t, v: t + abs(conversion(v, zero.dtype)), zero, items)
    elif order == math.inf:
        found = _fold(lambda t, v: _call(np.maximum, t, abs(conversion(v, t.dtype))), zero, items)
    else:
        raise Refusal(f"np.linalg.norm() takes an ord of 1, 2 or inf here, not {order!r}")
    return _as_result(found, dtype)


def _first(items: Any, dtype: ScalarType) -> Any:
    if type(items) is list and not items:
        raise ValueError("an empty array has no least or greatest element")
    check(typed(_count(items)) == 0, "fault", "an empty array has no least or greatest element")
    return typed(items[(0,) * items.ndim] if isinstance(items, ArrayValue) else items[0], dtype)


def extreme(items: Any, dtype: ScalarType, choose: Any) -> Any:
    """`choose` is `np.minimum` or `np.maximum`, which pass a NaN on."""
    if builder().records_links and dtype.is_float:
        start = _first(items, dtype), constant(0, total_type(dtype))
        return _fold(partial(_shared_evenly, choose), start, items)[0]
    rest = items[1:] if isinstance(items, list) else items
    return _fold(lambda best, v: _call(choose, best, typed(v, dtype)), _first(items, dtype), rest)


def _shared_evenly(choose: Any, state: Any, item: Any) -> Any:
    """One step of `extreme` that counts the equal elements, so that each gets the same gradient."""
    (best, count), item = state, typed(item, state[0].dtype)
    zero, one = constant(0, count.dtype), constant(1, count.dtype)
    with recording(False):
        new = _call(choose, best, item)
        count = select(best == new, count, zero) + select(item == new, one, zero)
        share = select(item == new, one / count, zero)
        rest = one - share
    return with_partials(new, [(best, rest), (item, share)]), count


def position_of_extreme(items: Any, dtype: ScalarType, is_largest: bool) -> Any:
    """Return the first such position in C order, or that of the first NaN."""

    def step(state: Any, item: Any) -> Any:
        (best, found, at), item = state, typed(item, dtype)
        is_better = item > best if is_largest else item < best
        if dtype.is_float:
            is_better |= (item != item) & (best == best)
        return select(is_better, item, best), select(is_better, at, found), at + 1

    return _fold(step, (_first(items, dtype), constant(0, i64), constant(0, i64)), items)[1]


def _call(function: Any, *arguments: Any) -> Any:
    return semantics().call(function, *arguments)
