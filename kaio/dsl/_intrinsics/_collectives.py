"""What collectives share: a thread's place in its block, and the check that all take part."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kaio import ir
from kaio._types._dtypes import boolean, i32, u32
from kaio.dsl._core._builder import Builder, TripCounter, builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, compute, constant, emit_into, fresh, is_number
from kaio.dsl._flow._state import current
from kaio.dsl._intrinsics._leaves import leaves
from kaio.dsl._intrinsics._threads import block_size, special, thread_index
from kaio.dsl._memory._allocate import shared
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._promote import describe, number, typed, weakness
from kaio.dsl._scalar._reductions import MAX_THREADS
from kaio.dsl._scalar._reports import fail_if
from kaio.ir._targets import WARP_SIZE

#: The member mask. It suits partial warps too, as missing lanes count as exited. A mask set at run
#: time would make ptxas wrap each instruction in a loop.
ALL_LANES = 0xFFFFFFFF

#: Mixes the numbers of nested loops' trips into one.
_ODD_FACTOR = 0x9E3779B1

Trips = list[ir.Reg]
T = TypeVar("T")

_ADVICE = (
    " got here: the others returned or took another branch. "
    "Have every thread make the call, passing a neutral value if it has no work"
)


class CollectiveCheck(list[Any]):
    """The code before a collective. `emit_check` fills it in if threads may be missing."""

    def __init__(self, code: Builder, team: str, emit_check: Callable[[Trips], None]) -> None:
        super().__init__()
        self.team, self.emit_check, self.block, self.loc = team, emit_check, code.block, code.loc()
        self.loops: list[TripCounter] = list(code.loops)


class TeamCheck(list[Any]):
    """Marks an operation on fragments. All its team must reach it, with the same `scalars`."""

    def __init__(self, team: str, scalars: list[ir.Reg]) -> None:
        super().__init__()
        self.team, self.scalars, self.loc = team, scalars, builder().loc()


def scalar(item: Any, caller: str) -> Value:
    """Return an argument as a typed value."""
    builder()
    if not is_number(usable(item)):
        raise Refusal(
            f"{caller} takes one number from each thread, not {describe(item)}\n"
            "Call it on one element, or on a total that this thread has worked out."
        )
    value = typed(item)
    return value.but(weak=weakness(number(item))) if value.dtype.is_integer else value


def condition(item: Any, caller: str) -> Value:
    return typed(scalar(item, caller), boolean)


def lane() -> Value:
    return special("laneid", 0, WARP_SIZE - 1)


def _known_within(value: Value, lo: int, hi: int) -> Value:
    if value.is_constant:
        return value
    return value.but(lo=max(value.lo, lo), hi=min(value.hi, hi), origin=None, wraps=False)


def block_threads() -> Value:
    return _known_within(block_size(0) * block_size(1) * block_size(2), 1, MAX_THREADS)


def thread_rank() -> Value:
    """This thread's number in its block. Each 32 consecutive ones make a warp."""
    rank, stride = constant(0, i32), constant(1, i32)
    for axis in range(3):
        extent = block_size(axis)
        if extent.const != 1:
            rank, stride = rank + thread_index(axis) * stride, stride * extent
    return _known_within(rank, 0, block_threads().hi - 1)


def has_full_warps() -> bool:
    threads = block_threads()
    return threads.is_constant and threads.const % WARP_SIZE == 0


def last_lane() -> Value:
    """The highest lane of this thread's warp."""
    threads = block_threads()
    if threads.hi <= WARP_SIZE:
        return threads - 1
    if has_full_warps():
        return constant(WARP_SIZE - 1, i32)
    remaining = _known_within(threads - 1 - (thread_rank() & -WARP_SIZE), 0, MAX_THREADS)
    return integers.extremum("min", remaining, constant(WARP_SIZE - 1, i32))


def block_count(votes: Value) -> Value:
    """A barrier that counts the threads for which `votes` is true."""
    count = emit_into(fresh(i32), "bar.red.popc.u32", 0, votes)
    return integers.bounded(count, 0, MAX_THREADS)


def mark_uniform(result: T, team: str) -> T:
    """Note a result that is the same in all threads of a "warp", "warpgroup" or "block"."""
    for value in leaves(result).values():
        if value.reg is not None:
            builder().uniform[id(value.reg)] = value.reg, team
    return result


def _require_all_threads(
    team: str, emit_check: Callable[[Trips], None], otherwise: str = ""
) -> None:
    """Reserve a check that the whole warp or block is here. `_divergence` may fill it in later."""
    code, trace = builder(), current()
    code.has_guarded_collective |= trace.under_runtime_control() or trace.frames[0].returns > 0
    code.body.append(place := CollectiveCheck(code, team, emit_check))
    with code.writing_to(place):
        if code.options.checked:
            emit_check([])
        elif otherwise:
            code.emit(otherwise, ir.Imm(0))


def _call_id(trips: Trips) -> Value:
    """Return a number that identifies this call site and the present trips of its loops."""
    number = constant(builder().emitted, u32)
    for trip in trips:
        number = emit_into(fresh(u32), "mad.lo.u32", number, _ODD_FACTOR, trip)
    return number


def require_whole_warp(caller: str) -> None:
    """Report a call that some threads of the warp don't make."""

    def emit_check(trips: Trips) -> None:
        peers = emit_into(fresh(u32), "match.any.sync.b32", _call_id(trips).register, ALL_LANES)
        _require(caller, "warp", compute(i32, "popc.b32", peers), last_lane() + 1)

    _require_all_threads("warp", emit_check)


def require_whole_block(caller: str, is_barrier: bool = False) -> None:
    """Report a call that some threads of the block don't make. The check is a barrier."""

    def emit_check(trips: Trips) -> None:
        if trips:
            # Thread 0 publishes its trip, so that threads in another trip count as missing.
            own, said = _call_id(trips), shared(u32, 1)
            with only_if(thread_rank() == 0):
                said[0] = own
        _require(caller, "block", block_count(constant(True, boolean)), block_threads())
        if trips:
            _require(caller, "block", block_count(said[0] == own), block_threads())

    _require_all_threads("block", emit_check, "bar.sync" if is_barrier else "")


def _require(caller: str, team: str, present: Value, wanted: Value) -> None:
    needs = f"{caller} needs all ", wanted, f" threads of the {team}, but only "
    fail_if(present != wanted, "fault", *needs, present, _ADVICE)


@contextmanager
def only_if(chosen: Value) -> Iterator[None]:
    """Have the other threads skip the code emitted inside. No value may be taken out of it."""
    code = builder()
    skip = code.label("skip")
    if chosen.const is not True:
        code.emit("bra", skip, guard=ir.Not(chosen.register))
    with code.writing_to(code.body):
        yield
    code.place(skip)
