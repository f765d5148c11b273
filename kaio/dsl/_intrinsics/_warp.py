"""`kaio.warp`: operations that the threads of a warp do together."""

from typing import Any

from kaio import ir
from kaio._types._dtypes import boolean, i32, i64, u32, u64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._traced_object import TracedNumber
from kaio.dsl._core._value import Value, constant, fresh
from kaio.dsl._core._weak import DERIVED
from kaio.dsl._intrinsics import _collectives as collectives
from kaio.dsl._intrinsics import _lanes as lanes
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import typed
from kaio.dsl._scalar._reductions import Reduction
from kaio.ir._targets import WARP_SIZE

#: The number of threads in a full warp.
size: int = WARP_SIZE


def lane() -> Any:
    """Return this thread's number in its warp, as an i32."""
    return collectives.lane()


def sync() -> None:
    """Wait for the warp's other running threads, and see what they have stored."""
    builder().emit("bar.warp.sync", ir.Imm(collectives.ALL_LANES))


def _reduce(op: str, item: Any, caller: str) -> Value:
    value = collectives.scalar(item, caller)
    reduction = Reduction.of(op, value)
    collectives.require_whole_warp(caller)
    total = reduction.result(lanes.reduce_to_all(reduction, reduction.term(value)))
    return collectives.agreed(total, "warp")


def sum(value: Any) -> Any:
    """Return the sum over the warp. Booleans and integers of under 32 bits add up to an i32."""
    return _reduce("add", value, "kaio.warp.sum")


def min(value: Any) -> Any:
    """Return the least value in the warp, or NaN if there is one."""
    return _reduce("min", value, "kaio.warp.min")


def max(value: Any) -> Any:
    """Return the greatest value in the warp, or NaN if there is one."""
    return _reduce("max", value, "kaio.warp.max")


def cumsum(value: Any) -> Any:
    """Return the sum over this lane and the lower ones, in the type that `sum` gives."""
    own = collectives.scalar(value, "kaio.warp.cumsum")
    reduction = Reduction.of("add", own)
    collectives.require_whole_warp("kaio.warp.cumsum")
    return reduction.result(lanes.scan(reduction.term(own), collectives.last_lane().hi + 1))


def _shuffle(mode: str, item: Any, by: Any, caller: str) -> Any:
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
    return moved.but(weak=value.weak | DERIVED) if value.weak else moved


def _source_lane(mode: str, amount: Value) -> Value:
    own = collectives.lane()
    if amount.dtype is u64:
        amount = convert(integers.extremum("min", amount, constant(size, u64)), i64)
    source = {"up": own - amount, "down": own + amount, "bfly": own ^ amount, "idx": amount}[mode]
    return integers.select((source >= 0) & (source < size), convert(source, i32), own)


def shuffle(value: Any, lane: Any) -> Any:
    """Return the `value` of `lane`, or this thread's own if the warp has no such lane."""
    return _shuffle("idx", value, lane, "kaio.warp.shuffle")


def shuffle_up(value: Any, delta: Any) -> Any:
    """Return `shuffle(value, lane() - delta)`."""
    return _shuffle("up", value, delta, "kaio.warp.shuffle_up")


def shuffle_down(value: Any, delta: Any) -> Any:
    """Return `shuffle(value, lane() + delta)`."""
    return _shuffle("down", value, delta, "kaio.warp.shuffle_down")


def shuffle_xor(value: Any, mask: Any) -> Any:
    """Return `shuffle(value, lane() ^ mask)`."""
    return _shuffle("bfly", value, mask, "kaio.warp.shuffle_xor")


def _vote(mode: str, item: Any) -> Value:
    caller = f"kaio.warp.{mode}"
    votes = collectives.condition(item, caller)
    collectives.require_whole_warp(caller)
    result, suffix = (fresh(u32), "b32") if mode == "ballot" else (fresh(boolean), "pred")
    return collectives.emit_into(result, f"vote.sync.{mode}.{suffix}", votes, collectives.ALL_LANES)


def ballot(condition: Any) -> Any:
    """Return a u32 whose bit n says whether `condition` is true in lane n."""
    return _vote("ballot", condition)


def any(condition: Any) -> Any:
    """Return whether `condition` is true in some thread of the warp."""
    return _vote("any", condition)


def all(condition: Any) -> Any:
    """Return whether `condition` is true in every thread of the warp."""
    return _vote("all", condition)
