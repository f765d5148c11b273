"""`kaio.block`: operations that all threads of a block do together.

Each warp works out its own total, and the warps exchange those through shared memory.
"""

import builtins
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i32, u64
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Scalar, Summand, Value, compute, emit_into, fresh
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics import _lanes as lanes
from kaio.dsl._intrinsics import _warp
from kaio.dsl._intrinsics._combiners import Builtin, Combiner, Terms
from kaio.dsl._intrinsics._threads import barrier
from kaio.dsl._intrinsics._user_combiner import UserCombiner, for_scan
from kaio.dsl._memory import _access as access
from kaio.dsl._memory._addressing import advance
from kaio.dsl._memory._allocate import declare
from kaio.dsl._scalar import _integers as integers
from kaio.ir._targets import WARP_SIZE

#: Up to this many totals, reading them all is quicker for a thread than shuffling.
_FEW_WARPS = 8
T = TypeVar("T")


def _warps() -> Value:
    return collectives.block_threads() + (WARP_SIZE - 1) >> 5


def _column_bytes(itemsize: int) -> int:
    nbytes = _warps().hi * itemsize
    return nbytes + -nbytes % VECTOR_BYTES


class _Slots:
    """A slot of shared memory for each warp, for one round of stores, a barrier, and loads.

    Rounds take the two halves of one array in turn, so none needs a second barrier: a half is
    written again only after the next round's barrier, which its readers have all reached. Terms
    that are too large for the usual array get one of their size, with turns of its own.
    """

    def __init__(self, dtypes: list[ScalarType]) -> None:
        code, usual = builder(), _column_bytes(u64.itemsize)
        self.dtypes = dtypes
        # Each term has a column of its own, so that one vector load reads it from several slots.
        sizes = (_column_bytes(dtype.itemsize) for dtype in self.dtypes)
        *self._columns, needed = itertools.accumulate(sizes, initial=0)
        if code.options.gradient:  # a backward replays rounds, and so can't keep turns
            name, self._start = declare("shared", "block_scratch", 1, (needed,))
            self._roots = frozenset([name])
            code.scratch.add(name)
            code.emit("bar.sync", ir.Imm(0))
            return
        half = builtins.max(needed, usual)
        stem = "kaio_scratch" if half == usual else f"kaio_scratch_{half}"
        # Kept at run time, as a loop or a branch may hold an odd number of rounds.
        turn = ir.Reg(f"%{stem}_turn", "b32")

        def make() -> str:
            name = code.name(stem)
            code.variables.append(ir.Variable(name, "shared", "b32", half // 2, VECTOR_BYTES))
            code.emit("mov.b32", turn, ir.Imm(0))
            return name

        name = code.once(("block scratch", half), make)
        code.emit("xor.b32", turn, turn, ir.Imm(half))
        start = emit_into(fresh(i32), "add.s32", compute(i32, "mov.u32", ir.Symbol(name)), turn)
        self._start, self._roots = start, frozenset([name])

    def _pointers(self, slot: Value | int) -> Iterator[tuple[access.Pointer, ScalarType]]:
        if isinstance(slot, Value) and slot.is_constant:
            slot = int(slot)
        for column, dtype in zip(self._columns, self.dtypes, strict=True):
            base, offset = advance(self._start, slot, dtype.itemsize)
            yield access.Pointer("shared", base, column + offset, self._roots), dtype

    def store(self, slot: Value | int, terms: Terms, chosen: Value) -> None:
        with collectives.only_if(chosen):
            for (pointer, _), term in zip(self._pointers(slot), terms, strict=True):
                access.store(pointer, [term])

    def load(self, slot: Value | int) -> Terms:
        return tuple(access.load(pointer, dtype)[0] for pointer, dtype in self._pointers(slot))

    def load_own_lane(self) -> Terms:
        """Return slot n in lane n, and the last slot in any lanes left over."""
        return self.load(integers.extremum("min", collectives.lane(), _warps() - 1))

    def load_all(self, count: int) -> list[Terms]:
        widest = VECTOR_BYTES if builtins.all(map(builder().packs, self.dtypes)) else 0
        columns = [
            access.load(pointer, dtype, count, widest and math.gcd(count * dtype.itemsize, widest))
            for pointer, dtype in self._pointers(0)
        ]
        return list(zip(*columns, strict=True))


def _share_totals(total: Terms, holder: Value | int, caller: str) -> _Slots:
    """Publish each warp's total, which lane `holder` has, in shared memory."""
    slots = _Slots([term.dtype for term in total])
    slots.store(collectives.thread_rank() >> 5, total, collectives.lane() == holder)
    collectives.require_whole_block(caller, is_barrier=True)
    return slots


def _total(combiner: Combiner, caller: str) -> Any:
    """Reduce over the block."""
    if _warps().const == 1:
        return _warp.total(combiner, caller, "block")
    totals = _share_totals(lanes.reduce_to_first(combiner, combiner.own()), 0, caller)
    return collectives.mark_uniform(combiner.result(_combine_totals(combiner, totals)), "block")


def _combine_totals(combiner: Combiner, totals: _Slots) -> Terms:
    warps = _warps()

    def in_lanes(reduce: Callable[..., Terms]) -> Terms:
        if not isinstance(combiner, Builtin):
            return reduce(combiner, totals.load_own_lane(), warps)
        neutral = combiner.reduction.neutral(*totals.dtypes)
        has_total = collectives.lane() < warps
        return reduce(combiner, (integers.select(has_total, totals.load_own_lane()[0], neutral),))

    # All three ways combine the same pairs, so declaring the block does not change a float result.
    if warps.hi <= _FEW_WARPS:
        left = dict(enumerate(totals.load_all(warps.const)))
        for distance in lanes.tree(combiner, len(left)):
            for at in [at for at in left if not at & distance and at + distance in left]:
                left[at] = combiner.combine(left[at], left.pop(at + distance))
        return left[0]
    if collectives.has_full_warps():
        return in_lanes(lanes.reduce_to_all)
    # The last warp may have fewer lanes than there are totals, but the first never has.
    answer = _Slots(totals.dtypes)
    with collectives.only_if(collectives.thread_rank() < WARP_SIZE):
        answer.store(0, in_lanes(lanes.reduce_to_first), collectives.lane() == 0)
    barrier()
    return answer.load(0)


def _prefix(
    combiner: Combiner, caller: str, initial: Terms | None = None, exclusive: bool = False
) -> Any:
    """Scan over the block."""
    warps, last = _warps(), collectives.last_lane()
    if warps.const == 1:
        return _warp.prefix(combiner, caller, initial, exclusive)
    own = lanes.start_scan(combiner, initial, collectives.thread_rank)
    scanned = lanes.scan(combiner, own, WARP_SIZE)
    totals = _share_totals(scanned, last, caller)
    warp = collectives.thread_rank() >> 5
    previous = warp - (warp > 0)

    def scan_totals() -> Terms:
        # The lanes left over repeat the last total, which a user's function must not see twice.
        count = None if isinstance(combiner, Builtin) else warps
        return lanes.scan(combiner, totals.load_own_lane(), warps.hi, count)

    if collectives.has_full_warps():
        before = lanes.move_all("idx", scan_totals(), previous, last)[0]
    else:
        running = _Slots(totals.dtypes)
        with collectives.only_if(warp == 0):
            running.store(collectives.lane(), scan_totals(), collectives.lane() < warps)
        barrier()
        before = running.load(previous)
    return lanes.finish_scan(combiner, scanned, initial, exclusive, (before, warp > 0))


def _reduce(op: str, item: Any, caller: str) -> Any:
    return _total(Builtin.of(op, item, caller), caller)


def sum(value: Summand) -> Summand:
    """Add up a number over the block.

    Args:
        value: This thread's number.

    Returns:
        The sum, with the same bits in every thread. Booleans and typed integers of under 32 bits
        add up to an `i32`, `i32`s to an exact Python integer, and other types keep theirs.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the block make the call.
    """
    return cast(Summand, _reduce("add", value, "kaio.block.sum"))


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
    return cast(Scalar, _reduce("min", value, "kaio.block.min"))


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
    return cast(Scalar, _reduce("max", value, "kaio.block.max"))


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
    return cast(Summand, _prefix(Builtin.of("add", value, caller), caller))


def reduce(value: T, function: Callable[[T, T], T]) -> T:
    """Combine the values of all threads of the block with a function, as `functools.reduce` does.

    Args:
        value: This thread's number, packed pair, or tuple of those. Tuples may be nested or named,
            and may mix types.
        function: Combines two values into one of the same structure, and is the same in every
            thread. It must be associative, but need not be commutative: its first argument stands
            for some consecutive threads, and its second for the ones right after them. Threads are
            counted by x first, then y, then z.

    Returns:
        The result, with the same bits in every thread. Where `function` returns a wider type than
        it was given, the values are converted to that type first.

    Raises:
        CompileError: If `value` holds anything but numbers, or if `function` is not callable,
            returns another structure, returns an integer for a float, or uses a barrier or a warp
            or block operation.
        KernelError: At run time, if only some threads of the block make the call.
    """
    caller = "kaio.block.reduce"
    return cast(T, _total(UserCombiner(value, function, caller), caller))


def scan(
    value: T, function: Callable[[T, T], T], *, initial: T | None = None, exclusive: bool = False
) -> T:
    """Combine the values of this thread and the earlier ones of the block with a function.

    Args:
        value: This thread's value, as for `reduce`.
        function: An associative function of two values, as for `reduce`.
        initial: A value of the same structure, which comes before the first thread's. Only
            the first thread's `initial` is used.
        exclusive: Whether to leave out this thread's own value. The first thread then gets
            `initial`. It is known at compile time.

    Returns:
        The result, in the types that `reduce` gives, widened to hold `initial`. Threads are
        counted by x first, then y, then z.

    Raises:
        CompileError: As for `reduce`, if `initial` has another structure or has a float for an
            integer, or if `exclusive` is given without it.
        KernelError: At run time, if only some threads of the block make the call.
    """
    caller = "kaio.block.scan"
    combiner = for_scan(value, function, caller, initial, exclusive)
    return cast(T, _prefix(combiner, caller, combiner.initial, exclusive))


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
