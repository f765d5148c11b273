"""Exact functions of a float's sign, exponent and digits. They take arguments of any type."""

import math
from typing import Any

from kaio._types._dtypes import i16, i32
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant
from kaio.dsl._maths import _toolkit as toolkit
from kaio.dsl._maths._arguments import as_floats, widened
from kaio.dsl._scalar._casts import SIGNED_OF_BITS, bitcast
from kaio.dsl._scalar._operators import conversion, select
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe, is_float, number, typed


def _bits(x: Value) -> Value:
    return bitcast(x, SIGNED_OF_BITS[x.dtype.bits])


def signbit(x: Any) -> Value:
    return (_bits(*as_floats(x)) if is_float(x) else typed(x)) < 0


def copysign(x: Any, y: Any) -> Value:
    magnitude, sign = as_floats(x, y)
    if magnitude.dtype.bits > 16:
        return toolkit.copysign(magnitude, sign)
    return bitcast(_bits(magnitude) & i16.max | _bits(sign) & i16.min, magnitude.dtype)


def nextafter(x: Any, y: Any) -> Value:
    start, goal = as_floats(x, y)
    bits = _bits(start)
    moved = select((start < goal) ^ (bits < 0), bits + 1, bits - 1)
    moved = select(start == 0, _bits(goal) & bits.dtype.min | 1, moved)
    result = select(start == goal, goal, bitcast(convert(moved, bits.dtype), start.dtype))
    return select((start != start) | (goal != goal), math.nan, result)


def _split(x: Value) -> tuple[Value, Value]:
    mantissa, exponent = toolkit.decompose(abs(x), 0.5)
    regular = toolkit.is_positive_finite(abs(x))
    return select(regular, toolkit.copysign(mantissa, x), x), select(regular, exponent, 0)


def frexp(x: Any) -> tuple[Value, Value]:
    (value,) = as_floats(x)
    mantissa, exponent = _split(widened(value))
    return convert(mantissa, value.dtype), conversion(exponent, i32)


def ldexp(x: Any, n: Any) -> Value:
    (value,), n = as_floats(x), number(n)
    if is_float(n):
        raise Refusal(
            f"ldexp() needs an integer exponent, not {describe(n)}\nConvert it with int(...)."
        )
    wide = widened(value)
    form = toolkit.FORMATS[wide.dtype]
    reach = form.bias + form.precision + 2
    if not isinstance(n, Value):
        n = constant(min(max(n, -2 * reach), 2 * reach), i32)
    if n.is_constant and abs(n.const) < form.bias:
        return convert(wide * 2.0**n.const, value.dtype)
    mantissa, exponent = _split(wide)
    exponent += toolkit.clamp_integer(n if n.dtype.is_integer else typed(n, i32), -4096, 4096)
    result = toolkit.scaled(mantissa, toolkit.clamp_integer(exponent, -reach, reach))
    return convert(result, value.dtype)


def modf(x: Any) -> tuple[Value, Value]:
    (value,) = as_floats(x)
    wide = widened(value)
    whole = toolkit.integral(wide, "rzi")
    fraction = toolkit.copysign(select(whole == wide, 0, wide - whole), wide)
    return convert(fraction, value.dtype), convert(whole, value.dtype)
