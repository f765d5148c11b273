"""The backwards of softmax and the norms.

The norms recompute their statistics from `x`, which costs no memory traffic, so that their
forwards save nothing more.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from kaio._operators._backward import Backward
from kaio._operators._call import out_names
from kaio._operators._planned import PlannedOperator
from kaio._operators._splitting import Splitting
from kaio._operators._views import Result
from kaio.ops._rows._backward._formulas import Gradient, LayerNorm, RmsNorm, Softmax
from kaio.ops._rows._backward._launches import INPUTS, add_launches


def _results(arguments: tuple[Any, ...], wanted: tuple[str, ...]) -> list[Result]:
    inputs = dict(zip(INPUTS, arguments[1:], strict=False))
    return [Result(inputs[name].dtype, inputs[name].shape) for name in wanted]


class _GradientSplitting(Splitting):
    def words(self, name: str, ranks: Mapping[str, int], options: Sequence[Any]) -> list[str]:
        """The outputs are the gradients of the inputs that the first option names."""
        inputs = dict(zip(out_names(len(options[0])), options[0], strict=True))
        return super().words(inputs.get(name, name), ranks, options)


def _op(name: str, formula: type[Gradient]) -> PlannedOperator:
    splitting = _GradientSplitting({"grad": "... _", "x": "... _"})
    plan = functools.partial(add_launches, formula)
    return PlannedOperator(name, _results, plan, splitting=splitting)


SOFTMAX = _op("softmax_backward", Softmax)
LAYER_NORM = _op("layer_norm_backward", LayerNorm)
RMS_NORM = _op("rms_norm_backward", RmsNorm)


def _softmax(grad: Any, out: Any) -> dict[str, Any]:
    arguments = {"grad": grad, "x": out, "weight": None, "bias": None, "eps": None}
    return {"x": SOFTMAX(arguments, None, ("x",))}


def _norm(
    op: PlannedOperator, grad: Any, x: Any, weight: Any, bias: Any, eps: Any, wanted: Any
) -> dict[str, Any]:
    names = tuple(name for name in INPUTS if name in wanted)
    made = op({"grad": grad, "x": x, "weight": weight, "bias": bias, "eps": eps}, None, names)
    return dict(zip(names, made if len(names) > 1 else [made], strict=True))


BACKWARDS = {"softmax": Backward("softmax", _softmax, ["out"])} | {
    name: Backward(name, functools.partial(_norm, op), ["out"], takes_wanted=True)
    for name, op in (("layer_norm", LAYER_NORM), ("rms_norm", RMS_NORM))
}
