"""Sums and extremes over a cluster.

Each block works out its own total and stores it in every block, where its bytes end an mbarrier's
phase. That orders those bytes alone, and so is much cheaper than the cluster's barrier.
"""

import builtins
import math
from typing import Any

from kaio import ir
from kaio._types._dtypes import i32, u64
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import usable
from kaio.dsl._core._value import Value, compute, emit_into, fresh
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics._block import _total
from kaio.dsl._intrinsics._combiners import Builtin
from kaio.dsl._memory import _access as access
from kaio.dsl._scalar._reductions import Reduction
from kaio.dsl._tensor_cores._cluster import block_rank, in_block
from kaio.dsl._tensor_cores._mbarrier import MBarrier
from kaio.dsl._tensor_cores._requirements import declared_cluster, declared_threads, require_target
from kaio.dsl._tensor_cores._setup import MBARRIER_BYTES, setup
from kaio.ir._targets import WARP_SIZE

_SEND = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"


def _exchange(terms: list[Value], blocks: int, threads: int) -> list[list[Value]]:
    """For each term, return every block's, by rank.

    Rounds take two sets of slots in turn. A block can't be two rounds ahead of another, as it
    needs that one's terms, which are sent only once all its threads have left the round before.
    """
    code, pitch = builder(), (blocks + blocks % 2) * u64.itemsize
    half = len(terms) * pitch
    # Kept at run time, as a loop or a branch may hold any number of rounds.
    rounds = ir.Reg(f"%kaio_cluster_rounds_{len(terms)}", "b32")

    def declare() -> list[str]:
        names = [code.name(name) for name in ("kaio_cluster_totals", "kaio_cluster_landed")]
        for name, nbytes in zip(names, (2 * half, 2 * MBARRIER_BYTES), strict=True):
            code.variables.append(ir.Variable(name, "shared", "b32", nbytes // 4, VECTOR_BYTES))
        setup().mbarriers.append((names[1], 2, 1, None))
        setup().is_cluster_wide = True
        code.emit("mov.b32", rounds, ir.Imm(0))
        return names

    names = code.once(("cluster totals", len(terms)), declare)
    slots, barriers = (compute(i32, "mov.u32", ir.Symbol(name)) for name in names)
    number = emit_into(fresh(i32), "mov.b32", rounds)
    code.emit("add.s32", rounds, rounds, ir.Imm(1))
    slots += (number & 1) * half
    landed = MBarrier("the cluster's totals", barriers + (number & 1) * MBARRIER_BYTES, None, False)
    sizes = [term.dtype.itemsize for term in terms]
    with collectives.only_if(collectives.thread_rank() == 0):
        landed.arrive(blocks * builtins.sum(sizes))
    for first in range(0, blocks, threads):
        receiver = collectives.thread_rank() + first
        with collectives.only_if(receiver < blocks):
            signal = ir.Addr(in_block(landed.base, receiver).register)
            for n, term in enumerate(terms):
                slot = ir.Addr(
                    in_block(slots + block_rank() * sizes[n], receiver).register, n * pitch
                )
                code.emit(f"{_SEND}.b{term.dtype.bits}", slot, term.register, signal)
    landed.wait(number >> 1)
    start = access.Pointer("shared", slots, 0, frozenset(names[:1]))
    widths = [math.gcd(blocks * size, VECTOR_BYTES) for size in sizes]
    return [
        access.load(start._replace(offset=n * pitch), term.dtype, blocks, widths[n])
        for n, term in enumerate(terms)
    ]


def _reduce(op: str, item: Any, caller: str) -> Any:
    is_several = type(usable(item)) is tuple and bool(item)
    values = [collectives.scalar(each, caller) for each in (item if is_several else (item,))]
    require_target("kaio.cluster", 90)
    blocks, threads = declared_cluster(caller), declared_threads(caller)
    reductions = [Reduction.of(op, value, blocks * threads) for value in values]
    terms = map(Reduction.term, reductions, values)
    own = [_total(Builtin(Reduction(op, term.dtype), term), caller) for term in terms]
    if threads <= WARP_SIZE:  # such a block's reduction has no barrier
        builder().emit("bar.warp.sync", ir.Imm(collectives.ALL_LANES))
    gathered = _exchange(own, blocks, threads) if blocks > 1 else [[term] for term in own]
    results = []
    for reduction, parts in zip(reductions, gathered, strict=True):
        while len(parts) > 1:
            parts = [*parts[2:], reduction.combine(*parts[:2])]
        results.append(reduction.result(parts[0]))
    return tuple(results) if is_several else results[0]


def sum(value: Any) -> Any:
    """Add up a number over the cluster.

    Every thread of the cluster makes the call. It orders no memory, and needs no barrier before or
    after.

    Args:
        value: This thread's number, or a tuple of numbers, which share one exchange between the
            blocks.

    Returns:
        The sum, in the type that `kaio.block.sum` gives. A tuple gives a tuple.

    Raises:
        CompileError: If the target is older than sm_90, or the kernel does not declare both
            `block=` and `cluster=`.
    """
    return _reduce("add", value, "kaio.cluster.sum")


def min(value: Any) -> Any:
    """Find the least number in the cluster.

    Every thread of the cluster makes the call. It orders no memory, and needs no barrier before or
    after.

    Args:
        value: This thread's number, or a tuple of numbers, which share one exchange between the
            blocks.

    Returns:
        The least, or NaN if any is NaN. A tuple gives a tuple.

    Raises:
        CompileError: If the target is older than sm_90, or the kernel does not declare both
            `block=` and `cluster=`.
    """
    return _reduce("min", value, "kaio.cluster.min")


def max(value: Any) -> Any:
    """Find the greatest number in the cluster.

    Every thread of the cluster makes the call. It orders no memory, and needs no barrier before or
    after.

    Args:
        value: This thread's number, or a tuple of numbers, which share one exchange between the
            blocks.

    Returns:
        The greatest, or NaN if any is NaN. A tuple gives a tuple.

    Raises:
        CompileError: If the target is older than sm_90, or the kernel does not declare both
            `block=` and `cluster=`.
    """
    return _reduce("max", value, "kaio.cluster.max")
