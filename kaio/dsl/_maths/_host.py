"""Maths on numbers that are known at compile time, where a domain error is NaN or infinity too."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kaio._types._dtypes import f64
from kaio.dsl._python._native import native

_AS_IN_NUMPY = (
    *("exp", "exp2", "expm1", "log2", "log10", "log1p", "pow", "sqrt", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "acosh", "atanh"),
)


def _gamma(x: float) -> float:
    return math.nan if x <= -1 else math.copysign(math.inf, x)


def _log(x: float, base: float = math.e) -> Any:
    return np.log(x) / np.log(base)


#: What IEEE 754 gives where a function of `math` raises.
_WITHOUT_ERRORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    "fma": lambda x, y, z: x * y + z,
    "gamma": _gamma,
    "ldexp": lambda x, _: x * math.inf,
    "lgamma": lambda _: math.inf,
    "log": _log,
    "remainder": lambda *_: math.nan,
}


def call_on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with np.errstate(all="ignore"):
        try:
            return native(function, *args, **kwargs)
        except (ValueError, OverflowError, ZeroDivisionError):
            if isinstance(function, np.ufunc) or function.__name__ not in _WITHOUT_ERRORS:
                raise
        floats = (f64.cast(each) if isinstance(each, int) else float(each) for each in args)
        return float(_WITHOUT_ERRORS[function.__name__](*floats))
