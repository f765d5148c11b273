"""Arithmetic with a float operand, in a precision that is high enough for an integer operand."""

from kaio._types._dtypes import ScalarType, f16, f32, f64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, semantics
from kaio.dsl._core._weak import DERIVED
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._overflow import convert, has_overflowed, may_have_overflowed
from kaio.dsl._scalar._power import power
from kaio.dsl._scalar._promote import (
    SYMBOLS,
    Number,
    as_python_floats,
    computable,
    is_float,
    promote_all,
    typed,
    weakness,
)

_FLOAT = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
#: Adding a Python float below this size can't cancel a large integer, so f32 is precise enough.
_SMALL = 2.0**20


def would_overflow(dtype: ScalarType, *operands: Number) -> bool:
    """Whether `dtype` is f16 and an integer operand's type has values that overflow it."""
    own = [each.dtype for each in operands if isinstance(each, Value) and not each.weak]
    return dtype is f16 and any(each.is_integer and each.max > 65504 for each in own)


def is_rounded_by_f32(integer: Number, other: Number) -> bool:
    """Whether these are a run-time integer with too many digits for an f32, and a Python float."""
    if not isinstance(integer, Value) or is_float(integer) or not is_float(other):
        return False
    return bool(weakness(other)) and max(-integer.lo, integer.hi) > 2**24


def _needs_f64(op: str, a: Number, b: Number) -> Value | bool:
    """Whether to compute in f64, because rounding an integer to f32 could lose the whole result.

    That happens in `stamp - 1.7e9`. If the float is a run-time value, so is the answer.
    """
    whole, real = (b, a) if is_float(a) else (a, b)
    if op not in ("add", "sub", "mod", "floordiv") or not is_rounded_by_f32(whole, real):
        return False
    if op in ("mod", "floordiv") or weakness(real) & DERIVED:
        return True
    return abs(real) >= _SMALL if isinstance(real, Value) else bool(abs(real) >= _SMALL)


def float_arithmetic(op: str, a: Number, b: Number) -> Value:
    promoted = promote_all((a, b) if is_float(a) or is_float(b) else (a, b, 1.0))
    if op == "truediv" and promoted.weak and not is_float(a) and not is_float(b):
        from kaio.dsl._scalar._true_division import true_quotient  # rare, so imported late

        quotient = true_quotient(*(typed(each).but(estimate=None) for each in (a, b)))
        for each in filter(may_have_overflowed, (a, b)):
            estimate = floats.arithmetic("div", typed(a, f64), typed(b, f64))
            quotient = integers.select(has_overflowed(typed(each)), estimate, quotient)
        return promoted.finish(quotient)
    dtype = computable(promoted.dtype)
    if dtype is f32 and (is_needed := _needs_f64(op, a, b)) is not False:
        precise = convert(float_arithmetic(op, *as_python_floats(a, b)), f32)
        if is_needed is True:
            return precise
        plain = floats.arithmetic(op, typed(a, f32), typed(b, f32))
        return integers.select(is_needed, precise, plain)
    if would_overflow(dtype, a, b):
        return convert(float_arithmetic(op, typed(a, f32), typed(b, f32)), dtype)
    x, y = typed(a, dtype), typed(b, dtype)
    if op == "pow":
        return promoted.finish(power(x, y))
    if op in ("floordiv", "mod"):
        return promoted.finish(semantics().float_divmod(x, y)[op == "mod"])
    if op not in _FLOAT:
        raise Refusal(f"{SYMBOLS[op]} is not defined for {dtype}")
    return promoted.finish(floats.arithmetic(_FLOAT[op], x, y))
