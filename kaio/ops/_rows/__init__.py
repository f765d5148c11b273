"""`kaio.ops.softmax`, `layer_norm` and `rms_norm`."""

# mypy: disable-error-code="no-any-return"

import functools
from typing import Any

import kaio
from kaio._operators._options import as_float
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Number, Result
from kaio.ops._checks import check_floats
from kaio.ops._rows._backward import BACKWARDS
from kaio.ops._rows._formulas import Formula, LayerNorm, RmsNorm, Softmax
from kaio.ops._rows._launches import add_launches
from kaio.ops._typing import AnyArray, ArrayT

_PARAMETERS = "weight", "bias"


def softmax(x: AnyArray[ArrayT], *, out: AnyArray[ArrayT] | None = None) -> ArrayT:
    """Compute `exp(x) / sum(exp(x))` over the last axis, without overflow.

    Args:
        x: An array of `f16`, `bf16`, `f32` or `f64`, with at least one axis.
        out: The array for the result. It may be `x`.

    Returns:
        An array with the shape and dtype of `x`. As in torch, `-inf` gives 0, and a row that has
        NaN or `inf`, or only `-inf`, gives NaN.

    Raises:
        ArgumentError: If `x` has another dtype or no axes, or `out` doesn't match the result or
            partly overlaps `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> kaio.ops.softmax(np.array([1000.0, 1000.0, -np.inf])).round(3).tolist()
        [0.5, 0.5, 0.0]
    """
    return SOFTMAX({"x": x}, out)


def layer_norm(
    x: AnyArray[ArrayT],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis.

    It computes in `f32`, or in `f64` for an `f64` `x`, and rounds once.

    Args:
        x: An array of `f16`, `bf16`, `f32` or `f64`, with at least one axis.
        weight: A vector as long as the last axis, of any of those dtypes, or `None` for ones.
        bias: A vector like `weight`, or `None` for zeros.
        eps: The number added to the variance.
        out: The array for the result. It may be `x`.

    Returns:
        An array with the shape and dtype of `x`.

    Raises:
        ArgumentError: If a shape or dtype is not as above, `eps` is not a real number, or `out`
            doesn't match the result or overlaps an input without being `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> x = np.array([[1.0, 3.0], [50.0, 10.0]])
        >>> kaio.ops.layer_norm(x, bias=np.array([10.0, 20.0])).round(3).tolist()
        [[9.0, 21.0], [11.0, 19.0]]
    """
    eps = as_float("layer_norm", "eps", eps)
    return LAYER_NORM({"x": x, "weight": weight, "bias": bias, "eps": eps}, out)


def rms_norm(
    x: AnyArray[ArrayT],
    weight: Any = None,
    eps: float = 1e-6,
    *,
    out: AnyArray[ArrayT] | None = None,
) -> ArrayT:
    """Compute `x / sqrt(mean(x * x) + eps) * weight` over the last axis.

    It computes in `f32`, or in `f64` for an `f64` `x`, and rounds once.

    Args:
        x: An array of `f16`, `bf16`, `f32` or `f64`, with at least one axis.
        weight: A vector as long as the last axis, of any of those dtypes, or `None` for ones.
        eps: The number added to the mean square.
        out: The array for the result. It may be `x`.

    Returns:
        An array with the shape and dtype of `x`.

    Raises:
        ArgumentError: If a shape or dtype is not as above, `eps` is not a real number, or `out`
            doesn't match the result or overlaps an input without being `x`.

    Examples:
        >>> import numpy as np
        >>> import kaio
        >>> kaio.ops.rms_norm(np.array([1.0, 7.0]), np.array([10.0, 1.0])).round(3).tolist()
        [2.0, 1.4]
    """
    eps = as_float("rms_norm", "eps", eps)
    return RMS_NORM({"x": x, "weight": weight, "bias": None, "eps": eps}, out)


def _results(arguments: tuple[Any, ...]) -> list[Result]:
    x = arguments[0]
    if not x.shape:
        raise kaio.ArgumentError("argument 'x' has no axes: give it one, as in x[None]")
    for name, each in zip(("x", *_PARAMETERS), arguments, strict=False):
        if type(each) is Number:
            raise kaio.ArgumentError(f"argument {name!r} must be an array or None, not a number")
        if each is not None:
            check_floats(name, each)
        if name != "x" and each is not None and each.shape != x.shape[-1:]:
            raise kaio.ArgumentError(
                f"argument {name!r} must have the shape {x.shape[-1:]}, that of the last axis of "
                f"'x', but has {each.shape}"
            )
    return [Result(x.dtype, x.shape)]


def _op(name: str, formula: type[Formula]) -> PlannedOperator:
    plan = functools.partial(add_launches, formula)
    return PlannedOperator(
        name,
        _results,
        plan,
        arrays=("x",),
        no_overlap=_PARAMETERS,
        backward=BACKWARDS[name],
        splitting=Splitting({"x": "... _", "out": "... _"}),
    )


SOFTMAX = _op("softmax", Softmax)
LAYER_NORM = _op("layer_norm", LayerNorm)
RMS_NORM = _op("rms_norm", RmsNorm)
