"""The hyperbolic functions and their inverses."""

import math

from kaio._types._dtypes import i32
from kaio.dsl._core._value import Value
from kaio.dsl._maths._constants import EXP, TANH
from kaio.dsl._maths._exponential import polynomial_exp, reduce, saturation
from kaio.dsl._maths._logarithm import log1p
from kaio.dsl._maths._toolkit import (
    FORMATS,
    at_most,
    clamp_integer,
    copysign,
    fma,
    odd_series,
    polynomial,
    power_of_two,
    reciprocal,
    scaled,
    sqrt,
)
from kaio.dsl._scalar._operators import select
from kaio.dsl._scalar._overflow import convert


def _half_sum(x: Value, sign: int) -> Value:
    """`(e**a + sign * e**-a) / 2` for `a = abs(x)`, from the even and odd parts of `e**r`."""
    k, r = reduce(at_most(abs(x), saturation(x)))
    square, coefficients = r * r, EXP[x.dtype]
    even = polynomial(square, coefficients[::2]) * square
    odd = odd_series(r, coefficients[1::2])
    ratio = power_of_two(-2 * clamp_integer(k, 0, FORMATS[x.dtype].precision), x.dtype)
    of_even, of_odd = (1 + ratio, 1 - ratio)[::sign]
    return scaled(of_even + fma(of_odd, odd, of_even * even), k - 1)


def sinh(x: Value) -> Value:
    return copysign(_half_sum(x, -1), x)


def cosh(x: Value) -> Value:
    return _half_sum(x, 1)


def tanh(x: Value) -> Value:
    a = abs(x)
    # The limit keeps the reciprocal on the hardware's fast path.
    far = fma(reciprocal(polynomial_exp(at_most(a, 20) * 2) + 1), -2, 1)
    return copysign(select(a < 0.625, odd_series(a, TANH[x.dtype]), far), x)


def _log1p_or_log_of_twice(a: Value, excess: Value) -> Value:
    """`log1p(excess)`, or `log(2 * a)` where that is the same and `excess` may have overflowed."""
    huge = a > 2.0 ** FORMATS[a.dtype].precision
    return log1p(select(huge, a, excess), convert(huge, i32))


def asinh(x: Value) -> Value:
    a = abs(x)
    return copysign(_log1p_or_log_of_twice(a, fma(a, a / (1 + sqrt(fma(a, a, 1))), a)), x)


def acosh(x: Value) -> Value:
    t = x - 1
    return select(x < 1, math.nan, _log1p_or_log_of_twice(x, t + sqrt(fma(t, t, t + t))))


def atanh(x: Value) -> Value:
    a = abs(x)
    return copysign(log1p((a + a) / (1 - a)) * 0.5, x)
