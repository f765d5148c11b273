"""Turns the gradients that autograd hands to a backward into tensors that kernels can read."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kaio._torch_hooks import as_batch, batch_level, is_lazy_zero, samples_of

Pull = Callable[[Sequence[Any]], list[Any]]


def with_plain_gradients(pull: Pull, gradients: Sequence[Any]) -> list[Any]:
    """Call `pull`, once for each sample under `is_grads_batched`, whose vmap takes no rules."""
    if not (level := min(filter(None, map(batch_level, gradients)), default=0)):
        return pull([*map(_plain, gradients)])
    count = next(len(samples_of(x, level, 0)) for x in gradients if batch_level(x) == level)
    stacks = [samples_of(x, level, count) for x in gradients]
    found = [
        with_plain_gradients(pull, [x[n] if count else x.sum(0) for x in stacks])
        for n in range(count or 1)
    ]
    stacks = [*map(_stacked, zip(*found, strict=True))]
    return [None if x is None else as_batch(x[:count], level) for x in stacks]


def _stacked(samples: Sequence[Any]) -> Any:
    """None stands for zero."""
    if (model := next((x for x in samples if x is not None), None)) is None:
        return None
    return torch.stack([torch.zeros_like(model) if x is None else x for x in samples])


def _plain(gradient: Any) -> Any:
    if gradient.layout is not torch.strided:
        return gradient.to_dense()
    return gradient.clone() if gradient.is_neg() or is_lazy_zero(gradient) else gradient
