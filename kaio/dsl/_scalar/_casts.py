"""Conversions between scalar types. Each rounds once."""

from kaio import ir
from kaio._types._dtypes import ScalarType, bf16, boolean, f16, f32, f64, i32, u8, u16, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, constant, ptx_type, register_type
from kaio.dsl._core._weak import TYPED
from kaio.dsl._scalar import _integers as integers

UNSIGNED_OF_SIZE = {1: u8, 2: u16, 4: u32, 8: u64}


def convert(value: Value, dtype: ScalarType) -> Value:
    """Convert as `dtype(value)` does: integers wrap, and floats round or saturate."""
    source = value.dtype
    if source is dtype:
        return value.but(weak=TYPED) if value.weak else value
    if value.reg is None and (value.estimate is None or not value.weak or dtype.is_integer):
        return constant(value.const, dtype)
    if value.choice and dtype.is_float:  # f64 is slow on most GPUs, and constants convert for free
        condition, *sides = value.choice
        key = "converted", value.reg, dtype
        known = builder().computed.get(key)
        if known is None or known.block is None or not known.block.active:
            known = integers.select(condition, *(convert(side, dtype) for side in sides))
            builder().computed[key] = known
        return known
    if value.weak and value.estimate is not None and not dtype.is_integer:
        from kaio.dsl._scalar._overflow import as_f64

        return convert(as_f64(value), dtype)
    if not source.is_float:
        return _from_integer(value, dtype)
    if source.bits == 8:
        from kaio.dsl._scalar._fp8 import widen

        return convert(widen(value), dtype)
    if source is bf16:
        return convert(compute(f32, "mov.b32", ir.Vec([ir.Imm(0), value.register])), dtype)
    if source is f16:
        return convert(compute(f32, "cvt.f32.f16", value), dtype)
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
    result = compute(wide, f"cvt.{rounding}.{ptx_type(wide)}.{value.dtype}", value)
    if 64 in (wide.bits, value.dtype.bits):  # these give the top bit alone for NaN
        is_nan = compute(boolean, f"setp.nan.{value.dtype}", value, value)
        result = integers.select(is_nan, constant(0, wide), result)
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
        from kaio.dsl._scalar._fp8 import narrow

        return narrow(value, dtype)
    if builder().target.sm >= 80:
        return compute(bf16, "cvt.rn.bf16.f32", value)
    bits = bitcast(value, u32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return bitcast(
        convert(integers.select(value == value, rounded, constant(0x7FFF, u32)), u16), bf16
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
        return convert(value, dtype)
    if value.reg is None:
        number = source.dtype.type(value.const).view(dtype.dtype).item()
        if number == number and value.const == value.const:  # a Python float may alter a NaN's bits
            return constant(number, dtype)
    if dtype.bits >= 32:
        return compute(dtype, f"mov.b{dtype.bits}", value.register)
    if register_type(source) == register_type(dtype):
        bits = convert(value, u8) if source.is_integer else value
        if dtype.is_integer:
            return convert(Value(u8, bits.register, builder().block), dtype)
        return Value(dtype, bits.register, builder().block)
    if dtype.is_float:
        return compute(dtype, "cvt.u16.u32", value.register)
    return convert(compute(u16, "cvt.u32.u16", value.register), dtype)
