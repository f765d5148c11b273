"""Run-time loops: finds the loop-carried variables, by tracing the body to a fixed point.

The loop's *header* is a merge of the state on entry and the state at the end of a trip. The fixed
point is reached when merging the header with the next trip's end changes nothing.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from kaio import ir
from kaio._types._dtypes import i16, i32, i64, u64
from kaio.dsl._core._builder import TripCounter
from kaio.dsl._core._origins import Add, PendingAddress, Subtract
from kaio.dsl._core._refusal import UNSET, NeedsConstant, Poison, Refusal
from kaio.dsl._core._traced_object import Name, TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import COUNTED, CountedInt
from kaio.dsl._flow._branches import copy_in_parallel, give_registers
from kaio.dsl._flow._frame import Frame, Jump
from kaio.dsl._flow._merge import Merge, Path
from kaio.dsl._flow._state import Snapshot, restore
from kaio.dsl._flow._untracked import discard_since
from kaio.dsl._scalar._promote import Number, Promoted, interval
from kaio.dsl._scalar._python_ints import holding_type
from kaio.dsl._scalar._signs import Facts, stays_non_negative

MAX_PASSES = 100
#: How far above and below zero a carried Python integer is guessed to go.
_HIGHS = 1, i16.max, i32.max, i64.max, u64.max
_LOWS = 0, 1, i16.max, -i32.min, -i64.min

#: Traces one trip. It returns moves of its own for the back edge, or None if no path gets there.
Trip = Callable[[], list[tuple[Value, Any]] | None]


class Checkpoint:
    """A point that tracing can return to, as if nothing since had happened."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.state = frame.trace.snapshot()
        self._code = frame.trace.code.checkpoint()
        joins = frame.exit, *(join for loop in frame.loops for join in loop.joins)
        self._edges = [(join, len(join.edges)) for join in joins]
        self._counts = frame.line, frame.returns, frame.jumps
        self._opaque_calls = frame.trace.opaque_calls

    def roll_back(self) -> None:
        frame = self._frame
        frame.trace.code.roll_back(self._code)
        for join, count in self._edges:
            del join.edges[count:]
        frame.line, frame.returns, frame.jumps = self._counts
        restore(self.state)
        discard_since(frame.trace, self._opaque_calls)


class Header(Merge):
    """The merge of a loop's entry, its last header and its back edge, in that order."""

    _is_non_negative = staticmethod(stays_non_negative)  # type: ignore[assignment]

    def __init__(
        self,
        frame: Frame,
        states: Sequence[Snapshot],
        entry_facts: Facts,
        last: "Header | None" = None,
        allocated: frozenset[str] = frozenset(),
    ) -> None:
        self.allocated = allocated
        #: Arrays with a higher number than this were made in the loop.
        self.arrays_before: int = last.arrays_before if last else frame.trace.code.arrays_made
        #: Whether something was found that the last header did not allow for.
        self.changed = False
        origins = f"before the loop on line {frame.line}", *["after a trip of it"] * 2
        facts = entry_facts, (), frame.trace.code.block.facts
        super().__init__(frame.trace, list(map(Path, states, origins, facts)))
        if last is not None:
            self.changed |= not self._repeats(last)

    def _repeats(self, last: "Header") -> bool:
        unmatched = {id(merged) for merged, _ in [*last.phis, *last.copies]}
        for _, (_, old, _) in [*self.phis, *self.copies]:
            if id(old) not in unmatched:
                return False
            unmatched.remove(id(old))
        if any(_traits(value) != _traits(old) for value, (_, old, _) in self.phis):
            return False
        before = {id(copy): sources[1] for copy, sources in self.copies}
        return all(
            id(before.get(id(other), other)) in self.trace.aliases.get(id(before[id(copy)]), ())
            for copy, other in self.alias_pairs()
        )

    def _poison(self, items: Sequence[Any], name: str) -> Poison:
        self.changed |= type(items[1]) is not Poison
        return super()._poison(items, name)

    def _traced_object(self, versions: Sequence[TracedObject], name: Name) -> Any:
        return versions[0].carry(versions, self, name)

    def scalar(self, items: list[Number]) -> Any:
        old = items[1]
        if isinstance(old, Value) and type(old.origin) is PendingAddress:
            items = [items[0], old if old.origin.b.const else old.origin.a, items[2]]
        return super().scalar(items)

    def _phi(self, promoted: Promoted, items: list[Number]) -> Value:
        phi = super()._phi(promoted, items)
        if phi.weak and phi.dtype.is_integer:
            phi.weak |= COUNTED
            _, old, new = items
            lo, hi = interval(old) if isinstance(old, Value) else (0, 0)
            is_sum = isinstance(new, Value) and type(new.origin) in (Add, Subtract)
            phi.lo = -_widened(-phi.lo, -lo, _LOWS, is_sum)
            phi.hi = _widened(phi.hi, hi, _HIGHS, is_sum)
            phi.dtype = holding_type(phi.lo, phi.hi)
        else:
            phi.lo, phi.hi = phi.dtype.min, phi.dtype.max
        return phi


def _widened(bound: int, before: int, choices: Sequence[int], is_sum: bool) -> int:
    """Round up the bound of a carried Python integer, to reach the fixed point sooner."""
    creeps = before in choices and before < bound <= 2 * before and (before > 1 or is_sum)
    # A bound that creeps up belongs to a counter, so jump straight to 64 bits.
    return next(each for each in choices if max(bound, creeps * i64.max) <= each)


def _traits(value: Any) -> tuple[Any, ...]:
    bounds = (value.lo, value.hi) if value.weak else None
    return value.dtype, value.zeros, value.weak, value.non_negative, bounds


def _initial_header(
    frame: Frame, entry: Snapshot, assigned: Sequence[str], counters: Collection[str]
) -> Snapshot:
    """Expect the variables that the body assigns to change, which usually saves a pass.

    A Python number is left as it is, so that it can take the type that it meets, unless it is one
    of `counters`.
    """
    saved = entry[id(frame.variables)]
    values = list(saved.values)
    for position, name in enumerate(saved.keys):
        value = values[position]
        if name not in assigned:
            continue
        if type(value) is Value:
            guess = Value(value.dtype, None, None, value.lo, value.hi)
            values[position] = guess.but(weak=value.weak, non_negative=value.non_negative)
        elif value is UNSET:
            values[position] = Poison(
                f"{name} can't be used here: it is not set before the loop on line {frame.line}, "
                "only inside it\nGive it a value before the loop."
            )
        elif name in counters:
            values[position] = value + 1
    return entry | {id(frame.variables): saved._replace(values=values)}


def run_time_loop(
    frame: Frame, assigned: Sequence[str], trip: Trip, pragma: str | None = None
) -> Jump:
    """Trace a loop. It ends with no current path: the ways out are jumps that `trip` makes."""
    trace, line, point = frame.trace, frame.line, Checkpoint(frame)
    notes = trace.loop_notes[-1]
    visits = notes.visits

    def trip_from_the_top() -> list[tuple[Value, Any]] | None:
        notes.visits = visits.copy()
        return trip()

    def attempt(counters: Collection[str]) -> dict[str, Any]:
        guess = _initial_header(frame, point.state, assigned, counters)
        return _variables(
            frame, _trace_to_fixed_point(frame, point, guess, trip_from_the_top, pragma)
        )

    trace.forks += 1
    try:
        attempt(())
    except NeedsConstant as refusal:
        refusal.explain(f"This is inside the loop on line {line}, which is not unrolled.")
        raise
    except (ArithmeticError, ValueError, Refusal) as error:
        # `total / count` may divide by the 0 that count has only before the first trip.
        before = _variables(frame, point.state)
        numbers = {name for name in assigned if type(before.get(name)) in (int, float, CountedInt)}
        if not numbers:
            raise
        _retry(point, attempt, numbers, error)
    finally:
        trace.forks -= 1
    return Jump.GONE


def _variables(frame: Frame, state: Snapshot) -> dict[str, Any]:
    saved = state[id(frame.variables)]
    return dict(zip(saved.keys, saved.values, strict=True))


def _retry(
    point: Checkpoint,
    attempt: Callable[[Collection[str]], dict[str, Any]],
    numbers: set[str],
    error: BaseException,
) -> None:
    """Trace a loop again, with as few of `numbers` as possible varying from the start."""
    point.roll_back()
    try:
        header = attempt(numbers)
    except (Exception, Refusal):
        raise error from error.__cause__
    counters = {name for name in numbers if type(header[name]) is not Value or header[name].weak}
    if counters != numbers:
        point.roll_back()
        try:
            attempt(counters)
        except (ArithmeticError, ValueError):
            point.roll_back()
            attempt(numbers)


def _trace_to_fixed_point(
    frame: Frame, point: Checkpoint, guess: Snapshot, trip: Trip, pragma: str | None
) -> Snapshot:
    """Emit the loop, and return the state at its top."""
    trace, code, entry, line = frame.trace, frame.trace.code, point.state, frame.line
    facts = code.block.facts
    header = Header(frame, (entry, entry, guess), facts)
    for passes in range(MAX_PASSES):
        opaque_calls, variables = trace.opaque_calls, len(code.variables)
        top = code.label("loop")
        give_registers(header.phis)
        copy_in_parallel(code, [(phi.value, phi.sources[0]) for phi in header.phis])
        header.record_aliases()
        restore(header.state)
        code.loops.append(count := TripCounter())
        code.body.append(count.before)
        code.place(top)
        code.body += [ir.Pragma(pragma), count.top] if pragma else [count.top]
        try:
            moves = trip()
        finally:
            code.loops.pop()
        if moves is None:
            return header.state
        frame.line = line
        allocated = frozenset(v.name for v in code.variables[variables:] if v.space != "global")
        header = Header(frame, (entry, header.state, trace.snapshot()), facts, header, allocated)
        # A second pass exposes values that leaked through an object that snapshots don't see.
        if not header.changed and (passes or trace.opaque_calls == opaque_calls):
            carried: list[Any] = [phi.sources[1:] for phi in header.phis]
            copy_in_parallel(code, moves + carried)
            code.emit("bra", top)
            return header.state
        point.roll_back()
    raise Refusal(
        f"the variables of this loop still change shape or type after {MAX_PASSES} passes\n"
        "Give each its final type before the loop."
    )
