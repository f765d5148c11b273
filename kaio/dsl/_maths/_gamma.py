"""Gamma and its logarithm: Stirling's series from 8 on, the recurrence below, and reflection."""

import math

from kaio._types._dtypes import f32, f64
from kaio.dsl._core._value import Value
from kaio.dsl._maths._constants import LGAMMA, SINPI, STIRLING, STIRLING_OFFSET
from kaio.dsl._maths._exponential import exp_extended
from kaio.dsl._maths._logarithm import log_extended
from kaio.dsl._maths._pairs import Pair, add, choose, divide, exact_sum, multiply, ordered_sum, pair
from kaio.dsl._maths._toolkit import FORMATS, at_most, fma, integral, polynomial, reciprocal, scaled
from kaio.dsl._scalar._operators import select

#: From here on, gamma(a) is infinite and gamma(-a) is zero.
_END = {f32: 45.0, f64: 190.0}


def _log(x: Pair) -> Pair:
    head, tail = log_extended(x.head)
    return Pair(head, tail + x.tail / x.head)


def _stirling(a: Value) -> tuple[Pair, Pair, Value]:
    """Return `s` and `d` with `gamma(a) = e**s / d`, and a rough `s` that may overflow."""
    small = a < 8
    y = choose(small, exact_sum(a, 8), pair(a, a))
    # a (a + 1) ... (a + 7) = w (w + 6) (w + 10) (w + 12)
    product = w = multiply(exact_sum(a, 7), pair(a, a))
    for offset in (6, 10, 12):
        product = multiply(product, add(w, pair(a, offset)))
    leading = multiply(add(y, pair(a, -0.5)), add(_log(y), pair(a, -1)))
    inverse = reciprocal(y.head)
    series = polynomial(inverse * inverse, STIRLING[a.dtype]) * inverse
    logarithm = add(leading, add(pair(a, *STIRLING_OFFSET[a.dtype]), pair(a, series)))
    return logarithm, choose(small, product, pair(a, 1)), leading.head


def _reflector(a: Value) -> Pair:
    """`abs(a * sin(pi * a) / pi)`, which is `1 / abs(gamma(a) * gamma(-a))`."""
    r = abs(a - integral(a, "rni"))
    square = r * r
    return multiply(ordered_sum(r, polynomial(square, SINPI[a.dtype]) * square * r), pair(a, a))


def _is_tiny(a: Value) -> Value:
    """Whether gamma is the reciprocal here."""
    return a < 2.0 ** -(FORMATS[a.dtype].precision + 2)


def gamma(x: Value) -> Value:
    a, negative = abs(x), x < 0
    limited = at_most(a, _END[x.dtype])
    logarithm, divisor, _ = _stirling(limited)
    power, k = exp_extended(*logarithm)
    reflected = multiply(power, _reflector(select(a > limited, 0.5, a)))
    quotient = divide(choose(negative, divisor, power), choose(negative, reflected, divisor))
    result = scaled(quotient.head, select(negative, -k, k))
    whole = integral(a, "rzi")
    after_even = integral(a * 0.5, "rzi") * 2 == whole
    result = select(negative & after_even, -result, result)
    return select(_is_tiny(a), reciprocal(x), select(negative & (whole == a), math.nan, result))


def lgamma(x: Value) -> Value:
    a = abs(x)
    tiny = _is_tiny(a)
    reflects = (x < 0) & ~tiny
    logarithm, divisor, rough = _stirling(a)
    divisor = choose(tiny, pair(a, a), choose(reflects, divide(divisor, _reflector(a)), divisor))
    head, tail = _log(divisor)
    result = add(choose(tiny, pair(a, 0), logarithm), Pair(-head, -tail)).head
    # Around the zeros at 1 and 2, that difference has lost its leading digits.
    near_zeros = fma(x - 1, x - 1, 1 - x) * polynomial(x - 1.5, LGAMMA[x.dtype])
    result = select((x > 0.75) & (x < 2.3), near_zeros, select(reflects, -result, result))
    pole = (x <= 0) & (integral(x, "rzi") == x)
    return select(pole | (rough == math.inf) | (a == math.inf), math.inf, result)
