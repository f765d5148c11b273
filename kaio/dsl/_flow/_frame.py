"""One call of a traced function. Its rewritten statements call the methods here.

The body of each `if`, loop and `try` has become a closure that returns a *signal*: None to go on,
or the jump that it ended with. A jump stays a plain signal until it leaves a run-time arm or loop,
and only then becomes an instruction.
"""

import enum
import functools
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

from kaio import ir
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._flow._branches import Fork, Join
from kaio.dsl._flow._snapshots import Variables
from kaio.dsl._flow._state import Trace, current
from kaio.dsl._host._containers import VARIABLES, Cells
from kaio.dsl._scalar._promote import describe

MAX_CALL_DEPTH = 64


class Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    #: Every path has already jumped elsewhere.
    GONE = enum.auto()


Signal = Jump | None
Body = Callable[[], Signal]
Test = Callable[[], Value | bool]


class FunctionText(NamedTuple):
    """Where a function's text is. kaio's own functions have none, and use their caller's line."""

    name: str
    file: str
    lines: Sequence[str]


class Loop(NamedTuple):
    breaks: Join
    continues: Join
    #: Where a run-time loop goes when it runs out, which is where its `else` starts.
    done: Join
    #: The variables that it assigns, and that are Python's integers before it.
    counters: Collection[str]

    @property
    def joins(self) -> tuple[Join, Join, Join]:
        return self.breaks, self.continues, self.done


class Frame:
    def __init__(self, trace: Trace, origin: FunctionText | None, variables: Variables) -> None:
        self.trace = trace
        self.origin = origin
        self.variables = variables
        #: Everything through which this call can reach a container.
        self.roots: list[Any] = [variables]
        #: What its parameters and its closure held when it began.
        self.given: list[Any] = []
        self.line = 0
        self.loops: list[Loop] = []
        self.exit = Join(
            trace, "return", f"the result of {origin.name}()" if origin else "the result"
        )
        self.result: Any = None
        #: Counts the returns, and all the jumps, that became instructions.
        self.returns = self.jumps = 0
        self.is_kernel = not trace.frames
        self._caller = trace.frames[-1].loc() if trace.frames else None
        self._loc: ir.Loc | None = None
        #: The last operand of the latest `and` or `or`. It is kept here, where no snapshot sees it.
        self.last_operand: Any = None

    @functools.cached_property
    def borrowed(self) -> list[Any]:
        """The containers that the caller passed in, as they were at this call's first branch.

        Snapshots keep them even if a path drops one, since the caller may still hold it.
        """
        found = self.trace.reachable(self.given).values()
        return [saved.container for saved in found if saved.kind is not VARIABLES]

    def loc(self) -> ir.Loc | None:
        if self.origin is None:
            return self._caller
        if self._loc is None or self._loc.line != self.line:
            lines = self.origin.lines
            text = lines[self.line - 1].strip() if 0 < self.line <= len(lines) else ""
            self._loc = ir.Loc(self.origin.file, self.line, text, self._caller)
        return self._loc

    def at(self, line: int, value: Any) -> Any:
        """Note the line of an operation inside a statement that spans several."""
        self.line = line
        return value

    def has_pending_jumps(self) -> bool:
        return bool(self.exit.edges) or any(j.edges for loop in self.loops for j in loop.joins)

    def return_(self, value: Any = None) -> Jump:
        if self.is_kernel and value is not None:
            raise Refusal(
                f"a kernel can't return a value, and this returns {describe(value)}\n"
                "Store the result in an array argument."
            )
        self.result = value
        return Jump.RETURN

    def leave(self, signal: Signal, otherwise: Join, origin: str = "") -> None:
        """End the current path: with the jump that `signal` names, or else with one to a label."""
        if signal is None:
            return otherwise.jump(origin=origin)
        if signal is Jump.GONE:
            return
        self.jumps += 1
        if signal is Jump.BREAK:
            self.loops[-1].breaks.jump()
        elif signal is Jump.CONTINUE:
            self.loops[-1].continues.jump()
        else:
            self.returns += 1
            if self.is_kernel:
                self.trace.code.emit("ret")
            else:
                self.exit.jump(self.result, returning=True)

    def settle(self, signal: Signal, join: Join) -> Signal:
        """Bring the current path, ended by `signal`, together with those that wait at `join`."""
        if not join.edges:
            return signal
        self.leave(signal, join)
        join.arrive()
        return None

    def if_(self, otherwise: Body | None, *arms: tuple[Test, Body]) -> Signal:
        """`if` with its `elif`s. Only a run-time condition has both of its sides traced."""
        trace, line = self.trace, self.line
        join = Join(trace, "endif")
        forks: list[Fork] = []
        signal: Signal = None
        try:
            for test, body in arms:
                condition = test()
                if condition is True:
                    otherwise = body
                    break
                if isinstance(condition, Value):
                    forks.append(Fork(trace, condition))
                    trace.forks += 1
                    self.leave(body(), join)
                    forks[-1].switch()
            if otherwise:
                signal = otherwise()
        finally:
            trace.forks -= len(forks)
        if not join.edges:
            return signal
        self.leave(signal, join, "" if otherwise else f"where the test on line {line} fails")
        self.line = line
        if len(forks) == 1:
            join.arrive_from(forks[0])
        else:
            join.arrive()
        return None

    def choose(
        self, condition: Value | bool, first: Callable[[], Any], second: Callable[[], Any]
    ) -> Any:
        """`first() if condition else second()`."""
        if not isinstance(condition, Value):
            return first() if condition else second()
        trace = self.trace
        # A comprehension's variables are in no frame, but they are in the closures of the arms.
        roots = trace.frames[-1].roots
        roots.append((first, second))
        join, fork = Join(trace, "endif", "this conditional value"), Fork(trace, condition)
        trace.forks += 1
        try:
            join.jump(first(), "on one side")
            fork.switch()
            join.jump(second(), "on the other")
        finally:
            trace.forks -= 1
            roots.pop()
        return join.arrive_from(fork)

    def guarded(self, construct: str, body: Body) -> Signal:
        """Run the body of a `with`, or of a `try` with an "except" or a "finally" clause."""
        emitted, jumps = self.trace.code.emitted, self.jumps
        try:
            signal = body()
        except Exception as error:
            if self.trace.code.emitted != emitted:
                raise Refusal(f"{type(error).__name__}: {error}") from error
            raise
        if construct == "except" and self.trace.code.emitted != emitted:
            raise Refusal(
                "`except` can't guard run-time operations, since they raise no exceptions\n"
                "Test for the case with an `if`."
            )
        if self.jumps != jumps:
            raise Refusal(
                f"a run-time return, break or continue can't leave this `{construct}` block"
                "\nSet a flag, and jump after the block."
            )
        return signal


def current_frame() -> Frame:
    """Return the innermost call in progress."""
    return cast(Frame, current().frames[-1])


def run(
    origin: FunctionText | None, body: FunctionType, variables: FunctionType, *volatile: str
) -> Any:
    """Trace one call. `variables` is a lambda whose closure is the function's local variables.

    The `volatile` ones can change other than by a plain assignment in this function.
    """
    trace, cells = current(), variables.__closure__ or ()
    frame = Frame(trace, origin, Variables(variables.__code__.co_freevars, cells, set(volatile)))
    own = set(map(id, cells))
    frame.roots += [cell for cell in body.__closure__ or () if id(cell) not in own]
    if not frame.is_kernel:
        cells = *cells, *(body.__closure__ or ())
        frame.given = VARIABLES.read(Cells((), cells))[1]
    return run_in(frame, body)


def run_in(frame: Frame, body: Callable[[Frame], Signal]) -> Any:
    trace = frame.trace
    trace.step()
    if len(trace.frames) >= MAX_CALL_DEPTH:
        raise Refusal(
            f"calls nest past the limit of {MAX_CALL_DEPTH}\nEvery call is inlined, so recursion "
            "must end on compile-time values. Write this as a loop."
        )
    cells, locate = set(map(id, frame.variables.cells.values())), trace.code.loc
    trace.frames.append(frame)
    trace.frame_cells |= cells
    trace.code.loc = frame.loc
    try:
        signal = body(frame)
        if signal is None and frame.is_kernel:
            frame.line = 0  # falling off the end belongs to no line
        signal = signal or frame.return_()
        if frame.is_kernel or frame.exit.edges:
            frame.leave(signal, frame.exit)
    finally:
        trace.frames.pop()
        trace.frame_cells -= cells
        trace.code.loc = locate
    if frame.exit.edges:
        return frame.exit.arrive()
    if signal is Jump.GONE and not frame.is_kernel:
        raise Refusal("this function never returns\nGive its loop a `break` or a `return`.")
    return frame.result
