"""Detects that kaio, torch or JAX is tracing a call, without importing torch or JAX."""

from collections.abc import Callable, Sequence
from typing import Any

from kaio._torch_hooks import imported, is_imported
from kaio._types._dtypes import device_conversion
from kaio.runtime._queue._libraries import is_compiling, is_tensor


def in_a_kernel() -> bool:
    """Whether kaio is tracing a kernel, in which case an op's arguments are traced scalars."""
    return not is_compiling() and device_conversion.get() is not None


def is_traced_by_jax(values: list[Any]) -> bool:
    return is_imported("jax") and any(isinstance(x, imported.jax.core.Tracer) for x in values)


def is_spread_by_jax(values: list[Any]) -> bool:
    """Whether these JAX arrays are sharded or on several GPUs, so that JAX must make the call."""
    if not is_imported("jax"):
        return False
    jax = imported.jax
    arrays = [x for x in values if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)]
    places = [x.sharding.device_set for x in arrays]
    gpus = {device for each in places for device in each if device.platform != "cpu"}
    return len(gpus) > 1 or any(len(each) > 1 for each in places)


def _any_of_jax(values: Sequence[Any]) -> bool:
    return is_imported("jax") and any(isinstance(x, imported.jax.Array) for x in values)


def framework_for(
    values: list[Any], updated: Sequence[Any] = ()
) -> Callable[..., Sequence[Any]] | None:
    """Return the `apply` function of the framework that must handle this call, or None.

    The call writes the arrays in `updated`, which JAX must copy if they are its own.
    """
    if is_traced_by_jax(values) or is_spread_by_jax(values) or (updated and _any_of_jax(updated)):
        from kaio._operators._jax._apply import apply

        return apply
    if tensors := [*filter(is_tensor, values)]:
        from kaio._operators._torch import _apply

        return _apply.apply if _apply.torch_tracks(tensors) else None
    return None
