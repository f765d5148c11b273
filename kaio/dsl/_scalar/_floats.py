"""Floating-point operations on operands of one type, each with an explicit rounding mode."""

import math
import operator
from collections.abc import Callable

import numpy as np

from kaio._types._dtypes import ScalarType, bf16, boolean, f16, f32, f64, i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._links import recording, with_partials
from kaio.dsl._core._origins import NeverSubnormal
from kaio.dsl._core._value import Value, compute, constant, ptx_type
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import cast_to, round_to_odd

_PYTHON = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
#: Each float type holds every integer up to this size.
_WHOLE = {bf16: 2**8, f16: 2**11, f32: 2**24, f64: 2**53}


def arithmetic(op: str, a: Value, b: Value) -> Value:
    """`op` is "add", "sub", "mul" or "div"."""
    dtype = a.dtype
    # Rounding twice is harmless here and below, as the wider format has over twice the digits.
    if a.is_constant and b.is_constant and (op != "div" or b.const):
        return constant(_PYTHON[op](a.const, b.const), dtype)
    if op == "div" and b.is_constant and math.frexp(b.const)[0] in (0.5, -0.5):
        reciprocal = constant(1 / b.const, dtype)
        if reciprocal.const * b.const == 1:
            return arithmetic("mul", a, reciprocal)
    if op == "mul" and 1 in (a.const, b.const):
        return b if a.const == 1 else a
    if (dtype.bits == 16 and op == "div") or (dtype is bf16 and builder().target.sm < 90):
        return cast_to(arithmetic(op, cast_to(a, f32), cast_to(b, f32)), dtype)
    result = compute(dtype, f"{op}.rn.{dtype}", a, b)
    return _mark_if_never_subnormal(result, a, b) if op in ("add", "sub") else result


def _mark_if_never_subnormal(total: Value, *terms: Value) -> Value:
    """An f32 sum with a large enough constant is zero or normal, however its terms cancel."""
    for term in terms:
        if term.is_constant and total.dtype is f32 and abs(term.const) >= 2.0**-64:
            return total.but(origin=NeverSubnormal(total, term))
    return total


def may_be_subnormal(value: Value) -> bool:
    return type(value.origin) is not NeverSubnormal


def fused(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once."""
    if a.dtype is bf16 and builder().target.sm < 80:
        x, y, z = (cast_to(v, f32) for v in (a, b, c))
        with recording(False):
            total = round_to_odd("fma.{}.f32", x, y, z)
        return cast_to(_linked(total, lambda: [(x, y), (y, x), (z, None)]), bf16)
    return _mark_if_never_subnormal(compute(a.dtype, f"fma.rn.{a.dtype}", a, b, c), c)


def negate(a: Value) -> Value:
    if a.is_constant:
        return constant(-a.const, a.dtype)
    if a.dtype is bf16:
        return _linked(compute(bf16, "xor.b16", a, 0x8000), lambda: [(a, constant(-1, f32))])
    return compute(a.dtype, f"neg.{a.dtype}", a)


def absolute(a: Value) -> Value:
    if a.is_constant:
        return constant(abs(a.const), a.dtype)
    is_half = a.dtype in (f16, bf16)
    result = (
        compute(a.dtype, "and.b16", a, 0x7FFF) if is_half else compute(a.dtype, f"abs.{a.dtype}", a)
    )

    def slope() -> Value:
        one, zero = (constant(n, f32 if is_half else a.dtype) for n in (1, 0))
        signs = (compare(op, a, constant(0, a.dtype)) for op in ("gt", "lt"))
        return integers.select(next(signs), one, integers.select(next(signs), negate(one), zero))

    return _linked(result, lambda: [(a, slope())])


def _linked(result: Value, partials: Callable[[], list[tuple[Value, Value | None]]]) -> Value:
    return with_partials(result, partials()) if builder().records_links else result


def compare(op: str, a: Value, b: Value) -> Value:
    if a.is_constant and b.is_constant:
        return constant(getattr(operator, op)(a.const, b.const), boolean)
    if a.dtype is bf16:
        a, b = cast_to(a, f32), cast_to(b, f32)
    return compute(boolean, f"setp.{'neu' if op == 'ne' else op}.{a.dtype}", a, b)


def compare_exactly(op: str, a: Value, b: Value | int | float) -> Value:
    """Compare a float with an integer or an f64, which its own type may not be able to hold."""
    if isinstance(b, Value) and b.is_constant:
        b = b.const
    if a.is_constant and not isinstance(b, Value):
        return constant(getattr(operator, op)(a.const, b), boolean)
    if a.is_constant and isinstance(b, Value) and not b.dtype.is_float:
        return compare_with_literal(op, a.const, b)
    if a.dtype in _WHOLE and _holds(a.dtype, b):
        return compare(op, a, cast_to(b, a.dtype) if isinstance(b, Value) else constant(b, a.dtype))
    a = a if a.dtype is f64 else cast_to(a, f32)
    # No float lies between b and its neighbours, so one of those can stand in for it.
    if op in ("lt", "ge"):
        return compare(op, a, _neighbour(b, a.dtype, upwards=True))
    if op in ("gt", "le"):
        return compare(op, a, _neighbour(b, a.dtype, upwards=False))
    tests = (compare(op, a, _neighbour(b, a.dtype, upwards)) for upwards in (False, True))
    return integers.bitwise("and" if op == "eq" else "or", *tests)


def _holds(dtype: ScalarType, number: Value | int | float) -> bool:
    if not isinstance(number, Value):
        return dtype.cast(number) == number or number != number
    if number.dtype.is_float:
        return dtype is f64
    return max(-number.lo, number.hi) <= _WHOLE[dtype]


def _neighbour(number: Value | int | float, dtype: ScalarType, upwards: bool) -> Value:
    """Round a number up or down to an f32 or f64."""
    if isinstance(number, Value):
        if not number.dtype.is_float and _holds(dtype, number):
            return cast_to(number, dtype)
        if number.dtype.is_integer and (small := integers.narrow(number)) is not None:
            number = small
        rounding = "rp" if upwards else "rm"
        return compute(dtype, f"cvt.{rounding}.{dtype}.{ptx_type(number.dtype)}", number)
    nearest = dtype.cast(number)
    if nearest < number if upwards else nearest > number:
        ends = np.array([nearest, math.inf if upwards else -math.inf], dtype.dtype)
        with np.errstate(over="ignore"):
            nearest = float(np.nextafter(*ends))
    return constant(nearest, dtype)


def compare_with_literal(op: str, literal: float, b: Value) -> Value:
    """Compare a known float with a run-time integer, as two integers."""
    if not math.isfinite(literal) or not b.lo <= literal <= b.hi:
        return constant(getattr(operator, op)(literal, b.lo), boolean)
    if op in ("eq", "ne") and literal != int(literal):
        return constant(op == "ne", boolean)
    whole = math.floor(literal) if op in ("lt", "ge") else math.ceil(literal)
    return integers.compare(MIRRORED[op], b, constant(whole, b.dtype if b.dtype.bits > 8 else i32))
