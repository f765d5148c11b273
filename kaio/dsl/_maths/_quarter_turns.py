"""Argument reduction by multiples of pi / 2, accurate however large the angle is."""

import math

import numpy as np

from kaio._types._dtypes import f32, f64, i32, i64, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._maths._constants import HALF_PI, HALF_PI_POSITIVE, TURNS_PER_RADIAN
from kaio.dsl._maths._rare import rarely
from kaio.dsl._maths._toolkit import FORMATS, fma, nearest_multiple
from kaio.dsl._memory._allocate import table
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._operators import select
from kaio.dsl._scalar._overflow import convert

#: Up to here, three terms of pi / 2 are enough.
_LARGE = {f32: 2.0**17, f64: 2.0**40}


def quarter_turns(x: Value) -> tuple[Value, Value]:
    """Return `k` and `r` with `x = k * pi / 2 + r`. Only the low two bits of `k` are right."""
    known, key = builder().computed, ("quarter turns", x.operand)
    if key not in known or not known[key][1].block.active:  # sin(x) and cos(x) share it
        multiple, k = nearest_multiple(x, 2 / math.pi)
        r = x
        for term in HALF_PI_POSITIVE[x.dtype]:  # a negative one would turn -0.0 into 0.0
            r = fma(multiple, -term, r)
        known[key] = tuple(rarely(abs(x) > _LARGE[x.dtype], lambda: _payne_hanek(x), (k, r)))
    return known[key]  # type: ignore[no-any-return]


def _payne_hanek(x: Value) -> tuple[Value, Value]:
    dtype, width = x.dtype, x.dtype.bits
    signed = i32 if dtype is f32 else i64
    high, low = _fraction_of_turn(abs(x))
    # Read as signed, both words are remainders about zero, so no digits cancel in their sum.
    high += low >> width - 1
    k = high + (1 << width - 3) >> width - 2
    whole = convert(high - (k << width - 2), signed)
    head = convert(whole, dtype)
    missed = whole - compute(signed, f"cvt.rzi.s{width}.{dtype}", head)
    tail = fma(convert(convert(low, signed), dtype), 2.0**-width, convert(missed, dtype))
    unit, unit_tail = (constant(piece, dtype) * 2.0 ** (2 - width) for piece in HALF_PI[dtype])
    r = fma(head, unit, fma(tail, unit, head * unit_tail))
    k = convert(k, i32)
    return select(x < 0, -k, k), fma(x, 0, select(x < 0, -r, r))  # x * 0 is NaN for an infinity


def _fraction_of_turn(x: Value) -> tuple[Value, Value]:
    """The fraction of `x / (2 * pi)`, in two words of fixed point."""
    form, width = FORMATS[x.dtype], x.dtype.bits
    word, point = u32 if x.dtype is f32 else u64, form.precision - 1
    bits = bitcast(x, word)
    mantissa = bits & (1 << point) - 1 | 1 << point
    # Earlier digits of 1 / (2 * pi) give whole turns. A word of zeros serves negative exponents.
    field = convert(bits >> point, i32) & 2 * form.bias + 1
    start = convert(field + (width - form.bias - point), u32)
    length = (form.bias + 1 - point + width) // width + 4
    padded = bytes(word.itemsize) + bytes.fromhex(TURNS_PER_RADIAN)
    digits = table(np.frombuffer(padded, word.dtype.newbyteorder(">"), length))
    index, offset = convert(start // width, i32), start % width
    words = [digits[index + at] for at in range(4)]
    shift = convert(offset, word)
    first, second, third = (words[at] << shift | words[at + 1] >> width - shift for at in range(3))

    def overflow(factor: Value) -> Value:
        return compute(word, f"mul.hi.{word}", mantissa, factor)

    middle = mantissa * second
    low = middle + overflow(third)
    return mantissa * first + overflow(second) + convert(low < middle, word), low
