"""Proves that an index is not negative, so that no code is needed to count it from the end.

Intervals know nothing of the path. The comparisons that led here are therefore kept as well, each
as a sum of multiples of registers that is at least zero. Like the rest of indexing, this takes an
index's own arithmetic not to overflow.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from kaio.dsl._core._origins import (
    Add,
    Maximum,
    Minimum,
    Multiply,
    Quotient,
    Remainder,
    Subtract,
    Widened,
)
from kaio.dsl._core._value import Value

#: How many operations back to look, and how many of the latest comparisons to keep.
_LOOK_BACK = 8
_MOST_FACTS = 24


class _Sum:
    """A linear expression: a constant plus multiples of opaque values."""

    def __init__(self, constant: int = 0) -> None:
        self.constant = constant
        self.terms: dict[Any, tuple[Value, int]] = {}

    def add(self, value: Value, factor: int, through_wraps: bool, depth: int = _LOOK_BACK) -> None:
        op, (a, b) = type(value.origin), value.origin or (value, value)
        looks_inside = depth > 0 and (through_wraps or not value.wraps or op is Widened)
        if value.is_constant:
            self.constant += factor * value.lo
        elif looks_inside and op in (Add, Subtract, Widened):
            self.add(a, factor, through_wraps, depth - 1)
            if op is not Widened:
                self.add(b, factor if op is Add else -factor, through_wraps, depth - 1)
        elif looks_inside and op is Multiply and b.is_constant:
            self.add(a, factor * b.lo, through_wraps, depth - 1)
        else:
            # One register can be read as signed and as unsigned, which are different numbers.
            key = value.reg, value.dtype.is_signed
            self.terms[key] = value, self.terms.get(key, (value, 0))[1] + factor

    def least(self, minus: "_Sum | None" = None) -> int:
        """The lowest value that the sum can have, after subtracting another."""
        terms, lowest = dict(self.terms), self.constant
        if minus is not None:
            lowest -= minus.constant
            for key, (value, factor) in minus.terms.items():
                terms[key] = value, terms.get(key, (value, 0))[1] - factor
        for value, factor in terms.values():
            lo = max(value.lo, 0) if value.non_negative else value.lo
            lowest += factor * (lo if factor > 0 else value.hi)
        return lowest


class Fact:
    """`larger >= smaller + gap`."""

    def __init__(self, larger: Value, smaller: Value, gap: int = 0) -> None:
        self._larger, self._smaller, self._gap = larger, smaller, gap

    @cached_property
    def slack(self) -> _Sum:
        total = _Sum(-self._gap)
        total.add(self._larger, 1, through_wraps=False)
        total.add(self._smaller, -1, through_wraps=False)
        return total


Facts = tuple[Fact, ...]


def implied(op: str, a: Value, b: Value) -> tuple[Facts, Facts]:
    """What is known where a comparison of integers is false, and where it is true."""
    if op in ("gt", "ge"):
        op, a, b = "l" + op[1], b, a
    if op in ("lt", "le"):
        return (Fact(a, b, op == "le"),), (Fact(b, a, op == "lt"),)
    equal = Fact(a, b), Fact(b, a)
    unequal = tuple(Fact(x, y, 1) for x, y in ((a, b), (b, a)) if x.lo >= y.hi)
    return (unequal, equal) if op == "eq" else (equal, unequal)


def joined(earlier: Facts, later: Facts) -> Facts:
    return (*earlier, *later)[-_MOST_FACTS:]


def never_negative(value: Value, facts: Sequence[Fact], depth: int = _LOOK_BACK // 2) -> bool:
    if value.lo >= 0 or value.non_negative:
        return True
    for through_wraps in (True, False) if value.wraps else (True,):
        total = _Sum()
        total.add(value, 1, through_wraps)
        related = (f.slack for f in facts if not total.terms.keys().isdisjoint(f.slack.terms))
        if total.least() >= 0 or any(total.least(slack) >= 0 for slack in related):
            return True
    if value.origin is None or not depth:
        return False
    op, (a, b) = type(value.origin), value.origin
    if op in (Widened, Remainder):
        return never_negative(b, facts, depth - (op is Remainder))
    if op is Maximum and min(a.hi, b.hi) < 0:  # such a clamp is there to catch an overflow
        return False
    signs = (never_negative(each, facts, depth - 1) for each in (a, b))
    return any(signs) if op is Maximum else op in (Add, Multiply, Minimum, Quotient) and all(signs)


def stays_non_negative(value: Value, facts: Sequence[Fact]) -> bool:
    """Like `never_negative`, for a loop-carried value. It skips products, as hashes wrap."""
    total = _Sum()
    total.add(value, 1, through_wraps=True)
    is_scaled = any(factor > 1 and term.lo < 0 for term, factor in total.terms.values())
    return not is_scaled and never_negative(value, facts, depth=0)
