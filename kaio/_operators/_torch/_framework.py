"""Answers what an operator asks about torch's tensors and symbolic numbers."""

from collections.abc import Sequence
from typing import Any

import torch

from kaio._errors import ArgumentError, type_name
from kaio._operators._torch._tensors import (
    SYMBOL_TYPES,
    device_of,
    fixed,
)
from kaio._operators._views import Result, View
from kaio.ir import Target
from kaio.runtime._arrays._adapters import adapter_for, adapter_of
from kaio.runtime._arrays._adapters._torch import element_type


class _Torch:
    leaf_types = frozenset([torch.Tensor, torch.nn.Parameter, int, float, bool, str, type(None)])
    fixed = staticmethod(fixed)

    def view(self, slot: int, value: Any, what: str) -> View | None:
        if isinstance(value, torch.Tensor):
            return View(slot, element_type(value, what), tuple(value.shape), value.stride())
        if adapter_for(value) is not None:
            raise ArgumentError(
                f"{what} is a {type_name(value)}, which torch can't follow: pass a tensor"
            )
        return None

    def number_type(self, value: Any) -> type | None:
        return SYMBOL_TYPES.get(type(value))

    def kind(self, value: Any) -> object:
        is_tensor = isinstance(value, torch.Tensor)
        return (value.dtype, value.ndim, value.get_device()) if is_tensor else type(value)

    def target(self, values: Sequence[Any]) -> Target:
        return device_of(tensors_among(values)).info().target

    def empty(self, result: Result, arguments: Sequence[Any]) -> Any:
        model = tensors_among(arguments)[0]
        return adapter_of(model).allocator(*result)(model)  # type: ignore[misc]

    def empty_like(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_like(value, memory_format=torch.contiguous_format)


class _ShapesOnly(_Torch):
    def empty(self, result: Result, arguments: Sequence[Any]) -> Any:
        return result


TORCH, SHAPES_ONLY = _Torch(), _ShapesOnly()


def tensors_among(values: Any) -> list[Any]:
    return [value for value in values if isinstance(value, torch.Tensor)]
