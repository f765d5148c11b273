"""Joins an operator with a backward function to autograd."""

from collections.abc import Callable
from typing import Any

import torch

from kaio._operators._backward import Backward
from kaio._operators._trees import flatten, unflatten


class Differentiable(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[], dict[str, Any]],
        backward: Backward,
        given: dict[str, Any],
        options: tuple[Any, ...],
        paths: list[str],
        *wanted: Any,
    ) -> tuple[Any, ...]:
        """Call `run` for the outputs. `wanted` are the tensors at `paths` that need gradients."""
        made = backward.forward(given, frozenset(paths), *options) if backward.forward else run()
        named, leaves = given | made, list[Any]()
        ctx.skeleton = flatten(backward.saved(named, options, paths), leaves)
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in leaves])
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in leaves]
        ctx.function, ctx.options = backward, options
        ctx.wanted = {path: x.shape for path, x in zip(paths, wanted, strict=True)}
        return tuple([made[name] for name in (backward.outputs if backward.forward else made)])

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        saved = unflatten(ctx.skeleton, [other if x is None else x for x, other in pairs])
        return (
            None,
            None,
            None,
            None,
            None,
            *ctx.function(gradients, saved, ctx.options, ctx.wanted),
        )
