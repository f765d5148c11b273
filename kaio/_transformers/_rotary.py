"""Puts `kaio.ops.rope` into an attention module."""

import functools
import types
from typing import Any

import torch

from kaio import ops
from kaio._transformers._choice import suits_kaio
from kaio._transformers._swapping import Replacement

ROTATE = "apply_rotary_pos_emb"


class RotaryAttention(Replacement):
    """Runs the original's own code, with another function under the name of its rotation.

    Setting that name in the model's file would change every other model of its kind too.
    """

    part = "rotary embedding"

    @classmethod
    def members(cls, original: Any) -> dict[str, Any]:
        old = original.forward
        # Given `__name__`, torch.compile would look the names up in the original's file.
        names = {name: each for name, each in old.__globals__.items() if name != "__name__"}
        names[ROTATE] = functools.partial(_rotate, names[ROTATE])
        code = old.__code__.replace()  # torch.compile keeps its graphs with a code object
        new = types.FunctionType(code, names, None, old.__defaults__, old.__closure__)
        new.__kwdefaults__ = old.__kwdefaults__
        return {"forward": new}

    @classmethod
    def copies(cls, original: Any) -> list[Any]:
        code = original.forward.__code__
        return [code, *map(original.forward.__globals__.get, code.co_names)]


def _rotate(original: Any, q: Any, k: Any, cos: Any, sin: Any) -> Any:
    """`cos` and `sin` are `[batch or 1, tokens, dim]`."""
    batch, _, tokens, dim = q.shape
    if (
        not suits_kaio(q, k, cos, sin)
        or cos.shape not in ((1, tokens, dim), (batch, tokens, dim))
        or cos.requires_grad
        or sin.requires_grad
        or q.dtype is not k.dtype
        or dim % 2
        or not dim
    ):
        return original(q, k, cos, sin)
    if q.dtype is not cos.dtype:  # as under autocast, where the cache must still get f32 keys
        dtype = torch.promote_types(q.dtype, cos.dtype)
        q, k = q.to(dtype), k.to(dtype)
    rows = None
    if len(cos) > 1:
        rows = torch.arange(batch * tokens, device=q.device).view(batch, tokens)
    cos, sin = cos.reshape(-1, 2, dim // 2), sin.reshape(-1, 2, dim // 2)
    return ops.rope(q, k, cos, sin, positions=rows)
