"""Python's `//` and `%` on integers. ptxas does not simplify division by a constant, so we do."""

from kaio._types._dtypes import ScalarType, i32, u32, u64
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
    if b.is_constant and b.const > 0:
        if b.const & b.const - 1 == 0:
            quotient = integers.shift_right(a, constant(b.zeros, dtype))
            return quotient, integers.bitwise("and", a, constant(b.const - 1, dtype))
        quotient = _by_constant(a, b.const)
    elif a.lo >= 0 and b.lo >= 0:
        quotient = compute(dtype, f"div.{ptx_type(_unsigned(dtype))}", a, b)
        quotient = integers.bounded(quotient, 0, a.hi)
    else:
        truncated = compute(dtype, f"div.{ptx_type(dtype)}", a, b)
        rest, zero = _remainder(a, b, truncated), constant(0, dtype)
        signs_differ = integers.compare("lt", integers.bitwise("xor", rest, b), zero)
        too_high = integers.bitwise("and", integers.compare("ne", rest, zero), signs_differ)
        quotient = _plain(integers.sub(truncated, integers.resize(too_high, dtype)))
    remainder = _remainder(a, b, quotient)
    if b.lo >= 0:
        # A divisor of 0 leaves the dividend, which must not escape the interval.
        most = b.hi - 1 if b.lo > 0 else max(b.hi - 1, a.hi)
        least = 0 if b.lo > 0 else min(a.lo, 0)
        remainder = integers.bounded(remainder, least, most, min(a.zeros, b.zeros))
    return quotient, remainder


def _plain(value: Value) -> Value:
    """Forget the arithmetic inside a division, whose wrapping is not the user's overflow."""
    return value.but(origin=None, wraps=False)


def _remainder(a: Value, b: Value, quotient: Value) -> Value:
    return _plain(integers.sub(a, integers.mul(quotient, b)))


def _unsigned(dtype: ScalarType) -> ScalarType:
    return u64 if dtype.bits == 64 else u32


def _by_constant(a: Value, divisor: int) -> Value:
    dtype, unsigned = a.dtype, _unsigned(a.dtype)
    if a.lo >= 0:
        magnitude = _unsigned_by_constant(integers.resize(a, unsigned), a.hi, divisor)
        quotient = integers.resize(magnitude, dtype)
    else:
        # For negative a, floor(a / d) is ~(~a // d), and ~a is not negative.
        sign = integers.shift_right(a, constant(dtype.bits - 1, dtype))
        flipped = integers.resize(integers.bitwise("xor", a, sign), unsigned)
        magnitude = _unsigned_by_constant(flipped, max(a.hi, ~a.lo), divisor)
        quotient = integers.bitwise("xor", integers.resize(magnitude, dtype), sign)
    return integers.bounded(_plain(quotient), a.lo // divisor, a.hi // divisor)


def _unsigned_by_constant(a: Value, largest: int, divisor: int) -> Value:
    """Multiply by a reciprocal that is rounded up little enough for every a up to `largest`."""
    dtype = a.dtype
    multiply = f"mul.hi.{ptx_type(dtype)}"
    for shift in range(divisor.bit_length()):
        scale = 1 << dtype.bits + shift
        reciprocal = -(-scale // divisor)
        if (reciprocal * divisor - scale) * largest < scale:
            high = compute(dtype, multiply, a, reciprocal)
            return integers.shift_right(high, constant(shift, dtype))
    # The reciprocal needs one bit more than a register has. Halving a - high adds it back safely.
    shift = divisor.bit_length()
    reciprocal = -(-(1 << dtype.bits + shift) // divisor) - (1 << dtype.bits)
    high = compute(dtype, multiply, a, reciprocal)
    half = integers.shift_right(integers.sub(a, high), constant(1, dtype))
    return integers.shift_right(integers.add(half, high), constant(shift - 1, dtype))
