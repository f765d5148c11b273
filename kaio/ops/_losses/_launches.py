"""The checks and launches that both losses share."""

import math
from typing import Any, NamedTuple

import kaio
from kaio._operators._plan import Plan
from kaio._operators._views import Result, Shape, View
from kaio.ops._axes import merge_axes, merge_leading_axes, power_of_two
from kaio.ops._checks import check_integers
from kaio.ops._losses import _kernels
from kaio.ops._rows._shares import run_width, working_type
from kaio.ops._rows._team import Team

#: The most threads that share a row's loss, and that share a stretch of its gradient.
_LOSS_LANES, _GRADIENT_LANES = 256, 128
#: The loads that a thread has in flight: of vectors, and of single elements.
_VECTOR_LOADS, _SINGLE_LOADS = 4, 16


class Settings(NamedTuple):
    ignore_index: int
    label_smoothing: float
    reduction: str


def checked_loss(name: str, rows: View, classes: Any, targets: View, settings: Settings) -> Result:
    """Check the targets for the array `name`, which has a row for each. Return the loss's type."""
    check_integers("targets", targets)
    if not rows.shape:
        raise kaio.ArgumentError(f"argument {name!r} has no axes: give it one, as in {name}[None]")
    if targets.shape != rows.shape[:-1]:
        raise kaio.ArgumentError(
            f"argument 'targets' must have the shape {rows.shape[:-1]}, that of {name!r} without "
            f"its last axis, but has {targets.shape}"
        )
    if classes == 0:
        raise kaio.ArgumentError("there are no classes, and a loss needs at least one")
    return Result(working_type(rows.dtype), targets.shape if settings.reduction == "none" else ())


def _config(logits: View, width: int, most_lanes: int) -> _kernels.Config:
    runs, most_runs = logits.shape[-1] // width, _VECTOR_LOADS if width > 1 else _SINGLE_LOADS
    # Use enough lanes that together they read whole 32-byte sectors.
    lanes = min(power_of_two(max(kaio.cdiv(runs, most_runs), min(runs, 8))), most_lanes)
    own = min(power_of_two(kaio.cdiv(runs, lanes)), most_runs)
    return _kernels.Config(Team(lanes), width, own)


def add_losses(
    plan: Plan, settings: Settings, logits: View, targets: View, losses: View, stats: View | None
) -> None:
    if not (rows := math.prod(targets.shape)):
        return
    singles = targets.with_new_axis(0), losses.with_new_axis(0)
    logits, targets, losses, stats = _merged(logits, *singles, stats)
    lanes = _LOSS_LANES if rows > 2 * plan.info.multiprocessors else 1024
    config = _config(logits, run_width(logits, []), lanes)
    kernel = _kernels.losses(config, settings.label_smoothing > 0)
    grid = kaio.cdiv(rows, config.team.per_block)
    plan.launch(kernel, grid, logits, targets, *settings[:2], rows, losses, stats)


def add_gradients(
    plan: Plan,
    settings: Settings,
    logits: View,
    targets: View,
    stats: View,
    scales: View,
    out: View,
) -> None:
    """`scales` has the gradient of each row's loss."""
    rows, singles = math.prod(targets.shape), (targets.with_new_axis(0), scales.with_new_axis(0))
    logits, targets, scales, stats, out = _merged(logits, *singles, stats, out)
    config = _config(logits, run_width(logits, [out]), _GRADIENT_LANES)
    grid = kaio.cdiv(rows, config.team.per_block) * kaio.cdiv(logits.shape[-1], config.stretch)
    arguments = logits, targets, *settings[:2], rows, stats, scales, out
    plan.launch(_kernels.gradients(config), grid, *arguments)


def _merged(*views: View | None) -> list[Any]:
    """Merge the leading axes of arrays whose last axes differ."""
    merged = iter(merge_leading_axes([*filter(None, views)]))
    return [view and next(merged).tidied() for view in views]


def losses_for(plan: Plan, settings: Settings, shape: Shape, out: View) -> View:
    """Return the array for the rows' losses, which `add_reduction` then turns into `out`."""
    return out if settings.reduction == "none" else plan.temporary(out.dtype, shape)


def add_reduction(
    plan: Plan, settings: Settings, terms: View | None, targets: View, out: View
) -> None:
    """Add up contiguous terms, or take 1 for None, and for a mean divide by the rows that count."""
    if settings.reduction == "none":
        return
    counted = merge_axes([targets])[0].with_new_axis(0) if settings.reduction == "mean" else None
    flat, rows = terms and terms.with_axes([(math.prod(terms.shape), 1)]), math.prod(targets.shape)
    arguments = flat, counted, settings.ignore_index, rows, out.with_axes([(1, 1)])
    plan.launch(_kernels.cross_entropy_total, 1, *arguments)


def scales_for(
    plan: Plan, settings: Settings, grad: View | None, targets: View, dtype: Any
) -> View:
    """Return the gradient of each row's loss, given that of the result, or None for 1."""
    if grad is None or settings.reduction == "mean":
        scale = plan.temporary(working_type(dtype), ())
        add_reduction(plan, settings, grad, targets, scale)
        grad = scale
    return grad.broadcast_to(targets.shape)
