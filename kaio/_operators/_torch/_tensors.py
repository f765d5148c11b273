"""Questions about tensors that may be fake, symbolic or tracked by autograd."""

from collections.abc import Iterable
from typing import Any

import torch

from kaio._errors import ArgumentError
from kaio._torch_hooks import quick_calls
from kaio.runtime import Device
from kaio.runtime._arrays._adapters._torch import has_tangent, needs_grad

#: The Python type of each kind of symbolic number.
SYMBOL_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_PLAIN = torch.Tensor, torch.nn.Parameter


def needs_dispatcher(tensors: Iterable[Any]) -> bool:
    """Whether a dispatch mode or a tensor subclass must see the call, so it can't just launch."""
    if torch.jit.is_tracing():
        raise ArgumentError("torch.jit.trace can't record kaio's ops: use torch.compile")
    return bool(quick_calls().count_dispatch_modes()) or has_own_dispatch(tensors)


def has_own_dispatch(tensors: Iterable[Any]) -> bool:
    for tensor in tensors:
        if tensor.is_meta or (
            type(tensor) not in _PLAIN and type(tensor).__torch_dispatch__ is not _NO_DISPATCH
        ):
            return True
    return False


def fixed(value: Any) -> Any:
    """Return a symbolic number's current value. torch then recompiles for any other value."""
    kind = SYMBOL_TYPES.get(type(value))
    return value if kind is None else kind(value)


def share_memory(first: Any, second: Any) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def device_of(tensors: Iterable[Any]) -> Device:
    return Device(next((tensor.get_device() for tensor in tensors if tensor.is_cuda), None))


def refuse_gradient(prefix: str, path: str, tensor: Any) -> None:
    if needs_grad(tensor):
        raise ArgumentError(
            f"{prefix}argument {path!r} needs a gradient, and this op has no backward: "
            "pass its .detach(), or call under torch.no_grad()"
        )
    refuse_tangent(prefix, path, tensor)


def refuse_tangent(prefix: str, path: str, tensor: Any) -> None:
    if has_tangent(tensor):
        raise ArgumentError(
            f"{prefix}argument {path!r} has a tangent, and this op has no forward-mode derivative"
        )
