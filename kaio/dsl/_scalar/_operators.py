"""Python's operators on scalars: promotes the operands, then picks the instructions."""

import operator
from typing import Any

from kaio._types._dtypes import ScalarType, boolean, f32, f64, i32, i64, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant, semantics
from kaio.dsl._core._weak import PYTHON, WIDE, CountedInt, after_operator, counted_from
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar import _python_ints as python_ints
from kaio.dsl._scalar._comparisons import compare_numbers
from kaio.dsl._scalar._division import divide
from kaio.dsl._scalar._float_operators import float_arithmetic, is_rounded_by_f32
from kaio.dsl._scalar._overflow import check_overflow, convert, may_have_overflowed, with_estimate
from kaio.dsl._scalar._power import exact_power, has_fraction, power
from kaio.dsl._scalar._promote import (
    SYMBOLS,
    Number,
    Promoted,
    as_python_floats,
    computable,
    derived_from,
    interval,
    is_boolean,
    is_float,
    number,
    promote_all,
    typed,
    weakness,
    with_weakness,
)

_INTEGER = {"add": integers.add, "sub": integers.sub, "mul": integers.mul}
_INTEGER |= {"lshift": integers.shift_left, "rshift": integers.shift_right}  # type: ignore[dict-item]
#: The operators whose result can be larger than the type of their operands.
_GROWING = ("add", "sub", "mul", "pow", "lshift", "neg")
_GROWING_IF_SIGNED = (*_GROWING, "abs", "floordiv")


def operate(op: str, a: Any, b: Any) -> Value:
    """Apply a binary operator or a comparison, named as in the `operator` module."""
    if type(a) is Value and not a.weak and (quick := _of_one_type(op, a, b)) is not None:
        return quick
    if op in integers.COMPARISONS:
        return with_weakness(compare_numbers(op, a, b), number(a), number(b))
    a, b = number(a), number(b)
    if is_float(a) or is_float(b) or op == "truediv" or (op == "pow" and has_fraction(a, b)):
        return float_arithmetic(op, a, b)
    if op == "matmul":
        raise Refusal("@ is not defined for integers")
    are_typed = type(a) is type(b) is Value and not (a.weak or b.weak)
    if op == "mod" and are_typed and typed(a).dtype is u64 and typed(b).dtype.is_signed:
        # No type holds both, but the divisor's holds the result.
        return convert(python_ints.arithmetic(op, typed(a), typed(b)), typed(b).dtype)
    promoted = _integer_type(op, a, b)
    if promoted.dtype is boolean:
        if op not in ("and", "or", "xor", "mul"):
            raise Refusal(
                f"{SYMBOLS[op]} on two booleans means one thing in Python and another in NumPy\n"
                "Count with int(a) + int(b), or .astype for arrays, or combine with &, | and ^."
            )
        combined = integers.bitwise("and" if op == "mul" else op, typed(a), typed(b))
        return promoted.finish(combined)
    if op == "pow":
        if promoted.weak:
            return exact_power(a, b, promoted.weak)
        return power(typed(a, promoted.dtype), b)
    if promoted.weak:
        weak = after_operator(op, promoted.weak, b)
        if op == "mod" and not isinstance(b, Value) and b == 2**64:
            op, b = "and", b - 1
        x, y = (_python_integer(each, op) for each in (a, b))
        result = python_ints.as_python_int(python_ints.arithmetic(op, x, y), weak)
        return with_estimate(result, op, x, y)
    if op in ("floordiv", "mod", "rshift"):
        check_overflow(a, b)
    if op in ("lshift", "rshift") and promoted.dtype is u64 and not weakness(a):
        return _INTEGER[op](typed(a, u64), typed(b))
    x, y = typed(a, promoted.dtype), typed(b, promoted.dtype)
    if op in ("floordiv", "mod", "rshift", "lshift") and not all(
        integers.fits(*interval(each), promoted.dtype) for each in (a, b)
    ):
        # For these, unlike a sum, wrapping a Python integer first would change the low bits too.
        return convert(python_ints.arithmetic(op, typed(a), typed(b)), promoted.dtype)
    if op in ("floordiv", "mod"):
        return divide(x, y)[op == "mod"]
    return _INTEGER[op](x, y) if op in _INTEGER else integers.bitwise(op, x, y)


def _of_one_type(op: str, a: Value, b: Any) -> Value | None:
    """Do the commonest arithmetic, which needs no promotion, without looking for one."""
    dtype = a.dtype
    is_signed = dtype is i32 or dtype is i64
    if is_signed and type(b) is int and dtype.min <= b <= dtype.max:
        b = constant(b, dtype)
    if type(b) is not Value or b.dtype is not dtype or b.weak:
        return None
    if dtype is f32 and op in ("add", "sub", "mul"):
        return floats.arithmetic(op, a, b)
    if is_signed and op in ("floordiv", "mod"):
        return divide(a, b)[op == "mod"]
    if is_signed and op in ("and", "or", "xor"):
        return integers.bitwise(op, a, b)
    return _INTEGER[op](a, b) if is_signed and op in _INTEGER else None


def _python_integer(item: Number, op: str) -> Value:
    """Type an integer. A constant may be past 64 bits too, where only the low ones count."""
    is_too_long = not isinstance(item, Value) and not i64.min <= item <= u64.max
    if not is_too_long or op not in ("add", "sub", "mul", "and", "or", "xor"):
        return typed(item)
    assert not isinstance(item, Value)
    low = constant(item, i64 if item < 0 else u64)
    return low.but(weak=PYTHON, estimate=constant(item, f64))


def _grows(op: str, dtype: ScalarType) -> bool:
    """Whether an operator on this narrow type gives an exact Python integer, and does not wrap."""
    is_narrow = dtype.is_integer and dtype.bits < 32 and not builder().options.numpy_types
    return is_narrow and op in (_GROWING_IF_SIGNED if dtype.is_signed else _GROWING)


def _integer_type(op: str, a: Number, b: Number) -> Promoted:
    own = [each.dtype for each in (a, b) if isinstance(each, Value) and not each.weak]
    is_shift = op in ("lshift", "rshift") and not weakness(a) and own[0] is not boolean
    is_wide = (weakness(a) | weakness(b)) & WIDE and not builder().options.numpy_types
    if own == [u32] and not is_wide:  # u32 arithmetic wraps, as hash functions expect
        return Promoted(u32)
    if own == [i64] and any(type(each) is int and each > i64.max for each in (a, b)):
        return Promoted(u64, derived_from(a, b))  # such a constant is a mask or a multiplier
    keeps_left = is_shift and (weakness(b) or own[0] is u64)
    promoted = Promoted(own[0]) if keeps_left else promote_all((a, b))
    if promoted == (boolean, PYTHON) and op not in ("and", "or", "xor"):
        return Promoted(i64, PYTHON)
    numeric = [dtype for dtype in own if dtype is not boolean]
    is_narrow = bool(numeric) and all(dtype.bits < 32 for dtype in numeric)
    grows = is_narrow and any(_grows(op, dtype) for dtype in numeric)
    return Promoted(i64, derived_from(a, b)) if grows else promoted


def divide_with_remainder(a: Number, b: Number) -> tuple[Value, Value]:
    """Python's `divmod`."""
    if not is_float(a) and not is_float(b):
        a = typed(a, i64) if is_boolean(a) and is_boolean(b) else a
        return operate("floordiv", a, b), operate("mod", a, b)
    promoted = promote_all((a, b))
    dtype = computable(promoted.dtype)
    quotient, rest = semantics().float_divmod(typed(a, dtype), typed(b, dtype))
    return promoted.finish(quotient), promoted.finish(rest)


def operate_unary(op: str, a: Value) -> Value:
    """`op` is "neg", "pos", "invert" or "abs"."""
    dtype = computable(a.dtype)
    if dtype is boolean and (op == "invert" if a.weak else op in ("neg", "pos")):
        raise Refusal(
            "this operator on a boolean means one thing in Python and another in NumPy\n"
            "Write `not x`, or convert with int(x)."
        )
    if dtype.is_float:
        if op == "invert":
            raise Refusal(f"~ is not defined for {dtype}")
        changed = a if op == "pos" else floats.negate(a) if op == "neg" else floats.absolute(a)
        return Promoted(dtype, a.weak).finish(changed)
    if may_have_overflowed(a) and op in ("neg", "invert"):
        return operate("sub", -(op == "invert"), a)
    if a.weak or _grows(op, dtype):
        check_overflow(a)
        return python_ints.as_python_int(python_ints.unary(op, a), a.weak or derived_from(a))
    if op == "neg":
        return integers.sub(constant(0, dtype), a)
    return a if op == "pos" else integers.invert(a) if op == "invert" else integers.absolute(a)


def select(condition: Any, a: Any, b: Any) -> Value:
    """`a if condition else b` for scalars, with both sides evaluated and no branch."""
    a, b = number(a), number(b)
    promoted = promote_all((a, b))
    sides = typed(a, promoted.dtype), typed(b, promoted.dtype)
    return promoted.finish(integers.select(typed(condition, boolean), *sides))


def extremum(op: str, first: Any, second: Any) -> Any:
    """Python's `min` or `max` of two scalars: the first, unless the second compares beyond it."""
    first, second = number(first), number(second)
    beyond = "lt" if op == "min" else "gt"
    if not isinstance(first, Value) and not isinstance(second, Value):
        chosen = second if getattr(operator, beyond)(second, first) else first
        is_counted = CountedInt in (type(first), type(second))
        return counted_from(chosen, first, second) if is_counted else chosen
    if is_rounded_by_f32(first, second) or is_rounded_by_f32(second, first):
        first, second = as_python_floats(first, second)  # a minimum often starts as math.inf
    check_overflow(first, second)
    promoted = promote_all((first, second))
    if not promoted.dtype.is_integer:
        return select(operate(beyond, second, first), second, first)
    if all(integers.fits(*interval(each), promoted.dtype) for each in (first, second)):
        pair = typed(first, promoted.dtype), typed(second, promoted.dtype)
        return promoted.finish(integers.extremum(op, *pair))
    # One may be negative and the other may need the sign bit, so only the result fits a type.
    pick = min if op == "min" else max
    lo, hi = map(pick, interval(first), interval(second))
    dtype = python_ints.holding_type(lo, hi) if promoted.weak else promoted.dtype
    sides = conversion(second, dtype), conversion(first, dtype)
    return promoted.finish(integers.select(operate(beyond, second, first), *sides))


def conversion(item: Any, dtype: ScalarType) -> Value:
    """What `f32(item)` and its like mean in a kernel."""
    item = number(item)
    if not isinstance(item, Value):
        return constant(item, dtype)
    if item.wraps:  # an explicit conversion means that any overflow so far was intended
        item = item.but(origin=None, wraps=False)
    return convert(item, dtype)


def size(item: Number) -> Number:
    """Normalise a size: a Python integer if it is a constant, and otherwise an i64."""
    if not isinstance(item, Value):
        return int(item)
    return int(item.const) if item.is_constant else conversion(item, i64)
