"""Arithmetic on Python's own integers at run time, which is exact up to 64 bits.

The dtype of such an integer says only how it is held: in the first of i32, i64 and u64 that its
interval fits. Past 64 bits the low ones stay right, so a hash that masks them still works.
"""

from kaio._types._dtypes import ScalarType, i32, i64, u64
from kaio.dsl._core._value import Value, constant
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._division import divide

#: Adding a term up to this size is assumed not to overflow i64, so that counters stay signed.
_LARGEST_STEP = 2**32


def holding_type(lo: int, hi: int) -> ScalarType:
    """Return the type of register for a Python integer from this interval."""
    if integers.fits(lo, hi, i32):
        return i32
    return u64 if lo >= 0 and hi > i64.max else i64


def as_python_int(value: Value, weak: int) -> Value:
    """Return an integer or a boolean as one of Python's own integers."""
    value = integers.resize(value, holding_type(value.lo, value.hi))
    return value if value.weak == weak else value.but(weak=weak)


def _interval(op: str, a: Value, b: Value) -> tuple[int, int]:
    if op == "mul":
        ends = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
        return min(ends), max(ends)
    if op == "lshift":
        ends = [x << min(max(by, 0), 64) for x in (a.lo, a.hi) for by in (b.lo, b.hi)]
        return min(ends), max(ends)
    lo, hi = (a.lo + b.lo, a.hi + b.hi) if op == "add" else (a.lo - b.hi, a.hi - b.lo)
    is_step = min(max(-v.lo, v.hi) for v in (a, b)) <= _LARGEST_STEP
    if is_step and max(a.hi, b.hi) <= i64.max and (a.reg or b.reg):
        return max(lo, i64.min), min(hi, i64.max)
    return lo, hi


def may_overflow(op: str, a: Value, b: Value) -> bool:
    if op not in ("add", "sub", "mul", "lshift"):
        return False
    lo, hi = _interval(op, a, b)
    return not integers.fits(lo, hi, holding_type(lo, hi))


def arithmetic(op: str, a: Value, b: Value) -> Value:
    """Apply an operator other than `/` and `**` to integers or booleans of any types."""
    if op in ("floordiv", "mod"):
        return divided(a, b)[op == "mod"]
    if op == "rshift":
        return integers.shift_right(integers.resize(a, holding_type(a.lo, a.hi)), b)
    if op in ("and", "or", "xor"):
        lo, hi = min(a.lo, b.lo), max(a.hi, b.hi)
        dtype = u64 if op == "and" and hi > i64.max else holding_type(lo, hi)
        return integers.bitwise(op, integers.resize(a, dtype), integers.resize(b, dtype))
    lo, hi = _interval(op, a, b)
    dtype = holding_type(lo, hi)
    if dtype is i32 and not integers.fits(min(a.lo, b.lo), max(a.hi, b.hi), i32):
        dtype = i64
    x = integers.resize(a, dtype)
    if op == "lshift":
        result = integers.shift_left(x, b)
    else:
        result = getattr(integers, op)(x, integers.resize(b, dtype))
    return integers.bounded(result.but(), lo, hi) if integers.fits(lo, hi, dtype) else result


def divided(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`, for integers of any types."""
    lo, hi = min(a.lo, b.lo), max(a.hi, b.hi)
    if lo < 0 and hi > i64.max:
        return _by_magnitudes(a, b)
    dtype = holding_type(lo, max(hi, -a.lo) if b.lo < 0 and a.lo > i64.min else hi)
    return divide(integers.resize(a, dtype), integers.resize(b, dtype))


def _by_magnitudes(a: Value, b: Value) -> tuple[Value, Value]:
    """Divide where one side may be negative and the other may need the sign bit."""
    zero = constant(0, u64)

    def negated_if(condition: Value, value: Value) -> Value:
        return integers.select(condition, integers.sub(zero, value), value)

    below = [integers.compare("lt", v, zero) for v in (a, b)]
    top, bottom = map(negated_if, below, (integers.resize(v, u64) for v in (a, b)))
    quotient, rest = divide(top, bottom)
    opposite = integers.bitwise("xor", *below)
    rounds_down = integers.bitwise("and", opposite, integers.compare("ne", rest, zero))
    quotient = negated_if(opposite, integers.add(quotient, integers.resize(rounds_down, u64)))
    rest = negated_if(below[1], integers.select(rounds_down, integers.sub(bottom, rest), rest))
    return integers.resize(quotient, i64), integers.resize(rest, i64 if b.lo < 0 else u64)


def unary(op: str, a: Value) -> Value:
    """`op` is "neg", "pos", "invert" or "abs"."""
    if op in ("neg", "invert"):
        return arithmetic("sub", constant(-(op == "invert"), i32), a)
    if op == "pos" or a.lo >= 0:
        return a
    dtype = holding_type(a.lo, max(-a.lo, a.hi))
    magnitude = integers.absolute(integers.resize(a, dtype))
    return magnitude if dtype is i32 else integers.bounded(magnitude.but(), 0, i64.max)
