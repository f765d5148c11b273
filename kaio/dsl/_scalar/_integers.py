"""Integer and boolean operations on operands of one type, with their folding.

Each result carries the interval that it lies in. That removes wraps and sign fix-ups, and lets
64-bit arithmetic on small numbers run in 32 bits.
"""

import operator

from kaio._types._dtypes import ScalarType, boolean, f64, i32, i64, u32, u64
from kaio.dsl._core._origins import Add, Inverted, Maximum, Minimum, Multiply, Subtract, Widened
from kaio.dsl._core._value import Origin, Value, compute, constant, ptx_type, register_type
from kaio.dsl._core._weak import TYPED
from kaio.dsl._scalar._signs import implied, joined

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def fits(lo: int, hi: int, dtype: ScalarType) -> bool:
    return dtype.min <= lo and hi <= dtype.max


def bounded(value: Value, lo: int, hi: int, zeros: int = 0) -> Value:
    """Record what is known about a value that has just been computed, wherever it is used."""
    if not value.is_constant:
        value.lo, value.hi = max(value.lo, lo), min(value.hi, hi)
        value.zeros = max(value.zeros, min(zeros, 64))
    return value


def _wrapped(raw: Value, dtype: ScalarType, lo: int, hi: int, zeros: int) -> Value:
    """Finish a result whose unbounded value lies within lo and hi."""
    if fits(lo, hi, dtype):
        return bounded(raw, lo, hi, zeros)
    if dtype.bits < 32:
        sign = ptx_type(dtype)[0]
        raw = compute(dtype, f"cvt.{sign}32.{sign}{dtype.bits}", raw)
    return bounded(raw, dtype.min, dtype.max, zeros)


def narrow(value: Value) -> Value | None:
    """Return the same number as an i32, if that costs nothing."""
    if not fits(value.lo, value.hi, i32):
        return None
    if value.is_constant or value.dtype.bits <= 32:
        return resize(value, i32)
    return value.origin.a if type(value.origin) is Widened else None


def narrow_pair(a: Value, b: Value) -> tuple[Value, Value] | None:
    if a.dtype.bits == 64 and (x := narrow(a)) is not None and (y := narrow(b)) is not None:
        return x, y
    return None


def resize(value: Value, dtype: ScalarType) -> Value:
    """Convert an integer or boolean to an integer type, wrapping."""
    source = value.dtype
    if source is dtype:
        return value
    if value.is_constant:
        return constant(value.const, dtype)
    if source is boolean:
        return resize(bounded(compute(i32, "selp.b32", 1, 0, value), 0, 1), dtype)
    facts = value.lo, value.hi, value.zeros
    if dtype.bits == 64 and source.bits < 64:
        small = narrow(value)
        inner = value if small is None else small
        sign = ptx_type(inner.dtype)[0] if inner.lo < 0 else "u"
        wide = _wrapped(compute(dtype, f"cvt.{sign}64.{sign}32", inner), dtype, *facts)
        if fits(value.lo, value.hi, dtype):
            wide = wide.but(origin=Widened(inner, inner), wraps=inner.wraps)
        return wide
    if dtype.bits < 64 and source.bits == 64:
        small = narrow(value)
        if small is not None:
            return resize(small, dtype)
        return _wrapped(compute(dtype, "cvt.u32.u64", value), dtype, *facts)
    if fits(value.lo, value.hi, dtype):
        return value.but(dtype=dtype, weak=TYPED)
    return _wrapped(Value(dtype, value.register, value.block), dtype, *facts)


def _made_by(result: Value, origin: Origin, lo: int, hi: int) -> Value:
    may_wrap = result.dtype.bits < 64 and not fits(lo, hi, result.dtype)
    # A copy, because the same register may have been reached by arithmetic with another history.
    return result.but(origin=origin, wraps=may_wrap or origin.a.wraps or origin.b.wraps)


def add(a: Value, b: Value) -> Value:
    if a.is_constant:
        a, b = b, a
    if a.is_constant:
        return constant(a.const + b.const, a.dtype)
    if b.const == 0:
        return a
    lo, hi = a.lo + b.lo, a.hi + b.hi
    if fits(lo, hi, i32) and (small := narrow_pair(a, b)):
        return resize(add(*small), a.dtype)
    raw = compute(a.dtype, f"add.{ptx_type(a.dtype)}", a, b)
    return _made_by(_wrapped(raw, a.dtype, lo, hi, min(a.zeros, b.zeros)), Add(a, b), lo, hi)


def sub(a: Value, b: Value) -> Value:
    if a.is_constant and b.is_constant:
        return constant(a.const - b.const, a.dtype)
    if b.const == 0:
        return a
    lo, hi = a.lo - b.hi, a.hi - b.lo
    if fits(lo, hi, i32) and (small := narrow_pair(a, b)):
        return resize(sub(*small), a.dtype)
    raw = compute(a.dtype, f"sub.{ptx_type(a.dtype)}", a, b)
    return _made_by(_wrapped(raw, a.dtype, lo, hi, min(a.zeros, b.zeros)), Subtract(a, b), lo, hi)


def mul(a: Value, b: Value) -> Value:
    if a.is_constant:
        a, b = b, a
    if a.is_constant:
        return constant(a.const * b.const, a.dtype)
    if b.const in (0, 1):
        return a if b.const else b
    corners = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    lo, hi = min(corners), max(corners)
    small = narrow_pair(a, b)
    if small and fits(lo, hi, i32):
        return resize(mul(*small), a.dtype)
    if small:
        raw = compute(a.dtype, "mul.wide.s32", *small)
    elif a.dtype.bits == 64 and b.const == 1 << b.zeros:  # ptxas keeps this as a multiplication
        raw = compute(a.dtype, "shl.b64", a, b.zeros)
    else:
        raw = compute(a.dtype, f"mul.lo.{ptx_type(a.dtype)}", a, b)
    return _made_by(_wrapped(raw, a.dtype, lo, hi, a.zeros + b.zeros), Multiply(a, b), lo, hi)


def absolute(a: Value) -> Value:
    if a.lo >= 0:
        return a
    if a.is_constant:
        return constant(-a.const, a.dtype)
    raw = compute(a.dtype, f"abs.{ptx_type(a.dtype)}", a)
    return _wrapped(raw, a.dtype, 0, max(-a.lo, a.hi), a.zeros)


def invert(a: Value) -> Value:
    if a.dtype is boolean:
        if a.is_constant:
            return constant(not a.const, boolean)
        if a.origin:
            return a.origin.a
        return compute(boolean, "not.pred", a).but(origin=Inverted(a, a), implies=a.implies[::-1])
    return bitwise("xor", a, constant(-1, a.dtype))


def bitwise(op: str, a: Value, b: Value) -> Value:
    """`op` is "and", "or" or "xor"."""
    dtype = a.dtype
    if a.is_constant:
        a, b = b, a
    if a.is_constant:
        return constant(getattr(operator, f"__{op}__")(a.const, b.const), dtype)
    if b.const == 0:
        return b if op == "and" else a
    if b.const == dtype.cast(-1) and (op != "xor" or dtype is boolean):
        return a if op == "and" else b if op == "or" else invert(a)
    if dtype is boolean:
        if_false, if_true = map(joined, a.implies, b.implies)
        implies = if_false if op == "or" else (), if_true if op == "and" else ()
        return compute(boolean, f"{op}.pred", a, b).but(implies=implies)
    if small := narrow_pair(a, b):
        return resize(bitwise(op, *small), dtype)
    masks = [value.hi for value in (a, b) if value.lo >= 0]
    if op == "and" and dtype.bits == 64 and masks and min(masks) <= i32.max:
        return resize(bitwise(op, resize(a, i32), resize(b, i32)), dtype)
    raw = compute(dtype, f"{op}.{register_type(dtype)}", a, b)
    if op == "and":
        lo, hi = (0, min(masks)) if masks else (dtype.min, dtype.max)
        return bounded(raw, lo, hi, max(a.zeros, b.zeros))
    lo, hi = (0, (1 << max(masks).bit_length()) - 1) if len(masks) == 2 else (dtype.min, dtype.max)
    return bounded(raw, lo, hi, min(a.zeros, b.zeros))


def _shift_count(count: Value) -> Value:
    """Return the count as PTX takes it. Like NumPy, PTX shifts all out for one too large."""
    if count.dtype.bits == 64 and not fits(count.lo, count.hi, i32):
        wide = resize(count, u64)
        count = select(compare("lt", wide, constant(64, u64)), wide, constant(64, u64))
    return resize(count, u32)


def shift_left(a: Value, count: Value) -> Value:
    dtype, count = a.dtype, _shift_count(count)
    if count.lo >= dtype.bits or a.const == 0:
        return constant(0, dtype)
    if count.is_constant and (a.is_constant or count.const == 0):
        return a if count.const == 0 else constant(a.const << count.const, dtype)
    most = min(count.hi, 64)
    lo, hi = min(a.lo << most, 0), max(a.hi << most, 0)
    if dtype.bits == 64 and fits(lo, hi, i32) and (small := narrow(a)) is not None:
        return resize(shift_left(small, count), dtype)
    raw = compute(dtype, f"shl.{register_type(dtype)}", a, count)
    return _wrapped(raw, dtype, lo, hi, a.zeros + count.lo)


def shift_right(a: Value, count: Value) -> Value:
    dtype, count = a.dtype, _shift_count(count)
    if count.is_constant and (a.is_constant or count.const == 0):
        return a if count.const == 0 else constant(a.const >> min(count.const, 64), dtype)
    if dtype.bits == 64 and (small := narrow(a)) is not None:
        return resize(shift_right(small, count), dtype)
    ends = [end >> min(by, 64) for end in (a.lo, a.hi) for by in (count.lo, count.hi)]
    raw = compute(dtype, f"shr.{ptx_type(dtype)}", a, count)
    return bounded(raw, min(ends), max(ends), max(a.zeros - count.hi, 0))


def decide(op: str, a: tuple[int, int], b: tuple[int, int]) -> bool | None:
    """Compare two intervals. None means that it depends."""
    if op in ("eq", "ne"):
        equal = (
            False if a[1] < b[0] or b[1] < a[0] else True if a[0] == a[1] == b[0] == b[1] else None
        )
        return equal if equal is None else equal == (op == "eq")
    test = getattr(operator, op)
    first, second = test(a[0], b[1]), test(a[1], b[0])
    return first if first == second else None


def compare(op: str, a: Value, b: Value) -> Value:
    """Compare exactly, whatever the two types."""
    known = decide(op, (a.lo, a.hi), (b.lo, b.hi))
    if known is not None:
        return constant(known, boolean)
    lo, hi = min(a.lo, b.lo), max(a.hi, b.hi)
    cheap = all(v.is_constant or v.dtype.bits <= 32 or narrow(v) is not None for v in (a, b))
    for dtype in (i32, u32, i64, u64)[0 if cheap else 2 :]:
        if fits(lo, hi, dtype):
            operands = resize(a, dtype), resize(b, dtype)
            holds = compute(boolean, f"setp.{op}.{ptx_type(dtype)}", *operands)
            return holds.but(implies=implied(op, a, b))
    signed = a if a.lo < 0 else b
    if_negative = getattr(operator, op)(*((-1, 0) if signed is a else (0, -1)))
    negative = compare("lt", signed, constant(0, i32))
    unsigned = compare(op, resize(a, u64), resize(b, u64))
    return select(negative, constant(if_negative, boolean), unsigned)


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a if condition else b`, for operands of any one type, without a branch."""
    if condition.is_constant or a is b:
        return a if condition.const else b
    if a.dtype is boolean:
        if a.const is True or b.const is True:
            which, other = (condition, b) if a.const is True else (invert(condition), a)
            return bitwise("or", which, other)
        return bitwise("or", bitwise("and", condition, a), bitwise("and", invert(condition), b))
    if condition.origin:
        condition, a, b = condition.origin.a, b, a
    if a.dtype.is_integer and (small := narrow_pair(a, b)):
        return resize(select(condition, *small), a.dtype)
    chosen = compute(a.dtype, f"selp.{register_type(a.dtype)}", a, b, condition)
    if a.dtype.is_integer:
        return bounded(chosen, min(a.lo, b.lo), max(a.hi, b.hi), min(a.zeros, b.zeros))
    if a.dtype is f64 and all(v.is_constant or v.choice for v in (a, b)):
        chosen.choice = condition, a, b
    return chosen


def extremum(op: str, a: Value, b: Value) -> Value:
    """`op` is "min" or "max"."""
    a_is_less = decide("le", (a.lo, a.hi), (b.lo, b.hi))
    if a_is_less is not None:
        return a if a_is_less == (op == "min") else b
    if small := narrow_pair(a, b):
        return resize(extremum(op, *small), a.dtype)
    pick = min if op == "min" else max
    raw = compute(a.dtype, f"{op}.{ptx_type(a.dtype)}", a, b)
    bounded(raw, pick(a.lo, b.lo), pick(a.hi, b.hi), min(a.zeros, b.zeros))
    return raw.but(origin=Minimum(a, b) if op == "min" else Maximum(a, b))
