"""Exact remainders of floats, and floor division."""

import math
from typing import Any

from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._value import Value, constant
from kaio.dsl._maths._toolkit import (
    FORMATS,
    copysign,
    decompose,
    fma,
    integral,
    top_word,
    with_top_word,
)
from kaio.dsl._scalar._operators import select


def _short_remainder(a: Value, b: Value) -> Value:
    """`a % b` for positive numbers whose quotient fits the precision."""
    r = fma(-integral(a / b, "rzi"), b, a)
    return select(r < 0, r + b, r)  # the quotient may have been rounded up to a whole number


def _shortened(a: Value, b: Value) -> Value:
    """Take a multiple of `b` from `a` that clears nearly a whole mantissa of leading bits."""
    form = FORMATS[a.dtype]
    binade = with_top_word(constant(0, a.dtype), top_word(a) & -1 << form.shift)
    return _short_remainder(a, decompose(b, 1.0)[0] * binade * 2.0 ** (2 - form.precision))


@device_function
def _reduced_below(limit: Any, a: Any, b: Any) -> Any:
    while a > limit:
        a = _shortened(a, b)
    return a


def _positive_remainder(a: Value, b: Value) -> Value:
    a = select((a < math.inf) & (b > 0), a, math.nan)
    a = _reduced_below(b * 2.0 ** (FORMATS[a.dtype].precision - 1), a, b)
    return select(a < b, a, _short_remainder(a, b))


def fmod(a: Value, b: Value) -> Value:
    return copysign(_positive_remainder(abs(a), abs(b)), a)


def remainder(a: Value, b: Value) -> Value:
    """The remainder of the nearest quotient, which is the even one in a tie."""
    b = abs(b)
    r = _positive_remainder(abs(a), b + b)
    once = r - b
    r = select(r + r > b, select(once + once >= b, once - b, once), r)
    return select(top_word(a) < 0, -r, r)


def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    if b.const == 1:
        whole = integral(a, "rmi")
        # As in NumPy, both are NaN for an infinity.
        return select(abs(a) < math.inf, whole, math.nan), a - whole
    return _by_size(a, b)  # type: ignore[no-any-return]


@device_function
def _by_size(a: Any, b: Any) -> Any:
    """Most quotients are well within the precision, and most divisors are positive."""
    if (abs(a) < b * 2.0 ** (FORMATS[a.dtype].precision - 2)) & (b < math.inf):
        guess = integral(a / b, "rmi")
        # The division may have rounded up to a whole number.
        quotient = select(fma(-guess, b, a) < 0, guess - 1, guess)
        return quotient, fma(-quotient, b, a)
    return _of_any_size(a, b)


def _of_any_size(a: Value, b: Value) -> tuple[Value, Value]:
    zero, r = constant(0, a.dtype), fmod(a, b)
    quotient = select(b == 0, a, a - r) / b
    wrong_side = (r != 0) & ((b < 0) ^ (r < 0))
    modulus = select(r == 0, copysign(zero, b), select(wrong_side, r + b, r))
    quotient = select(wrong_side, quotient - 1, quotient)
    # The division may have just missed the whole number that it stands for.
    whole = integral(quotient, "rmi")
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    signed_zero = copysign(zero, with_top_word(zero, top_word(a) ^ top_word(b)))
    return select(quotient == 0, signed_zero, whole), modulus
