"""The `**` operator."""

from typing import Any

from kaio._types._dtypes import i16, i32, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._value import Value, constant, semantics
from kaio.dsl._core._weak import DERIVED
from kaio.dsl._scalar._promote import Number, interval, typed, weakness
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._reports import check
from kaio.dsl._scalar._signs import never_negative

#: Up to this power, repeated multiplication is as accurate as `pow`.
_MULTIPLIED_POWERS = 4


def power(base: Value, exponent: Number) -> Value:
    """Raise `base`, which already has the result's type."""
    dtype = base.dtype
    exponent = typed(exponent, dtype)
    if dtype.is_integer:
        _check_exponent(exponent)
        if exponent.is_constant:
            return _by_squaring(base, max(exponent.const, 0))
        return _integer_power(base, exponent, constant(1, dtype))  # type: ignore[no-any-return]
    if exponent.const == -1:
        return 1 / base
    if exponent.const in range(_MULTIPLIED_POWERS + 1 if dtype.bits > 16 else 3):
        return _by_squaring(base, int(exponent.const))
    return semantics().float_power(base, exponent)


def has_fraction(base: Number, exponent: Number) -> bool:
    """Whether a power of Python's integers has to be a float, as the exponent can be negative."""
    if not weakness(base) or not weakness(exponent):
        return False
    lo, hi = interval(exponent)
    if isinstance(exponent, Value) and never_negative(exponent, builder().block.facts):
        return False
    # An interval as wide as a type is no evidence that the exponent is really negative.
    return lo < 0 and (hi <= 0 or (lo > i16.min and not weakness(exponent) & DERIVED))


def exact_power(base: Number, exponent: Number, weak: int) -> Value:
    """Raise an integer to a power, with one of Python's own integers as the result."""
    x, n = as_python_int(typed(base), weak), typed(exponent)
    if n.is_constant and n.const >= 0:
        return _by_squaring(x, n.const)
    _check_exponent(n)
    one = constant(1, i32).but(weak=weak)
    if x.const == 2:
        return one << as_python_int(n, weak)
    return _integer_power(x, typed(n, i64), one)  # type: ignore[no-any-return]


def _check_exponent(exponent: Value) -> None:
    check(exponent < 0, "fault", "an integer can't be raised to the negative power ", exponent)


def _by_squaring(base: Value, exponent: int) -> Value:
    result = constant(1, base.dtype).but(weak=base.weak)
    while exponent:
        if exponent & 1:
            result = result * base
        exponent >>= 1
        base = base * base if exponent else base
    return result


@device_function
def _integer_power(base: Any, exponent: Any, result: Any) -> Any:
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result
