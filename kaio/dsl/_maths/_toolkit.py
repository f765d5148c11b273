"""The primitives that the maths functions are built from, for both f32 and f64."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kaio import ir
from kaio._types._dtypes import ScalarType, f32, f64, i32, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._integers import extremum
from kaio.dsl._scalar._operators import select
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import typed


class Format(NamedTuple):
    #: Significant bits, the implicit one included.
    precision: int
    bias: int
    #: Where the exponent field starts in the top 32 bits.
    shift: int


FORMATS = {f32: Format(24, 127, 23), f64: Format(53, 1023, 20)}


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return floats.fused(a, typed(b, a.dtype), typed(c, a.dtype))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the constant term first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    return total


def odd_series(x: Value, coefficients: Sequence[float]) -> Value:
    """`x + x**3 * P(x**2)`."""
    square = x * x
    return fma(polynomial(square, coefficients) * square, x, x)


def sqrt(x: Value) -> Value:
    return compute(x.dtype, f"sqrt.rn.{x.dtype}", x)


def reciprocal(x: Value) -> Value:
    return compute(x.dtype, f"rcp.rn.{x.dtype}", x)


def integral(x: Value, rounding: str) -> Value:
    """Round to a whole number of the same type, in one of PTX's modes."""
    return compute(x.dtype, f"cvt.{rounding}.{x.dtype}.{x.dtype}", x)


def copysign(magnitude: Value, sign: Value) -> Value:
    return compute(magnitude.dtype, f"copysign.{magnitude.dtype}", sign, magnitude)


def at_most(x: Value, limit: float) -> Value:
    """The smaller of the two. NaN stays NaN."""
    if x.dtype is f32 and builder().target.sm >= 80:
        return compute(f32, "min.NaN.f32", x, constant(limit, f32))
    return select(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    """The larger of the two. NaN stays NaN."""
    if x.dtype is f32 and builder().target.sm >= 80:
        return compute(f32, "max.NaN.f32", x, constant(limit, f32))
    return select(x < limit, limit, x)


def clamp_integer(n: Value, low: int, high: int) -> Value:
    """Limit an integer of any type to a range of i32s."""
    n = extremum("max", n, constant(max(low, n.dtype.min), n.dtype))
    return convert(extremum("min", n, constant(min(high, n.dtype.max), n.dtype)), i32)


def top_word(x: Value) -> Value:
    """The sign, the exponent and the leading digits, as an i32."""
    return bitcast(x, i32) if x.dtype is f32 else convert(bitcast(x, i64) >> 32, i32)


def low_word(x: Value) -> Value:
    return bitcast(x, i32) if x.dtype is f32 else convert(bitcast(x, i64), i32)


def with_top_word(x: Value, word: Value) -> Value:
    if x.dtype is f32:
        return bitcast(word, f32)
    return compute(f64, "mov.b64", ir.Vec([low_word(x).register, word.register]))


def power_of_two(n: Value, dtype: ScalarType) -> Value:
    """`2**n`, which has to be a normal number."""
    form = FORMATS[dtype]
    return with_top_word(constant(0, dtype), n + form.bias << form.shift)


def scaled(x: Value, n: Value) -> Value:
    """`x * 2**n` for an `x` near 1. Two steps reach the subnormals and infinity, rounding once."""
    half = n >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(n - half, x.dtype)


def nearest_multiple(x: Value, factor: float) -> tuple[Value, Value]:
    """Round `x * factor` to a whole number. Return it as a float, and its low bits as an i32."""
    # This sum has no bits left for a fraction, and it is faster than a conversion.
    shifter = constant(1.5 * 2.0 ** (FORMATS[x.dtype].precision - 1), x.dtype)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, low_word(shifted) - low_word(shifter)


def decompose(x: Value, least: float) -> tuple[Value, Value]:
    """Split a positive finite number into `m * 2**e`, with `m` from about `least` to twice that."""
    form = FORMATS[x.dtype]
    subnormal = x < math.ldexp(1, 1 - form.bias)
    x = select(subnormal, x * 2.0**form.precision, x)
    mantissa, exponent = decompose_normal(x, least)
    return mantissa, exponent - select(subnormal, form.precision, 0)


def decompose_normal(x: Value, least: float) -> tuple[Value, Value]:
    shift, word = FORMATS[x.dtype].shift, top_word(x)
    exponent = word - top_word(constant(least, x.dtype)) >> shift
    return with_top_word(x, word - (exponent << shift)), exponent


def is_positive_finite(x: Value) -> Value:
    return (x > 0) & (x < math.inf)
