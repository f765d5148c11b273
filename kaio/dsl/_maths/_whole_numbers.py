"""Functions of integers."""

import functools
from typing import Any

from kaio._types._dtypes import boolean, f32, f64, i64, u32, u64
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._maths._toolkit import sqrt
from kaio.dsl._scalar._operators import conversion, extremum, select
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import describe, is_float, number, promote_all, typed
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._reports import check


def _integer(name: str, item: Any) -> Any:
    item = number(item)
    if is_float(item):
        raise Refusal(f"{name}() needs integers, not {describe(item)}\nConvert it with int(...).")
    return convert(item, i64) if isinstance(item, Value) and item.dtype is boolean else item


@device_function
def _euclid(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return a


def _gcd_of_two(a: Any, b: Any) -> Value:
    dtype, weak = promote_all((a, b))
    unsigned = u64 if dtype.bits == 64 else u32
    pair = typed(a), typed(b)
    wide = (select(v < 0, -convert(v, unsigned), convert(v, unsigned)) for v in pair)
    return as_python_int(_euclid(*wide), weak) if weak else conversion(_euclid(*wide), dtype)


def gcd(*integers: Any) -> Value:
    items = sorted((_integer("gcd", n) for n in integers), key=lambda n: not isinstance(n, Value))
    return functools.reduce(_gcd_of_two, items) if len(items) > 1 else abs(items[0])  # type: ignore[no-any-return]


def isqrt(n: Any, /) -> Value:
    value: Value = _integer("isqrt", n)
    check(value < 0, "fault", "isqrt() of the negative number ", value)
    unsigned, real = (u64, f64) if value.dtype.bits == 64 else (u32, f32)
    square = convert(value, unsigned)
    # Rounding can only carry the estimate up to the next whole number.
    estimate = convert(sqrt(convert(square, real)), unsigned)
    root = extremum("min", estimate, (1 << unsigned.bits // 2) - 1)
    return conversion(select(root * root > square, root - 1, root), value.dtype)
