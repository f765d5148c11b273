"""Notices that kaio, torch or JAX is recording a call, without importing the last two."""

import sys
from collections.abc import Callable
from typing import Any

from kaio._types._dtypes import device_conversion
from kaio.runtime._queue import _torch


def in_a_kernel() -> bool:
    """Whether kaio is tracing a kernel, so that arguments are its scalars."""
    return not _torch.is_compiling() and device_conversion.get() is not None


def torch_is_watching() -> bool:
    """Whether torch may have to see a call even if its tensors are plain ones."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def is_traced_by_jax(values: list[Any]) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(x, jax.core.Tracer) for x in values)


def is_spread_by_jax(values: list[Any]) -> bool:
    """Whether JAX must bring these arrays together: one is sharded, or they are on several GPUs."""
    if not (jax := sys.modules.get("jax")):
        return False
    arrays = [x for x in values if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)]
    places = [x.sharding.device_set for x in arrays]
    gpus = {device for each in places for device in each if device.platform != "cpu"}
    return len(gpus) > 1 or any(len(each) > 1 for each in places)


def recorder_for(values: list[Any]) -> Callable[..., Any] | None:
    """Return what puts an op's call into the graph that these belong to, if they do to one."""
    if is_traced_by_jax(values) or is_spread_by_jax(values):
        from kaio.jax import _recorder as _under_jax

        return _under_jax.record
    if tensors := [*filter(_torch.is_tensor, values)]:
        from kaio.torch import _recorder as _under_torch
        from kaio.torch._tensors import needs_dispatcher

        return _under_torch.record if needs_dispatcher(tensors) else None
    return None
