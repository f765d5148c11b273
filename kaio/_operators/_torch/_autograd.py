"""Joins an operator with a backward function to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from kaio._errors import ArgumentError
from kaio._operators._arrays import kept
from kaio._operators._functions import require_current
from kaio._operators._operator import Named, Operator, Options
from kaio._operators._torch._framework import TORCH
from kaio._operators._torch._upstream import with_plain_gradients
from kaio._operators._trees import flatten, unflatten
from kaio._torch_hooks import unwrap_if_dead, without_autocast


class Differentiable(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    """Returns the outputs, and then any residuals, so that autograd sees where those are used."""

    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[], Named],
        operator: Operator,
        given: Named,
        options: Options,
        paths: list[str],
        *wanted: Any,
    ) -> tuple[Any, ...]:
        """Call `run` for the outputs. `wanted` are the tensors at `paths` that need gradients."""
        made = forward_with_residuals(operator, given, paths, options) or run()
        save(ctx, operator, given, made, options, dict(zip(paths, wanted, strict=True)))
        flatten(made, leaves := list[Any]())
        return tuple(leaves)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, None, None, None, *pull_back(ctx, gradients)


def forward_with_residuals(
    operator: Operator, given: Named, wanted: Sequence[str], options: Options
) -> Named | None:
    """Run the backward's own forward, if it has one. Return the outputs and then the residuals."""
    backward = operator.backward
    if backward is None or backward.forward is None:
        return None
    for name, value in given.items():
        if type(value) not in TORCH.leaf_types and not isinstance(value, np.ndarray):
            TORCH.view(0, value, f"{operator.name}: argument {name!r}")  # refuses other libraries
    made = backward.forward(given, frozenset(wanted), *options)
    return {name: made[name] for name in (*backward.outputs, *made)}


def save(
    ctx: Any, operator: Operator, given: Named, made: Named, options: Options, wanted: Named
) -> None:
    backward, leaves = operator.backward, list[Any]()
    assert backward is not None
    ctx.skeleton = flatten(backward.saved(given | made, options, wanted), leaves)
    ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in leaves])
    ctx.others = [None if isinstance(x, torch.Tensor) else kept(x) for x in leaves]
    ctx.operator, ctx.options = operator, options
    ctx.wanted = {path: x.shape for path, x in wanted.items()}
    if backward.forward:  # zeros for the residuals would cost time and memory
        ctx.set_materialize_grads(False)
        ctx.layouts = [(made[n].shape, made[n].dtype, made[n].device) for n in backward.outputs]


def pull_back(ctx: Any, gradients: Sequence[Any]) -> list[Any]:
    """Return the gradients of the tensors that `save` was told are wanted."""
    backward = ctx.operator.backward
    require_current(ctx.operator.name, ctx.options)
    if backward.forward:
        count = len(backward.outputs)
        if any(each is not None for each in gradients[count:]):
            raise ArgumentError(f"{ctx.operator.name} has no second derivative")
        gradients = [
            torch.zeros(shape, dtype=dtype, device=device) if given is None else given
            for given, (shape, dtype, device) in zip(gradients, ctx.layouts, strict=False)
        ]
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    saved = unflatten(
        ctx.skeleton, [other if x is None else unwrap_if_dead(x) for x, other in pairs]
    )
    with without_autocast():  # the forward has settled the dtypes
        return with_plain_gradients(
            lambda plain: backward(plain, saved, ctx.options, ctx.wanted), gradients
        )
