"""`kaio.block`: operations that all threads of a block do together.

Each warp works out its own total, and the warps exchange those through shared memory.
"""

from typing import Any, cast

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i32, u64
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Scalar, Summand, Value, compute, emit_into, fresh
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics import _lanes as lanes
from kaio.dsl._intrinsics._threads import barrier
from kaio.dsl._memory import _access as access
from kaio.dsl._memory._addressing import advance
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._reductions import Reduction
from kaio.ir._targets import WARP_SIZE

#: Up to this many totals, reading them all is quicker for a thread than shuffling.
_FEW_WARPS = 8


def _warps() -> Value:
    return collectives.block_threads() + (WARP_SIZE - 1) >> 5


class _Slots:
    """A slot of shared memory for each warp, for one round of stores, a barrier, and loads.

    Rounds take the two halves of one array in turn, so none needs a second barrier: a half is
    written again only after the next round's barrier, which its readers have all reached.
    """

    def __init__(self, dtype: ScalarType) -> None:
        code = builder()
        half = _warps().hi * u64.itemsize
        half += -half % VECTOR_BYTES
        # Kept at run time, as a loop or a branch may hold an odd number of rounds.
        turn = ir.Reg("%kaio_scratch_turn", "b32")

        def declare() -> str:
            name = code.name("kaio_scratch")
            code.variables.append(ir.Variable(name, "shared", "b32", half // 2, VECTOR_BYTES))
            code.emit("mov.b32", turn, ir.Imm(0))
            return name

        name = code.once("block scratch", declare)
        code.emit("xor.b32", turn, turn, ir.Imm(half))
        start = emit_into(fresh(i32), "add.s32", compute(i32, "mov.u32", ir.Symbol(name)), turn)
        self._start, self._dtype, self._roots = start, dtype, frozenset([name])

    def _pointer(self, slot: Value | int) -> access.Pointer:
        if isinstance(slot, Value) and slot.is_constant:
            slot = int(slot)
        address = advance(self._start, slot, self._dtype.itemsize)
        return access.Pointer("shared", *address, self._roots)

    def store(self, slot: Value | int, term: Value, chosen: Value) -> None:
        with collectives.only_if(chosen):
            access.store(self._pointer(slot), [term])

    def load(self, slot: Value | int) -> Value:
        return access.load(self._pointer(slot), self._dtype)[0]

    def load_own_lane(self) -> Value:
        """Return slot n in lane n, and the last slot in any lanes left over."""
        return self.load(integers.extremum("min", collectives.lane(), _warps() - 1))

    def load_all(self, count: int) -> list[Value]:
        nbytes = count * self._dtype.itemsize
        width = VECTOR_BYTES if nbytes % VECTOR_BYTES == 0 else nbytes & -nbytes
        return access.load(self._pointer(0), self._dtype, count, width)


def _share_totals(total: Value, holder: Value | int, caller: str) -> _Slots:
    """Publish each warp's total, which lane `holder` has, in shared memory."""
    slots = _Slots(total.dtype)
    slots.store(collectives.thread_rank() >> 5, total, collectives.lane() == holder)
    collectives.require_whole_block(caller, is_barrier=True)
    return slots


def _reduce(op: str, item: Any, caller: str) -> Value:
    value = collectives.scalar(item, caller)
    reduction, warps = Reduction.of(op, value), _warps()
    term = reduction.term(value)
    if warps.const == 1:
        collectives.require_whole_warp(caller)
        return reduction.result(lanes.reduce_to_all(reduction, term))
    totals = _share_totals(lanes.reduce_to_first(reduction, term), 0, caller)

    def total_of_own_lane() -> Value:
        neutral = reduction.neutral(term.dtype)
        return integers.select(collectives.lane() < warps, totals.load_own_lane(), neutral)

    # All three ways add the same pairs, so declaring the block does not change a float sum.
    if warps.hi <= _FEW_WARPS:
        terms = totals.load_all(warps.const)
        for distance in reversed(lanes.distances(len(terms))):
            for at, other in enumerate(terms[distance : 2 * distance]):
                terms[at] = reduction.combine(terms[at], other)
        return reduction.result(terms[0])
    if collectives.has_full_warps():
        return reduction.result(lanes.reduce_to_all(reduction, total_of_own_lane()))
    # The last warp may have fewer lanes than there are totals, but the first never has.
    answer = _Slots(term.dtype)
    with collectives.only_if(collectives.thread_rank() < WARP_SIZE):
        answer.store(
            0, lanes.reduce_to_first(reduction, total_of_own_lane()), collectives.lane() == 0
        )
    barrier()
    return reduction.result(answer.load(0))


def sum(value: Summand) -> Summand:
    """Add up a number over the block.

    Args:
        value: This thread's number.

    Returns:
        The sum, with the same bits in every thread. Booleans and typed integers of under 32 bits
        add up to an `i32`, and other types keep theirs.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    return cast(Summand, collectives.mark_uniform(_reduce("add", value, "kaio.block.sum"), "block"))


def min(value: Scalar) -> Scalar:
    """Find the least number in the block.

    Args:
        value: This thread's number.

    Returns:
        The least `value`, in every thread, or NaN if any is NaN. `-0.0` is less than `0.0`.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    return cast(Scalar, collectives.mark_uniform(_reduce("min", value, "kaio.block.min"), "block"))


def max(value: Scalar) -> Scalar:
    """Find the greatest number in the block.

    Args:
        value: This thread's number.

    Returns:
        The greatest `value`, in every thread, or NaN if any is NaN. `-0.0` is less than `0.0`.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    return cast(Scalar, collectives.mark_uniform(_reduce("max", value, "kaio.block.max"), "block"))


def cumsum(value: Summand) -> Summand:
    """Add up a number over this thread and the earlier ones of the block.

    Args:
        value: This thread's number.

    Returns:
        The inclusive prefix sum, in the type that `sum` gives. Threads are counted by x first, then
        y, then z.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    caller = "kaio.block.cumsum"
    own = collectives.scalar(value, caller)
    reduction, warps, last = Reduction.of("add", own), _warps(), collectives.last_lane()
    if warps.const == 1:
        collectives.require_whole_warp(caller)
        return cast(Summand, reduction.result(lanes.scan(reduction.term(own), last.hi + 1)))
    term = lanes.scan(reduction.term(own), WARP_SIZE)
    totals = _share_totals(term, last, caller)
    warp = collectives.thread_rank() >> 5
    previous = warp - (warp > 0)
    if collectives.has_full_warps():
        before = lanes.move("idx", lanes.scan(totals.load_own_lane(), warps.hi), previous, last)[0]
    else:
        running = _Slots(term.dtype)
        with collectives.only_if(warp == 0):
            scanned = lanes.scan(totals.load_own_lane(), warps.hi)
            running.store(collectives.lane(), scanned, collectives.lane() < warps)
        barrier()
        before = running.load(previous)
    return cast(Summand, reduction.result(integers.select(warp > 0, before + term, term)))


def _votes(item: Any, caller: str) -> Value:
    votes = collectives.condition(item, caller)
    collectives.require_whole_block(caller)
    return votes


def count(condition: float) -> int:
    """Count the threads of the block in which a condition is true.

    Args:
        condition: This thread's truth value.

    Returns:
        Their number, as an `i32`, in every thread.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    return cast(int, collectives.block_count(_votes(condition, "kaio.block.count")))


def any(condition: float) -> bool:
    """Test whether a condition is true in some thread of the block.

    Args:
        condition: This thread's truth value.

    Returns:
        The answer, in every thread.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    votes = _votes(condition, "kaio.block.any")
    return cast(bool, emit_into(fresh(boolean), "bar.red.or.pred", 0, votes))


def all(condition: float) -> bool:
    """Test whether a condition is true in every thread of the block.

    Args:
        condition: This thread's truth value.

    Returns:
        The answer, in every thread.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    votes = _votes(condition, "kaio.block.all")
    return cast(bool, emit_into(fresh(boolean), "bar.red.and.pred", 0, votes))
