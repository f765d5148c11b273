"""What `for` and `while` share: their jumps, their counters, and the choice of unrolling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kaio._types._dtypes import i8, i16, i32, u8, u16
from kaio.dsl._core._refusal import UNSET, NeedsConstant, Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import COUNTED, CountedInt
from kaio.dsl._flow._branches import Join
from kaio.dsl._flow._carry import Checkpoint
from kaio.dsl._flow._frame import Body, Frame, Jump, Loop, Signal
from kaio.dsl._flow._loop_notes import LoopNotes
from kaio.dsl._flow._ranges import UNROLL_LIMIT
from kaio.dsl._flow._unroll_cost import Sample, Stretch
from kaio.dsl._scalar._promote import derived_from
from kaio.dsl._scalar._python_ints import as_python_int
from kaio.dsl._scalar._totals import as_counter

#: How often nested loops may repeat a body before the outermost becomes a run-time loop.
NEST_LIMIT = 2048
#: How deep `while` loops may nest before the outermost becomes a run-time loop.
_MOST_OPEN_LOOPS = 4
#: How many trips of a large loop may be unrolled for its variables to reach their final types.
_MOST_PEELED = 3
_NARROWER_THAN_COUNTERS = i8, u8, i16, u16, i32

#: Called before each unrolled trip with the number of those done. A signal ends the unrolling.
BeforeTrip = Callable[[int], Signal]
#: Unrolls a loop. The flag says whether it could be a run-time loop.
Unroll = Callable[[bool, BeforeTrip], Signal]
#: Emits the run-time loop for the trips that follow this many.
Roll = Callable[[int], Signal]


def go_on(_done: int) -> None:
    """The `BeforeTrip` that unrolls every trip."""


def _is_python_int(item: Any) -> bool:
    if type(item) is Value:
        return bool(item.weak and item.dtype.is_integer)
    return type(item) in (int, CountedInt)


class StopUnrolling(BaseException):
    """Asks a loop that is being unrolled to start again as a run-time one."""

    def __init__(self, loop: object) -> None:
        self.loop = loop


class _TooLarge(BaseException):
    """Ends the unrolling of the innermost loop, whose first trips were too large."""


class _Rejected(BaseException):
    """The innermost loop is no good as a run-time one. If it `is_inexact`, peeling may help."""

    def __init__(self, is_inexact: bool) -> None:
        self.is_inexact = is_inexact


class LoopStatement:
    """One execution of a loop statement."""

    def __init__(self, frame: Frame, otherwise: Body | None, assigned: Sequence[str]) -> None:
        self.frame, self.trace, self.line = frame, frame.trace, frame.line
        self.otherwise, self.assigned, self.is_while = otherwise, assigned, False
        counters = dict.fromkeys(sorted(n for n in assigned if _is_python_int(frame.variables[n])))
        breaks, continues, done = (Join(self.trace, name) for name in ("break", "continue", "done"))
        self.loop = Loop(breaks, continues, done, counters)
        around = self.trace.loop_notes
        self._notes = around[-1].visit(frame.loc()) if around else LoopNotes()
        self._keep_counters()

    def _keep_counters(self) -> None:
        """Give counters the same type in every trip, whether or not the loop is unrolled."""
        variables = self.frame.variables
        for name in self.loop.counters:
            value = variables[name]
            if type(value) is Value and not value.weak and value.dtype in _NARROWER_THAN_COUNTERS:
                if not self.trace.code.options.numpy_types:
                    variables[name] = as_python_int(value, derived_from(value) | COUNTED)
            elif value is not UNSET:
                variables[name] = as_counter(value)

    def run(self, trips: Callable[[], Signal], is_optional: bool = False) -> Signal:
        """`trips` returns None if the current path ran out of trips, or how it ended.

        If the unrolling `is_optional`, a nest that grows too large may stop it.
        """
        frame, repeats = self.frame, self.trace.repeats
        frame.loops.append(self.loop)
        self.trace.loop_notes.append(self._notes)
        self._notes.visits.clear()
        self.trace.optional_unrolls += [self] * is_optional
        try:
            signal = trips()
        except BaseException:
            for join in self.loop.joins:
                join.edges.clear()
            raise
        finally:
            frame.loops.pop()
            self.trace.loop_notes.pop()
            if is_optional:
                self.trace.optional_unrolls.pop()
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

    def either(self, unroll: Unroll, roll: Roll, trips: int | None) -> Signal:
        """Unroll if that stays small. Else loop, unless the body needs its constants."""
        point, notes = Checkpoint(self.frame), self._notes
        self.is_while = trips is None
        if not notes.is_rolled:
            if self.is_while:
                self._limit_open_nest()
            try:
                return self._by_size(point, unroll, roll, trips)
            except StopUnrolling as request:
                if request.loop is not self:
                    raise
            point.roll_back()
        try:
            notes.is_rolled = True
            return self.run(partial(roll, 0))
        except NeedsConstant as refusal:
            point.roll_back()
            notes.is_rolled, notes.header, notes.inner = False, None, {}
            try:
                return self.run(partial(unroll, False, go_on))
            except StopUnrolling as request:
                raise (refusal if request.loop is self else request) from None

    def _by_size(self, point: Checkpoint, unroll: Unroll, roll: Roll, trips: int | None) -> Signal:
        """Trace a loop that could be unrolled whole, and give the results that it would then."""
        trace, notes = self.trace, self._notes

        # A loop that has worked before can fail only because one around it is now rolled too.
        takes_blame = notes.sample is None or not trace.is_rolling
        if notes.sample is None and trace.may_speculate:
            try:
                return self.run(partial(unroll, True, self._sampler(trips)), True)
            except _TooLarge:
                trace.has_speculated = True
                point.roll_back()
        # Two trips must be left for a loop to save anything.
        while notes.sample and notes.peeled <= min(_MOST_PEELED, notes.sample.trips - 2):
            inner = notes.copy().inner
            try:
                return self.run(partial(unroll, True, partial(self._rest, roll)), True)
            except _Rejected as rejection:
                notes.peeled = notes.peeled + 1 if rejection.is_inexact else _MOST_PEELED + 1
            except (Exception, Refusal):
                if not takes_blame:
                    raise
                notes.peeled = _MOST_PEELED + 1
            point.roll_back()
            notes.header, notes.inner = None, inner
        return self.run(partial(unroll, True, go_on), True)

    def _sampler(self, trips: int | None) -> BeforeTrip:
        stretch, can_repeat = Stretch(self.trace), True

        def before_trip(done: int) -> None:
            nonlocal can_repeat
            if can_repeat and stretch.is_over_budget(done, trips):
                can_repeat = stretch.can_repeat()
                if can_repeat:
                    count = UNROLL_LIMIT if trips is None else trips
                    self._notes.sample = Sample(stretch.size / done, count, stretch.inexact)
                    raise _TooLarge

        return before_trip

    def _rest(self, roll: Roll, done: int) -> Signal:
        """Emit the trips that are not peeled as a run-time loop, if that is as good as unrolled."""
        if done < self._notes.peeled:
            return None
        trace, sample = self.trace, self._notes.sample
        stretch, was_rolling = Stretch(trace), trace.is_rolling
        trace.is_rolling = True
        try:
            signal = roll(done)
        finally:
            trace.is_rolling = was_rolling
        if not stretch.can_repeat() or not stretch.is_better_than(sample):
            raise _Rejected(is_inexact=False)
        # A variable that starts as 0.0 and becomes an f32 would be an f32 in the first trip too.
        if not stretch.inexact <= sample.inexact:
            raise _Rejected(is_inexact=True)
        return signal

    def _limit_open_nest(self) -> None:
        """A `while` may turn out to need a run-time loop only after all those inside are traced."""
        undecided = [loop for loop in self.trace.optional_unrolls if loop.is_while]
        if len(undecided) >= _MOST_OPEN_LOOPS and self.trace.may_speculate:
            self.trace.has_speculated = True
            raise StopUnrolling(undecided[0])

    def repeat(self, times: int) -> None:
        self.trace.repeats = times
        if times > NEST_LIMIT and self.trace.optional_unrolls:
            raise StopUnrolling(self.trace.optional_unrolls[0])
