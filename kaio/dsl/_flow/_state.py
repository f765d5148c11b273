"""The Python side of a trace: the calls in progress, and snapshots of their mutable objects."""

from collections.abc import Container, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from kaio import ir
from kaio.dsl._core._builder import MAX_INSTRUCTIONS, BasicBlock, Builder, StatementList, builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._loop_notes import LoopNotes
from kaio.dsl._flow._snapshots import LongContainers, Snapshot, Variables, take_snapshot
from kaio.dsl._host._captures import Captures

MAX_STEPS = 200_000
KEEP_STATE_INSIDE = "Keep the state in a variable of the kernel, or in an array argument."


class Advanced(NamedTuple):
    """Where an iterator, or another object that no snapshot can restore, was last changed."""

    item: Any
    #: None if that code has been discarded.
    block: BasicBlock | None
    #: The value of `Trace.opaque_calls` at that time.
    when: int
    #: The iterators that advance with it.
    inner: tuple[Any, ...]


class CallFrame(Protocol):
    """What a trace needs of a call in progress. `Frame` implements it."""

    variables: Variables
    roots: list[Any]
    loops: list[Any]
    returns: int
    exit: Any

    @property
    def borrowed(self) -> list[Any]: ...
    def loc(self) -> ir.Loc | None: ...
    def has_pending_jumps(self) -> bool: ...


class Trace:
    """The state of one kernel's tracing, besides its instructions."""

    def __init__(self, code: Builder, fragments: Any, may_speculate: bool) -> None:
        self.code = code
        #: The `Survey` or the `Emission` of the kernel's fragments, if their layouts need a plan.
        self.fragments = fragments
        #: Whether shortcuts may be taken that a few kernels fail with, and whether one was.
        self.may_speculate, self.has_speculated = may_speculate, False
        self.captures = Captures()
        #: Within a frozen function, the copies that are traced in place of it and its helpers.
        self.frozen_copies: dict[Any, Any] = {}
        self.frames: list[CallFrame] = []
        #: The ids of the cells that belong to those frames.
        self.frame_cells: set[int] = set()
        #: How many run-time branches and loops enclose the point being traced.
        self.forks = 0
        #: By a container's id, the others that it may alias on some run-time path.
        self.aliases: dict[int, dict[int, Any]] = {}
        #: The objects that merges have made, each of which is one of several others, by id.
        self.chosen: dict[int, Any] = {}
        #: Counts calls whose effects a snapshot can't see.
        self.opaque_calls = 0
        #: The objects that snapshots can't restore, by id, in the order of their last change.
        self.iterators: dict[int, Advanced] = {}
        #: The loops being unrolled that could be run-time ones, and how often their bodies repeat.
        self.optional_unrolls: list[Any] = []
        self.repeats = 1
        #: The notes on the loops around the point being traced, outermost first.
        self.loop_notes: list[LoopNotes] = []
        #: Whether that point is in a loop that is a run-time one only because of its size.
        self.is_rolling = False
        #: The code in which inner loops may defer their next pass, and how many have done so.
        self.deferring_in: StatementList | None = None
        self.deferred = 0
        #: Counts the changes to the host's objects, which no roll-back undoes.
        self.host_effects = 0
        #: The variables that keep one type, by the id of their cell.
        self.declared: dict[int, Any] = {}
        #: The contents of the captured tables, by id, so that each use need not copy one.
        self.table_bytes: dict[int, bytes] = {}
        #: A `MadeArray` for each NumPy array that the kernel has made, by its id.
        self.made_arrays: dict[int, Any] = {}
        #: Counts the conditions that were decided at compile time.
        self.decisions = 0
        self._steps = 0
        self._long = LongContainers()

    def step(self, count: int = 1) -> None:
        """Count a loop trip or a call made at compile time."""
        self._steps += count
        if self._steps > MAX_STEPS:
            raise Refusal(
                f"tracing passed the limit of {MAX_STEPS:,} loop trips and calls\n"
                "Keep a long loop as a loop with kaio.range(...), and compute large tables outside "
                "the kernel."
            )

    def spent(self) -> float:
        """The share of the nearer limit, of steps or of instructions, that is used up."""
        return max(self._steps / MAX_STEPS, self.code.emitted / MAX_INSTRUCTIONS)

    def under_runtime_control(self) -> bool:
        """Whether some threads get here and others, which go on to later code, don't."""
        return self.forks > 0 or any(frame.has_pending_jumps() for frame in self.frames)

    def require_static(self, action: str, advice: str = KEEP_STATE_INSIDE) -> None:
        if self.under_runtime_control():
            raise Refusal(
                f"{action} happens once, at compile time, so it can't be inside a run-time branch "
                f"or loop\n{advice}"
            )
        self.host_effects += 1

    def snapshot(
        self, value: Any = None, returning: bool = False, borrowed: bool = True
    ) -> Snapshot:
        """Save all that later code can reach: after the current call ends, if `returning`."""
        roots = [value, *self.captures.pinned.values()]
        for frame in self.frames[:-1] if returning else self.frames:
            roots += frame.roots
        for frame in self.frames if borrowed else ():
            roots += frame.borrowed
        # A closure that is returned keeps the variables that it uses, one by one.
        ended = set(map(id, self.frames[-1].variables.cells.values())) if returning else set()
        self.frame_cells -= ended
        try:
            return self.reachable(roots, self.frame_cells)
        finally:
            self.frame_cells |= ended

    def reachable(self, roots: Iterable[Any], skipped: Container[int] = ()) -> Snapshot:
        return take_snapshot(roots, self.captures.outside, skipped, self._long)


active_trace: ContextVar[Trace] = ContextVar("active_trace")


def current() -> Trace:
    builder()  # raises a clear error outside a kernel
    return active_trace.get()
