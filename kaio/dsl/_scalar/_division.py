"""Python's `//` and `%` on integers. The final passes choose the instructions for most of them."""

from kaio._types._dtypes import i32, u32, u64
from kaio.dsl._core._origins import Quotient, Remainder
from kaio.dsl._core._value import Value, compute, constant, ptx_type
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._reports import check


def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """Return the floored quotient and the remainder. Whichever goes unused is dead code."""
    dtype = a.dtype
    zero = constant(0, dtype)
    check(integers.compare("eq", b, zero), "fault", "integer division or modulo by zero")
    if b.const == 0:
        return zero, zero
    if a.is_constant and b.is_constant:
        return constant(a.const // b.const, dtype), constant(a.const % b.const, dtype)
    small = integers.narrow_pair(a, b)
    if dtype.bits < 32:
        quotient, remainder = _divide(integers.resize(a, i32), integers.resize(b, i32))
    elif small and (a.lo > i32.min or b.lo >= 0):
        quotient, remainder = _divide(*small)
    else:
        quotient, remainder = _divide(a, b)
    quotient, remainder = integers.resize(quotient, dtype), integers.resize(remainder, dtype)
    # Keep the operands, from which indexing may prove that the result is not negative.
    if quotient.lo < 0 and quotient.origin is None:
        quotient = quotient.but(origin=Quotient(a, b))
    if remainder.lo < 0 and remainder.origin is None:
        remainder = remainder.but(origin=Remainder(a, b))
    return quotient, remainder


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    dtype = a.dtype
    if b.is_constant and b.const > 0 and b.const & b.const - 1 == 0:
        quotient = integers.shift_right(a, constant(b.zeros, dtype))
        return quotient, integers.bitwise("and", a, constant(b.const - 1, dtype))
    is_natural = a.lo >= 0 and b.lo >= 0
    type_ = ptx_type((u64 if dtype.bits == 64 else u32) if is_natural else dtype)
    # Copies, because other paths may reach the same registers knowing less about the operands.
    quotient = compute(dtype, f"floordiv.{type_}", a, b, a.lo, a.hi, b.lo, b.hi).but()
    remainder = compute(dtype, f"mod.{type_}", a, b, quotient).but()
    if b.is_constant and b.const > 0:
        integers.bounded(quotient, a.lo // b.const, a.hi // b.const)
    elif is_natural:
        integers.bounded(quotient, 0, a.hi)
    if b.lo >= 0:
        # A divisor of 0 leaves the dividend, which must not escape the interval.
        most = b.hi - 1 if b.lo > 0 else max(b.hi - 1, a.hi)
        least = 0 if b.lo > 0 else min(a.lo, 0)
        integers.bounded(remainder, least, most, min(a.zeros, b.zeros))
    return quotient, remainder
