"""What kaio must know of tensors that a tracer may hold, or that autograd may follow."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from kaio._errors import ArgumentError
from kaio.runtime import Device

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_PLAIN = torch.Tensor, torch.nn.Parameter


def needs_dispatcher(tensors: Iterable[Any]) -> bool:
    """Whether some tracer or subclass has to see the call, so that a launch won't do."""
    if torch._C._is_tracing():
        raise ArgumentError("torch.jit.trace can't record kaio's ops: use torch.compile")
    if torch._C._len_torch_dispatch_stack():
        return True
    for tensor in tensors:
        if tensor.is_meta or (
            type(tensor) not in _PLAIN and type(tensor).__torch_dispatch__ is not _NO_DISPATCH
        ):
            return True
    return False


def fixed(value: Any) -> Any:
    """Return a symbol's present value. torch compiles again for any other."""
    if not isinstance(value, SYMBOLS):
        return value
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)](value)


def number_type(value: Any) -> type | None:
    return _NUMBER_TYPES.get(type(value))


_NUMBER_TYPES = {int: int, float: float, bool: bool} | dict(
    zip(SYMBOLS, (int, float, bool), strict=True)
)


def device_of(tensors: Iterable[Any]) -> Device:
    return Device(next((tensor.get_device() for tensor in tensors if tensor.is_cuda), None))


def refuse_gradient(prefix: str, path: str, tensor: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{prefix}argument {path!r} needs a gradient, and this op has no backward: "
            "pass its .detach(), or call under torch.no_grad()"
        )
    refuse_tangent(prefix, path, tensor)


def refuse_tangent(prefix: str, path: str, tensor: Any) -> None:
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise ArgumentError(
            f"{prefix}argument {path!r} has a tangent, and this op has no forward-mode derivative"
        )
