"""Conversions of the 8-bit floats: in hardware from sm_89, and by hand before.

As in ml_dtypes, a number too large for the format becomes NaN in e4m3 and infinity in e5m2.
"""

from typing import NamedTuple

from kaio._types._dtypes import ScalarType, f8e4m3, f8e5m2, f16, f32, u8, u16, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._scalar._casts import bitcast, convert
from kaio.dsl._scalar._integers import extremum, select

_NAN = 0x7F


class _Format(NamedTuple):
    ptx: str
    fraction_bits: int
    bias: int
    overflow: int
    #: The largest f32 that rounds to a finite number.
    limit: float


_FORMATS = {
    f8e4m3: _Format("e4m3x2", 3, 7, _NAN, 464.0),
    f8e5m2: _Format("e5m2x2", 2, 15, 0x7C, 61439.99609375),
}


def widen(value: Value) -> Value:
    """Return the same number as an f16."""
    bits = convert(bitcast(value, u8), u16)
    if value.dtype is f8e5m2:
        return bitcast(convert(bits << 8, u16), f16)
    if builder().target.sm >= 89:
        pair = compute(u32, "cvt.rn.f16x2.e4m3x2", bitcast(bits, f16))
        return bitcast(convert(pair, u16), f16)
    # The same exponent field means 2**8 less in an f16.
    number = bitcast(convert((bits & 0x80) << 8 | (bits & 0x7F) << 7, u16), f16) * 256.0
    return select(bits & 0x7F == _NAN, constant(float("nan"), f16), number)


def narrow(value: Value, dtype: ScalarType) -> Value:
    """Round an f32 to the nearest fp8, ties to even."""
    form = _FORMATS[dtype]
    magnitude, overflow = abs(value), constant(form.overflow, u32)
    if builder().target.sm >= 89:
        pair = compute(f16, f"cvt.rn.satfinite.{form.ptx}.f32", constant(0, f32), magnitude)
        code = select(magnitude > form.limit, overflow, convert(bitcast(pair, u16), u32))
    else:
        bits, dropped = bitcast(magnitude, u32), 23 - form.fraction_bits
        rebiased = bits - (127 - form.bias << 23)
        normal = rebiased + ((1 << dropped - 1) - 1) + (bits >> dropped & 1) >> dropped
        steps = magnitude * 2.0 ** (form.bias - 1 + form.fraction_bits)
        subnormal = compute(u32, "cvt.rni.u32.f32", steps)
        code = extremum(
            "min", select(magnitude < 2.0 ** (1 - form.bias), subnormal, normal), overflow
        )
        code = select(value == value, code, constant(_NAN, u32))
    return bitcast(convert(code | bitcast(value, u32) >> 24 & 0x80, u8), dtype)
