"""The state of one mbarrier."""

import bisect

from attrs import Factory, define

from kaio.ir import Instr
from kaio.sim._ordering._vector_clocks import EMPTY_CLOCK, VectorClock, join
from kaio.sim._values import Array

NBYTES = 8


@define
class ByteCounts:
    """The bytes that each instruction expected or brought in one phase, by its id."""

    expected: dict[int, tuple[Instr, int]] = Factory(dict)
    brought: dict[int, tuple[Instr, int]] = Factory(dict)
    #: The stamp of its last copy, if checks are on.
    last_copy: int = 0

    def enter(self, instr: Instr, nbytes: int) -> None:
        entries = self.expected if nbytes > 0 else self.brought
        entries[id(instr)] = instr, entries.get(id(instr), (instr, 0))[1] + abs(nbytes)

    def totals(self) -> tuple[int, int]:
        expected, brought = (
            sum(nbytes for _, nbytes in each.values()) for each in (self.expected, self.brought)
        )
        return expected, brought


@define
class MBarrier:
    """One mbarrier. `expected` and `pending` count arrivals."""

    #: Its offset in the wave's shared memory, and the block of the wave that this is in.
    offset: int
    block: int
    #: The actor that the race checks use for the copies that signal it.
    agent: int
    expected: int
    pending: int
    #: For each thread of its block, how many phases had ended when it last got through.
    seen: Array
    #: For each thread, its last successful wait, if no new phase had ended since the one before.
    idle_waits: Array
    #: The transaction count: the bytes expected, less those that have arrived.
    nbytes: int = 0
    phase: int = 0
    #: The vector clocks released by the arrivals of this phase, and of all completed phases.
    arriving: VectorClock = EMPTY_CLOCK
    completed: VectorClock = EMPTY_CLOCK
    #: The bytes of this phase and of the one before, for error messages.
    counted: ByteCounts = Factory(ByteCounts)
    previous: ByteCounts = Factory(ByteCounts)
    #: The stamp of its last copy, and the tick at which each phase ended, if checks are on.
    last_copy: int = 0
    endings: list[int] = Factory(list)
    #: The last wait instruction that did not succeed.
    last_test: Instr | None = None

    def end_phase(self) -> None:
        self.phase, self.pending = self.phase + 1, self.expected
        self.completed, self.arriving = join([self.completed, self.arriving]), EMPTY_CLOCK
        self.previous, self.counted = self.counted, ByteCounts()

    def is_stalled(self) -> bool:
        """Whether the phase has all its arrivals, and only its byte count keeps it open."""
        return not self.pending and self.nbytes != 0

    def phase_at(self, tick: int) -> int:
        return bisect.bisect_right(self.endings, tick)
