"""Logarithms: `x = 2**e * (1 + f)`, with a polynomial in `f` and no division."""

import math

from kaio.dsl._core._value import Value
from kaio.dsl._maths._constants import LN2, LOG, LOG2_E, LOG10_2, LOG10_E, LOG_EXTENDED, TWELFTH
from kaio.dsl._maths._pairs import Pair, exact_product, ordered_sum
from kaio.dsl._maths._toolkit import (
    FORMATS,
    clamp_integer,
    decompose,
    decompose_normal,
    fma,
    is_positive_finite,
    polynomial,
    power_of_two,
    reciprocal,
    top_word,
    with_top_word,
)
from kaio.dsl._scalar._operators import select
from kaio.dsl._scalar._overflow import convert

_LEAST_MANTISSA = math.sqrt(0.5)


def _reduce(x: Value) -> tuple[Value, Value]:
    mantissa, exponent = decompose(x, _LEAST_MANTISSA)
    return convert(exponent, x.dtype), mantissa - 1


def with_special_cases(x: Value, logarithm: Value) -> Value:
    special = select(x == 0, -math.inf, select(x > 0, x, math.nan))
    return select(is_positive_finite(x), logarithm, special)


def _natural(e: Value, f: Value) -> Value:
    return fma(e, LN2[f.dtype][0], fma(polynomial(f, LOG[f.dtype]) * f, f, f))


def _beyond_linear(f: Value, factor: tuple[float, float]) -> Value:
    """`log(1 + f) * sum(factor)`, less its largest part, `f * factor[0]`."""
    return fma(polynomial(f, LOG[f.dtype]) * f, factor[0], factor[1]) * f


def log(x: Value, base: Value | None = None) -> Value:
    if base is None:
        return with_special_cases(x, _natural(*_reduce(x)))
    if base.const in (2, 10):
        return log2(x) if base.const == 2 else log10(x)
    return log(x) / log(base)


def log2(x: Value) -> Value:
    (e, f), factor = _reduce(x), LOG2_E[x.dtype]
    return with_special_cases(x, e + fma(f, factor[0], _beyond_linear(f, factor)))


def log10(x: Value) -> Value:
    (e, f), factor, (high, low) = _reduce(x), LOG10_E[x.dtype], LOG10_2[x.dtype]
    small = fma(f, factor[0], fma(e, low, _beyond_linear(f, factor)))
    return with_special_cases(x, fma(e, high, small))


def log1p(x: Value, doublings: Value | int = 0) -> Value:
    """`log((1 + x) * 2**doublings)`."""
    form, whole = FORMATS[x.dtype], x + 1
    _, e = decompose_normal(whole, _LEAST_MANTISSA)
    # Scale x and 1 apart, because their sum has lost the low bits of x.
    one = power_of_two(-clamp_integer(e, -form.bias, 2 * form.precision), x.dtype)
    f = with_top_word(x, top_word(x) - (e << form.shift)) + (one - 1)
    logarithm = _natural(convert(e + doublings, x.dtype), f)
    return select(x == 0, x, with_special_cases(whole, logarithm))


def log_extended(x: Value) -> Pair:
    """The logarithm of a positive finite number, with about ten more bits than `x`."""
    e, f = _reduce(x)
    # log(1 + f) = 2 * atanh(u / 2) for this u, and that series converges fast.
    inverse = reciprocal(fma(f, 0.5, 1))
    u = f * inverse
    u_tail = fma(u * -0.5, f, f - u) * inverse
    square, square_tail = exact_product(u, u)
    cube, cube_tail = exact_product(square, u)
    twelfth, twelfth_tail = TWELFTH[x.dtype]
    head = fma(cube, twelfth, u)
    tail = fma(cube, twelfth, u - head)
    tail = fma(fma(square_tail, u, cube_tail), twelfth, tail)
    tail = fma(u_tail, fma(square, 0.25, 1), tail)
    tail = fma(cube, polynomial(square, (twelfth_tail, *LOG_EXTENDED[x.dtype])), tail)
    high, low = LN2[x.dtype]
    total = fma(e, high, head)
    return ordered_sum(total, fma(e, low, fma(e, high, -total) + head) + tail)
