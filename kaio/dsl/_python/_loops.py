"""`for` and `while`: unrolled where their trips are known and small, else run-time loops."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import attrs

from kaio._types._dtypes import ScalarType, boolean, i32, i64, u32, u64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, compute, constant, fresh
from kaio.dsl._flow._branches import copy_in_parallel
from kaio.dsl._flow._carry import Checkpoint, Moves, RunTimeLoop
from kaio.dsl._flow._forecast import Forecast
from kaio.dsl._flow._frame import Body, Frame, Jump, Signal, Test
from kaio.dsl._flow._iterators import Cursor, UsedInItsLoop
from kaio.dsl._flow._ranges import UNROLL_LIMIT, Unrolled, as_steps, needs_run_time_loop
from kaio.dsl._flow._steps import CountedLoop, LoopWatcher, Steps
from kaio.dsl._python._hooks import iterate
from kaio.dsl._python._loop_statement import (
    NEST_LIMIT,
    BeforeTrip,
    LoopStatement,
    StopUnrolling,
    go_on,
)
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._operators import extremum, select
from kaio.dsl._scalar._promote import interval, promote, typed
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._reports import check
from kaio.dsl._scalar._signs import Fact, joined, never_negative
from kaio.dsl._scalar._totals import as_counter


def for_(
    frame: Frame,
    items: Any,
    body: Callable[[Any], Signal],
    otherwise: Body | None,
    assigned: Sequence[str],
) -> Signal:
    statement, steps = LoopStatement(frame, otherwise, assigned), as_steps(items)

    def unrolled(_optional: bool = False, before_trip: BeforeTrip = go_on) -> Signal:
        source = items.items if isinstance(items, Unrolled) else items
        source = steps if isinstance(items, Cursor) else source
        known = steps.constant_range() if steps is not None else source
        trips = len(known) if isinstance(known, range | list | tuple) else 0
        if trips:
            statement.repeat(frame.trace.repeats * trips)
        return _unrolled(statement, iterate(source), trips, body, before_trip)

    def rolled(done: int = 0) -> Signal:
        assert steps is not None
        rest = attrs.evolve(steps, start=steps.start + done * steps.step) if done else steps
        return _counted(statement, rest, body)

    def counted() -> Signal:
        if steps is None:
            return statement.run(unrolled)
        if needs_run_time_loop(steps):
            return statement.run(rolled)
        return statement.either(unrolled, rolled, steps.length)

    # Only a variable that holds an iterator needs to know afterwards how far it has come.
    frame.roots.append(items.item if isinstance(items, Cursor) else items)
    try:
        return _over(items, statement, counted, body) if isinstance(items, Cursor) else counted()
    finally:
        frame.roots.pop()


def _over(
    cursor: Cursor,
    statement: LoopStatement,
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

    def trip() -> Moves | None:
        frame.line, at = statement.line, as_counter(cursor.start)
        stays = statement.leave_if(typed(at >= cursor.length, boolean), "at the end of")
        return [] if stays and statement.end_run_time_trip(body(cursor.take(at))) else None

    return statement.run(lambda: RunTimeLoop(frame, statement.assigned, trip).emit())


def _unrolled(
    statement: LoopStatement,
    items: Iterable[Any],
    trips: int,
    body: Callable[[Any], Signal],
    before_trip: BeforeTrip,
) -> Signal:
    """`trips` is the number of items, or 0 if that is not known."""
    forecast = Forecast(statement.trace, trips)
    if signal := before_trip(0):
        return signal
    for done, item in enumerate(items, 1):
        signal = statement.trip(body(item))
        if signal is not None:
            return signal
        statement.frame.line = statement.line
        if signal := before_trip(done):
            return signal
        forecast.after_trip(done)
    return None


def while_(
    frame: Frame, test: Test, body: Body, otherwise: Body | None, assigned: Sequence[str]
) -> Signal:
    statement = LoopStatement(frame, otherwise, assigned)

    def unrolled(optional: bool, before_trip: BeforeTrip) -> Signal:
        returns, repeats = frame.returns, frame.trace.repeats
        for trips in range(1, (UNROLL_LIMIT if optional else NEST_LIMIT) + 2):
            frame.line = statement.line
            if signal := before_trip(trips - 1):
                return signal
            condition = test()
            if condition is False:
                return None
            exits = statement.loop.breaks.edges or frame.returns != returns
            if condition is not True or (optional and exits):
                break
            statement.repeat(repeats * trips)
            if (signal := statement.trip(body())) is not None:
                return signal
        raise StopUnrolling(statement)

    def stays() -> bool:
        frame.line = statement.line
        return statement.leave_if(integers.invert(typed(test(), boolean)), "at the test of")

    def trip() -> Moves | None:
        return [] if stays() and statement.end_run_time_trip(body()) else None

    return statement.either(
        unrolled, lambda _: RunTimeLoop(frame, assigned, trip, test=stays).emit(), None
    )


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


def _counted(statement: LoopStatement, steps: Steps, body: Callable[[Any], Signal]) -> Signal:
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

    def trip(watcher: LoopWatcher | None = None) -> Moves | None:
        if watcher:
            watcher.begin_trip()
        # The counter's register changes, so each pass must see it as a value of its own.
        index = counter.but(block=code.block)
        if len(directions) == 1:
            ends = Fact(index, start), Fact(stop, index, 1)
            ends = ends if directions[0] else (Fact(start, index), Fact(index, stop, 1))
            code.start_block().facts = joined(code.block.facts, ends)
        visible = as_python_int(index, steps.weak)
        if not statement.end_run_time_trip(body(steps.item(visible) if steps.item else visible)):
            return None
        if watcher:
            watcher.end_trip()
        following = index + stride
        if spare_bit:
            more = compute(boolean, f"setp.lt.u{max(counting.bits, 32)}", following, limit)
        else:
            tested = following if safe else index
            more = by_direction(lambda upwards: before(upwards, tested, limit))
        return [(counter, following)] if statement.leave_if(~more, "after a trip of") else None

    frame, fragments = statement.frame, statement.trace.fragments
    if fragments and frame.origin:
        with fragments.watching(CountedLoop(counter, start, stop, stride, steps.stages)) as watcher:
            return RunTimeLoop(
                frame, statement.assigned, partial(trip, watcher), steps.pragma
            ).emit()
    signal = RunTimeLoop(frame, statement.assigned, trip, steps.pragma).emit()
    if (steps.stages or 1) > 1:
        raise Refusal(
            f"this loop can't have {steps.stages} stages: it loads no fragment\nLeave out stages=."
        )
    return signal
