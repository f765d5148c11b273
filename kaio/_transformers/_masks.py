"""The functions for transformers' mask interface.

Each returns the very mask that the model had before, since any layer, hook or subclass may read it.
It also notes on that tensor the options that say the same to `kaio.ops.attention`, which can then
skip blocks. A mask that has been copied or changed has no valid note, and is read as it is.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import masking_utils as masks

from kaio._torch_hooks import is_exporting, version_of

_NOTE = "_kaio_options"
#: transformers builds a mask's function from closures, which their code identifies.
_ALL_OF = masks.and_masks().__code__
_WINDOW = masks.sliding_window_overlay(1).__code__
_PACKED = masks.packed_sequence_mask_function(None).__code__


def sdpa_mask(**request: Any) -> Any:
    if not torch.compiler.is_compiling():
        return _noted(masks.sdpa_mask, request)
    # transformers builds a mask whenever it is traced, even one that says nothing.
    if _is_plain(request) and not is_exporting():
        return None
    return masks.sdpa_mask(**request)


def eager_mask(**request: Any) -> Any:
    if torch.compiler.is_compiling():
        return masks.eager_mask(**request)
    return _noted(masks.eager_mask, request)


def noted_options(mask: Any) -> dict[str, Any] | None:
    """Return options of `kaio.ops.attention` that stand for a mask, if they are known."""
    if torch.compiler.is_compiling():  # which can't tell whether the mask has changed
        return None
    version, options = getattr(mask, _NOTE, (None, None))
    return options if options is not None and version == version_of(mask) else None


def _is_plain(request: dict[str, Any]) -> bool:
    """Whether the attention module's `is_causal` says all that the mask would."""
    if request.get("attention_mask") is not None:
        return False
    function = request.get("mask_function")
    if function is masks.bidirectional_mask_function:
        return bool(request.get("allow_is_bidirectional_skip"))
    return bool(
        function is masks.causal_mask_function
        and request.get("allow_is_causal_skip")
        and not torch.is_tensor(request.get("q_offset"))
        and request.get("q_offset", 0) == request.get("kv_offset", 0)
    )


def _noted(build: Callable[..., Any], request: dict[str, Any]) -> Any:
    with torch.inference_mode(False):  # so that the mask counts its changes
        mask = build(**request)
    if type(mask) is not torch.Tensor or mask.is_meta or masks.is_tracing(mask):
        return mask
    allowed = mask
    if mask.is_floating_point():
        allowed = mask == 0
        # Eager attention spreads a query that may see no key over all of them. kaio gives zeros.
        if not allowed.any(-1).all():
            return mask
    options = _options(**request)
    if options is None and allowed is not mask:
        options = {"mask": allowed}
    setattr(mask, _NOTE, (version_of(mask), options))
    return mask


def _conditions(function: Any) -> Iterator[Any]:
    """Yield the functions that must all hold for a query to see a key."""
    if getattr(function, "__code__", None) is _ALL_OF:
        for each in _captured(function):
            yield from _conditions(each)
    else:
        yield function


def _captured(function: Any) -> Any:
    (value,) = inspect.getclosurevars(function).nonlocals.values()
    return value


def _options(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Any = masks.causal_mask_function,
    attention_mask: Any = None,
    device: Any = "cpu",
    **_: Any,
) -> dict[str, Any] | None:
    """Return the options for a mask's description, or None if only the whole mask will do."""
    options: dict[str, Any] = {}
    for each in _conditions(mask_function):
        code = getattr(each, "__code__", None)
        if each is masks.causal_mask_function:
            options["causal"] = True
        elif code is _WINDOW and "window" not in options and _captured(each) > 0:
            options["window"] = _captured(each) - 1, 0
        elif code is _PACKED and "mask" not in options and q_length == kv_length:
            options |= {"mask": _same_document, "operands": (_captured(each),)}
        elif each is not masks.bidirectional_mask_function:
            return None
    if "window" in options and "causal" not in options:
        return None
    if "causal" in options:
        # kaio aligns the last query with the last key. In a static cache, unused keys follow.
        used = q_offset + (q_length - kv_offset)
        if torch.is_tensor(used):
            options["key_lengths"] = used.expand(batch_size)
        elif not 0 <= used <= kv_length:
            return None
        elif used < kv_length:
            options["key_lengths"] = torch.full((batch_size,), used, device=device)
    if attention_mask is not None:
        if "mask" in options:
            return None
        padding = masks.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        keys = padding[:batch_size, None, None, kv_offset : kv_offset + kv_length]
        options["mask"] = keys.to(torch.bool, copy=True)  # the caller may change theirs
    return options


def _same_document(at: Any, documents: Any) -> Any:
    return documents[at.batch, at.query] == documents[at.batch, at.key]
