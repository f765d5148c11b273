"""Interval arithmetic on registers, which wrap, and have no sign until they are read."""

from collections.abc import Sequence
from functools import cache

from kaio import ir
from kaio.dsl._finish._integer_passes._steps import Interval, Operation
from kaio.ir._operands import Operand

#: Stands for the range of what is no integer, such as a predicate.
UNKNOWN = -(2**63), 2**63 - 1


@cache
def whole(bits: int, signed: bool = True) -> Interval:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def wrapped(lo: int, hi: int, bits: int) -> Interval:
    """Return the usual form of an interval, in which the lower end is a signed number."""
    if 0 <= lo <= hi < 2**31:  # as most are, and this needs no long arithmetic
        return lo, hi
    half = 1 << bits - 1
    if hi - lo >= 2 * half - 1:
        return -half, half - 1
    start = (lo + half) % (2 * half) - half
    return start, start + hi - lo


def read(interval: Interval, bits: int, signed: bool) -> Interval:
    """Return the range of a register's value as a signed or an unsigned number."""
    lo, hi = wrapped(*interval, bits)
    if signed:
        return (lo, hi) if hi < 1 << bits - 1 else whole(bits)
    if hi < 0:
        return lo + (1 << bits), hi + (1 << bits)
    return (lo, hi) if lo >= 0 and hi < 1 << bits else whole(bits, signed=False)


def operands(op: Operation, ranges: Sequence[Interval]) -> list[Interval]:
    """Return the ranges of the numbers that an operation sees in its sources."""
    return [read(each, op.bits, op.signed) for each in ranges]


def stated_ranges(op: Operation, sources: Sequence[Operand]) -> tuple[Interval, Interval]:
    """Return the ranges that the tracer gave a `floordiv` for its dividend and its divisor."""
    ends = [each.bits for each in sources[2:] if type(each) is ir.Imm]
    return wrapped(ends[0], ends[1], op.bits), wrapped(ends[2], ends[3], op.bits)


def hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def restricted(value: Interval, relation: str, other: Interval, op: Operation) -> Interval:
    """Return what is left of `value` where `value <relation> other` holds, as `op` compares."""
    (lo, hi), (least, most) = operands(op, (value, other))
    if relation == "ne" and least == most and lo < hi:
        lo, hi = lo + (lo == least), hi - (hi == least)
    # On a path that is never taken any range is true, and one at the limit does the least harm.
    if relation in ("lt", "le", "eq"):
        hi = min(hi, most - (relation == "lt"))
        lo = min(lo, hi)
    if relation in ("gt", "ge", "eq"):
        lo = max(lo, least + (relation == "gt"))
        hi = max(lo, hi)
    return wrapped(lo, hi, op.bits) if hi - lo <= value[1] - value[0] else value


def result(op: Operation, ranges: Sequence[Interval]) -> Interval:
    """Return the range of a result, before it is wrapped to its register."""
    a, b = ranges[0], ranges[min(1, len(ranges) - 1)]
    match op.name:
        case "mov":
            return a
        case "selp":
            return hull(a, b)
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "neg":
            return -a[1], -a[0]
        case "not":
            return ~a[1], ~a[0]
        case "mul.lo" | "mad.lo" | "mul.wide" | "mad.wide":
            lo, hi = _product(*(operands(op, (a, b)) if op.name.endswith("wide") else (a, b)))
            return (lo + ranges[2][0], hi + ranges[2][1]) if len(ranges) == 3 else (lo, hi)
        case "shl":
            least, most = _counts(b, op.bits)
            return _product(a, (1 << least, 1 << most))
        case "shr":
            ends = [x >> by for x in read(a, op.bits, op.signed) for by in _counts(b, op.bits)]
            return min(ends), max(ends)
        case "cvt":
            return a if op.result[1:] == "32" else read(a, op.bits, op.signed)
        case "and" | "or" | "xor":
            return _bitwise(op.name, a, b, op.bits)
        case "position":
            return 0, max(read(b, 32, signed=True)[1] - 1, 0)
    a, b = operands(op, (a, b))
    match op.name:
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "abs":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        # Division by zero is an error, so what it gives does not count.
        case "floordiv" if b[0] >= 0:
            ends = [x // max(y, 1) for x in a for y in b]
            return min(ends), max(ends)
        case "floordiv":
            return -max(-a[0], a[1]), max(-a[0], a[1])
    most = min(b[1] - 1, a[1]) if a[0] >= 0 else b[1] - 1
    return min(b[0] + 1, 0), max(most, 0)


def _product(a: Interval, b: Interval) -> Interval:
    ends = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(ends), max(ends)


def _counts(count: Interval, bits: int) -> Interval:
    lo, hi = read(count, 32, signed=False)
    return min(lo, bits), min(hi, bits)


def _bitwise(name: str, a: Interval, b: Interval, bits: int) -> Interval:
    if name == "and" and (masks := [hi for lo, hi in (a, b) if lo >= 0]):
        return 0, min(masks)
    length = max(max(~lo, hi) for lo, hi in (a, b)).bit_length()
    return 0 if a[0] >= 0 and b[0] >= 0 else -(1 << length), (1 << length) - 1
