"""Converts the operands of an op's products as `torch.autocast` asks."""

from collections.abc import Collection
from typing import Any

import torch

from kaio._operators._operator import Named


def autocast(arguments: Named, names: Collection[str]) -> Named:
    return {name: _converted(x) if name in names else x for name, x in arguments.items()}


def _converted(x: Any) -> Any:
    """As in torch, `f64` is left alone."""
    floats = torch.float32, torch.float16, torch.bfloat16
    if not (isinstance(x, torch.Tensor) and x.dtype in floats and (x.is_cuda or x.is_cpu)):
        return x
    place = x.device.type
    return x.to(torch.get_autocast_dtype(place)) if torch.is_autocast_enabled(place) else x
