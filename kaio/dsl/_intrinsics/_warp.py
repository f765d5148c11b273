"""`kaio.warp`: operations that the threads of a warp do together."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from kaio import ir
from kaio._types._dtypes import boolean, i32, i64, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._traced_object import TracedNumber
from kaio.dsl._core._value import Scalar, Summand, Value, constant, emit_into, fresh
from kaio.dsl._core._weak import DERIVED
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics import _lanes as lanes
from kaio.dsl._intrinsics._combiners import Builtin, Combiner, Terms
from kaio.dsl._intrinsics._user_combiner import UserCombiner, for_scan
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import typed
from kaio.ir._targets import WARP_SIZE

size: int = WARP_SIZE
"""The number of threads in a full warp, which is 32."""
T = TypeVar("T")


def lane() -> int:
    """Return this thread's number in its warp.

    Returns:
        An `i32` from 0 to 31.
    """
    return cast(int, collectives.lane())


def sync() -> None:
    """Wait for the warp's other running threads, and see what they have stored."""
    builder().emit("bar.warp.sync", ir.Imm(collectives.ALL_LANES))


def total(combiner: Combiner, caller: str, team: str = "warp") -> Any:
    """Reduce over the warp, which may be the whole of a "block" team."""
    collectives.require_whole_warp(caller)
    return collectives.mark_uniform(
        combiner.result(lanes.reduce_to_all(combiner, combiner.own())), team
    )


def prefix(
    combiner: Combiner, caller: str, initial: Terms | None = None, exclusive: bool = False
) -> Any:
    """Scan over the warp."""
    collectives.require_whole_warp(caller)
    own = lanes.start_scan(combiner, initial, collectives.lane)
    scanned = lanes.scan(combiner, own, collectives.last_lane().hi + 1)
    return lanes.finish_scan(combiner, scanned, initial, exclusive)


def _reduce(op: str, item: Any, caller: str) -> Any:
    return total(Builtin.of(op, item, caller), caller)


def sum(value: Summand) -> Summand:
    """Add up a number over the warp.

    Args:
        value: This thread's number.

    Returns:
        The sum, with the same bits in every thread. Booleans and typed integers of under 32 bits
        add up to an `i32`, `i32`s to an exact Python integer, and other types keep theirs.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(Summand, _reduce("add", value, "kaio.warp.sum"))


def min(value: Scalar) -> Scalar:
    """Find the least number in the warp.

    Args:
        value: This thread's number.

    Returns:
        The least `value`, in every thread, or NaN if any is NaN. `-0.0` is less than `0.0`.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(Scalar, _reduce("min", value, "kaio.warp.min"))


def max(value: Scalar) -> Scalar:
    """Find the greatest number in the warp.

    Args:
        value: This thread's number.

    Returns:
        The greatest `value`, in every thread, or NaN if any is NaN. `-0.0` is less than `0.0`.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(Scalar, _reduce("max", value, "kaio.warp.max"))


def cumsum(value: Summand) -> Summand:
    """Add up a number over this thread and the earlier ones of the warp.

    Args:
        value: This thread's number.

    Returns:
        The inclusive prefix sum, in the type that `sum` gives.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    caller = "kaio.warp.cumsum"
    return cast(Summand, prefix(Builtin.of("add", value, caller), caller))


def reduce(value: T, function: Callable[[T, T], T]) -> T:
    """Combine the values of all threads of the warp with a function, as `functools.reduce` does.

    Args:
        value: This thread's number, packed pair, or tuple of those. Tuples may be nested or named,
            and may mix types.
        function: Combines two values into one of the same structure, and is the same in every
            thread. It must be associative, but need not be commutative: its first argument stands
            for some consecutive threads, and its second for the ones right after them.

    Returns:
        The result, with the same bits in every thread. Where `function` returns a wider type than
        it was given, the values are converted to that type first.

    Raises:
        CompileError: If `value` holds anything but numbers, or if `function` is not callable,
            returns another structure, returns an integer for a float, or uses a barrier or a warp
            or block operation.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    caller = "kaio.warp.reduce"
    return cast(T, total(UserCombiner(value, function, caller), caller))


def scan(
    value: T, function: Callable[[T, T], T], *, initial: T | None = None, exclusive: bool = False
) -> T:
    """Combine the values of this thread and the earlier ones of the warp with a function.

    Args:
        value: This thread's value, as for `reduce`.
        function: An associative function of two values, as for `reduce`.
        initial: A value of the same structure, which comes before the first thread's. Only
            the first thread's `initial` is used.
        exclusive: Whether to leave out this thread's own value. The first thread then gets
            `initial`. It is known at compile time.

    Returns:
        The result, in the types that `reduce` gives, widened to hold `initial`.

    Raises:
        CompileError: As for `reduce`, if `initial` has another structure or has a float for an
            integer, or if `exclusive` is given without it.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    caller = "kaio.warp.scan"
    combiner = for_scan(value, function, caller, initial, exclusive)
    return cast(T, prefix(combiner, caller, combiner.initial, exclusive))


def _shuffle(mode: str, item: T, by: Any, caller: str) -> T:
    if isinstance(item, TracedNumber):
        return item.rebuild([_shuffle(mode, leaf, by, caller) for leaf in item.leaves()])
    value = collectives.scalar(item, caller)
    amount = typed(as_index(by, f"the second argument of {caller}"))
    collectives.require_whole_warp(caller)
    if amount.lo < 0 or amount.hi >= size:
        # The instruction would look at the low five bits only.
        mode, amount = "idx", _source_lane(mode, amount)
    limit = 0 if mode == "up" else collectives.last_lane()
    moved = lanes.move(mode, value, convert(amount, i32), limit)[0]
    return cast(T, moved.but(weak=value.weak | DERIVED) if value.weak else moved)


def _source_lane(mode: str, amount: Value) -> Value:
    own = collectives.lane()
    if amount.dtype is u64:
        amount = convert(integers.extremum("min", amount, constant(size, u64)), i64)
    source = {"up": own - amount, "down": own + amount, "bfly": own ^ amount, "idx": amount}[mode]
    return integers.select((source >= 0) & (source < size), convert(source, i32), own)


def shuffle(value: T, lane: int) -> T:
    """Read a value from another lane of the warp.

    Args:
        value: A scalar or a packed pair.
        lane: The lane to read.

    Returns:
        That lane's `value`, or this thread's own if the warp has no such lane.

    Raises:
        CompileError: If `value` is no scalar or pair, or the second argument is not an integer.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return _shuffle("idx", value, lane, "kaio.warp.shuffle")


def shuffle_up(value: T, delta: int) -> T:
    """Read a value from lane `lane() - delta` of the warp.

    Args:
        value: A scalar or a packed pair.
        delta: The distance in lanes.

    Returns:
        That lane's `value`, or this thread's own if the warp has no such lane.

    Raises:
        CompileError: If `value` is no scalar or pair, or the second argument is not an integer.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return _shuffle("up", value, delta, "kaio.warp.shuffle_up")


def shuffle_down(value: T, delta: int) -> T:
    """Read a value from lane `lane() + delta` of the warp.

    Args:
        value: A scalar or a packed pair.
        delta: The distance in lanes.

    Returns:
        That lane's `value`, or this thread's own if the warp has no such lane.

    Raises:
        CompileError: If `value` is no scalar or pair, or the second argument is not an integer.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return _shuffle("down", value, delta, "kaio.warp.shuffle_down")


def shuffle_xor(value: T, mask: int) -> T:
    """Read a value from lane `lane() ^ mask` of the warp.

    Args:
        value: A scalar or a packed pair.
        mask: The bits in which the other lane's number differs from this one's.

    Returns:
        That lane's `value`, or this thread's own if the warp has no such lane.

    Raises:
        CompileError: If `value` is no scalar or pair, or the second argument is not an integer.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return _shuffle("bfly", value, mask, "kaio.warp.shuffle_xor")


def _vote(mode: str, item: Any) -> Value:
    caller = f"kaio.warp.{mode}"
    votes = collectives.condition(item, caller)
    collectives.require_whole_warp(caller)
    result, suffix = (fresh(u32), "b32") if mode == "ballot" else (fresh(boolean), "pred")
    return emit_into(result, f"vote.sync.{mode}.{suffix}", votes, collectives.ALL_LANES)


def ballot(condition: float) -> int:
    """Gather a condition from every lane of the warp.

    Args:
        condition: This thread's truth value.

    Returns:
        A `u32` whose bit n says whether `condition` is true in lane n.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(int, _vote("ballot", condition))


def any(condition: float) -> bool:
    """Test whether a condition is true in some thread of the warp.

    Args:
        condition: This thread's truth value.

    Returns:
        The answer, in every thread.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(bool, _vote("any", condition))


def all(condition: float) -> bool:
    """Test whether a condition is true in every thread of the warp.

    Args:
        condition: This thread's truth value.

    Returns:
        The answer, in every thread.

    Raises:
        CompileError: If the argument is not one number.
        KernelError: At run time, if only some threads of the warp make the call.
    """
    return cast(bool, _vote("all", condition))
