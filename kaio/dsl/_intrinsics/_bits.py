"""`kaio.bits`: bit operations on an integer, at the width of its type."""

from typing import Any, cast

from kaio._types._dtypes import ScalarType, i32, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant, is_number, ptx_type, register_type
from kaio.dsl._core._weak import DERIVED, PYTHON
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import UNSIGNED_OF_SIZE
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe, fixed_width, number, promote_all, typed, weakness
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
    return fixed_width(item, f"kaio.bits.{name}")


def _unsigned(value: Value) -> Value:
    return convert(value, UNSIGNED_OF_SIZE[value.dtype.itemsize])


def _as_count(count: Value, most: int) -> Value:
    """Mark a count as a Python integer, so that it combines with a value of any type."""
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
    return convert(whole >> max(32 - dtype.bits, 0), dtype)


def popcount(value: int) -> int:
    """Count the set bits.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.

    Returns:
        Their number, as a Python integer. A negative number counts in two's complement.

    Raises:
        CompileError: If `value` is not an integer with a width of its own.
    """
    bits = _unsigned(_word(value, "popcount"))
    return cast(int, _as_count(_ones(bits), bits.dtype.bits))


def leading_zeros(value: int) -> int:
    """Count the clear bits above the highest set one.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.

    Returns:
        Their number, as a Python integer. For 0 it is the type's width.

    Raises:
        CompileError: If `value` is not an integer with a width of its own.
    """
    bits = _unsigned(_word(value, "leading_zeros"))
    return cast(int, _as_count(bits.dtype.bits - _length(bits), bits.dtype.bits))


def trailing_zeros(value: int) -> int:
    """Count the clear bits below the lowest set one.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.

    Returns:
        Their number, as a Python integer. For 0 it is the type's width.

    Raises:
        CompileError: If `value` is not an integer with a width of its own.
    """
    bits = _unsigned(_word(value, "trailing_zeros"))
    return cast(int, _as_count(_ones(~bits & convert(bits - 1, bits.dtype)), bits.dtype.bits))


def reverse(value: int) -> int:
    """Put the bits in the opposite order.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.

    Returns:
        An integer of the same type.

    Raises:
        CompileError: If `value` is not an integer with a width of its own.
    """
    given = _word(value, "reverse")
    return cast(int, convert(_reversed(_unsigned(given)), given.dtype))


def _rotate(name: str, item: Any, by: Any) -> Value:
    value, count = _word(item, name), convert(_integer(by, name), u32)
    bits, last = _unsigned(value), value.dtype.bits - 1
    if bits.dtype is u32 and (bits.reg or count.reg):
        side = "l" if name == "rotate_left" else "r"
        return compute(value.dtype, f"shf.{side}.wrap.b32", bits, bits, count)
    left, right = (count, -count) if name == "rotate_left" else (-count, count)
    rotated = integers.shift_left(bits, left & last) | integers.shift_right(bits, right & last)
    return convert(rotated, value.dtype)


def rotate_left(value: int, count: int) -> int:
    """Shift left, with the bits that leave at the top coming back in at the other end.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.
        count: Any integer. It is taken modulo the type's width.

    Returns:
        An integer of the same type.

    Raises:
        CompileError: If an argument is not an integer, or `value` has no width of its own.
    """
    return cast(int, _rotate("rotate_left", value, count))


def rotate_right(value: int, count: int) -> int:
    """Shift right, with the bits that leave at the bottom coming back in at the other end.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.
        count: Any integer. It is taken modulo the type's width.

    Returns:
        An integer of the same type.

    Raises:
        CompileError: If an argument is not an integer, or `value` has no width of its own.
    """
    return cast(int, _rotate("rotate_right", value, count))


def mul_high(a: int, b: int) -> int:
    """Multiply exactly, and keep the upper half of the product.

    Args:
        a: An integer.
        b: An integer. At least one of the two needs a type of its own.

    Returns:
        The bits above those of the lower half, in the type in which `a` and `b` meet.

    Raises:
        CompileError: If an argument is not an integer, or both are Python integers.
    """
    for each in (a, b):
        _integer(each, "mul_high")
    own = [each for each in map(number, (a, b)) if not weakness(each)]
    dtype = promote_all(own or [_word(a, "mul_high")]).dtype
    x, y = typed(a, dtype), typed(b, dtype)
    if x.is_constant and y.is_constant:
        return cast(int, constant(x.const * y.const >> dtype.bits, dtype))
    if dtype.bits >= 32:
        return cast(int, compute(dtype, f"mul.hi.{ptx_type(dtype)}", x, y))
    wide = i32 if dtype.is_signed else u32
    return cast(int, convert(convert(x, wide) * convert(y, wide) >> dtype.bits, dtype))


def permute_bytes(low: int, high: int, selector: int) -> int:
    """Pick four bytes out of eight, as PTX's `prmt` does.

    Args:
        low: An integer of up to 32 bits, whose bytes are numbered 0 to 3.
        high: Another, whose bytes are numbered 4 to 7.
        selector: Its hex digit n chooses byte n of the result. With 8 added, a digit gives eight
            copies of its byte's top bit.

    Returns:
        A `u32`.

    Raises:
        CompileError: If an argument is not an integer, or `low` or `high` may have more than 32
            bits.
    """
    given = [_integer(item, "permute_bytes") for item in (low, high, selector)]
    if any(v.dtype.bits == 64 and not i32.min <= v.lo <= v.hi <= u32.max for v in given[:2]):
        raise Refusal(
            "permute_bytes takes words of at most 32 bits\n"
            "Split a 64-bit value into u32(value) and u32(value >> 32)."
        )
    a, b, digits = (convert(value, u32) for value in given)
    if a.reg or b.reg or digits.reg:
        return cast(int, compute(u32, "prmt.b32", a, b, digits))
    source = (b.const << 32 | a.const).to_bytes(8, "little")
    choices = source + bytes(0xFF * (byte >> 7) for byte in source)
    word = sum(choices[digits.const >> 4 * n & 15] << 8 * n for n in range(4))
    return cast(int, constant(word, u32))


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


def extract(value: int, start: int, length: int) -> int:
    """Take a field of bits out of an integer.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.
        start: The number of the field's lowest bit.
        length: The number of the field's bits.

    Returns:
        The field, in the type of `value`. It is sign-extended if that type is signed.

    Raises:
        CompileError: If an argument is not an integer, or `value` has no width of its own; or if a
            constant field does not lie within the type. A run-time one is checked only on the
            simulator and in checked mode.
    """
    whole = _word(value, "extract")
    dtype = whole.dtype
    at, size = _field("extract", dtype, start, length)
    if whole.reg or at.reg or size.reg:
        field = compute(dtype, f"bfe.{ptx_type(dtype)}", whole, at, size)
        span = 1 << min(size.hi, dtype.bits)
        lowest = -(span >> 1) if dtype.is_signed else 0
        return cast(int, integers.bounded(field, lowest, lowest + span - 1))
    bits = whole.const >> at.const & (1 << size.const) - 1
    is_negative = dtype.is_signed and size.const and bits >> size.const - 1
    return cast(int, constant(bits - (is_negative << size.const), dtype))


def insert(value: int, start: int, length: int, field: int) -> int:
    """Replace a field of bits in an integer.

    Args:
        value: An integer with a type of its own. Convert a Python integer first, as in `u32(k)`.
        start: The number of the field's lowest bit.
        length: The number of the field's bits.
        field: An integer whose low bits are inserted.

    Returns:
        `value` with the field replaced, in the same type.

    Raises:
        CompileError: If an argument is not an integer, or `value` has no width of its own; or if a
            constant field does not lie within the type. A run-time one is checked only on the
            simulator and in checked mode.
    """
    whole = _word(value, "insert")
    dtype = whole.dtype
    new = convert(_integer(field, "insert"), dtype)
    at, size = _field("insert", dtype, start, length)
    if whole.reg or at.reg or size.reg or new.reg:
        wide = u64 if dtype.bits == 64 else u32
        return cast(int, convert(compute(wide, f"bfi.b{wide.bits}", new, whole, at, size), dtype))
    mask = (1 << size.const) - 1 << at.const
    return cast(int, constant(whole.const & ~mask | new.const << at.const & mask, dtype))


def of_magnitude(method: str, value: Value) -> Value:
    """Python's `bit_count` or `bit_length`, which ignore the sign and give an unbounded int."""
    bits = _unsigned(integers.absolute(_integer(value, f"{method}()")))
    count = _ones(bits) if method == "bit_count" else _length(bits)
    return _as_count(count, bits.dtype.bits).but(weak=value.weak or PYTHON | DERIVED)
