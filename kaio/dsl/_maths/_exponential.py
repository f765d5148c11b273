"""Exponentials: `e**x = 2**k * e**r`, with a polynomial for the small remainder `r`."""

import math

from kaio._types._dtypes import f32
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._maths._constants import EXP, EXP2, EXP10, LN2, LOG10_2
from kaio.dsl._maths._pairs import Pair, ordered_sum
from kaio.dsl._maths._toolkit import (
    FORMATS,
    at_least,
    at_most,
    fma,
    low_word,
    nearest_multiple,
    polynomial,
    power_of_two,
    scaled,
)
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._operators import select


def saturation(x: Value, base: float = math.e) -> float:
    """A magnitude beyond which `base**x` is zero or infinite."""
    form = FORMATS[x.dtype]
    return (form.bias + form.precision + 1) / math.log2(base)


def _clamped(x: Value, base: float = math.e) -> Value:
    limit = saturation(x, base)
    return at_most(at_least(x, -limit), limit)


def reduce(x: Value) -> tuple[Value, Value]:
    """Return `k` and `r` with `x = k * log(2) + r`."""
    high, low = LN2[x.dtype]
    multiple, k = nearest_multiple(x, 1 / math.log(2))
    return k, fma(multiple, -low, fma(multiple, -high, x))


def exp(x: Value) -> Value:
    return _hardware_exp(x) if x.dtype is f32 else polynomial_exp(x)


def polynomial_exp(x: Value) -> Value:
    k, r = reduce(_clamped(x))
    return scaled(polynomial(r, (1.0, 1.0, *EXP[x.dtype])), k)


def _hardware_exp(x: Value) -> Value:
    """`2**k * ex2(r)`, in half the instructions of the polynomial. Softmax is bound by this."""
    limit = FORMATS[f32].bias - 1
    high = constant(1 / math.log(2), f32).const
    # Saturating keeps k within the normal exponents for free. Beyond them, r takes up the rest.
    scale, half = constant(high / (2 * limit), f32), constant(0.5, f32)
    position = compute(f32, "fma.rn.sat.f32", x, scale, half)
    shifter = 1.5 * 2.0**23 + 1  # leaves the exponent field of 2**k in the low bits
    shifted = compute(f32, "fma.rm.f32", position, constant(2 * limit, f32), constant(shifter, f32))
    r = fma(x, 1 / math.log(2) - high, fma(x, high, (shifter + limit) - shifted))
    return compute(f32, "ex2.approx.ftz.f32", r) * bitcast(low_word(shifted) << 23, f32)


def exp2(x: Value) -> Value:
    x = _clamped(x, 2)
    multiple, k = nearest_multiple(x, 1.0)
    return scaled(polynomial(x - multiple, (1.0, *EXP2[x.dtype])), k)


def exp10(x: Value) -> Value:
    high, low = LOG10_2[x.dtype]
    x = _clamped(x, 10)
    multiple, k = nearest_multiple(x, math.log2(10))
    r = fma(multiple, -low, fma(multiple, -high, x))
    return scaled(polynomial(r, (1.0, *EXP10[x.dtype])), k)


def expm1(x: Value) -> Value:
    form = FORMATS[x.dtype]
    k, r = reduce(at_most(at_least(x, -form.precision), (form.bias + 1.25) * math.log(2)))
    growth = fma(r * r, polynomial(r, EXP[x.dtype]), r)
    half = power_of_two(k - 1, x.dtype)  # 2**k itself may overflow where the result does not
    return select(abs(x) < 2.0**-form.precision, x, fma(half, growth, half - 0.5) * 2)


def exp_extended(x: Value, tail: Value) -> tuple[Pair, Value]:
    """Return `m` and `k` with `e**(x + tail) = m * 2**k`, to a small fraction of an ulp.

    `x` is not far beyond `saturation`, and `tail` is a few of its ulps at most.
    """
    high, low = LN2[x.dtype]
    multiple, k = nearest_multiple(x, 1 / math.log(2))
    r, lost = ordered_sum(fma(multiple, -high, x), fma(multiple, -low, tail))
    head, rest = ordered_sum(constant(1, x.dtype), r)
    return ordered_sum(head, fma(r * r, polynomial(r, EXP[x.dtype]), fma(lost, head, rest))), k
