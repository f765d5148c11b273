"""`kaio.bits`: an integer as a row of bits, as many as its type has."""

from typing import Any

from kaio._types._dtypes import ScalarType, i32, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant, is_number, ptx_type, register_type
from kaio.dsl._core._weak import DERIVED, PYTHON
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import UNSIGNED_OF_SIZE
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe, joint_type, number, typed, weakness, with_own_width
from kaio.dsl._scalar._reports import check


def _integer(item: Any, name: str) -> Value:
    builder()
    if not is_number(usable(item)) or not (value := typed(item)).dtype.is_integer:
        raise Refusal(
            f"{name} takes integers, not {describe(item)}\n"
            "Convert it with u32(...) or the like, or take a float's bits with kaio.bitcast."
        )
    return value


def _word(item: Any, name: str) -> Value:
    _integer(item, name)
    return with_own_width(item, f"kaio.bits.{name}")


def _unsigned(value: Value) -> Value:
    return convert(value, UNSIGNED_OF_SIZE[value.dtype.itemsize])


def _width(dtype: ScalarType) -> int:
    """The bits of the register that holds this type."""
    return max(dtype.bits, 32)


def _as_count(count: Value, most: int) -> Value:
    """Like a Python integer, a count can meet a value of any type."""
    if count.is_constant:
        return count.but(weak=PYTHON)
    return count.but(lo=0, hi=most, origin=None, wraps=False, weak=PYTHON)


def _ones(bits: Value) -> Value:
    if bits.is_constant:
        return constant(bits.const.bit_count(), i32)
    return compute(i32, f"popc.{register_type(bits.dtype)}", bits)


def _length(bits: Value) -> Value:
    if bits.is_constant:
        return constant(bits.const.bit_length(), i32)
    return compute(i32, f"bfind.{ptx_type(bits.dtype)}", bits) + 1


def _reversed(bits: Value) -> Value:
    dtype = bits.dtype
    if bits.is_constant:
        return constant(int(f"{bits.const:0{dtype.bits}b}"[::-1], 2), dtype)
    whole = compute(u64 if dtype is u64 else u32, f"brev.{register_type(dtype)}", bits)
    return convert(whole >> _width(dtype) - dtype.bits, dtype)


def popcount(value: Any) -> Any:
    """Return how many bits are set. A negative number counts in two's complement."""
    bits = _unsigned(_word(value, "popcount"))
    return _as_count(_ones(bits), bits.dtype.bits)


def leading_zeros(value: Any) -> Any:
    """Return how many bits lie above the highest set one. For 0, that is all of them."""
    bits = _unsigned(_word(value, "leading_zeros"))
    return _as_count(bits.dtype.bits - _length(bits), bits.dtype.bits)


def trailing_zeros(value: Any) -> Any:
    """Return how many bits lie below the lowest set one. For 0, that is all of them."""
    bits = _unsigned(_word(value, "trailing_zeros"))
    return _as_count(_ones(~bits & convert(bits - 1, bits.dtype)), bits.dtype.bits)


def reverse(value: Any) -> Any:
    """Return `value` with its bits in the opposite order."""
    given = _word(value, "reverse")
    return convert(_reversed(_unsigned(given)), given.dtype)


def _rotate(name: str, item: Any, by: Any) -> Value:
    value, count = _word(item, name), convert(_integer(by, name), u32)
    bits, last = _unsigned(value), value.dtype.bits - 1
    if bits.dtype is u32 and (bits.reg or count.reg):
        side = "l" if name == "rotate_left" else "r"
        return compute(value.dtype, f"shf.{side}.wrap.b32", bits, bits, count)
    left, right = (count, -count) if name == "rotate_left" else (-count, count)
    rotated = integers.shift_left(bits, left & last) | integers.shift_right(bits, right & last)
    return convert(rotated, value.dtype)


def rotate_left(value: Any, count: Any) -> Any:
    """Shift left, with the bits that leave coming back in. `count` may be any integer."""
    return _rotate("rotate_left", value, count)


def rotate_right(value: Any, count: Any) -> Any:
    """Shift right, with the bits that leave coming back in. `count` may be any integer."""
    return _rotate("rotate_right", value, count)


def mul_high(a: Any, b: Any) -> Any:
    """Return the upper half of the exact product, of which `a * b` is the lower half."""
    for each in (a, b):
        _integer(each, "mul_high")
    own = [each for each in map(number, (a, b)) if not weakness(each)]
    dtype = joint_type(own or [_word(a, "mul_high")]).dtype
    x, y = typed(a, dtype), typed(b, dtype)
    if x.is_constant and y.is_constant:
        return constant(x.const * y.const >> dtype.bits, dtype)
    if dtype.bits >= 32:
        return compute(dtype, f"mul.hi.{ptx_type(dtype)}", x, y)
    wide = i32 if dtype.is_signed else u32
    return convert(convert(x, wide) * convert(y, wide) >> dtype.bits, dtype)


def permute_bytes(low: Any, high: Any, selector: Any) -> Any:
    """Return a u32 whose byte n is chosen by hex digit n of `selector`, as PTX's `prmt` does.

    Digits 0-3 name the bytes of `low`, and 4-7 those of `high`. With 8 added, a digit gives eight
    copies of its byte's top bit.
    """
    given = [_integer(item, "permute_bytes") for item in (low, high, selector)]
    if any(v.dtype.bits == 64 and not i32.min <= v.lo <= v.hi <= u32.max for v in given[:2]):
        raise Refusal(
            "permute_bytes takes words of at most 32 bits\n"
            "Split a 64-bit value into u32(value) and u32(value >> 32)."
        )
    a, b, digits = (convert(value, u32) for value in given)
    if a.reg or b.reg or digits.reg:
        return compute(u32, "prmt.b32", a, b, digits)
    source = (b.const << 32 | a.const).to_bytes(8, "little")
    choices = source + bytes(0xFF * (byte >> 7) for byte in source)
    return constant(sum(choices[digits.const >> 4 * n & 15] << 8 * n for n in range(4)), u32)


def _field(name: str, dtype: ScalarType, start: Any, length: Any) -> tuple[Value, Value]:
    first, count = _integer(start, name), _integer(length, name)
    outside = (first < 0) | (first > dtype.bits) | (count < 0) | (count > dtype.bits)
    at, size = convert(first, u32), convert(count, u32)
    outside |= at + size > dtype.bits
    if outside.const:
        raise Refusal(
            f"this field does not lie within the {dtype.bits} bits of {dtype}\n"
            "Give the number of its lowest bit, then its length."
        )
    check(outside, "fault", "a field of ", count, " bits from bit ", first, f" is outside {dtype}")
    return at, size


def extract(value: Any, start: Any, length: Any) -> Any:
    """Return the `length` bits from bit `start` up. A signed type takes the top one as the sign."""
    whole = _word(value, "extract")
    dtype = whole.dtype
    at, size = _field("extract", dtype, start, length)
    if whole.reg or at.reg or size.reg:
        field = compute(dtype, f"bfe.{ptx_type(dtype)}", whole, at, size)
        span = 1 << min(size.hi, dtype.bits)
        lowest = -(span >> 1) if dtype.is_signed else 0
        return integers.bounded(field, lowest, lowest + span - 1)
    bits = whole.const >> at.const & (1 << size.const) - 1
    is_negative = dtype.is_signed and size.const and bits >> size.const - 1
    return constant(bits - (is_negative << size.const), dtype)


def insert(value: Any, start: Any, length: Any, field: Any) -> Any:
    """Return `value` with its `length` bits from bit `start` up set to the low bits of `field`."""
    whole = _word(value, "insert")
    dtype = whole.dtype
    new = convert(_integer(field, "insert"), dtype)
    at, size = _field("insert", dtype, start, length)
    if whole.reg or at.reg or size.reg or new.reg:
        wide = u64 if dtype.bits == 64 else u32
        return convert(compute(wide, f"bfi.b{wide.bits}", new, whole, at, size), dtype)
    mask = (1 << size.const) - 1 << at.const
    return constant(whole.const & ~mask | new.const << at.const & mask, dtype)


def of_magnitude(method: str, value: Value) -> Value:
    """Python's `bit_count` or `bit_length`, which ignore the sign and give an unbounded int."""
    bits = _unsigned(integers.absolute(_integer(value, f"{method}()")))
    count = _ones(bits) if method == "bit_count" else _length(bits)
    return _as_count(count, bits.dtype.bits).but(weak=value.weak or PYTHON | DERIVED)
