"""Type promotion: the type that an operation works in, for typed and weakly typed numbers."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, boolean, f32, f64, i32, i64, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._core._weak import (
    COUNTED,
    DERIVED,
    FLOAT64,
    PYTHON,
    TYPED,
    WIDE,
    CountedInt,
    weakness_of_constant,
)
from kaio.dsl._scalar._casts import SIGNED_OF_BITS
from kaio.dsl._scalar._integers import fits
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._python_ints import as_python_int, holding_type

#: A traced scalar, or a Python number that has no dtype yet.
Number = Value | int | float

SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "lshift": "<<",
    "rshift": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "matmul": "@",
}


def number(item: Any) -> Number:
    """Normalise a scalar. NumPy's keep their type, but np.float64 counts as a Python float."""
    if type(item) in (Value, int, float, bool, CountedInt):
        return item  # type: ignore[no-any-return]
    if isinstance(item, int | float):
        return float(item) if isinstance(item, float) else int(item)
    if not is_number(usable(item)):
        raise Refusal(f"expected a number here, not {describe(item)}")
    return constant(item.item(), BY_NUMPY_DTYPE[item.dtype])


def describe(item: Any) -> str:
    """Name a value's kind, for messages."""
    if type(item) is Value and item.weak and item.dtype is not boolean:
        return f"a Python {'float' if item.dtype.is_float else 'integer'}"
    if type(item) is Value:
        return f"{'a' if item.dtype.name[0] in 'bu' else 'an'} {item.dtype}"
    if item is None or isinstance(item, int | float | str):
        return repr(item)
    if hasattr(item, "describe_in_kernel"):
        return str(item.describe_in_kernel())
    name = type(item).__name__
    size = f" of {len(item)}" if isinstance(item, tuple | list | dict) else ""
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}{size}"


def is_float(item: Number) -> bool:
    return item.dtype.is_float if isinstance(item, Value) else isinstance(item, float)


def is_boolean(item: Number) -> bool:
    return item.dtype is boolean if isinstance(item, Value) else isinstance(item, bool)


def weakness(item: Number) -> int:
    """Return a number's flags from `_weak`, which are 0 if it has a type of its own."""
    return item.weak if isinstance(item, Value) else weakness_of_constant(item)


def derived_from(*items: Number) -> int:
    """The weakness of a Python integer that is made of these, of which some have a type."""
    is_signed = any(isinstance(each, Value) and not each.weak and each.lo < 0 for each in items)
    return reduce(or_, map(weakness, items), PYTHON | DERIVED | WIDE * is_signed)


def is_typed(item: Number) -> bool:
    """Whether a number has a type of its own, or was computed from one that has."""
    return not weakness(item) or bool(weakness(item) & DERIVED)


def interval(item: Number) -> tuple[int, int]:
    return (item.lo, item.hi) if isinstance(item, Value) else (int(item), int(item))


def natural_type(literal: int | float) -> ScalarType:
    """The type of a Python number that meets no typed value."""
    if isinstance(literal, bool | float):
        return boolean if isinstance(literal, bool) else builder().options.default_float
    for dtype in (i32, i64, u64):
        if fits(literal, literal, dtype):
            return dtype
    raise Refusal(f"the integer {literal} does not fit in 64 bits")


def typed(item: Any, dtype: ScalarType | None = None) -> Value:
    """Return a scalar as a value of `dtype`, or of its own type. An integer literal must fit."""
    item = number(item)
    if isinstance(item, Value):
        if dtype is None and item.weak and item.dtype.is_float:
            dtype = builder().options.default_float
        return item if dtype is None else convert(item, dtype)
    dtype = dtype or natural_type(item)
    if dtype.is_integer and type(item) is int and not fits(item, item, dtype):
        raise Refusal(
            f"the integer {item} does not fit in {dtype}\n"
            f"Convert the other operand to a wider type, or write {dtype}({item}) to wrap it."
        )
    return constant(item, dtype)


def fixed_width(item: Any, caller: str) -> Value:
    """Return a scalar for a function whose result depends on how many bits the scalar has."""
    value = typed(item)
    if value.dtype.is_integer and weakness(number(item)):
        raise Refusal(
            f"{caller} depends on the width of an integer, and one of Python's own has none\n"
            "Convert it first, with u32(...), i64(...) or the like."
        )
    return value


def computable(dtype: ScalarType) -> ScalarType:
    if dtype.is_float and dtype.bits == 8:
        raise Refusal(
            f"{dtype} is only for storage\nConvert it first, with f32(...), f16(...) or bf16(...)."
        )
    return dtype


def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """Return the type to which values of two types are promoted."""
    if a is b or b is boolean:
        return a
    if a is boolean:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.bits == b.bits:
        return f32
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned is u64:
        raise Refusal(
            f"no integer type holds both u64 and {signed}\n"
            "Convert one of them, with u64(...) or i64(...)."
        )
    return SIGNED_OF_BITS[max(signed.bits, 2 * unsigned.bits)]


class Promoted(NamedTuple):
    """The result of promotion. If it is `weak`, the dtype says only what register holds it."""

    dtype: ScalarType
    weak: int = TYPED

    def finish(self, result: Value) -> Value:
        """Give a result that was computed in this type its weak flags."""
        if self.weak and result.dtype.is_integer:
            return as_python_int(result, self.weak)
        return result if result.weak == self.weak else result.but(weak=self.weak)


def promote_all(items: Sequence[Number]) -> Promoted:
    """Promote some numbers. Every integer keeps its value, unless a typed one has 64 bits."""
    own = [item.dtype for item in items if isinstance(item, Value) and not item.weak]
    python = [item for item in items if not isinstance(item, Value) or item.weak]
    dtype = reduce(promote, own, boolean)
    if not python:
        return Promoted(dtype)
    options, floats = builder().options, [item for item in python if is_float(item)]
    weak = reduce(or_, map(weakness, python))
    if dtype.is_float:
        is_argument = any(weakness(item) & DERIVED for item in floats)
        return Promoted(promote(dtype, options.default_float) if is_argument else dtype)
    if floats:
        if own or any(weakness(item) & DERIVED for item in python if not is_float(item)):
            return Promoted(options.default_float)
        return Promoted(f64, weak & ~(COUNTED | WIDE))
    if all(map(is_boolean, python)):
        return Promoted(dtype, TYPED if own else PYTHON)
    if own and (dtype is boolean or dtype.bits == 64):
        return Promoted(promote(dtype, i64) if dtype is boolean else dtype)
    lows, highs = zip(*map(interval, python), strict=True)
    yields = weak == PYTHON or (dtype is u32 and not weak & WIDE) or options.numpy_types
    if own and yields and fits(min(lows), max(highs), dtype):
        return Promoted(dtype)
    if own and options.numpy_types and weak != PYTHON:
        return Promoted(dtype)
    lows, highs = zip(*map(interval, items), strict=True)
    return Promoted(holding_type(min(lows), max(highs)), derived_from(*items) if own else weak)


def common_type(a: Number, b: Number) -> ScalarType:
    return promote_all((a, b)).dtype


def as_python_floats(*items: Any) -> tuple[Any, ...]:
    """Make f64 of the integers among numbers, unless a float there has a type of its own."""
    if not all(map(is_number, items)):
        return items
    numbers = [number(item) for item in items]
    if any(is_float(each) and not weakness(each) for each in numbers):
        return items
    return tuple(
        convert(each, f64).but(weak=PYTHON | DERIVED * is_typed(each))
        if isinstance(each, Value) and not is_float(each)
        else each
        for each in numbers
    )


def with_weakness(result: Value, *operands: Number) -> Value:
    """Mark a function's result as weakly typed if its arguments were."""
    if result.dtype is boolean:
        return Promoted(boolean, TYPED if any(map(is_typed, operands)) else PYTHON).finish(result)
    is_mixed = any(not weakness(each) and each.dtype.bits == 64 for each in operands)  # type: ignore[union-attr]
    weak = TYPED if is_mixed else promote_all(operands).weak
    if result.dtype.is_float:
        is_whole = not any(map(is_float, operands))
        stays = result.dtype is f64 and not (is_whole and weak & DERIVED)
        return Promoted(result.dtype, weak & ~(COUNTED | WIDE) if stays else TYPED).finish(result)
    if weak and any(map(is_float, operands)):
        weak = weak & ~FLOAT64 | COUNTED
    return Promoted(result.dtype, weak).finish(result)


def storable(item: Any, dtype: ScalarType) -> Value:
    """Convert a scalar for an array of `dtype`. Only float to integer must be asked for."""
    item = number(item)
    if dtype.is_integer and is_float(item):
        raise Refusal(
            f"storing {describe(item)} in an array of {dtype} would drop its fraction\n"
            f"Say how to convert it: {dtype}(...) truncates, and round(...) rounds."
        )
    return typed(item, dtype)
