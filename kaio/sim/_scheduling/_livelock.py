"""Proves that a wave's loops will never end, unless another wave writes to memory.

The scheduler is deterministic. So if memory is unchanged, and all lanes are back where they were
with the same values in the registers that control their jumps and accesses, they will repeat for
ever. Other registers, such as one that only counts iterations, don't matter.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from kaio.ir._flow import BasicBlock
from kaio.ir.isa import Effect
from kaio.sim._analysis._flow import names_in
from kaio.sim._analysis._graphs import reachable
from kaio.sim._state._group import Group
from kaio.sim._state._wave import Wave
from kaio.sim._values import Value, same_bits

_FIRST_WATCH = 4
_SHORTEST_WATCH = 4


class Position(NamedTuple):
    """A group, and where it is."""

    state: str
    block: BasicBlock
    group: Group
    live: set[str]


class LivelockWatch:
    """Compares samples of a wave's state.

    That needs `wave.watched`, which slows stores, so it is done in short periods that grow further
    and further apart.
    """

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        #: The blocks that ran since the watch began. The scheduler adds to it.
        self.visited: set[BasicBlock] = set()
        self._registers: list[dict[str, Value]] = []
        self._summary: Hashable = None
        self._samples = 0
        self._next_watch = _FIRST_WATCH
        self._watch_ends = 0
        self._changes_at_restart: int | None = None

    def restart(self) -> None:
        """Forget the past, because other waves have run, and watch until memory really changes."""
        self._changes_at_restart = self._wave.launch.changes
        self._summary = None
        self._samples = 0
        self._next_watch = 1
        self._wave.watched = True

    def repeats(self, positions: Iterable[Position], barriers: bytes) -> bool:
        """Take a sample of the wave's state, and return whether it is known to recur for ever."""
        wave = self._wave
        self._samples += 1
        begins = self._samples >= self._next_watch
        if not begins and not (wave.watched and self._samples <= self._watch_ends):
            self._summary = None
            wave.watched = wave.launch.changes == self._changes_at_restart
            return False
        ordered = sorted(positions, key=lambda position: (position.state, position.block.start))
        places = [
            (p.state, p.block, p.group.polled, p.group.lane_array().tobytes()) for p in ordered
        ]
        summary = (wave.launch.changes, wave.launch.clock.ticks, barriers, *places)
        if summary == self._summary and self._same_registers(ordered):
            return True
        if begins:
            self._summary = summary
            self._registers = [
                {name: p.group[name] for name in p.live if name in p.group.undefined}
                for p in ordered
            ]
            self.visited.clear()
            self._next_watch = 2 * self._samples + _SHORTEST_WATCH
            self._watch_ends = self._samples + max(_SHORTEST_WATCH, self._samples // 8)
            wave.watched = True
        return False

    def _same_registers(self, positions: list[Position]) -> bool:
        controlling = _controlling_registers(self.visited)
        return all(
            same_bits(before[name], position.group[name])
            for before, position in zip(self._registers, positions, strict=True)
            for name in controlling.intersection(before)
        )


def _controlling_registers(blocks: Iterable[BasicBlock]) -> set[str]:
    """Return the registers that the jumps and memory accesses in these blocks depend on."""
    inputs: dict[str, list[str]] = {}
    roots: list[str] = []
    for block in blocks:
        for instr in block.instructions():
            reads, writes = names_in(instr)
            if instr.form.effect != Effect.NONE and instr.form.opcode != "nanosleep":
                roots += reads
            for name in writes:
                inputs.setdefault(name, []).extend(reads)
    return reachable(roots, lambda name: inputs.get(name, ()))
