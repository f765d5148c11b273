"""Powers of floats, with the special cases of IEEE 754."""

import math

from kaio.dsl._core._value import Value, constant
from kaio.dsl._maths._exponential import exp2, exp_extended, saturation
from kaio.dsl._maths._logarithm import log_extended, with_special_cases
from kaio.dsl._maths._pairs import exact_product
from kaio.dsl._maths._toolkit import copysign, fma, integral, reciprocal, scaled, sqrt
from kaio.dsl._scalar._operators import select


def power(x: Value, y: Value) -> Value:
    if x.const == 2:
        return exp2(y)
    if y.const == -2:
        inverse = reciprocal(x)  # first, because x * x overflows where the result is subnormal
        return inverse * inverse
    if y.const in (0.5, -0.5, 1.5, -1.5):
        root = select(x == -math.inf, math.inf, abs(sqrt(x)))
        if y.const > 0:
            return root if y.const == 0.5 else root * abs(x)
        return reciprocal(root) if y.const == -0.5 else reciprocal(root) / abs(x)
    magnitude = _positive_power(abs(x), y)
    if x.is_constant and x.const > 0:
        return magnitude
    is_whole, is_odd = _parity(y)
    signed = select(is_odd, copysign(magnitude, x), magnitude)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _parity(y: Value) -> tuple[Value, Value]:
    """Whether `y` is a whole number, as the infinities are, and whether it is an odd one."""
    if y.is_constant:
        remainder = constant(0 if math.isinf(y.const) else y.const % 2, y.dtype)
        is_whole = (y == y) & (math.isinf(y.const) or y.const.is_integer())
        return is_whole, is_whole & (remainder == 1)
    return integral(y, "rzi") == y, abs(fma(integral(y * 0.5, "rzi"), -2, y)) == 1


def _positive_power(x: Value, y: Value) -> Value:
    logarithm, logarithm_tail = log_extended(x)
    exponent, tail = exact_product(y, with_special_cases(x, logarithm))
    mantissa, k = exp_extended(exponent, fma(y, logarithm_tail, tail))
    saturated = select(exponent > 0, constant(math.inf, x.dtype), 0)
    result = select(abs(exponent) > saturation(x), saturated, scaled(mantissa.head, k))
    return select((x == 1) | (y == 0), 1, result)
