"""Where in a body each register holds a value that is still needed.

Statement n reads at the point 2n and writes at 2n + 1. A range includes its start, not its end.
"""

import bisect
from collections.abc import Iterator, Sequence

from kaio import ir
from kaio.ir._nodes import Statement
from kaio.ir.isa import Effect

Range = tuple[int, int]


def _writes_early(instr: ir.Instr) -> bool:
    """ptxas emulates the mma of small types, and can write one sum before it reads the next."""
    form = instr.form
    return form.opcode == "mma" and form.modifiers["A"] in ("e4m3", "e5m2", "s4", "u4", "b1")


class LiveRanges:
    def __init__(self, body: Sequence[Statement]) -> None:
        #: The points at which each register is read, and those at which it is written.
        self.reads: dict[str, list[int]] = {}
        self.writes: dict[str, list[int]] = {}
        #: The points of writes that may come before the same statement has read the register.
        self._outlasts: dict[str, list[int]] = {}
        #: Each label's point, and for each, the ends of the statements that lead to it.
        self._starts, self._entries = [0], {0: list[int]()}
        jumps: dict[str, list[int]] = {}
        falls_through = True
        for at, statement in enumerate(body):
            if type(statement) is ir.Label:
                self._starts.append(2 * at)
                self._entries[2 * at] = jumps.setdefault(statement.name, [])
                self._entries[2 * at] += [2 * at] * (falls_through and at > 0)
                falls_through = True
            elif type(statement) is ir.Instr:
                self._note(statement, 2 * at)
                effect, label = statement.form.effect, statement.operands[:1]
                if effect is Effect.BRANCHES and type(label[0]) is ir.Symbol:
                    jumps.setdefault(label[0].name, []).append(2 * at + 2)
                leaves = effect is Effect.BRANCHES or effect is Effect.EXITS
                falls_through = not leaves or statement.guard is not None

    def _note(self, instr: ir.Instr, point: int) -> None:
        reads, writes = instr.registers()
        for reg in reads if instr.guard is None else reads + writes:  # which may keep its value
            self.reads.setdefault(reg.name, []).append(point)
        for reg in writes:
            self.writes.setdefault(reg.name, []).append(point + 1)
        if _writes_early(instr):
            for reg in reads:
                self._outlasts.setdefault(reg.name, []).append(point + 1)

    def of(self, name: str) -> Iterator[Range]:
        """Yield ranges, which may overlap, by going back from each read to the writes."""
        writes = self.writes.get(name, [])
        yield from ((point, point + 1) for point in writes + self._outlasts.get(name, []))
        ends, entered = [point + 1 for point in self.reads.get(name, ())], set()
        while ends:
            end = ends.pop()
            start = self._starts[bisect.bisect_left(self._starts, end) - 1]
            earlier = bisect.bisect_left(writes, end)
            if earlier and writes[earlier - 1] >= start:
                yield writes[earlier - 1], end
                continue
            yield start, end
            if start not in entered:
                entered.add(start)
                ends += self._entries[start]


class Occupancy:
    """The ranges in which one name is taken."""

    def __init__(self) -> None:
        #: Starts and ends in turn, ascending.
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
