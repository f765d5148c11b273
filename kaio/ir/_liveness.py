"""Live ranges: the stretches of a body in which each register holds a value that is needed.

Statement n reads at the point 2n and writes at 2n + 1. A range includes its start, not its end.
"""

import bisect
import sys
from collections.abc import Iterator, Sequence

from kaio.ir._flow import ControlFlow, find_live
from kaio.ir._nodes import Instr, Statement

Range = tuple[int, int]
#: ptxas emulates the `mma` of these types, and can write one result before it reads all sources.
_EMULATED = ("e4m3", "e5m2", "s4", "u4", "b1")


class LiveRanges:
    """The live ranges of a body's registers. A guarded write counts as a read too."""

    def __init__(self, body: Sequence[Statement]) -> None:
        blocks = ControlFlow(body).blocks
        #: The points at which each register is read, and those at which it is written.
        self.reads: dict[str, list[int]] = {}
        self.writes: dict[str, list[int]] = {}
        #: Where else a range ends: with a block, or after the writes of an emulated `mma`.
        self._ends: dict[str, list[int]] = {}
        self._starts = [2 * block.start for block in blocks]
        for at, statement in enumerate(body):
            if type(statement) is Instr:
                (reads, writes), form = statement.registers(), statement.form
                for reg in reads if statement.guard is None else reads + writes:
                    self.reads.setdefault(reg.name, []).append(2 * at)
                for reg in writes:
                    self.writes.setdefault(reg.name, []).append(2 * at + 1)
                if form.opcode == "mma" and form.modifiers["A"] in _EMULATED:
                    for reg in reads:
                        self._ends.setdefault(reg.name, []).append(2 * at + 2)
        find_live(blocks, guarded_writes_read=True)
        for block, end in zip(blocks, [*self._starts[1:], 2 * len(body)], strict=True):
            for name in block.live_out:
                self._ends.setdefault(name, []).append(end)

    def of(self, name: str) -> Iterator[Range]:
        """Yield a register's ranges, last first. None crosses the start of a basic block."""
        starts, writes = self._starts, self.writes.get(name, [])
        ends = [point + 1 for point in self.reads.get(name, []) + writes] + self._ends.get(name, [])
        start = sys.maxsize
        for end in sorted(ends, reverse=True):
            if end <= start:
                start = starts[bisect.bisect_left(starts, end) - 1]
                if (earlier := bisect.bisect_left(writes, end)) and writes[earlier - 1] > start:
                    start = writes[earlier - 1]
                yield start, end


class RangeSet:
    """A set of points, as ranges: those in which one register name is already in use."""

    def __init__(self) -> None:
        #: The ranges' starts and ends, alternating and in ascending order.
        self._edges: list[int] = []

    def is_free(self, ranges: Sequence[Range]) -> bool:
        edges = self._edges
        for start, end in ranges:
            at = bisect.bisect_right(edges, start)
            if at % 2 or (at < len(edges) and edges[at] < end):
                return False
        return True

    def take(self, ranges: Sequence[Range]) -> None:
        edges = self._edges
        for start, end in ranges:
            first, last = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
            edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)
