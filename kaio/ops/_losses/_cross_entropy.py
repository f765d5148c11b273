"""The operators of `cross_entropy`. Its backward needs the logits and their rows' statistics."""

from typing import Any

from kaio._operators._backward import Backward
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._checks import check_floats
from kaio.ops._losses import _launches
from kaio.ops._losses._launches import Settings
from kaio.ops._losses._splitting import LossSplitting

Views = tuple[View, ...]


def _results(arguments: Views, *options: Any) -> list[Result]:
    logits, targets = arguments
    check_floats("logits", logits)
    classes = logits.shape[-1] if logits.shape else None
    return [_launches.checked_loss("logits", logits, classes, targets, Settings(*options))]


def _results_and_stats(arguments: Views, *options: Any) -> list[Result]:
    (loss,) = _results(arguments, *options)
    return [loss, Result(loss.dtype, (*arguments[1].shape, 2))]


def _plan(plan: Plan, arguments: Views, outputs: Views, *options: Any) -> None:
    (logits, targets), stats, settings = arguments, (*outputs, None)[1], Settings(*options)
    losses = _launches.losses_for(plan, settings, targets.shape, outputs[0])
    _launches.add_losses(plan, settings, logits, targets, losses, stats)
    _launches.add_reduction(plan, settings, losses, targets, outputs[0])


def _gradient_results(arguments: Views, *options: Any) -> list[Result]:
    return [Result(arguments[1].dtype, arguments[1].shape)]


def _plan_gradient(plan: Plan, arguments: Views, outputs: Views, *options: Any) -> None:
    (grad, logits, targets, stats), settings = arguments, Settings(*options)
    scales = _launches.scales_for(plan, settings, grad, targets, logits.dtype)
    _launches.add_gradients(plan, settings, logits, targets, stats, scales, outputs[0])


def _forward(arguments: dict[str, Any], wanted: Any, *options: Any) -> dict[str, Any]:
    if "out" in arguments:
        raise CROSS_ENTROPY.in_place_error("out")
    return dict(zip(("out", "stats"), WITH_STATS(arguments, None, *options), strict=True))


def _backward(
    grad: Any, ignored: int, smoothing: float, reduction: str, logits: Any, targets: Any, stats: Any
) -> dict[str, Any]:
    arguments = {"grad": grad, "logits": logits, "targets": targets, "stats": stats}
    return {"logits": GRADIENT(arguments, None, ignored, smoothing, reduction)}


_ARRAYS = "logits", "targets"
_BACKWARD = Backward("cross_entropy", _backward, ["out"], options=3, forward=_forward)
CROSS_ENTROPY = PlannedOperator(
    "cross_entropy",
    _results,
    _plan,
    _ARRAYS,
    _ARRAYS,
    backward=_BACKWARD,
    splitting=LossSplitting("logits"),
)
WITH_STATS = PlannedOperator("cross_entropy", _results_and_stats, _plan, _ARRAYS)
GRADIENT = PlannedOperator("cross_entropy_backward", _gradient_results, _plan_gradient)
