"""Sums, minima and maxima across threads: the type that they are computed in, and their result.

Floats are compared as integers of the same order. That gives every target the same rule for NaN
and zeros, and lets sm_80 reduce a warp in one instruction.
"""

import math
from typing import NamedTuple

from kaio._types._dtypes import ScalarType, boolean, f32, f64, i32, i64
from kaio.dsl._core._value import Value, constant
from kaio.dsl._core._weak import TYPED
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import computable, derived_from
from kaio.dsl._scalar._python_ints import holding_type

MAX_THREADS = 1024


class Reduction(NamedTuple):
    #: "add", "min" or "max".
    op: str
    #: The type of the values given, and their weakness if they are Python's own integers.
    dtype: ScalarType
    weak: int = TYPED

    @classmethod
    def of(cls, op: str, value: Value, threads: int = MAX_THREADS) -> "Reduction":
        """A sum of i32s is one of Python's integers, as `sum` of them is, and so never wraps."""
        is_exact = value.weak or (op == "add" and value.dtype is i32)
        if not (is_exact and value.dtype.is_integer):
            return cls(op, value.dtype)
        terms = threads if op == "add" else 1
        # The threads' values differ, so the result is a run-time value even for a literal.
        return cls(op, holding_type(value.lo * terms, value.hi * terms), derived_from(value))

    def term(self, value: Value) -> Value:
        """Return a value as it is combined, in 32 or 64 bits."""
        value = convert(value, self.dtype)
        if computable(self.dtype).bits < 32:
            value = convert(value, f32 if self.dtype.is_float else i32)
        if self.op == "add" or not self.dtype.is_float:
            return value
        key = _flip_negative(bitcast(value, i64 if self.dtype is f64 else i32))
        nan = key.dtype.max if self.op == "max" else key.dtype.min
        return integers.select(value == value, key, constant(nan, key.dtype))

    def combine(self, a: Value, b: Value) -> Value:
        return a + b if self.op == "add" else integers.extremum(self.op, a, b)

    def neutral(self, dtype: ScalarType) -> Value:
        """The term of this type that changes no other."""
        if self.op == "add":
            return constant(-0.0, dtype)
        return constant(dtype.min if self.op == "max" else dtype.max, dtype)

    def result(self, term: Value) -> Value:
        # A sum may wrap, so indexing must not report that as an overflow.
        term = term.but(origin=None, wraps=False, weak=self.weak)
        if not self.dtype.is_float:
            return term if self.op == "add" or self.weak else convert(term, self.dtype)
        if self.op != "add":
            term = bitcast(_flip_negative(term), f64 if self.dtype is f64 else f32)
        elif self.dtype is f64:  # which of two NaNs an f64 sum keeps depends on their order
            term = integers.select(term == term, term, constant(math.nan, f64))
        return convert(term, self.dtype)


def _flip_negative(bits: Value) -> Value:
    """Map a float's bits to an integer of the same order, or back."""
    return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.max)


def extreme(op: str, first: Value, second: Value) -> Value:
    """The "min" or "max" of two values of one type. NaN wins, and -0.0 is less than 0.0."""
    if first.dtype is boolean:
        return integers.bitwise("and" if op == "min" else "or", first, second)
    if first.dtype.is_integer:
        return integers.extremum(op, first, second)
    a, b = map(Reduction(op, first.dtype).term, (first, second))
    return integers.select(b < a if op == "min" else b > a, second, first)
