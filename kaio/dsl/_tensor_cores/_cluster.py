"""`kaio.cluster`: the blocks that run together, and can reach each other's shared memory."""

import math
from typing import Any, Literal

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


def size() -> Any:
    """Return the number of blocks in a cluster, as an i32."""
    require_target("kaio.cluster", 90)
    declared = builder().options.cluster
    if declared:
        return constant(math.prod(declared), i32)
    return special("cluster_nctarank", 1, _MOST_BLOCKS)


def rank() -> Any:
    """Return the number of this block in its cluster, as an i32."""
    return special("cluster_ctarank", 0, size().hi - 1)


def receivers(multicast: Any) -> tuple[int, Value, Value]:
    """Return how many blocks a multicast reaches, this one's place among them, and their mask."""
    if multicast is False:
        return 1, constant(0, i32), constant(0, i32)
    count, step = declared_cluster("a multicast"), 1
    if multicast is not True:
        axis = "xyz".index(choice("axis of a multicast", multicast, ("x", "y", "z")))
        shape = builder().options.cluster or ()
        count, step = shape[axis], math.prod(shape[:axis])
    if count == size().const:
        return count, rank(), constant((1 << count) - 1, i32)
    place = rank() // step % count
    return count, place, sum(1 << step * n for n in range(count)) << rank() - place * step


def barrier(order: Literal["acq_rel", "relaxed"] = "acq_rel") -> None:
    """Wait for every running thread of the cluster, and unless "relaxed" see all their stores."""
    require_target("kaio.cluster", 90)
    is_relaxed = choice("order", order, ("acq_rel", "relaxed")) == "relaxed"
    builder().emit(f"barrier.cluster.arrive{'.relaxed' * is_relaxed}")
    builder().emit("barrier.cluster.wait")


def in_block(address: Value, block: Any) -> Value:
    """Return the address of the same shared memory in the block with that rank."""
    wanted = typed(small_index(block, "a block's rank"))
    outside = (wanted < 0) | (wanted >= size())
    if outside.const and wanted.is_constant:
        raise Refusal(f"the cluster has no block with the rank {wanted.const}")
    check(outside, "bounds", "a cluster of ", size(), " blocks has none with the rank ", wanted)
    mapped = compute(i32, "mapa.shared::cluster.u32", address.register, wanted)
    return bounded(mapped, i32.min, i32.max, min(address.zeros, 16))


def peer(array: Any, block: Any) -> Any:
    """Return the same shared array of the block with that rank.

    That block must not exit while this is used.
    """
    require_target("kaio.cluster", 90)
    if type(usable(array)) is not ArrayValue or array.space != "shared":
        raise Refusal(f"kaio.cluster.peer takes an array from kaio.shared, not {describe(array)}")
    declared_cluster("kaio.cluster.peer")  # by which atomics know to reach beyond their block
    setup().is_cluster_wide = True  # the other block must have started
    return attrs.evolve(array, space="shared::cluster", base=in_block(array.base, block))
