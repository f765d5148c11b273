"""The loss of a causal language model, by `kaio.ops.cross_entropy`.

The model returns its logits, so they must exist, and `linear_cross_entropy` would save nothing.
"""

from typing import Any

import torch
from transformers.loss.loss_utils import ForCausalLMLoss

from kaio import ops
from kaio._transformers._choice import suits_kaio


def causal_loss(
    logits: Any,
    labels: Any,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Any = None,
    **kwargs: Any,
) -> Any:
    """Take the arguments of transformers' own loss, which first copies the logits to f32."""
    targets = labels if shift_labels is None else shift_labels
    if not (
        suits_kaio(logits)
        and type(targets) is torch.Tensor
        and targets.dtype is torch.int64
        and logits.shape[-1] == vocab_size
        and targets.numel() * vocab_size == logits.numel()
    ):
        return ForCausalLMLoss(
            logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **kwargs
        )
    if shift_labels is None:
        targets = labels.roll(-1, -1)
        targets[..., -1:] = ignore_index
    targets = targets.to(logits.device).reshape(logits.shape[:-1])
    if num_items_in_batch is None:
        return ops.cross_entropy(logits, targets, ignore_index=ignore_index)
    total = ops.cross_entropy(logits, targets, ignore_index=ignore_index, reduction="sum")
    count = num_items_in_batch
    return total / (count.to(total.device) if torch.is_tensor(count) else count)
