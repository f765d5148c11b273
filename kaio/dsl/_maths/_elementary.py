"""Functions that are a few operators each. They take arguments of any type."""

import math
from typing import Any

from kaio._types._dtypes import boolean, f32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._maths._arguments import apply, as_floats, widened
from kaio.dsl._maths._toolkit import integral
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import conversion, divide_with_remainder, operate, select
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._power import power
from kaio.dsl._scalar._promote import common_type, computable, number, typed
from kaio.dsl._scalar._reports import check


def _promoted(a: Any, b: Any) -> tuple[Value, Value]:
    dtype = computable(common_type(number(a), number(b)))
    return typed(a, dtype), typed(b, dtype)


def _truth(x: Any) -> Value:
    return conversion(x, boolean)


def fabs(x: Any) -> Value:
    return abs(*as_floats(x))


def fma(x: Any, y: Any, z: Any) -> Value:
    return floats.fused(*as_floats(x, y, z))


def real_power(x: Any, y: Any) -> Value:
    return power(*as_floats(x, y))


def square(x: Value) -> Value:
    return x * x


def reciprocal(x: Value) -> Value:
    if not x.dtype.is_float:
        raise Refusal("np.reciprocal() of an integer is nearly always zero\nWrite 1 / x.")
    return 1 / x


def degrees(x: Any) -> Any:
    return apply(lambda angle: angle * (180 / math.pi), x)


def radians(x: Any) -> Any:
    return apply(lambda angle: angle * (math.pi / 180), x)


def sign(x: Value) -> Value:
    if x.dtype is boolean:
        raise Refusal("np.sign() is not defined for a boolean\nConvert it with int(...).")
    if x.dtype.is_integer:
        return integers.sub(convert(x > 0, x.dtype), convert(x < 0, x.dtype))
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _rounded(x: Value, rounding: str) -> Any:
    return apply(lambda wide: integral(wide, rounding), x)


def rint(x: Value) -> Any:
    return _rounded(x, "rni")


def floor(x: Value) -> Any:
    return _rounded(x, "rmi") if x.dtype.is_float else x


def ceil(x: Value) -> Any:
    return _rounded(x, "rpi") if x.dtype.is_float else x


def trunc(x: Value) -> Any:
    return _rounded(x, "rzi") if x.dtype.is_float else x


def _classified(x: Value) -> Value:
    """Return a float of the same class. Every integer is finite."""
    if not x.dtype.is_float:
        return constant(0, f32)
    return widened(x)


def isnan(x: Value) -> Value:
    return _classified(x) != _classified(x)


def isinf(x: Value) -> Value:
    return abs(_classified(x)) == math.inf


def isfinite(x: Value) -> Value:
    return abs(_classified(x)) < math.inf


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Value:
    x, y = map(widened, as_floats(a, b))
    relative, absolute = typed(rel_tol, x.dtype), typed(abs_tol, x.dtype)
    negative = (relative < 0) | (absolute < 0)
    if negative.const:
        raise Refusal("the tolerances of math.isclose() can't be negative")
    check(negative, "fault", "the tolerances of math.isclose() can't be negative")
    gap = abs(x - y)
    near = (gap <= abs(relative * x)) | (gap <= abs(relative * y)) | (gap <= absolute)
    return (x == y) | (near & isfinite(x) & isfinite(y))


def _extremum(op: str, a: Any, b: Any, keep_nan: bool) -> Value:
    x, y = _promoted(a, b)
    if x.dtype is boolean:
        return x & y if op == "min" else x | y
    if x.dtype.is_integer:
        return integers.extremum(op, x, y)
    p, q = widened(x), widened(y)
    in_hardware = keep_nan and p.dtype is f32 and builder().target.sm >= 80
    result = compute(p.dtype, f"{op}{'.NaN' * in_hardware}.{p.dtype}", p, q)
    if keep_nan and not in_hardware:
        result = select(compute(boolean, f"setp.nan.{p.dtype}", p, q), math.nan, result)
    return convert(result, x.dtype)


def minimum(a: Any, b: Any) -> Value:
    return _extremum("min", a, b, keep_nan=True)


def maximum(a: Any, b: Any) -> Value:
    return _extremum("max", a, b, keep_nan=True)


def fmin(a: Any, b: Any) -> Value:
    return _extremum("min", a, b, keep_nan=False)


def fmax(a: Any, b: Any) -> Value:
    return _extremum("max", a, b, keep_nan=False)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise Refusal("np.clip() takes its limits as a_min and a_max or as min and max, not both")
    low, high = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    # Convert first, so that two Python numbers never meet in a narrower type than the result's.
    for limit in (low, high):
        if isinstance(limit, Value) and not isinstance(a, Value):
            a = _promoted(a, limit)[0]
    a = a if low is None else maximum(a, low)
    return a if high is None else minimum(a, high)


def where(condition: Any, x: Any, y: Any, /) -> Value:
    return select(_truth(condition), x, y)


def logical_and(a: Any, b: Any) -> Value:
    return _truth(a) & _truth(b)


def logical_or(a: Any, b: Any) -> Value:
    return _truth(a) | _truth(b)


def logical_xor(a: Any, b: Any) -> Value:
    return _truth(a) ^ _truth(b)


def logical_not(x: Any) -> Value:
    return ~_truth(x)


def floor_divmod(a: Any, b: Any) -> tuple[Value, Value]:
    if common_type(a, b) is boolean:
        raise Refusal("np.divmod() is not defined for two booleans\nConvert one with int(...).")
    return divide_with_remainder(a, b)


def truncated_remainder(a: Any, b: Any) -> Any:
    """np.fmod, which keeps integers."""
    x, y = _promoted(a, b)
    if x.dtype.is_float:
        return apply("_remainder.fmod", x, y)
    floored = operate("mod", x, y)
    return select((floored != 0) & ((x < 0) ^ (y < 0)), integers.sub(floored, y), floored)
