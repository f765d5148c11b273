"""The functions of `kaio.math`, which work on the host as well as in a kernel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._value import Value
from kaio.dsl._maths._arguments import apply, load
from kaio.dsl._scalar._promote import number, with_weakness


def evaluate(on_device: Callable[..., Any], on_host: Callable[..., Any], *args: Any) -> Any:
    """Emit code if an argument has a type of its own. Else compute with Python's numbers."""
    if active_builder.get() is not None:
        args = tuple(map(number, args))
    if Value not in map(type, args):
        with np.errstate(all="ignore"):
            return on_host(*args)
    result = on_device(*args)
    if type(result) is tuple:
        return tuple(with_weakness(each, *args) for each in result)
    return with_weakness(result, *args)


def through_numpy(function: Callable[..., Any]) -> Callable[..., float]:
    """Wrap a NumPy function for the host, as it gives NaN or infinity where `math` would raise."""
    return lambda *args: float(function(*(np.float64(float(each)) for each in args)))


def _exact_fma(*args: float) -> float:
    from fractions import Fraction

    x, y, z = map(float, args)
    if not (math.isfinite(x) and math.isfinite(y)):
        return x * y + z
    if not math.isfinite(z):
        return z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact) if exact else x * y + z  # which knows the sign of the zero
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _host_extremum(of_integers: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def choose(x: Any, y: Any) -> Any:
        whole = isinstance(x, int | np.integer) and isinstance(y, int | np.integer)
        return of_integers(x, y) if whole else through_numpy(ufunc)(x, y)

    return choose


def fma(x: float, y: float, z: float, /) -> float:
    """Multiply and add with one rounding.

    Args:
        x: A factor.
        y: The other factor.
        z: The addend.

    Returns:
        `x * y + z`, as a float.
    """
    return evaluate(load("_elementary.fma"), _exact_fma, x, y, z)  # type: ignore[no-any-return]


def fmin(x: float, y: float, /) -> float:
    """Choose the smaller of two numbers, ignoring a NaN.

    Args:
        x: A number.
        y: Another number.

    Returns:
        The smaller. If one is NaN, the other.
    """
    return evaluate(load("_elementary.fmin"), _host_extremum(min, np.fmin), x, y)  # type: ignore[no-any-return]


def fmax(x: float, y: float, /) -> float:
    """Choose the larger of two numbers, ignoring a NaN.

    Args:
        x: A number.
        y: Another number.

    Returns:
        The larger. If one is NaN, the other.
    """
    return evaluate(load("_elementary.fmax"), _host_extremum(max, np.fmax), x, y)  # type: ignore[no-any-return]


def rint(x: float, /) -> float:
    """Round to the nearest whole number, and to the even one in a tie.

    Args:
        x: A number.

    Returns:
        That number, as a float.
    """
    return evaluate(load("_elementary.rint"), through_numpy(np.rint), x)  # type: ignore[no-any-return]


def _real(path: str, on_host: Callable[..., Any], x: float) -> Any:
    return evaluate(lambda value: apply(path, value), on_host, x)


def rsqrt(x: float, /) -> float:
    """Compute `1 / sqrt(x)`.

    Args:
        x: A number.

    Returns:
        The reciprocal root. Except in `f64` it is the hardware's approximation, to about 2 ulp.
    """
    return _real("_roots.rsqrt", through_numpy(lambda v: 1 / np.sqrt(v)), x)  # type: ignore[no-any-return]


def exp10(x: float, /) -> float:
    """Compute `10 ** x`.

    Args:
        x: The exponent.

    Returns:
        The power, as a float.
    """
    return _real("_exponential.exp10", through_numpy(lambda v: 10.0**v), x)  # type: ignore[no-any-return]


def sincos(x: float, /) -> tuple[float, float]:
    """Compute a sine and a cosine, which share their argument reduction.

    Args:
        x: An angle in radians.

    Returns:
        `sin(x), cos(x)`.
    """
    sin, cos = through_numpy(np.sin), through_numpy(np.cos)
    return _real("_trigonometric.sincos", lambda v: (sin(v), cos(v)), x)  # type: ignore[no-any-return]
