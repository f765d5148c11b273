"""Follows Python's integers past 64 bits, where their registers keep only the low ones.

An integer that may get there has an *estimate*: the same arithmetic in f64. That stands in for it
as a float, so `1 / 2**k` is right, and tells a checked kernel when a result would be wrong. An
estimate that nothing reads is dead code.
"""

from kaio._types._dtypes import ScalarType, f64, i32, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant
from kaio.dsl._core._weak import DERIVED
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar import _python_ints as python_ints
from kaio.dsl._scalar._casts import bitcast, cast_to
from kaio.dsl._scalar._reports import check

_BIAS, _FRACTION_BITS = 1023, 52


def may_have_overflowed(item: object) -> bool:
    return type(item) is Value and bool(item.weak) and item.estimate is not None


def estimate_of(value: Value) -> Value:
    return value.estimate if value.weak and value.estimate is not None else _low_bits(value)


def _low_bits(value: Value) -> Value:
    return cast_to(value, f64)


def with_estimate(result: Value, op: str, a: Value, b: Value) -> Value:
    """Give the result of an operator an estimate, if it needs one."""
    if op in ("floordiv", "mod", "rshift"):
        if not (op == "mod" and b.const and b.const == 1 << b.zeros):
            check_overflow(a, b)
        return result.but(estimate=None)
    inexact = [each for each in (a, b) if may_have_overflowed(each)]
    is_masked = op == "and" and any(v.lo >= 0 and not may_have_overflowed(v) for v in (a, b))
    # A DERIVED integer never becomes a float by its estimate, so only a check would read that.
    is_wanted = builder().options.checked or not result.weak & DERIVED
    if is_masked or not is_wanted or not (inexact or python_ints.may_overflow(op, a, b)):
        return result if result.estimate is None else result.but(estimate=None)
    if op in ("and", "or", "xor"):
        return result.but(estimate=inexact[0].estimate)
    other = _power_of_two(b) if op == "lshift" else estimate_of(b)
    estimate = floats.arithmetic("mul" if op == "lshift" else op, estimate_of(a), other)
    return result.but(estimate=estimate)


def _power_of_two(count: Value) -> Value:
    exponent = integers.extremum("min", integers.resize(count, i64), constant(_BIAS + 1, i64))
    biased = integers.add(exponent, constant(_BIAS, i64))
    return bitcast(integers.shift_left(biased, constant(_FRACTION_BITS, i32)), f64)


def has_overflowed(value: Value) -> Value:
    error = floats.arithmetic("sub", estimate_of(value), _low_bits(value))
    return floats.compare("gt", floats.absolute(error), constant(2.0**62, f64))


def check_overflow(*items: object) -> None:
    """In a checked kernel, report an integer past 64 bits whose high bits are about to be used."""
    for item in items:
        if type(item) is not Value or not may_have_overflowed(item):
            continue
        if not item.weak & DERIVED:
            builder().note_inexact("high bits")
        if builder().options.checked:
            advice = ", which does not fit in 64 bits: mask it first, or use a float"
            check(has_overflowed(item), "fault", "an integer is about ", estimate_of(item), advice)


def convert(value: Value, dtype: ScalarType) -> Value:
    """Convert as `dtype(value)` does. An integer past 64 bits gives its estimate as a float."""
    if value.estimate is None or not value.weak or dtype.is_integer:
        return cast_to(value, dtype)
    if value.weak & DERIVED:
        check_overflow(value)
        return cast_to(_low_bits(value), dtype)
    builder().note_inexact("estimate")
    wide = integers.select(has_overflowed(value), estimate_of(value), _low_bits(value))
    return cast_to(wide, dtype)
