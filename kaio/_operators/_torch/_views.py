"""Passes a written view to an operator as its base and its place in that base.

Given the view itself, torch.compile would find it again by its offset in the storage. That is the
wrong place when the base is an input with an offset of its own, such as one layer of a cache.
"""

from typing import Any

import torch

from kaio._errors import KaioError
from kaio._torch_hooks import functionalized_base


def base_of(tensor: Any) -> Any:
    """Return the tensor that an operator is given in order to write this one."""
    base = functionalized_base(tensor)
    return tensor if base is None else base


def has_symbolic_offset(tensor: Any) -> bool:
    """Whether the tensor, or the one that it is a view of, has an offset known only at run time."""
    return isinstance(base_of(tensor).storage_offset(), torch.SymInt)


def place_of(view: Any, base: Any) -> list[Any]:
    """Return the view's offset from its base in bytes, its shape, and the strides of both."""
    offset = view.storage_offset() * view.itemsize - base.storage_offset() * base.itemsize
    return [offset, *view.shape, *view.stride(), *base.stride()]


def view_at(base: Any, place: list[int], dtype: Any) -> Any:
    """Return the view that `place_of` described."""
    rank = (len(place) - 1 - base.ndim) // 2
    shape, strides, traced = (
        place[1 : 1 + rank],
        place[1 + rank : 1 + 2 * rank],
        place[1 + 2 * rank :],
    )
    if any(n > 1 and a != b for n, a, b in zip(base.shape, base.stride(), traced, strict=True)):
        raise KaioError("torch.compile changed the strides of a tensor whose view kaio must write")
    offset = (base.storage_offset() * base.itemsize + place[0]) // dtype.itemsize
    view = torch.empty(0, dtype=dtype, device=base.device)
    return view.set_(base.untyped_storage(), offset, shape, strides)
