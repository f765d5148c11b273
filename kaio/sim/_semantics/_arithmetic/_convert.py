"""Conversions between types."""

import numpy as np

from kaio.ir import Type
from kaio.ir.isa import Form
from kaio.sim._numerics import _exact
from kaio.sim._numerics._formats import (
    F32,
    TF32_BITS,
    TO_INTEGRAL,
    Format,
    format_of,
    on_halves,
    pack,
    rectify,
    saturate,
)
from kaio.sim._semantics._registry import Operation, computes
from kaio.sim._values import DTYPES, UNSIGNED, Value, anywhere, bits_of, where

_TF32 = F32._replace(precision=11)
_NO_BITS = np.uint32(0)


@computes("cvt", "rnd ftz sat relu satfinite D A")
def _convert(form: Form) -> Operation:
    to, source = Type(form.modifiers["D"]), Type(form.modifiers["A"])
    if to.is_integer:
        return (_integer_to_integer if source.is_integer else _float_to_integer)(form, to, source)
    if to is Type.tf32:
        return _to_tf32(form)
    convert = _to_float(form, to, source)
    if source.endswith("x2"):
        return on_halves(convert)
    if to.endswith("x2"):
        return lambda high, low: pack(convert(low), convert(high))
    return convert


def _integer_to_integer(form: Form, to: Type, source: Type) -> Operation:
    dtype = DTYPES[to]
    if "sat" not in form.modifiers:
        return lambda a: a.astype(dtype)
    outer, inner = np.iinfo(DTYPES[source]), np.iinfo(dtype)
    lowest, highest = max(outer.min, inner.min), min(outer.max, inner.max)
    return lambda a: np.minimum(np.maximum(a, lowest), highest).astype(dtype)


def _widener(form: Form, source: Type) -> Operation:
    widen = format_of(source).widen
    # A GPU ignores .ftz in a conversion to f16, which shows when it rounds away from zero.
    if "ftz" in form.modifiers and source is Type.f32 and form.modifiers["D"] != "f16":
        return lambda a: F32.flush(widen(F32.canonical(a)))
    return widen


def _float_to_integer(form: Form, to: Type, source: Type) -> Operation:
    widen, to_integral = _widener(form, source), TO_INTEGRAL[form.modifiers["rnd"][1]]
    dtype = DTYPES[to]
    limits = np.iinfo(dtype)
    top_bit = np.uint64(1 << to.bits - 1).astype(dtype)
    from_nan = top_bit if 64 in (to.bits, source.bits) else dtype.type(0)

    def convert(a: Value) -> Value:
        x = np.maximum(to_integral(widen(a)), float(limits.min))
        result = where(x >= float(limits.max), dtype.type(limits.max), x.astype(dtype))
        return where(x != x, from_nan, result)

    return convert


def _integer_widener(to: Type, source: Type, rounding: str) -> Operation:
    """Return integers as float64: exact, rounded to odd, or as the final result."""
    if source.bits < 64 or (to is Type.f64 and rounding == "rn"):
        return lambda a: a.astype(np.float64)

    def widen(a: Value) -> Value:
        high, low = (a >> 32 << 32).astype(np.float64), (a & 0xFFFFFFFF).astype(np.float64)
        if to is Type.f64:
            return _exact.nudge(*_exact.two_sum(high, low), rounding)
        return _exact.odd_sum(high, low)

    return widen


def _to_float(form: Form, to: Type, source: Type) -> Operation:
    modifiers, format_ = form.modifiers, format_of(to)
    rounding = modifiers.get("rnd", "rn")
    if (to, source) == ("f32", "bf16") and "ftz" not in modifiers:
        return lambda a: a.astype(np.uint32) << 16
    if to is source and to.bits >= 32 and modifiers.keys() == {"D", "A"}:
        return lambda a: a
    stages = [
        _integer_widener(to, source, rounding) if source.is_integer else _widener(form, source)
    ]
    if rounding.endswith("i"):
        stages.append(TO_INTEGRAL[rounding[1]])
        rounding = "rn"
    if "sat" in modifiers:
        stages.append(saturate)
    if "relu" in modifiers:
        stages.append(rectify)
    if "satfinite" in modifiers:
        stages.append(lambda x: np.minimum(np.maximum(x, -format_.largest), format_.largest))
    if "ftz" in modifiers and to is Type.f32:
        stages.append(lambda x: F32.flush_result(x, rounding))
    if source.is_integer:
        stages.append(lambda x: format_.narrow(x, rounding))
    elif Type.f64 in (to, source):
        stages.append(lambda x: _keeping_payload(format_.narrow(x, rounding), x, format_))
    else:
        stages.append(lambda x: format_.canonical(format_.narrow(x, rounding)))

    def convert(value: Value) -> Value:
        for stage in stages:
            value = stage(value)
        return value

    return convert


def _keeping_payload(narrowed: Value, x: Value, format_: Format) -> Value:
    """To or from f64, a NaN becomes quiet, and keeps its sign and the upper bits of its payload."""
    if not anywhere(x != x):
        return narrowed
    width, places = 8 * narrowed.itemsize, format_.precision - 1
    sign, payload = bits_of(x) >> 63 << width - 1, bits_of(x) << 12 >> 64 - places
    quiet = (1 << width - 1) - (1 << places - 1)
    return where(
        x != x, (sign | quiet | payload).astype(UNSIGNED[width]).view(narrowed.dtype), narrowed
    )


def _to_tf32(form: Form) -> Operation:
    rounding = form.modifiers["rnd"]

    def ties_away(a: Value) -> Value:
        """ptxas does this with integers, so a NaN keeps only its upper bits."""
        bits = where(np.isfinite(a), bits_of(a) + 0x1000, bits_of(a)) & TF32_BITS
        if "satfinite" in form.modifiers:
            return where(np.isfinite(bits.view(np.float32)), bits, bits + TF32_BITS)
        return bits

    def convert(a: Value) -> Value:
        x = _TF32.round(F32.widen(a), rounding)
        x = rectify(x) if "relu" in form.modifiers else x
        return bits_of(F32.canonical(F32.narrow(x))) & TF32_BITS

    return ties_away if rounding == "rna" else convert


@computes("cvt.pack", "sat D A C")
def _saturate_and_pack(form: Form) -> Operation:
    bits = int(form.modifiers["D"][1:])
    lowest, mask = -(1 << bits - 1) * (form.modifiers["D"][0] == "s"), (1 << bits) - 1

    def convert(high: Value, low: Value, rest: Value = _NO_BITS) -> Value:
        high, low = (bits_of(x.clip(lowest, lowest + mask)) & mask for x in (high, low))
        return (rest << bits | high) << bits | low

    return convert
