"""`kaio.cluster`: the blocks that run together, and can reach each other's shared memory."""

import math
from typing import Any, Literal, cast

import attrs

from kaio._types._dtypes import i32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant
from kaio.dsl._intrinsics._ordering import choice
from kaio.dsl._intrinsics._threads import special
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._scalar._reports import check
from kaio.dsl._tensor_cores._requirements import declared_cluster, require_target, small_index
from kaio.dsl._tensor_cores._setup import setup

_MOST_BLOCKS = 16


def _size() -> Value:
    """Return the number of blocks in a cluster, as an i32."""
    require_target("kaio.cluster", 90)
    declared = builder().options.cluster
    if declared:
        return constant(math.prod(declared), i32)
    return special("cluster_nctarank", 1, _MOST_BLOCKS)


def block_rank() -> Value:
    """Return the number of this block in its cluster, as an i32."""
    return special("cluster_ctarank", 0, _size().hi - 1)


def size() -> int:
    """Return the number of blocks in a cluster.

    Returns:
        An `i32`, which is a constant if the kernel declares `cluster=`.

    Raises:
        CompileError: If the target is older than sm_90.
    """
    return cast(int, _size())


def rank() -> int:
    """Return the number of this block in its cluster.

    Returns:
        An `i32`, counted from 0.

    Raises:
        CompileError: If the target is older than sm_90.
    """
    return cast(int, block_rank())


def receivers(multicast: Any) -> tuple[int, Value, Value]:
    """Return how many blocks a multicast reaches, this one's place among them, and their mask."""
    if multicast is False:
        return 1, constant(0, i32), constant(0, i32)
    count, step = declared_cluster("a multicast"), 1
    if multicast is not True:
        axis = "xyz".index(choice("axis of a multicast", multicast, ("x", "y", "z")))
        shape = builder().options.cluster or ()
        count, step = shape[axis], math.prod(shape[:axis])
    if count == _size().const:
        return count, block_rank(), constant((1 << count) - 1, i32)
    place = block_rank() // step % count
    return count, place, sum(1 << step * n for n in range(count)) << block_rank() - place * step


def barrier(order: Literal["acq_rel", "relaxed"] = "acq_rel") -> None:
    """Wait for every running thread of the cluster.

    Args:
        order: `"acq_rel"` also makes their stores visible. `"relaxed"` orders no memory.

    Raises:
        CompileError: If the target is older than sm_90.
    """
    require_target("kaio.cluster", 90)
    is_relaxed = choice("order", order, ("acq_rel", "relaxed")) == "relaxed"
    builder().emit(f"barrier.cluster.arrive{'.relaxed' * is_relaxed}")
    builder().emit("barrier.cluster.wait")


def in_block(address: Value, block: Any) -> Value:
    """Return the address of the same shared memory in the block with that rank."""
    wanted = typed(small_index(block, "a block's rank"))
    outside = (wanted < 0) | (wanted >= _size())
    if outside.const and wanted.is_constant:
        raise Refusal(f"the cluster has no block with the rank {wanted.const}")
    check(outside, "bounds", "a cluster of ", _size(), " blocks has none with the rank ", wanted)
    mapped = compute(i32, "mapa.shared::cluster.u32", address.register, wanted)
    return bounded(mapped, i32.min, i32.max, min(address.zeros, 16))


def peer(array: Any, block: int) -> Any:
    """View a shared array in another block of the cluster.

    That block must not exit while the view is in use.

    Args:
        array: An array from `kaio.shared`, or a view of one.
        block: The other block's rank.

    Returns:
        The same array in that block's shared memory.

    Raises:
        CompileError: If the target is older than sm_90, the kernel declares no `cluster=`, `array`
            is not shared, or a constant rank is outside the cluster.
    """
    require_target("kaio.cluster", 90)
    if type(usable(array)) is not ArrayValue or array.space != "shared":
        raise Refusal(f"kaio.cluster.peer takes an array from kaio.shared, not {describe(array)}")
    declared_cluster("kaio.cluster.peer")  # atomics take their scope from it
    setup().is_cluster_wide = True  # the other block must have started
    return attrs.evolve(array, space="shared::cluster", base=in_block(array.base, block))
