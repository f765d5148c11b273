"""Python's rules for slices and ranges, where bounds may be known only at run time."""

from functools import partial
from typing import Any

from kaio._types._dtypes import boolean, i64, u64
from kaio.dsl._core._value import Value, compute
from kaio.dsl._memory._addressing import as_index, constant_difference
from kaio.dsl._scalar._operators import conversion, extremum, select, size
from kaio.dsl._scalar._promote import typed
from kaio.dsl._scalar._reports import check

#: Up to this length, a loop over a slice gains from knowing its trips.
_LONGEST_WINDOW = 64


def _wide(item: Any, what: str) -> Any:
    item = as_index(item, what)
    if isinstance(item, Value):
        return typed(extremum("min", item, i64.max) if item.dtype is u64 else item, i64)
    return max(min(item, i64.max), -i64.max)


def _choose(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, Value) and not condition.is_constant:
        return select(condition, typed(a, i64), typed(b, i64))
    return a if condition else b


def count_steps(start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, for Python integers and i64 values."""
    backwards = step < 0
    span = _choose(backwards, start - stop, stop - start)
    return size(extremum("max", (span - 1) // extremum("max", abs(step), 1) + 1, 0))


def range_length(start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, for integers of any type and however far apart."""
    first, last, stride = (typed(bound) for bound in (start, stop, step))
    reach = max(last.hi - first.lo, first.hi - last.lo, -stride.lo)
    if max(reach, first.hi, last.hi, stride.hi) <= i64.max:
        return count_steps(*(size(bound) for bound in (start, stop, step)))
    backwards, wide = stride < 0, partial(conversion, dtype=u64)
    span = select(backwards, wide(first) - wide(last), wide(last) - wide(first))
    count = (span - 1) // extremum("max", select(backwards, -wide(stride), wide(stride)), 1) + 1
    return size(select(select(backwards, last < first, first < last), count, 0))


def slice_axis(key: slice, extent: Any) -> tuple[Any, Any, Any]:
    """Return the first index, the length and the step that a slice takes from an axis."""
    step = 1 if key.step is None else _wide(key.step, "a slice's step")
    if isinstance(step, Value):
        check(step == 0, "fault", "a slice's step can't be zero")
    elif step == 0:
        raise ValueError("a slice's step can't be zero")
    if key.start is None and key.stop is None and isinstance(step, int) and step == 1:
        return 0, extent, 1
    backwards = step < 0
    lowest, highest = _choose(backwards, -1, 0), _choose(backwards, extent - 1, extent)

    def clamp(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = _wide(bound, "a slice's bound")
        if typed(bound).lo >= 0:
            return extremum("min", bound, highest)
        if typed(bound).hi < 0:
            return extremum("max", bound + extent, lowest)
        # In this order the range analysis can see that each step fits 32 bits.
        moved = _choose(bound < 0, bound + extent, bound)
        return extremum("min", extremum("max", moved, lowest), highest)

    start = clamp(key.start, _choose(backwards, highest, lowest))
    stop = clamp(key.stop, _choose(backwards, lowest, highest))
    length = count_steps(start, stop, step)
    if key.start is not None and isinstance(step, int) and step > 0:
        # Clamping a start that is past the end changes only an empty view. Leaving it as it is
        # keeps what is known about its alignment.
        first = _wide(key.start, "a slice's bound")
        start = _choose(first < 0, start, first)
    return size(start), length, step


def slice_or_window(key: slice, extent: Any) -> tuple[Any, Any, Any]:
    """Like `slice_axis`. The final passes may assume that the axis has all of an `i : i + n`."""
    window = _as_window(key, extent)
    if window is None:
        return slice_axis(key, extent)
    first, count, is_whole = window
    assumed = compute(boolean, "likely.pred", compute(boolean, "mov.pred", is_whole))

    def either(whole: Any, usual: Any) -> Any:
        if type(usual) is not Value or usual.reg is getattr(whole, "reg", None):
            return usual
        chosen = compute(i64, "selp.b64", whole, usual, assumed)
        return usual.but(reg=chosen.reg, block=chosen.block, origin=None)

    index, length, step = slice_axis(key, extent)
    return either(first, index), either(count, length), step


def whole_length(key: slice) -> int | None:
    """For `i : i + n` with a small constant n, return n."""
    if key.start is None or key.stop is None or key.step is not None:
        return None
    start, stop = (as_index(each, "a slice's bound") for each in (key.start, key.stop))
    count = constant_difference(stop, start) if type(start) is type(stop) is Value else None
    return count if count is not None and 0 < count <= _LONGEST_WINDOW else None


def _as_window(key: slice, extent: Any) -> tuple[Value, int, Value] | None:
    """For `i : i + n` with a constant n, return i, n and whether the axis has them all."""
    if (count := whole_length(key)) is None:
        return None
    start, stop = key.start, key.stop
    first = _wide(start, "a slice's bound")
    is_whole = (first >= 0) & (first < extremum("max", typed(extent, i64) - (count - 1), 0))
    if (start.wraps or stop.wraps) and {start.dtype.bits, stop.dtype.bits} != {32}:
        is_whole &= _wide(stop, "a slice's bound") == first + count
    return first, count, is_whole
