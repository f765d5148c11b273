"""`for` and `while`: unrolled where their trips are known and few, else run-time loops."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from kaio._types._dtypes import ScalarType, boolean, i8, i16, i32, i64, u8, u16, u32, u64
from kaio.dsl._core._builder import MAX_INSTRUCTIONS
from kaio.dsl._core._refusal import UNSET, NeedsConstant, Refusal
from kaio.dsl._core._value import Value, compute, constant, fresh
from kaio.dsl._core._weak import COUNTED, CountedInt
from kaio.dsl._flow._branches import Join, copy_in_parallel
from kaio.dsl._flow._carry import Checkpoint, run_time_loop
from kaio.dsl._flow._frame import Body, Frame, Jump, Loop, Signal, Test
from kaio.dsl._flow._iterators import Cursor, UsedInItsLoop
from kaio.dsl._flow._ranges import UNROLL_LIMIT, Unrolled, as_steps, needs_run_time_loop
from kaio.dsl._flow._state import MAX_STEPS
from kaio.dsl._flow._steps import Steps
from kaio.dsl._host._containers import VARIABLES
from kaio.dsl._python._hooks import iterate
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import extremum, select
from kaio.dsl._scalar._promote import derived_from, interval, promote, typed
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._reports import check
from kaio.dsl._scalar._signs import Fact, joined, never_negative
from kaio.dsl._scalar._totals import as_counter

#: How often nested loops may repeat a body before the outermost becomes a run-time loop.
NEST_LIMIT = 2048
#: Unrolling is refused once it has used the first share of a limit, and projects to the second.
_SAMPLED_SHARE, _PROJECTED_LIMIT = 0.05, 2.5
_NARROWER_THAN_COUNTERS = i8, u8, i16, u16, i32


def _is_python_int(item: Any) -> bool:
    if type(item) is Value:
        return bool(item.weak and item.dtype.is_integer)
    return type(item) in (int, CountedInt)


class _StopUnrolling(BaseException):
    """Asks a loop that is being unrolled to start again as a run-time one."""

    def __init__(self, loop: object) -> None:
        self.loop = loop


class _Statement:
    """One execution of a loop statement."""

    def __init__(self, frame: Frame, otherwise: Body | None, assigned: Sequence[str]) -> None:
        self.frame, self.trace, self.line = frame, frame.trace, frame.line
        self.otherwise, self.assigned = otherwise, assigned
        variables = zip(*VARIABLES.read(frame.variables), frame.variables.cells, strict=True)
        counters = {
            n: cell for n, value, cell in variables if n in assigned and _is_python_int(value)
        }
        breaks, continues, done = (Join(self.trace, name) for name in ("break", "continue", "done"))
        self.loop = Loop(breaks, continues, done, counters)
        self._keep_counters()

    def _keep_counters(self) -> None:
        """Give counters the same type in every trip, whether or not the loop is unrolled."""
        for cell in self.loop.counters.values():
            (value,) = VARIABLES.read(cell)[1]
            if type(value) is Value and not value.weak and value.dtype in _NARROWER_THAN_COUNTERS:
                if not self.trace.code.options.numpy_types:
                    cell.cell_contents = as_python_int(value, derived_from(value) | COUNTED)
            elif value is not UNSET:
                cell.cell_contents = as_counter(value)

    def run(self, trips: Callable[[], Signal]) -> Signal:
        """`trips` returns None if the current path ran out of trips, or how it ended."""
        frame, repeats = self.frame, self.trace.repeats
        frame.loops.append(self.loop)
        try:
            signal = trips()
        except BaseException:
            for join in self.loop.joins:
                join.edges.clear()
            raise
        finally:
            frame.loops.pop()
            self.trace.repeats = repeats
        frame.line = self.line
        signal = frame.settle(signal, self.loop.done)
        if signal is None and self.otherwise:
            # The paths that broke out skip this.
            self.trace.forks += (pending := bool(self.loop.breaks.edges))
            try:
                signal = self.otherwise()
            finally:
                self.trace.forks -= pending
        elif signal is Jump.BREAK:
            signal = None
        return frame.settle(signal, self.loop.breaks)

    def trip(self, signal: Signal) -> Signal:
        self.trace.step()
        signal = self.frame.settle(None if signal is Jump.CONTINUE else signal, self.loop.continues)
        if signal is None:
            self._keep_counters()
        return signal

    def end_run_time_trip(self, signal: Signal) -> bool:
        """End the body of a run-time loop. Return whether a path reaches the next trip."""
        signal = self.trip(signal)
        if signal is not None:
            self.frame.leave(signal, self.loop.done)
        self.frame.line = self.line
        return signal is None

    def leave_if(self, condition: Value, origin: str) -> bool:
        """Return whether a path stays in the loop."""
        if not condition.is_constant:
            self.loop.done.jump_if(condition, f"{origin} the loop on line {self.line}")
        elif condition.const:
            self.loop.done.jump()
        return condition.const is not True

    def either(self, unrolled: Callable[[bool], Signal], rolled: Callable[[], Signal]) -> Signal:
        """Unroll if that stays small. Else loop, unless the body needs its constants."""
        point = Checkpoint(self.frame)

        def optional() -> Signal:
            self.trace.optional_unrolls.append(self)
            try:
                return unrolled(True)
            finally:
                self.trace.optional_unrolls.pop()

        try:
            return self.run(optional)
        except _StopUnrolling as request:
            if request.loop is not self:
                raise
        point.roll_back()
        try:
            return self.run(rolled)
        except NeedsConstant as refusal:
            point.roll_back()
            try:
                return self.run(lambda: unrolled(False))
            except _StopUnrolling as request:
                raise (refusal if request.loop is self else request) from None

    def repeat(self, times: int) -> None:
        self.trace.repeats = times
        if times > NEST_LIMIT and self.trace.optional_unrolls:
            raise _StopUnrolling(self.trace.optional_unrolls[0])


def for_(
    frame: Frame,
    items: Any,
    body: Callable[[Any], Signal],
    otherwise: Body | None,
    assigned: Sequence[str],
) -> Signal:
    statement, steps = _Statement(frame, otherwise, assigned), as_steps(items)

    def unrolled(_optional: bool = False) -> Signal:
        source = items.items if isinstance(items, Unrolled) else items
        source = steps if isinstance(items, Cursor) else source
        known = steps.constant_range() if steps is not None else source
        trips = len(known) if isinstance(known, range | list | tuple) else 0
        if trips:
            statement.repeat(frame.trace.repeats * trips)
        return _unrolled(statement, iterate(source), trips, body)

    def rolled() -> Signal:
        assert steps is not None
        return _counted(statement, steps, body)

    def counted() -> Signal:
        if steps is None:
            return statement.run(unrolled)
        if needs_run_time_loop(steps):
            return statement.run(rolled)
        return statement.either(unrolled, rolled)

    # Only a variable that holds an iterator needs to know afterwards how far it has come.
    frame.roots.append(items.item if isinstance(items, Cursor) else items)
    try:
        return _over(items, statement, counted, body) if isinstance(items, Cursor) else counted()
    finally:
        frame.roots.pop()


def _over(
    cursor: Cursor,
    statement: _Statement,
    counted: Callable[[], Signal],
    body: Callable[[Any], Signal],
) -> Signal:
    """Loop over an iterator. If the body takes items too, each trip asks it how far it has come."""
    frame, point = statement.frame, Checkpoint(statement.frame)
    cursor.counted_by.append(statement)
    try:
        return counted()
    except UsedInItsLoop as request:
        if request.cursor is not cursor:
            raise
    finally:
        cursor.counted_by.pop()
    point.roll_back()
    frame.roots[-1] = cursor

    def trip() -> list[tuple[Value, Any]] | None:
        frame.line, at = statement.line, as_counter(cursor.start)
        stays = statement.leave_if(typed(at >= cursor.length, boolean), "at the end of")
        return [] if stays and statement.end_run_time_trip(body(cursor.take(at))) else None

    return statement.run(lambda: run_time_loop(frame, statement.assigned, trip))


def _unrolled(
    statement: _Statement, items: Iterable[Any], trips: int, body: Callable[[Any], Signal]
) -> Signal:
    """`trips` is the number of items, or 0 if that is not known."""
    before = statement.trace.spent()
    for done, item in enumerate(items, 1):
        signal = statement.trip(body(item))
        if signal is not None:
            return signal
        statement.frame.line = statement.line
        spent = statement.trace.spent() - before
        if spent > _SAMPLED_SHARE and spent / done * trips > _PROJECTED_LIMIT:
            raise Refusal(
                f"unrolling the {trips:,} trips of this loop would go far past the limit of "
                f"{MAX_INSTRUCTIONS:,} instructions, or of {MAX_STEPS:,} loop trips and calls\n"
                "Keep it as a loop with kaio.range(...)."
            )
    return None


def while_(
    frame: Frame, test: Test, body: Body, otherwise: Body | None, assigned: Sequence[str]
) -> Signal:
    statement = _Statement(frame, otherwise, assigned)

    def unrolled(optional: bool) -> Signal:
        returns, repeats = frame.returns, frame.trace.repeats
        for trips in range(1, (UNROLL_LIMIT if optional else NEST_LIMIT) + 2):
            frame.line = statement.line
            condition = test()
            if condition is False:
                return None
            exits = statement.loop.breaks.edges or frame.returns != returns
            if condition is not True or (optional and exits):
                break
            statement.repeat(repeats * trips)
            if (signal := statement.trip(body())) is not None:
                return signal
        raise _StopUnrolling(statement)

    def trip() -> list[tuple[Value, Any]] | None:
        frame.line = statement.line
        stays = statement.leave_if(integers.invert(typed(test(), boolean)), "at the test of")
        return [] if stays and statement.end_run_time_trip(body()) else None

    return statement.either(unrolled, lambda: run_time_loop(frame, assigned, trip))


def _counting_type(steps: Steps) -> ScalarType:
    """The type that a loop is counted in, which holds its bounds and its step."""
    start, stop, step = (typed(bound) for bound in (steps.start, steps.stop, steps.step))
    lo, hi = min(start.lo, stop.lo), max(start.hi, stop.hi, -step.lo - 1, step.hi)
    if not step.is_constant:
        lo = min(lo, step.lo)
    is_small = all(
        v.dtype.bits <= 32 or integers.narrow(v) is not None for v in (start, stop, step)
    )
    for dtype in (i32, u32, i64, u64)[0 if is_small else 2 :]:
        if integers.fits(lo, hi, dtype):
            return dtype
    # A Python integer is held in a u64 only because it might pass i64, so assume it does not.
    if all(v.weak or v.is_constant or v.dtype is not u64 for v in (start, stop, step)):
        return i64
    return reduce(promote, (v.dtype for v in (start, stop, step) if v.reg and not v.weak), u64)


def _counted(statement: _Statement, steps: Steps, body: Callable[[Any], Signal]) -> Signal:
    """Emit a loop that is tested at the bottom, and never steps past the end of its type."""
    counting = _counting_type(steps)
    start, stop = typed(steps.start, counting), typed(steps.stop, counting)
    step = steps.step if isinstance(steps.step, int) else typed(steps.step, counting)
    stride = constant(step, counting) if isinstance(step, int) else step
    check(stride == 0, "fault", "range() arg 3 must not be zero")
    least, most = interval(step)
    directions = [upwards for upwards, occurs in ((True, most > 0), (False, least < 0)) if occurs]

    def by_direction(result: Callable[[bool], Value]) -> Value:
        results = [result(upwards) for upwards in directions] or [constant(False, boolean)]
        return results[0] if len(results) == 1 else select(stride > 0, *results)

    def before(upwards: bool, index: Value, end: Value) -> Value:
        return index < end if upwards else index > end

    def last_with_successor(upwards: bool) -> Value:
        edge = constant(counting.min if upwards else counting.max, counting) + stride
        return extremum("max" if upwards else "min", stop, edge) - stride  # type: ignore[no-any-return]

    enters = by_direction(lambda upwards: before(upwards, start, stop)) & (stride != 0)
    if not statement.leave_if(integers.invert(enters), "before"):
        return Jump.GONE
    lo = min(start.lo if upwards else stop.lo + 1 for upwards in directions)
    hi = max(stop.hi - 1 if upwards else start.hi for upwards in directions)
    safe = integers.fits(lo + min(least, 0), hi + max(most, 0), counting)
    # A counter that rises from zero or more has its sign bit to spare. That keeps the test on the
    # counter's next value, where ptxas looks for it when it unrolls.
    spare_bit = not safe and counting.is_signed and start.lo >= 0 and least >= 0
    limit = stop if safe or spare_bit else by_direction(last_with_successor)
    counter = integers.bounded(fresh(counting), lo, hi, min(start.zeros, stride.zeros))
    code = statement.trace.code
    counter.non_negative = directions == [True] and never_negative(start, code.block.facts)
    copy_in_parallel(code, [(counter, start)])

    def trip() -> list[tuple[Value, Any]] | None:
        # The counter's register changes, so each pass must see it as a value of its own.
        index = counter.but(block=code.block)
        if len(directions) == 1:
            ends = Fact(index, start), Fact(stop, index, 1)
            ends = ends if directions[0] else (Fact(start, index), Fact(index, stop, 1))
            code.start_block().facts = joined(code.block.facts, ends)
        visible = as_python_int(index, steps.weak)
        if not statement.end_run_time_trip(body(steps.item(visible) if steps.item else visible)):
            return None
        following = index + stride
        if spare_bit:
            more = compute(boolean, f"setp.lt.u{max(counting.bits, 32)}", following, limit)
        else:
            tested = following if safe else index
            more = by_direction(lambda upwards: before(upwards, tested, limit))
        return [(counter, following)] if statement.leave_if(~more, "after a trip of") else None

    return run_time_loop(statement.frame, statement.assigned, trip, steps.pragma)
