"""Roots and lengths."""

import functools
import math
from collections.abc import Sequence

from kaio._types._dtypes import f32, f64
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._maths._constants import INVERSE_CBRT
from kaio.dsl._maths._pairs import exact_product
from kaio.dsl._maths._toolkit import (
    FORMATS,
    clamp_integer,
    copysign,
    decompose,
    fma,
    is_positive_finite,
    polynomial,
    power_of_two,
    reciprocal,
    sqrt,
    top_word,
)
from kaio.dsl._scalar._floats import may_be_subnormal
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._scalar._operators import select

#: A multiple of three that makes every exponent positive, which is cheaper to divide.
_EXPONENT_OFFSET = 1200


def rsqrt(x: Value) -> Value:
    if x.dtype is not f32:
        return reciprocal(sqrt(x))
    # Allowing for subnormals takes three more instructions, which `rsqrt(v + epsilon)` can skip.
    return compute(f32, f"rsqrt.approx{'' if may_be_subnormal(x) else '.ftz'}.f32", x)


def cbrt(x: Value) -> Value:
    dtype, a = x.dtype, abs(x)
    mantissa, exponent = decompose(a, 1.0)
    thirds = (exponent + _EXPONENT_OFFSET & 0xFFF) // 3
    spare = bounded(exponent + _EXPONENT_OFFSET - 3 * thirds, 0, 2)
    v = mantissa * power_of_two(spare, dtype)
    factors = [constant(2 ** (-n / 3), dtype) for n in range(3)]
    factor = select(spare == 0, factors[0], select(spare == 1, factors[1], factors[2]))
    # Newton's method needs no division for the inverse root.
    inverse = polynomial(mantissa - 1, INVERSE_CBRT[dtype]) * factor
    for _ in range(2 if dtype is f64 else 0):
        inverse = fma(fma(inverse * inverse, -v * inverse, 1), inverse * (1 / 3), inverse)
    slope = inverse * inverse
    root = v * slope
    square, square_tail = exact_product(root, root)
    root = fma(fma(-square_tail, root, fma(-square, root, v)), slope * (1 / 3), root)
    root *= power_of_two(thirds - _EXPONENT_OFFSET // 3, dtype)
    return select(is_positive_finite(a), copysign(root, x), x)


def hypot(*sides: Value) -> Value:
    dtype, form = sides[0].dtype, FORMATS[sides[0].dtype]
    if len(sides) == 1:
        return abs(sides[0])
    longest = functools.reduce(lambda a, b: compute(dtype, f"max.{dtype}", a, b), map(abs, sides))
    exponent = (top_word(longest) >> form.shift) - form.bias
    exponent = clamp_integer(exponent, 1 - form.bias, form.bias - 1)
    shrink = power_of_two(-exponent, dtype)
    length = sqrt(_sum_of_squares([side * shrink for side in sides]))
    # An infinite side decides the result even if another is NaN.
    return select(longest == math.inf, longest, length * power_of_two(exponent, dtype))


def _sum_of_squares(sides: Sequence[Value]) -> Value:
    """Sum by halves, so that the error grows only with the logarithm of their number."""
    if len(sides) > 3:
        return _sum_of_squares(sides[::2]) + _sum_of_squares(sides[1::2])
    total = sides[0] * sides[0]
    for side in sides[1:]:
        total = fma(side, side, total)
    return total


def distance(*coordinates: Value) -> Value:
    """The first half of `coordinates` is one point, and the second half the other."""
    half = len(coordinates) // 2
    return hypot(*(p - q for p, q in zip(coordinates[:half], coordinates[half:], strict=True)))
