"""Finds what a function of `math` or NumPy means in a kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kaio._types._dtypes import boolean
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedObject, sequence_length
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._core._weak import PYTHON, TYPED
from kaio.dsl._maths._arguments import apply, load
from kaio.dsl._python._calls import call, has_traced_values
from kaio.dsl._python._hooks import iterate
from kaio.dsl._scalar._operators import operate, operate_unary
from kaio.dsl._scalar._promote import describe, number, with_weakness
from kaio.dsl._thread_arrays._operands import elementwise, is_operand

Function = Callable[..., Any]


def _real(module: str, names: str) -> dict[str, Function]:
    """Functions that are written for f32 and f64."""
    return {name: partial(apply, f"{module}.{name}") for name in names.split()}


def _lazy(path: str) -> Function:
    return lambda *args, **kwargs: load(path)(*args, **kwargs)


def _generic(module: str, names: str) -> dict[str, Function]:
    """Functions that convert their own arguments."""
    return {name: _lazy(f"{module}.{name}") for name in names.split()}


def _operators(apply_operator: Function, **ops: str) -> dict[str, Function]:
    return {name: partial(apply_operator, op) for name, op in ops.items()}


_SHARED = {
    **_real("_toolkit", "sqrt"),
    **_real("_exponential", "exp exp2 expm1"),
    **_real("_logarithm", "log log2 log10 log1p"),
    **_real("_roots", "cbrt hypot"),
    **_real("_trigonometric", "sin cos tan"),
    **_real("_hyperbolic", "sinh cosh tanh"),
    **_generic("_representation", "copysign frexp ldexp modf nextafter"),
    **_generic("_elementary", "degrees radians fabs isnan isinf isfinite"),
    **_generic("_whole_numbers", "gcd"),
}
_INVERSES = {
    **_real("_inverse_trigonometric", "asin acos atan atan2"),
    **_real("_hyperbolic", "asinh acosh atanh"),
}
_MATH: dict[str, Function] = {
    **_SHARED,
    **_INVERSES,
    **_real("_error_function", "erf erfc"),
    **_real("_gamma", "gamma lgamma"),
    **_real("_remainder", "fmod remainder"),
    **_generic("_elementary", "fma isclose"),
    **_generic("_whole_numbers", "isqrt"),
    "dist": partial(apply, "_roots.distance"),
    "pow": _lazy("_elementary.real_power"),
}
_NUMPY: dict[str, Function] = {
    **_SHARED,
    **{"arc" + name[1:]: function for name, function in _INVERSES.items()},
    **_generic("_representation", "signbit"),
    **_generic("_elementary", "sign square reciprocal rint floor ceil trunc where clip"),
    **_generic("_elementary", "minimum maximum fmin fmax"),
    **_generic("_elementary", "logical_and logical_or logical_xor logical_not"),
    **_operators(operate, add="add", subtract="sub", multiply="mul", divide="truediv"),
    **_operators(operate, floor_divide="floordiv", remainder="mod", power="pow"),
    **_operators(operate, left_shift="lshift", right_shift="rshift"),
    **_operators(operate, bitwise_and="and", bitwise_or="or", bitwise_xor="xor"),
    **_operators(operate, less="lt", less_equal="le", greater="gt", greater_equal="ge"),
    **_operators(operate, equal="eq", not_equal="ne"),
    **_operators(operate_unary, negative="neg", positive="pos", invert="invert", absolute="abs"),
    "deg2rad": _SHARED["radians"],
    "rad2deg": _SHARED["degrees"],
    "divmod": _lazy("_elementary.floor_divmod"),
    "fmod": _lazy("_elementary.truncated_remainder"),
}

#: How many positional arguments a function takes, unless that is one or it is a ufunc.
_COUNTS = {
    **dict.fromkeys(("atan2", "copysign", "dist", "fmod", "isclose", "ldexp"), (2,)),
    **dict.fromkeys(("nextafter", "pow", "remainder"), (2,)),
    **dict.fromkeys(("gcd", "hypot"), range(1 << 16)),
    **dict.fromkeys(("fma", "where"), (3,)),
    "log": (1, 2),
    "clip": (0, 1, 2, 3),
}
_KEYWORDS = {"isclose": ("rel_tol", "abs_tol"), "clip": ("a", "a_min", "a_max", "min", "max")}
_INSTEAD = {
    "fsum": "Use sum(...), in f64 if it needs the digits.",
    "sumprod": "Write sum(a * b for a, b in zip(p, q)).",
    "lcm": "Write abs(a // math.gcd(a, b) * b).",
    "float_power": "Write f64(x) ** y.",
    "logaddexp": "Write max(a, b) + math.log1p(math.exp(-abs(a - b))).",
}
_OTHERWISE = "Write it as a Python function, or index a NumPy array of its values as a table."


def call_maths(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a builtin of `math`, a ufunc, `np.where` or `np.clip` from a kernel."""
    name = function.__name__
    from_math = getattr(function, "__module__", None) == "math"
    if from_math and name in ("dist", "fsum", "sumprod"):  # an iterator hides its items
        args = tuple(list(iterate(each)) for each in args)
    if Value not in map(type, args) and not has_traced_values((args, kwargs)):
        return load("_host.call_on_host")(function, args, kwargs)
    for each in (each for each in args if isinstance(each, TracedObject)):
        if (result := each.apply_maths(function, *args, **kwargs)) is not NotImplemented:
            return result
    given = [usable(each) for each in (*args, *kwargs.values()) if each is not None]
    if not from_math and all(map(is_operand, given)) and not all(map(_is_scalar, given)):
        return _on_each(function, args, kwargs)
    # Other libraries make ufuncs too, and theirs may share a name but not a meaning.
    is_numpys = getattr(np, name, None) is function
    label = f"math.{name}()" if from_math else f"np.{name}()" if is_numpys else f"{name}()"
    implementation = (_MATH if from_math else _NUMPY if is_numpys else {}).get(name)
    if implementation is None:
        raise Refusal(
            f"{label} is not available for run-time values\n{_INSTEAD.get(name, _OTHERWISE)}"
        )
    _check_call(function, label, len(args), kwargs)
    if name == "dist":
        if len(args[0]) != len(args[1]):
            raise Refusal(f"{label} needs two points with the same number of coordinates")
        args = (*args[0], *args[1])
    optional = name == "clip"
    scalars = [_scalar(label, each, optional) for each in args]
    options = {key: _scalar(label, each, optional) for key, each in kwargs.items()}
    result = implementation(*scalars, **options)
    given = [each for each in (*scalars, *options.values()) if each is not None]

    def finished(value: Value) -> Value:
        # A truth is Python's bool if it comes from `math`, and NumPy's if it comes from NumPy.
        if value.dtype is boolean:
            return value.but(weak=PYTHON if from_math else TYPED)
        return value if name == "where" or value.weak else with_weakness(value, *given)

    return tuple(map(finished, result)) if type(result) is tuple else finished(result)


def _is_scalar(item: Any) -> bool:
    return is_number(item) or (isinstance(item, np.ndarray) and not item.ndim)


def _on_each(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Apply a function of NumPy's to each element of its operands."""
    _check_call(function, f"np.{function.__name__}()", len(args), kwargs)
    slots = [*args, *kwargs.values()]

    def on_scalars(*scalars: Any) -> Any:
        rest = iter(scalars)
        given = [each if each is None else next(rest) for each in slots]
        named = dict(zip(kwargs, given[len(args) :], strict=True))
        result = call(function, *given[: len(args)], **named)
        return result[()] if type(result) is np.ndarray else result

    return elementwise(on_scalars, *(each for each in slots if each is not None))


def _check_call(function: Any, label: str, count: int, kwargs: dict[str, Any]) -> None:
    name = function.__name__
    for keyword in kwargs:
        if keyword not in _KEYWORDS.get(name, ()):
            raise Refusal(
                f"{label} takes no `{keyword}` for run-time values\n"
                "Pass only the numbers, by position, and convert or store the result yourself."
            )
    counts = (function.nin,) if isinstance(function, np.ufunc) else _COUNTS.get(name, (1,))
    if count not in counts:
        wanted = " or ".join(map(str, counts))
        raise Refusal(f"{label} takes {wanted} argument{'s' * (wanted != '1')} here, not {count}")


def _scalar(label: str, item: Any, optional: bool) -> Any:
    if isinstance(item, np.ndarray) and not item.ndim:  # how NumPy's scalars compare themselves
        item = item[()]
    if is_number(usable(item)):
        return number(item)
    if item is None and optional:
        return None
    many = isinstance(item, np.ndarray | list | tuple) or sequence_length(item) is not None
    raise Refusal(
        f"in a kernel, {label} takes single numbers, not {describe(item)}"
        + "\nApply it to one element at a time." * many
    )
