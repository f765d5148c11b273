"""Tells JAX how kaio's results are spread over a mesh, which it can't see in a foreign call.

Under `jax.shard_map`, an array's type names the mesh axes along which its shards differ. JAX
decides from those types where a gradient must be summed over devices.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from kaio._errors import ArgumentError


def _axes(array: Any) -> Any:
    return jax.typeof(array).manual_axis_type


def result_type(shape: tuple[int, ...], dtype: Any, inputs: Sequence[Any]) -> Any:
    """Return the type of a result, whose shards differ wherever those of an input do."""
    if any(_axes(each).unreduced or jax.typeof(each).sharding.spec.unreduced for each in inputs):
        raise ArgumentError(
            "an input is unreduced, so each device has only a part of each sum: add the parts up "
            "first, with jax.lax.psum or jax.sharding.reshard"
        )
    varying = frozenset().union(*(_axes(each).varying for each in inputs))
    if not varying:
        return jax.ShapeDtypeStruct(shape, dtype)
    return jax.ShapeDtypeStruct(
        shape,
        dtype,
        sharding=NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec()),
        manual_axis_type=jax.sharding.ManualAxisType(varying=varying),
    )


def sharded_like(result: Any, inputs: Sequence[Any]) -> Any:
    """Shard a result like the first input of its shape. Each device has computed all of it."""
    for each in inputs:
        if each.shape != result.shape:
            continue
        if any((typed := jax.typeof(each).sharding).spec):
            return jax.sharding.reshard(result, typed)
        is_concrete = isinstance(each, jax.Array) and not isinstance(each, jax.core.Tracer)
        if is_concrete and not each.is_fully_replicated:
            return jax.device_put(result, each.sharding)
    return result


def as_gradient(gradient: Any, of: Any) -> Any:
    """Give a gradient, computed on each shard, the sharding type that JAX expects for `of`.

    An input that all shards share gets the sum of their gradients.
    """
    own, wanted = _axes(gradient), of.manual_axis_type
    if shared := own.varying - wanted.varying - wanted.reduced:
        gradient = jax.lax.psum(gradient, _in_order(shared))
    gradient = jax.lax.pcast(gradient, _in_order(wanted.varying - own.varying), to="varying")
    gradient = jax.lax.pcast(gradient, _in_order(wanted.reduced & own.varying), to="unreduced")
    is_typed = jax.typeof(gradient).sharding.spec.partitions == of.sharding.spec.partitions
    return gradient if is_typed else jax.sharding.reshard(gradient, of.sharding)


def _in_order(axes: Any) -> tuple[Any, ...]:
    """Sort axes in mesh order. A set's order differs between processes, and programs must not."""
    return tuple(name for name in jax.sharding.get_abstract_mesh().axis_names if name in axes)
