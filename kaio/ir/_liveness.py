"""Live ranges: the stretches of a body in which each register holds a value that is needed.

Statement n reads at the point 2n and writes at 2n + 1. A range includes its start, not its end.
"""

import bisect
import sys
from collections.abc import Iterator, Sequence

from kaio.ir._flow import BasicBlock, ControlFlow, Liveness, set_bits, unlink
from kaio.ir._nodes import Instr, Statement

Range = tuple[int, int]
#: ptxas emulates the `mma` of these types, and can write one result before it reads all sources.
_EMULATED = ("e4m3", "e5m2", "s4", "u4", "b1")
#: Every early exit leaves a gap in every range that spans it. Following no more bounds the time.
_MOST_GAPS = 64


class LiveRanges:
    """The live ranges of a body's registers. A guarded write counts as a read too."""

    def __init__(self, body: Sequence[Statement]) -> None:
        #: The points at which each register is read, and those at which it is written.
        self.reads: dict[str, list[int]] = {}
        self.writes: dict[str, list[int]] = {}
        #: Where else a range starts and ends: between blocks, or after an emulated `mma`'s writes.
        self._starts: dict[str, list[int]] = {}
        self._ends: dict[str, list[int]] = {}
        #: The registers with so many ranges that they are taken to be live everywhere.
        self._everywhere: set[str] = set()
        self._whole = 0, 2 * len(body)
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
        self._find_edges(blocks := ControlFlow(body).blocks)
        unlink(blocks)

    def _find_edges(self, blocks: Sequence[BasicBlock]) -> None:
        """Note the registers that are live on only one side of where two blocks meet."""
        live = Liveness(blocks, guarded_writes_read=True)
        before, followed = 0, -1
        for block in blocks:
            after, point = live.before[block], 2 * block.start
            for bit in set_bits((before ^ after) & followed):
                name = live.names[bit]
                edges = (self._starts if after >> bit & 1 else self._ends).setdefault(name, [])
                edges.append(point)
                if len(self._starts.get(name, ())) > _MOST_GAPS:
                    self._everywhere.add(name)
                    followed &= ~(1 << bit)
            before = live.after[block]
        for bit in set_bits(before):
            self._ends.setdefault(live.names[bit], []).append(self._whole[1])

    def of(self, name: str) -> Iterator[Range]:
        """Yield a register's ranges, last first."""
        if name in self._everywhere:
            yield self._whole
            return
        writes = self.writes.get(name, [])
        starts = sorted(writes + self._starts.get(name, []))
        ends = [point + 1 for point in self.reads.get(name, []) + writes] + self._ends.get(name, [])
        start = sys.maxsize
        for end in sorted(ends, reverse=True):
            if end <= start:
                start = starts[bisect.bisect_left(starts, end) - 1]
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
