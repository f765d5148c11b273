"""Live ranges: the stretches of a body in which each register holds a value that is needed.

Statement n reads at the point 2n and writes at 2n + 1. A range includes its start, not its end.
"""

import bisect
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
        points = (2 * at for at, statement in enumerate(body) if type(statement) is Instr)
        uses = (use for block in blocks for use in block.uses())
        for point, (instr, reads, writes) in zip(points, uses, strict=True):
            if instr.guard is not None:
                reads.extend(writes)
            for name in reads:
                self.reads.setdefault(name, []).append(point)
            for name in writes:
                self.writes.setdefault(name, []).append(point + 1)
            if instr.form.opcode == "mma" and instr.form.modifiers["A"] in _EMULATED:
                for name in reads:
                    self._ends.setdefault(name, []).append(point + 2)
        find_live(blocks)
        for block, end in zip(blocks, [*self._starts[1:], 2 * len(body)], strict=True):
            for name in block.live_out:
                self._ends.setdefault(name, []).append(end)

    def of(self, name: str) -> Iterator[Range]:
        """Yield a register's ranges, which may overlap."""
        writes = self.writes.get(name, [])
        yield from ((point, point + 1) for point in writes)
        for end in [point + 1 for point in self.reads.get(name, ())] + self._ends.get(name, []):
            start = self._starts[bisect.bisect_left(self._starts, end) - 1]
            earlier = bisect.bisect_left(writes, end)
            yield max(start, writes[earlier - 1] if earlier else 0), end


class Occupancy:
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
