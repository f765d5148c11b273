"""The partial derivatives of the functions that kernels can call.

A rule takes the result and the arguments, as f32 or f64, and gives a partial for each argument.
"""

import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, f32, f64, i32
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._links import REGISTRY, SUPPLIED, recording, with_partials
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._flow._state import current
from kaio.dsl._host._containers import VARIABLES
from kaio.dsl._host._slots import Slot
from kaio.dsl._maths._extras import rsqrt
from kaio.dsl._python._calls import call, has_traced_values
from kaio.dsl._scalar._operators import conversion, select
from kaio.dsl._scalar._promote import describe, is_float, number

Rule = Callable[..., Any]

_LN2, _LN10, _TWO_OVER_ROOT_PI = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


@device_function
def _digamma(x: Any) -> Any:
    total = x.dtype(0)
    if x < 0:
        total, x = -math.pi / math.tan(math.pi * (x - np.floor(x))), 1 - x
    while x < 12:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    series = 1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760))
    return total + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * series))


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, 0))


def _power(r: Value, x: Value, y: Value) -> tuple[Any, ...]:
    by_base = select(y == 0, 0, y * x ** (y - 1))
    return by_base, 0 if y.is_constant else select(x == 0, 0, r * call(math.log, x))


def _logarithm(r: Value, x: Value, base: Value | None = None) -> tuple[Any, ...]:
    if base is None:
        return (1 / x,)
    scale = 1 / call(math.log, base)
    return scale / x, -r * scale / base


def _extremum(r: Value, a: Value, b: Value) -> tuple[Any, ...]:
    """Equal operands share the gradient, and a NaN that wins takes it."""
    first = select(a == b, 0.5, select((r == a) | ((a != a) & (r != r)), 1.0, 0.0))
    return first, 1 - first


def _clip(r: Value, x: Value, low: Value | None = None, high: Value | None = None) -> Any:
    low, high = (
        conversion(e, x.dtype) if v is None else v for v, e in ((low, -math.inf), (high, math.inf))
    )
    is_high = (x > high) | (low > high)
    is_low = (x < low) & ~is_high
    return select(is_low | is_high, 0, 1), select(is_low, 1, 0), select(is_high, 1, 0)


def _remainder(r: Value, x: Value, y: Value) -> tuple[Any, ...]:
    return 1, call(np.rint, (r - x) / y)


def _length(r: Value, *parts: Value) -> tuple[Any, ...]:
    return tuple(select(r == 0, 0, each / r) for each in parts)


def _distance(r: Value, *points: Value) -> tuple[Any, ...]:
    half = len(points) // 2
    slopes = _length(r, *(a - b for a, b in zip(points[:half], points[half:], strict=True)))
    return *slopes, *(-each for each in slopes)


def _angle(r: Value, y: Value, x: Value) -> tuple[Any, ...]:
    length = call(math.hypot, x, y)
    return tuple(select(length == 0, 0, each / length / length) for each in (x, -y))


def _bell(x: Value) -> Any:
    return _TWO_OVER_ROOT_PI * call(math.exp, -x * x)


def _flat(*_: Value) -> tuple[Any, ...]:
    return ()


_ONE_ARGUMENT: dict[str, Rule] = {
    "sqrt": lambda r, x: 0.5 / r,
    "rsqrt": lambda r, x: -0.5 * r * r * r,
    "cbrt": lambda r, x: 1 / (3 * r * r),
    "rcp": lambda r, x: -r * r,
    "exp": lambda r, x: r,
    "exp2": lambda r, x: r * _LN2,
    "exp10": lambda r, x: r * _LN10,
    "expm1": lambda r, x: call(math.exp, x),
    "log2": lambda r, x: 1 / (x * _LN2),
    "log10": lambda r, x: 1 / (x * _LN10),
    "log1p": lambda r, x: 1 / (1 + x),
    "sin": lambda r, x: call(math.cos, x),
    "cos": lambda r, x: -call(math.sin, x),
    "tan": lambda r, x: 1 + r * r,
    "sinh": lambda r, x: call(math.cosh, x),
    "cosh": lambda r, x: call(math.sinh, x),
    "tanh": lambda r, x: (1 - r) * (1 + r),
    "asin": lambda r, x: rsqrt((1 - x) * (1 + x)),
    "acos": lambda r, x: -rsqrt((1 - x) * (1 + x)),
    "atan": lambda r, x: 1 / (1 + x * x),
    "asinh": lambda r, x: 1 / call(math.hypot, x, 1),
    "acosh": lambda r, x: rsqrt(x - 1) * rsqrt(x + 1),
    "atanh": lambda r, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda r, x: _bell(x),
    "erfc": lambda r, x: -_bell(x),
    "gamma": lambda r, x: r * _digamma(x),
    "lgamma": lambda r, x: _digamma(x),
    "fabs": lambda r, x: _sign(x),
}
_FLAT = "sign rint floor ceil trunc"
RULES: dict[str, Rule] = {
    **{name: lambda *args, rule=rule: (rule(*args),) for name, rule in _ONE_ARGUMENT.items()},
    **dict.fromkeys(_FLAT.split(), _flat),
    **dict.fromkeys(("minimum", "maximum", "fmin", "fmax"), _extremum),
    **dict.fromkeys(("fmod", "remainder"), _remainder),
    "log": _logarithm,
    "pow": _power,
    "clip": _clip,
    "hypot": _length,
    "dist": _distance,
    "atan2": _angle,
    "divide": lambda r, x, y: (1 / y, -r / y),
    "copysign": lambda r, x, y: (_sign(x) * _sign(r), 0),
    "nextafter": lambda r, x, y: (1, 0),
    "ldexp": lambda r, x, n: (call(math.ldexp, conversion(1, r.dtype), conversion(n, i32)),),
}
RULES |= {
    f"arc{name[1:]}": RULES[name]
    for name in ["asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"]
}
#: For a function with a tuple of results, a rule for each, which takes that tuple first.
TUPLE_RULES: dict[str, Sequence[Rule]] = {
    "sincos": (lambda r, x: (r[1],), lambda r, x: (-r[0],)),
    "modf": (lambda r, x: (1,), _flat),
    "frexp": (lambda r, x: (select(x == 0, 1, r[0] / x),), _flat),
    "divmod": (_flat, lambda r, x, y: (1, -r[0])),
}
#: The hardware's approximations have derivatives that are as cheap.
_APPROXIMATE: dict[str, Rule] = {
    "sin": lambda r, x: (_fast("cos", x),),
    "cos": lambda r, x: (-_fast("sin", x),),
    "sqrt": lambda r, x: (0.5 * _fast("rsqrt", x),),
    "log": lambda r, x: (_fast("rcp", x),),
    "divide": lambda r, x, y: (inverse := _fast("rcp", y), -r * inverse),
}


def _fast(name: str, x: Value) -> Any:
    return getattr(importlib.import_module("kaio.dsl._maths._approximate"), name)(x)


def wide_type(dtype: ScalarType) -> ScalarType:
    """Return the type in which a gradient of this type is worked out."""
    return f64 if dtype is f64 else f32


def with_rule(result: Any, arguments: Sequence[Any], rule: Rule, given: Any = None) -> Any:
    """Link a result to its arguments. `given` replaces the result as the rule's first argument."""
    if type(result) is not Value or not result.dtype.is_float:
        # An integer such as frexp's exponent has no gradient, whatever bits it was made of.
        return with_partials(result, []) if type(result) is Value else result
    dtype = wide_type(result.dtype)
    with recording(False):
        values = [None if each is None else conversion(each, dtype) for each in arguments]
        own = (
            conversion(result, dtype)
            if given is None
            else tuple(conversion(e, dtype) for e in given)
        )
        partials = rule(own, *values)
        terms = [
            (x, conversion(partial, dtype))
            for x, partial in zip(arguments, partials, strict=False)
            if type(x) is Value and x.dtype.is_float
        ]
    return with_partials(result, [each for each in terms if each[1].const != 0])


def by_name(
    name: str, compute: Callable[[], Any], arguments: Sequence[Any], rule: Any = None
) -> Any:
    """Return the result of a function that has a rule."""
    with recording(False):
        result = compute()
    if type(result) is not tuple:
        return with_rule(result, arguments, rule or RULES[name])
    pairs = zip(result, TUPLE_RULES[name], strict=True)
    return tuple(with_rule(each, arguments, own, result) for each, own in pairs)


def call_with_rule(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function and record its derivative. Return NotImplemented if it needs no rule."""
    current().captures.watch(Slot(getattr, REGISTRY, "changes"))
    if _supplied(function):
        return _with_supplied(function, args, kwargs)
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if module.endswith(("_intrinsics._block", "_intrinsics._warp")) and name in ("min", "max"):
        return _across_threads(function, module, *args, **kwargs)
    is_maths = (
        module == "math" or module.startswith("kaio.dsl._maths") or getattr(np, name, 0) is function
    )
    if not is_maths or (name not in RULES and name not in TUPLE_RULES):
        return NotImplemented
    arguments = list(args)
    if name == "dist":
        args = tuple(call(tuple, each) for each in args)
        arguments = [each for point in args for each in point]
    elif name == "clip":
        slots = ("a",), ("a_min", "min"), ("a_max", "max")
        arguments += [
            next((kwargs[k] for k in keys if k in kwargs), None) for keys in slots[len(args) :]
        ]
    if not all(each is None or is_number(each) for each in arguments):
        return NotImplemented  # an array, whose elements will each come here
    rule = _APPROXIMATE.get(name) if module.endswith("_approximate") else None
    return by_name(name, lambda: call(function, *args, **kwargs), arguments, rule)


def _supplied(function: Any) -> Rule | None:
    try:
        return SUPPLIED.get(function)
    except TypeError:  # it can't have a weak reference or a hash, so it was never given one
        return None


def _with_supplied(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "the function")
    bound = inspect.signature(function).bind(*args, **kwargs)
    args, kwargs = bound.args, bound.kwargs
    with recording(False):
        result = call(function, *args, **kwargs)
        partials = call(SUPPLIED[function], *args, **kwargs)
    partials = partials if isinstance(partials, tuple) else (partials,)
    if not (is_number(result) and is_float(number(result))) or len(partials) != len(args):
        raise Refusal(
            f"{name} has a kaio.derivative, so it must return one float, and that function a "
            f"partial for each of the {len(args)} positional arguments, but they return "
            f"{describe(result)} and {describe(partials)}"
        )
    captured = (VARIABLES.read(cell)[1][0] for cell in function.__closure__ or ())
    for each in (*kwargs.values(), *(e for e in args if not is_number(e)), *captured):
        if each.dtype.is_float if type(each) is Value else has_traced_values(each):
            raise Refusal(
                f"{name} has a kaio.derivative, which has no partial for {describe(each)} here\n"
                "Pass each run-time float as a positional argument of its own. For a fragment, "
                "use .map."
            )
    pairs = [(x, p) for x, p in zip(args, partials, strict=True) if p is not None and is_number(x)]
    return with_rule(result, [x for x, _ in pairs], lambda *_: [p for _, p in pairs])


def _across_threads(function: Any, module: str, value: Any) -> Any:
    """The threads that have a warp's or a block's extreme share its gradient."""
    if type(value) is not Value or not value.dtype.is_float:
        return NotImplemented
    total, dtype = importlib.import_module(module).sum, wide_type(value.dtype)
    with recording(False):
        result = function(value)
        has_it = conversion((value == result) | (value != value), dtype)
        share = has_it / total(has_it)
    return with_partials(result, [(total(conversion(value, dtype) * share), None)])
