"""Logic, shifts and bit manipulation.

In NumPy, as in PTX, a shift by the whole width or more moves every bit out.
"""

import operator

import numpy as np

from kaio.ir import Type
from kaio.ir.isa import Form
from kaio.sim._semantics._registry import INTEGERS, Operation, apply, computes, handles
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Group
from kaio.sim._state._operands import Site
from kaio.sim._values import DTYPES, Value, bits_of, where

LOGIC: dict[str, Operation] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

_ONES = _NOT_FOUND = np.uint32(0xFFFFFFFF)
#: The selectors that each mode of `prmt` stands for, by the two low bits of its last operand.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def apply_to_pair(site: Site, function: Operation) -> Step:
    """Return the step that sets `d|p` to the two results of a function of the other operands."""
    sources, writers = site.scalar_sources(), site.results()

    def step(group: Group) -> None:
        results = function(*[source(group) for source in sources])
        for write, result in zip(writers, results, strict=False):
            write(group, result)

    return step


def _width(form: Form) -> int:
    return Type(form.modifiers["T"]).bits


@computes("and or xor not", types=f"pred {INTEGERS}")
def _logic(form: Form) -> Operation:
    return operator.invert if form.opcode == "not" else LOGIC[form.opcode]


@computes("cnot", types=INTEGERS)
def _logical_not(form: Form) -> Operation:
    return lambda a: (a == 0).astype(a.dtype)


def _look_up(a: Value, b: Value, c: Value, table: Value) -> Value:
    result = np.uint32(0)
    for row in range(8):
        if table >> row & 1:
            term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            result = result | term
    return result


@handles("lop3", "combine", "b32")
def _truth_table(site: Site) -> Step:
    if "combine" not in site.form.modifiers:
        return apply(site, _look_up)
    combine = LOGIC[site.form.modifiers["combine"]]

    def with_flag(a: Value, b: Value, c: Value, table: Value, other: Value) -> tuple[Value, Value]:
        result = _look_up(a, b, c, table)
        return result, combine(result != 0, other)

    return apply_to_pair(site, with_flag)


@computes("shl shr", types=INTEGERS)
def _shift(form: Form) -> Operation:
    shift = operator.lshift if form.opcode == "shl" else operator.rshift
    width, dtype = _width(form), DTYPES[form.modifiers["T"]]

    def clamped(a: Value, count: Value) -> Value:
        if count.ndim:
            return shift(a, np.minimum(count, width).astype(dtype))
        return shift(a, min(int(count), width))

    return clamped


def _concatenate(high: Value, low: Value) -> Value:
    return high.astype(np.uint64) << 32 | low


def _limited(form: Form, count: Value) -> Value:
    return np.minimum(count, 32) if form.modifiers["mode"] == "clamp" else count & 31


@computes("shf", "side mode", "b32")
def _funnel_shift(form: Form) -> Operation:
    left = form.modifiers["side"] == "l"

    def shift(low: Value, high: Value, count: Value) -> Value:
        count = _limited(form, count)
        return (_concatenate(high, low) >> (32 - count if left else count)).astype(np.uint32)

    return shift


@computes("bmsk", "mode", "b32")
def _mask(form: Form) -> Operation:
    return lambda start, length: ~(_ONES << _limited(form, length)) << _limited(form, start)


@computes("szext", "mode", "u32 s32")
def _extend(form: Form) -> Operation:
    def extend(a: Value, length: Value) -> Value:
        spare = (32 - _limited(form, length)).astype(a.dtype)
        return a << spare >> spare

    return extend


def _bit_length(a: Value) -> Value:
    for step in range((8 * a.itemsize).bit_length() - 1):
        a = a | a >> (1 << step)
    return np.bitwise_count(a).astype(np.uint32)


@computes("popc", types="b32 b64")
def _population(form: Form) -> Operation:
    return lambda a: np.bitwise_count(a).astype(np.uint32)


@computes("clz", types="b32 b64")
def _leading_zeros(form: Form) -> Operation:
    width = _width(form)
    return lambda a: width - _bit_length(a)


@computes("bfind", "shiftamt", INTEGERS)
def _find(form: Form) -> Operation:
    width, as_shift = _width(form), "shiftamt" in form.modifiers

    def find(a: Value) -> Value:
        length = _bit_length(bits_of(where(a < 0, ~a, a)))
        return where(length == 0, _NOT_FOUND, width - length if as_shift else length - 1)

    return find


@computes("fns", types="b32")
def _find_nth(form: Form) -> Operation:
    def find(mask: Value, base: Value, offset: Value) -> Value:
        offset = offset.view(np.int32)
        direction, left = np.sign(offset).view(np.uint32), np.maximum(bits_of(np.abs(offset)), 1)
        position, found = base, _NOT_FOUND
        for _ in range(32):
            is_set = (mask >> position & 1 != 0) & (base < 32)
            found = where(is_set & (left == 1), position, found)
            position, left = position + direction, left - is_set
        # As on a GPU, where negating this offset overflows.
        return where(offset == -(2**31), np.uint32(0), found)

    return find


@computes("brev", types="b32 b64")
def _reverse(form: Form) -> Operation:
    width = _width(form)

    def reverse(a: Value) -> Value:
        for step in range(width.bit_length() - 1):
            span = 1 << step
            lower = ((1 << width) - 1) // ((1 << span) + 1)
            a = (a & lower) << span | a >> span & lower
        return a

    return reverse


def _as_count(a: Value, count: Value) -> Value:
    """PTX allows 0 to 255. The GPU ignores the other bits only in the 32-bit forms."""
    return count & 0xFF if a.itemsize == 4 else count


def _extent(a: Value, start: Value, length: Value) -> tuple[Value, Value]:
    """Return a bit field's start and length, in the type of `a` and cut off at its top."""
    width = 8 * a.itemsize
    start = np.minimum(_as_count(a, start), width)
    return start.astype(a.dtype), np.minimum(_as_count(a, length), width - start).astype(a.dtype)


@computes("bfe", types=INTEGERS)
def _extract(form: Form) -> Operation:
    width, zero = _width(form), DTYPES[form.modifiers["T"]].type(0)

    def extract(a: Value, start: Value, length: Value) -> Value:
        first, kept = _extent(a, start, length)
        return where(_as_count(a, length) == 0, zero, a << width - first - kept >> width - kept)

    return extract


@computes("bfi", types="b32 b64")
def _insert(form: Form) -> Operation:
    ones = ~DTYPES[form.modifiers["T"]].type(0)

    def insert(field: Value, into: Value, start: Value, length: Value) -> Value:
        first, kept = _extent(into, start, length)
        mask = ~(ones << kept) << first
        return into & ~mask | field << first & mask

    return insert


@computes("prmt", "mode", "b32")
def _permute(form: Form) -> Operation:
    def permute(low: Value, high: Value, selectors: Value) -> Value:
        source, result = _concatenate(high, low), np.uint32(0)
        for position in range(4):
            selector = selectors >> 4 * position
            byte = (source >> 8 * (selector & 7)).astype(np.uint32) & 0xFF
            result = result | where(selector & 8 != 0, (byte >> 7) * 0xFF, byte) << 8 * position
        return result

    if "mode" not in form.modifiers:
        return permute
    selectors = np.array(_PERMUTATIONS[form.modifiers["mode"]], np.uint32)
    return lambda low, high, choice: permute(low, high, selectors[choice & 3])
