"""Conversions of a register's bits between scalar types. Each rounds once.

The 8-bit floats convert in hardware from sm_89, and in software before. As in ml_dtypes, a number
too large for the format becomes NaN in e4m3 and infinity in e5m2.
"""

from typing import NamedTuple

from kaio import ir
from kaio._types._dtypes import (
    ScalarType,
    bf16,
    boolean,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from kaio.dsl._core._builder import builder
from kaio.dsl._core._links import Opaque, linked, recording, with_partials
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, constant, ptx_type, register_type
from kaio.dsl._core._weak import TYPED
from kaio.dsl._scalar import _integers as integers

SIGNED_OF_BITS = {16: i16, 32: i32, 64: i64}
UNSIGNED_OF_SIZE = {1: u8, 2: u16, 4: u32, 8: u64}


def cast_to(value: Value, dtype: ScalarType) -> Value:
    """Convert as `dtype(value)` does: integers wrap, and floats round or saturate."""
    source = value.dtype
    if source is dtype:
        return value.but(weak=TYPED) if value.weak else value
    if value.is_constant:
        return constant(value.const, dtype)
    if builder().records_links and source.is_float:
        with recording(False):
            result = cast_to(value, dtype)
        return with_partials(result, [(value, None)] * dtype.is_float)
    if value.choice and dtype.is_float:  # f64 is slow on most GPUs, and constants convert for free
        condition, *sides = value.choice
        key = "converted", value.reg, dtype
        known = builder().computed.get(key)
        if known is None or known.block is None or not known.block.active:
            known = integers.select(condition, *(cast_to(side, dtype) for side in sides))
            builder().computed[key] = known
        return known
    if not source.is_float:
        return _from_integer(value, dtype)
    if source.bits == 8:
        return cast_to(_from_fp8(value), dtype)
    if source is bf16:
        return cast_to(compute(f32, "mov.b32", ir.Vec([ir.Imm(0), value.register])), dtype)
    if source is f16:
        return cast_to(compute(f32, "cvt.f32.f16", value), dtype)
    if dtype is boolean:
        return compute(boolean, f"setp.neu.{source}", value, constant(0, source))
    if dtype.is_integer:
        return to_integer(value, dtype, "rzi")
    if dtype is f64:
        return compute(f64, "cvt.f64.f32", value)
    if dtype in (f16, f32):
        return compute(dtype, f"cvt.rn.{dtype}.{source}", value)
    return _narrow(value if source is f32 else round_to_odd("cvt.{}.f32.f64", value), dtype)


def to_integer(value: Value, dtype: ScalarType, rounding: str) -> Value:
    """Round an f32 or f64 to an integer. It saturates, and NaN gives 0."""
    wide = dtype if dtype.bits >= 32 else i32
    if 64 in (wide.bits, value.dtype.bits):  # these turn NaN into the top bit alone, not 0
        is_nan = compute(boolean, f"setp.nan.{value.dtype}", value, value)
        value = integers.select(is_nan, constant(0, value.dtype), value)
    result = compute(wide, f"cvt.{rounding}.{ptx_type(wide)}.{value.dtype}", value)
    if wide is dtype:
        return result
    result = integers.extremum("max", result, constant(dtype.min, wide))
    return integers.resize(integers.extremum("min", result, constant(dtype.max, wide)), dtype)


def round_to_odd(mnemonic: str, *inputs: Value) -> Value:
    """Compute an f32 whose last bit records inexactness, so it can be rounded again unharmed.

    `mnemonic` has `{}` in place of the rounding mode.
    """
    toward_zero, down, up = (compute(f32, mnemonic.format(m), *inputs) for m in ("rz", "rm", "rp"))
    inexact = integers.resize(compute(boolean, "setp.ne.f32", down, up), u32)
    return bitcast(integers.bitwise("or", bitcast(toward_zero, u32), inexact), f32)


def _from_integer(value: Value, dtype: ScalarType) -> Value:
    if dtype is boolean:
        return integers.compare("ne", value, constant(0, i32))
    if dtype.is_integer:
        return integers.resize(value, dtype)
    if value.dtype is boolean:
        return integers.select(value, constant(1, dtype), constant(0, dtype))
    if (small := integers.narrow(value)) is not None:
        value = small
    if dtype in (f16, f32, f64):
        return compute(dtype, f"cvt.rn.{dtype}.{ptx_type(value.dtype)}", value)
    if max(-value.lo, value.hi) <= 2**24:
        return _narrow(_from_integer(value, f32), dtype)
    return _narrow(round_to_odd("cvt.{}.f32." + ptx_type(value.dtype), value), dtype)


def _narrow(value: Value, dtype: ScalarType) -> Value:
    """Round an f32 to bf16 or fp8."""
    if dtype is not bf16:
        return _to_fp8(value, dtype)
    if builder().target.sm >= 80:
        return compute(bf16, "cvt.rn.bf16.f32", value)
    bits = bitcast(value, u32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return bitcast(
        cast_to(integers.select(value == value, rounded, constant(0x7FFF, u32)), u16), bf16
    )


def bitcast(value: Value, dtype: ScalarType) -> Value:
    """Read the same bits as another type of the same size."""
    source = value.dtype
    if source.bits != dtype.bits or boolean in (source, dtype):
        raise Refusal(
            f"can't bitcast {source} to {dtype}: both must be numbers of the same size\n"
            f"To convert the value, write {dtype}(...)."
        )
    if source is dtype or (source.is_integer and dtype.is_integer):
        return cast_to(value, dtype)
    if builder().records_links and value.reg and source.is_float:
        with recording(False):
            result = bitcast(value, dtype)
        return linked(result, Opaque((value.reg,), "the bits of a float"))
    if value.is_constant:
        number = source.dtype.type(value.const).view(dtype.dtype).item()
        if number == number and value.const == value.const:  # a Python float may alter a NaN's bits
            return constant(number, dtype)
    if dtype.bits >= 32:
        return compute(dtype, f"mov.b{dtype.bits}", value.register)
    if register_type(source) == register_type(dtype):
        bits = cast_to(value, u8) if source.is_integer else value
        if dtype.is_integer:
            return cast_to(Value(u8, bits.register, builder().block), dtype)
        return Value(dtype, bits.register, builder().block)
    if dtype.is_float:
        return compute(dtype, "cvt.u16.u32", value.register)
    return cast_to(compute(u16, "cvt.u32.u16", value.register), dtype)


_FP8_NAN = 0x7F


class _Fp8Format(NamedTuple):
    ptx: str
    fraction_bits: int
    bias: int
    overflow: int
    #: The largest f32 that rounds to a finite number.
    limit: float


_FP8_FORMATS = {
    f8e4m3: _Fp8Format("e4m3x2", 3, 7, _FP8_NAN, 464.0),
    f8e5m2: _Fp8Format("e5m2x2", 2, 15, 0x7C, 61439.99609375),
}


def _from_fp8(value: Value) -> Value:
    """Return the same number as an f16."""
    bits = cast_to(bitcast(value, u8), u16)
    if value.dtype is f8e5m2:
        return bitcast(cast_to(bits << 8, u16), f16)
    if builder().target.sm >= 89:
        pair = compute(u32, "cvt.rn.f16x2.e4m3x2", bitcast(bits, f16))
        return bitcast(cast_to(pair, u16), f16)
    # The same exponent field means 2**8 less in an f16.
    number = bitcast(cast_to((bits & 0x80) << 8 | (bits & 0x7F) << 7, u16), f16) * 256.0
    return integers.select(bits & 0x7F == _FP8_NAN, constant(float("nan"), f16), number)


def _to_fp8(value: Value, dtype: ScalarType) -> Value:
    """Round an f32 to the nearest fp8, ties to even."""
    form = _FP8_FORMATS[dtype]
    magnitude, overflow = abs(value), constant(form.overflow, u32)
    if builder().target.sm >= 89:
        pair = compute(f16, f"cvt.rn.satfinite.{form.ptx}.f32", constant(0, f32), magnitude)
        code = integers.select(magnitude > form.limit, overflow, cast_to(bitcast(pair, u16), u32))
    else:
        bits, dropped = bitcast(magnitude, u32), 23 - form.fraction_bits
        rebiased = bits - (127 - form.bias << 23)
        normal = rebiased + ((1 << dropped - 1) - 1) + (bits >> dropped & 1) >> dropped
        steps = magnitude * 2.0 ** (form.bias - 1 + form.fraction_bits)
        subnormal = compute(u32, "cvt.rni.u32.f32", steps)
        code = integers.extremum(
            "min", integers.select(magnitude < 2.0 ** (1 - form.bias), subnormal, normal), overflow
        )
        code = integers.select(value == value, code, constant(_FP8_NAN, u32))
    return bitcast(cast_to(code | bitcast(value, u32) >> 24 & 0x80, u8), dtype)
