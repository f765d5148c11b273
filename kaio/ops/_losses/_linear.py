"""The operators of `linear_cross_entropy`, which take the tokens in *chunks*.

A chunk's logits are turned into their gradient in place, and multiplied into those of `x` and the
weight. Where it can, the forward does that, for an incoming gradient of 1, and the backward only
scales the results. Otherwise the backward computes the logits again.
"""

import functools
import math
import operator
from typing import Any

import kaio
from kaio._operators._arrays import is_f16
from kaio._operators._backward import Backward
from kaio._operators._plan import Plan
from kaio._operators._planned import PlannedOperator
from kaio._operators._views import Result, View
from kaio.ops._axes import merge_axes
from kaio.ops._checks import check_floats
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise
from kaio.ops._losses import _launches
from kaio.ops._losses._launches import Settings
from kaio.ops._losses._splitting import LossSplitting
from kaio.ops._matmul._launches import add_launches as add_product
from kaio.ops._matmul._shapes import as_product
from kaio.ops._rows._shares import working_type

Views = tuple[View, ...]
Names = tuple[str, ...]

_INPUTS = "x", "weight"
#: A chunk may have this many tokens, or more if they have at most this many logits.
_CHUNK_TOKENS, _CHUNK_LOGITS = 4096, 2**27
#: With more chunks than this, a 16-bit weight's gradient is summed in f32. With fewer, that sum
#: could take more memory than chunking saves.
_MOST_ROUNDINGS = 4
#: Chunks are multiples of a matmul's tile, and their rows start at cache lines.
_TOKEN_UNIT, _LINE_BYTES = 128, 128


def _results(arguments: Views, *options: Any) -> list[Result]:
    x, weight, targets = arguments
    check_floats("x", x)
    if weight.dtype is not x.dtype:
        raise kaio.ArgumentError(
            f"argument 'x' has the dtype {x.dtype}, but 'weight' has {weight.dtype}: convert one"
        )
    if x.shape and (len(weight.shape) != 2 or weight.shape[1] != x.shape[-1]):
        raise kaio.ArgumentError(
            f"argument 'weight' must have the shape (classes, {x.shape[-1]}), as 'x' has "
            f"{x.shape}, but has {weight.shape}"
        )
    classes = weight.shape[0] if weight.shape else None
    return [_launches.checked_loss("x", x, classes, targets, Settings(*options))]


def _gradient_results(arguments: Views, names: Names, *options: Any) -> list[Result]:
    inputs = dict(zip(_INPUTS, arguments, strict=False))
    return [Result(inputs[name].dtype, inputs[name].shape) for name in names]


def _loss_and_gradient_results(arguments: Views, names: Names, *options: Any) -> list[Result]:
    return _results(arguments, *options) + _gradient_results(arguments, names)


def _plan_forward(
    plan: Plan, arguments: Views, outputs: Views, names: Names, *options: Any
) -> None:
    (out, *gradients), targets, settings = outputs, arguments[2], Settings(*options)
    losses = _launches.losses_for(plan, settings, targets.shape, out)
    _add_chunks(plan, settings, arguments, None, losses, dict(zip(names, gradients, strict=True)))
    _launches.add_reduction(plan, settings, losses, targets, out)


def _plan_loss(plan: Plan, arguments: Views, outputs: Views, *options: Any) -> None:
    _plan_forward(plan, arguments, outputs, (), *options)


def _plan_backward(plan: Plan, arguments: Any, outputs: Views, names: Names, *options: Any) -> None:
    x, _, targets, grad, *early = arguments
    if not early:
        losses = plan.temporary(working_type(x.dtype), targets.shape)
        gradients = dict(zip(names, outputs, strict=True))
        return _add_chunks(plan, Settings(*options), arguments[:3], grad, losses, gradients)
    for unscaled, out in zip(early, outputs, strict=True):
        if 0 not in out.shape:
            add_elementwise(plan, Work(_scaled), (unscaled, grad), (out,))


def _scaled(elements: Any, numbers: Any) -> tuple[Any]:
    value, scale = elements
    return (scale.dtype(value) * scale,)


def _copied(elements: Any, numbers: Any) -> tuple[Any, ...]:
    return tuple(elements) or (0,)


def _by_token(plan: Plan, view: View, leading: int) -> View:
    """Return an array with its leading axes as one. It is copied if its strides need that."""
    (tokens,), rest = merge_axes([view.with_axes(view.axes()[:leading])]), view.axes()[leading:]
    if len(tokens.shape) == 1:
        return view.with_axes(tokens.axes() + rest)
    copy = plan.temporary(view.dtype, view.shape)
    if 0 not in view.shape:
        add_elementwise(plan, Work(_copied), (view,), (copy,))
    return View.dense(copy.slot, view.dtype, (math.prod(tokens.shape), *view.shape[leading:]))


def _add_chunks(
    plan: Plan,
    settings: Settings,
    arguments: Views,
    grad: View | None,
    losses: View,
    gradients: dict[str, View],
) -> None:
    (x, weight, targets), (dx, dw) = arguments, map(gradients.get, _INPUTS)
    tokens, classes, dtype = math.prod(targets.shape), weight.shape[0], working_type(x.dtype)
    if not tokens:
        return add_elementwise(plan, Work(_copied), (), (dw,)) if dw and 0 not in dw.shape else None
    flat = functools.partial(_by_token, plan, leading=len(targets.shape))
    scales = flat(_launches.scales_for(plan, settings, grad, targets, dtype)) if gradients else None
    x, targets, losses, dx = flat(x), flat(targets), flat(losses), dx and flat(dx)
    chunks = kaio.cdiv(tokens, max(_CHUNK_TOKENS, _CHUNK_LOGITS // classes))
    size = min(kaio.cdiv(tokens, chunks * _TOKEN_UNIT) * _TOKEN_UNIT, tokens)
    pitch = classes + -classes % (_LINE_BYTES // x.dtype.itemsize)
    scratch = plan.temporary(x.dtype, (size, pitch)).sliced(1, 0, classes)
    all_stats = plan.temporary(dtype, (size, 2))
    is_widened = dw and chunks > _MOST_ROUNDINGS and dtype is not x.dtype
    total = plan.temporary(dtype, weight.shape) if is_widened else dw
    for start in range(0, tokens, size):
        stop = min(start + size, tokens)
        logits, stats = (each.sliced(0, 0, stop - start) for each in (scratch, all_stats))
        rows, own = x.sliced(0, start, stop), targets.sliced(0, start, stop)
        _add_matmul(plan, rows, weight.T, logits)
        _launches.add_losses(plan, settings, logits, own, losses.sliced(0, start, stop), stats)
        if scales:
            own_scales = scales.sliced(0, start, stop)
            _launches.add_gradients(plan, settings, logits, own, stats, own_scales, logits)
        if dx:
            _add_matmul(plan, logits, weight, dx.sliced(0, start, stop))
        if dw and total:
            _add_matmul(
                plan, logits.T, rows, total if stop < tokens else dw, total if start else None
            )


def _add_matmul(plan: Plan, a: View, b: View, out: View, addend: View | None = None) -> None:
    if 0 not in out.shape:
        add_product(
            plan, as_product(a, b, out, (addend,) if addend else ()), addend and operator.add
        )


def _forward(arguments: dict[str, Any], wanted: Any, *options: Any) -> dict[str, Any]:
    if "out" in arguments:
        raise LINEAR_CROSS_ENTROPY.in_place_error("out")
    # Gradients that differ by token can't be applied afterwards. Nor can the scaling of a loss that
    # keeps f16 gradients from underflowing.
    if Settings(*options).reduction == "none" or is_f16(arguments["x"]):
        return {"out": WITH_GRADIENTS(arguments, None, (), *options), "early": ()}
    names = tuple(name for name in _INPUTS if name in wanted)
    out, *early = WITH_GRADIENTS(arguments, None, names, *options)
    return {"out": out, "early": tuple(early)}


def _backward(
    grad: Any,
    ignored: int,
    smoothing: float,
    reduction: str,
    x: Any,
    weight: Any,
    targets: Any,
    early: tuple[Any, ...],
    wanted: Any,
) -> dict[str, Any]:
    """The inputs are passed even where they aren't read, so that a second derivative is refused."""
    names = tuple(name for name in _INPUTS if name in wanted)
    arguments = {"x": x, "weight": weight, "targets": targets, "grad": grad}
    arguments |= {f"early[{n}]": each for n, each in enumerate(early)}
    made = GRADIENTS(arguments, None, names, ignored, smoothing, reduction)
    return dict(zip(names, made if len(names) > 1 else [made], strict=True))


_NAME, _ARRAYS = "linear_cross_entropy", (*_INPUTS, "targets")
_BACKWARD = Backward(_NAME, _backward, ["out"], options=3, takes_wanted=True, forward=_forward)
LINEAR_CROSS_ENTROPY = PlannedOperator(
    _NAME,
    _results,
    _plan_loss,
    _ARRAYS,
    no_overlap=_ARRAYS,
    backward=_BACKWARD,
    splitting=LossSplitting("x"),
    autocast=_INPUTS,
)
WITH_GRADIENTS = PlannedOperator(_NAME, _loss_and_gradient_results, _plan_forward, _ARRAYS)
GRADIENTS = PlannedOperator(f"{_NAME}_backward", _gradient_results, _plan_backward)
