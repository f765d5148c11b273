"""The functions of `kaio.fast`. The hardware has them for f32, so an f64 gets the accurate ones."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kaio._types._dtypes import f32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute
from kaio.dsl._maths._arguments import apply, load
from kaio.dsl._maths._extras import evaluate, through_numpy

Function = Callable[..., Any]


def _hardware(opcode: str) -> Callable[..., Value]:
    return lambda *values: compute(f32, f"{opcode}.approx.ftz.f32", *values)


def _choose(single: Function, double: str | Function, on_host: Function, *args: float) -> float:
    def by_type(*values: Value) -> Any:
        return single(*values) if values[0].dtype is f32 else apply(double, *values)

    return evaluate(lambda *items: apply(by_type, *items), through_numpy(on_host), *args)  # type: ignore[no-any-return]


def exp(x: float, /) -> float:
    """Approximate `e ** x`.

    Args:
        x: The exponent.

    Returns:
        The power. Its error grows with `abs(x)`.
    """
    return _choose(lambda v: _hardware("ex2")(v * math.log2(math.e)), "_exponential.exp", np.exp, x)


def exp2(x: float, /) -> float:
    """Approximate `2 ** x`.

    Args:
        x: The exponent.

    Returns:
        The power.
    """
    return _choose(_hardware("ex2"), "_exponential.exp2", np.exp2, x)


def log(x: float, /) -> float:
    """Approximate the natural logarithm.

    Args:
        x: A number.

    Returns:
        The logarithm. For `x` near 1, only its absolute error is small.
    """
    return _choose(lambda v: _hardware("lg2")(v) * math.log(2), "_logarithm.log", np.log, x)


def log2(x: float, /) -> float:
    """Approximate the binary logarithm.

    Args:
        x: A number.

    Returns:
        The logarithm. For `x` near 1, only its absolute error is small.
    """
    return _choose(_hardware("lg2"), "_logarithm.log2", np.log2, x)


def sin(x: float, /) -> float:
    """Approximate the sine.

    Args:
        x: An angle in radians.

    Returns:
        The sine, with a small absolute error within a few turns of zero.
    """
    return _choose(_hardware("sin"), "_trigonometric.sin", np.sin, x)


def cos(x: float, /) -> float:
    """Approximate the cosine.

    Args:
        x: An angle in radians.

    Returns:
        The cosine, with a small absolute error within a few turns of zero.
    """
    return _choose(_hardware("cos"), "_trigonometric.cos", np.cos, x)


def _tanh(x: Value) -> Any:
    if builder().target.sm < 75:
        return load("_hyperbolic.tanh")(x)
    return compute(f32, "tanh.approx.f32", x)


def tanh(x: float, /) -> float:
    """Approximate the hyperbolic tangent.

    Args:
        x: A number.

    Returns:
        The result, to 11 bits. Before sm_75 it is that of `math.tanh`.
    """
    return _choose(_tanh, "_hyperbolic.tanh", np.tanh, x)


def _erf(x: Value) -> Any:
    from kaio.dsl._maths._constants import FAST_ERF
    from kaio.dsl._maths._toolkit import at_most, copysign, polynomial

    a = at_most(abs(x), 4)  # from where it rounds to 1
    return copysign(1 - _hardware("ex2")(a * polynomial(a, FAST_ERF[f32])), x)


def erf(x: float, /) -> float:
    """Approximate the error function.

    Args:
        x: A number.

    Returns:
        The result. For `x` near 0, only its absolute error is small.
    """
    return _choose(_erf, "_error_function.erf", math.erf, x)


def sqrt(x: float, /) -> float:
    """Approximate the square root.

    Args:
        x: A number.

    Returns:
        The root.
    """
    return _choose(_hardware("sqrt"), "_toolkit.sqrt", np.sqrt, x)


def rsqrt(x: float, /) -> float:
    """Approximate `1 / sqrt(x)`.

    Args:
        x: A number.

    Returns:
        The reciprocal root.
    """
    return _choose(_hardware("rsqrt"), "_roots.rsqrt", lambda v: 1 / np.sqrt(v), x)


def rcp(x: float, /) -> float:
    """Approximate `1 / x`.

    Args:
        x: A number.

    Returns:
        The reciprocal.
    """
    return _choose(_hardware("rcp"), "_toolkit.reciprocal", np.reciprocal, x)


def divide(x: float, y: float, /) -> float:
    """Approximate `x / y`.

    Args:
        x: The dividend.
        y: The divisor, of a magnitude up to `2 ** 126`.

    Returns:
        The quotient.
    """
    return _choose(_hardware("div"), operator.truediv, np.divide, x, y)
