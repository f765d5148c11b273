"""Run-time loops: finds the loop-carried variables, by tracing the body to a fixed point.

The fixed point is reached when merging the loop's header with the next trip's end changes nothing.
A nest reaches it as a whole: an inner loop whose header changes *defers* its next pass to that of
the outermost loop, and resumes there from its notes.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from kaio import ir
from kaio.dsl._core._builder import TripCounter, flatten
from kaio.dsl._core._refusal import NeedsConstant, Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import CountedInt
from kaio.dsl._flow._branches import copy_in_parallel, give_registers
from kaio.dsl._flow._frame import Frame, Jump
from kaio.dsl._flow._guesses import Resumption, first_guess
from kaio.dsl._flow._header import Header
from kaio.dsl._flow._snapshots import Snapshot, restore
from kaio.dsl._flow._untracked import discard_since
from kaio.dsl._flow._windows import Change, Fronts, Probe

#: A loop may take this many passes, and one more for each value that it carries.
MAX_PASSES = 100
#: After this many passes of the outermost loop, each inner one finds its own fixed point.
_DEFERRING_PASSES = 6
#: A loop inside this many others always resumes, or an error after a deep nest would never come.
_DEEP = 3

Moves = list[tuple[Value, Any]]
#: Traces one trip. It returns moves of its own for the back edge, or None if no path gets there.
Trip = Callable[[], Moves | None]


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


class RunTimeLoop:
    """One execution of a run-time loop, with its passes.

    If `trip` starts with a test that may leave the loop, `test` traces that alone.
    """

    def __init__(
        self,
        frame: Frame,
        assigned: Sequence[str],
        trip: Trip,
        pragma: str | None = None,
        test: Callable[[], Any] | None = None,
    ) -> None:
        self._frame, self._trace, self._line = frame, frame.trace, frame.line
        self._assigned = dict.fromkeys(assigned)
        self._trip, self._pragma, self._test = trip, pragma, test
        self._point, self._facts = Checkpoint(frame), frame.trace.code.block.facts
        self._notes = frame.trace.loop_notes[-1]
        self._visits = self._notes.visits
        self._depth = len(frame.trace.code.loops)

    def emit(self) -> Jump:
        """Trace it. It ends with no current path: the ways out are jumps that `trip` makes."""
        variables, notes = self._frame.variables, self._notes
        numbers = {n for n in self._assigned if type(variables[n]) in (int, float, CountedInt)}
        self._trace.forks += 1
        try:
            if notes.has_failed and numbers:
                # An error that is not this loop's would else be met twice at each level of a nest.
                self._fixed_point(numbers)
                notes.has_failed = False
                self._start_afresh()
            self._fixed_point(())
        except NeedsConstant as refusal:
            if not refusal.axes:  # a size is no matter of the loop's, and gets a note of its own
                line = self._line
                refusal.explain(f"This is inside the loop on line {line}, which is not unrolled.")
            raise
        except (ArithmeticError, ValueError, Refusal) as error:
            # `total / count` may divide by the 0 that count has only before the first trip.
            if not numbers or notes.has_failed:
                raise
            self._retry(numbers, error)
        finally:
            self._trace.forks -= 1
        return Jump.GONE

    def _start_afresh(self) -> None:
        self._point.roll_back()
        self._notes.header = None
        self._notes.forget_headers()

    def _retry(self, numbers: set[str], error: BaseException) -> None:
        """Trace the loop again, with as few of `numbers` as possible varying from the start."""

        def attempt(counters: Collection[str]) -> Snapshot:
            self._start_afresh()
            return self._fixed_point(counters)

        try:
            state = attempt(numbers)
        except (Exception, Refusal):
            self._notes.has_failed = True
            raise error from error.__cause__
        groups = (state[id(group)] for group in self._frame.variables.groups_of(numbers))
        header = {n: v for saved in groups for n, v in zip(saved.keys, saved.values, strict=True)}
        counters = {n for n in numbers if type(header[n]) is not Value or header[n].weak}
        if counters != numbers:
            try:
                attempt(counters)
            except (ArithmeticError, ValueError):
                attempt(numbers)

    def _merged(self, state: Snapshot, guess: Snapshot) -> Header:
        return Header(self._frame, (self._point.state, state, guess), self._facts)

    def _first_header(self, counters: Collection[str]) -> Header:
        entry, earlier = self._point.state, self._notes.header
        guess = first_guess(self._frame, entry, self._assigned, counters)
        if earlier and (self._trace.may_speculate or self._depth >= _DEEP):
            self._trace.has_speculated = True
            guess = Resumption(earlier.paths[0].state, earlier.state, entry).applied_to(guess)
        return self._merged(entry, guess)

    def _fixed_point(self, counters: Collection[str]) -> Snapshot:
        """Emit the loop, and return the state at its top."""
        trace, code, notes = self._trace, self._trace.code, self._notes
        header, fronts, passes = self._first_header(counters), Fronts(), 0
        while passes < MAX_PASSES + len(header.phis):
            if not self._depth:
                may_defer = trace.may_speculate and passes < _DEFERRING_PASSES
                trace.deferring_in = code.body if may_defer else None
            opaque_calls, deferred = trace.opaque_calls, trace.deferred
            top, moves, after = self._pass(header)
            # A second pass exposes values that leaked through an object that snapshots don't see.
            opaque_calls = trace.opaque_calls - opaque_calls
            is_checked = passes or opaque_calls in (0, notes.checked_calls)
            is_provisional = not self._depth and trace.deferred != deferred
            if not is_provisional and (after is None or (is_checked and not after.changed)):
                if after is not None:
                    copy_in_parallel(code, moves + [phi.sources[1:] for phi in after.phis])  # type: ignore[misc]
                    code.emit("bra", top)
                    notes.header, notes.checked_calls = header, opaque_calls
                return header.state
            if after and after.narrows_a_float():
                notes.forget_headers()
            elif after and after.changed and self._defer(after):
                return after.state
            self._point.roll_back()
            if after:
                header = self._past(fronts.find(header, after), after)
            else:
                header = self._merged(header.state, header.state)
            passes += 1
        raise Refusal(
            f"the variables of this loop still change shape or type after {passes} passes\n"
            "Give each its final type before the loop."
        )

    def _pass(self, header: Header) -> tuple[ir.Symbol, Moves, Header | None]:
        """Trace one trip. Return its label, its own moves, and the next header if it has an end."""
        frame, code = self._frame, self._trace.code
        variables, top = len(code.variables), code.label("loop")
        give_registers(header.phis)
        copy_in_parallel(code, [(phi.value, phi.sources[0]) for phi in header.phis])
        header.record_aliases()
        restore(header.state)
        code.loops.append(count := TripCounter())
        code.body.append(count.before)
        code.place(top)
        code.body += [ir.Pragma(self._pragma), count.top] if self._pragma else [count.top]
        self._notes.visits = self._visits.copy()
        try:
            moves = self._trip()
        finally:
            code.loops.pop()
        if moves is None:
            return top, [], None
        frame.line = self._line
        allocated = frozenset(v.name for v in code.variables[variables:] if v.space != "global")
        states = self._point.state, header.state, self._trace.snapshot()
        return top, moves, Header(frame, states, self._facts, header, allocated)

    def _defer(self, header: Header) -> bool:
        """Leave this loop's next pass to the outermost loop's, if that helps.

        The code up to the end of that loop's body is then provisional, and will be discarded.
        """
        trace, earlier = self._trace, self._notes.header
        # Code that goes elsewhere, as to the kernel's prologue, is not discarded with the body.
        if not self._depth or trace.deferring_in is not trace.code.body:
            return False
        if earlier and earlier.outline() == header.outline():
            return False
        trace.deferred += 1
        trace.has_speculated, self._notes.header = True, header
        give_registers(header.phis)
        if self._test:  # so that the loops around learn in this pass what a trip changes
            header.record_aliases()
            restore(header.state)
            self._test()
        return True

    def _past(self, fronts: dict[Change, list[Value]], header: Header) -> Header:
        """Return the header that these fronts will have left when they have run their course."""
        if not fronts:
            return header
        code, inner = self._trace.code, self._notes.copy().inner
        probe, start, guess = Probe(header, fronts, self._assigned), len(code.body), None
        # The body may need as a constant a number that the probe makes a register of.
        with contextlib.suppress(Exception, Refusal):
            probing = self._merged(header.state, probe.guess())
            if after := self._pass(probing)[2]:
                instrs = (each for each in flatten(code.body[start:]) if type(each) is ir.Instr)
                guess = probe.result(probing, after, instrs)
        self._point.roll_back()
        self._notes.inner = inner
        return self._merged(header.state, guess) if guess else header
