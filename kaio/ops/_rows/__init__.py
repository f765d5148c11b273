"""`kaio.ops.softmax`, `layer_norm` and `rms_norm`."""

import functools
from typing import Any

import kaio
from kaio import bf16, f16, f32, f64
from kaio._operators._options import as_float
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Number, Result
from kaio.ops._rows._formulas import Formula, LayerNorm, RmsNorm, Softmax
from kaio.ops._rows._launches import add_launches

_PARAMETERS = "weight", "bias"


def softmax(x: Any, *, out: Any = None) -> Any:
    """Return `exp(x) / sum(exp(x))` over the last axis, without overflow."""
    return SOFTMAX({"x": x}, out)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """Return `(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    eps = as_float("layer_norm", "eps", eps)
    return LAYER_NORM({"x": x, "weight": weight, "bias": bias, "eps": eps}, out)


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, *, out: Any = None) -> Any:
    """Return `x / sqrt(mean(x * x) + eps) * weight` over the last axis."""
    eps = as_float("rms_norm", "eps", eps)
    return RMS_NORM({"x": x, "weight": weight, "bias": None, "eps": eps}, out)


def _results(arguments: tuple[Any, ...]) -> list[Result]:
    x = arguments[0]
    if not x.shape:
        raise kaio.ArgumentError("argument 'x' has no axes: give it one, as in x[None]")
    for name, each in zip(("x", *_PARAMETERS), arguments, strict=False):
        if type(each) is Number:
            raise kaio.ArgumentError(f"argument {name!r} must be an array or None, not a number")
        if each is not None and each.dtype not in (f16, bf16, f32, f64):
            raise kaio.ArgumentError(
                f"argument {name!r} must be of f16, bf16, f32 or f64, but is of {each.dtype}: "
                "convert it first"
            )
        if name != "x" and each is not None and each.shape != x.shape[-1:]:
            raise kaio.ArgumentError(
                f"argument {name!r} must have the shape {x.shape[-1:]}, that of the last axis of "
                f"'x', but has {each.shape}"
            )
    return [Result(x.dtype, x.shape)]


def _op(name: str, formula: type[Formula]) -> PlannedOperator:
    plan = functools.partial(add_launches, formula)
    return PlannedOperator(name, _results, plan, arrays=("x",), no_overlap=_PARAMETERS)


SOFTMAX = _op("softmax", Softmax)
LAYER_NORM = _op("layer_norm", LayerNorm)
RMS_NORM = _op("rms_norm", RmsNorm)
