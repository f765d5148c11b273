"""What kaio must know of tensors that a tracer may hold, or that autograd may follow."""

from collections.abc import Iterable
from typing import Any

import torch

from kaio._errors import ArgumentError
from kaio._torch_hooks import quick_calls
from kaio.runtime import Device
from kaio.runtime._arrays._adapters._torch import has_tangent, needs_grad

#: What each kind of symbol stands for.
SYMBOL_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_PLAIN = torch.Tensor, torch.nn.Parameter


def needs_dispatcher(tensors: Iterable[Any]) -> bool:
    """Whether some tracer or subclass has to see the call, so that a launch won't do."""
    if torch.jit.is_tracing():
        raise ArgumentError("torch.jit.trace can't record kaio's ops: use torch.compile")
    if quick_calls().count_dispatch_modes():
        return True
    for tensor in tensors:
        if tensor.is_meta or (
            type(tensor) not in _PLAIN and type(tensor).__torch_dispatch__ is not _NO_DISPATCH
        ):
            return True
    return False


def fixed(value: Any) -> Any:
    """Return a symbol's present value. torch compiles again for any other."""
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
