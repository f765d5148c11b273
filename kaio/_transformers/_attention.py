"""The functions for transformers' attention interface.

Its "sdpa" and "eager" compute different things: only the second applies Gemma's soft cap, and they
differ for a query that may see no key. So each has a stand-in of its own, which hands it the calls
that kaio can't match or wouldn't speed up.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kaio import ops
from kaio._torch_hooks import autocast_is_on, has_hooks
from kaio._transformers import _masks
from kaio._transformers._choice import HALVES, dtype_in_products, pays, suits_kaio
from kaio._transformers._rotary import RotaryAttention
from kaio._transformers._swapping import original_class

#: The name of each stand-in, by that of transformers' implementation.
STAND_INS = {"sdpa": "kaio_sdpa", "eager": "kaio_eager"}
_MAX_HEAD_DIM = 256
#: The multiplications in the scores from which kaio's attention pays in place of torch's.
_LEAST_WORK = 0, 2**34
#: With at most this many queries, the op is quickest with its own layout of the result.
_FEW_QUERIES = 64


def _sdpa(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    options = None
    if (
        _suits(query, key, value)
        and pays(module, query, query.numel() * key.shape[2], _LEAST_WORK)
        and kwargs.get("position_bias") is None
    ):
        queries = query.shape[2]
        if attention_mask is not None:
            options = _noted(module, attention_mask, query, key) or _boolean(attention_mask, query)
        elif queries == 1 or not _is_causal(module, kwargs.get("is_causal")):
            options = {}
        elif queries <= key.shape[2]:  # the first query is at the first key, as in torch
            options = {"causal": True}
            if queries < key.shape[2]:
                key, value = key[:, :, :queries], value[:, :, :queries]
    if options is None:
        return ALL_ATTENTION_FUNCTIONS["sdpa"](  # type: ignore[no-any-return]
            module, query, key, value, attention_mask, dropout=dropout, scaling=scaling, **kwargs
        )
    return _attend(query, key, value, dropout, scaling, options), None


def _eager(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **kwargs: Any
) -> tuple[Any, Any]:
    options: dict[str, Any] | None = None
    dropout = kwargs.get("dropout", 0.0)
    # Only a hook can see the weights, and `output_attentions` works by one.
    if _suits(query, key, value) and not has_hooks(module):
        if attention_mask is None:
            options = {}
        elif not dropout:  # a second pass with a copy of the mask would drop other weights
            options = _noted(module, attention_mask, query, key)
    if options is None:
        return eager_function(module)(module, query, key, value, attention_mask, **kwargs)  # type: ignore[no-any-return]
    if kwargs.get("softcap") is not None and hasattr(module, "attn_logit_softcapping"):
        options = options | {"softcap": kwargs["softcap"]}
    return _attend(query, key, value, dropout, kwargs.get("scaling"), options), None


def eager_function(module: Any) -> Any:
    """Return a module's eager attention, which each family defines in its own file."""
    return original_class(module).forward.__globals__["eager_attention_forward"]


def _suits(query: Any, key: Any, value: Any) -> bool:
    """On a GPU, torch is faster in f32, for which kaio's kernel doesn't use the tensor cores."""
    if not suits_kaio(query, key, value):
        return False
    dtype = dtype_in_products(query)
    return bool(
        (dtype in HALVES or query.is_cpu)
        and dtype is dtype_in_products(key) is dtype_in_products(value)
        and query.shape[0] == key.shape[0]
        and max(query.shape[3], value.shape[3]) <= _MAX_HEAD_DIM
    )


def _is_causal(module: Any, given: bool | None) -> bool:
    return bool(getattr(module, "is_causal", True) if given is None else given)


def _noted(module: Any, mask: Any, query: Any, key: Any) -> dict[str, Any] | None:
    # Families with no rotary embedding pass a layer its mask by position. Checkpointing may then
    # give its second pass a copy, which has no note, and both passes must do the same.
    if module.training and not isinstance(module, RotaryAttention):
        return None
    options = _masks.noted_options(mask)
    batch, _, queries, _ = query.shape
    if options is None or mask.shape != (batch, 1, queries, key.shape[2]):
        return None  # the options don't broadcast as the mask does
    return options


def _boolean(mask: Any, query: Any) -> dict[str, Any] | None:
    """A mask of floats stays with torch: a row that holds only `finfo.min` depends on rounding."""
    is_plain = type(mask) is torch.Tensor and mask.device == query.device
    return {"mask": mask} if is_plain and mask.dtype is torch.bool else None


def _attend(
    query: Any, key: Any, value: Any, dropout: float, scale: float | None, options: dict[str, Any]
) -> Any:
    """Return the result as `[batch, queries, heads, dim]`."""
    batch, heads, queries, _ = query.shape
    if (
        queries <= _FEW_QUERIES
        or torch.is_grad_enabled()
        or torch.compiler.is_compiling()
        or autocast_is_on()
    ):
        result = ops.attention(query, key, value, scale=scale, dropout=dropout, **options)
        return result.transpose(1, 2).contiguous()
    result = query.new_empty(batch, queries, heads, value.shape[3])  # this saves a copy
    out = result.transpose(1, 2)
    ops.attention(query, key, value, scale=scale, dropout=dropout, out=out, **options)
    return result


# This happens on import, so that it also does when an accelerated model is unpickled.
AttentionInterface.register(STAND_INS["sdpa"], _sdpa)
AttentionInterface.register(STAND_INS["eager"], _eager)
AttentionMaskInterface.register(STAND_INS["sdpa"], _masks.sdpa_mask)
AttentionMaskInterface.register(STAND_INS["eager"], _masks.eager_mask)
