"""Groups: the lanes that are at the same place in a kernel, with their registers.

A group maps register names to values with an item for each of its own lanes, so instructions never
deal with masks. It fetches a register from the wave when it first needs it, and writes its changes
back only when it splits or merges.
"""

from collections.abc import Sequence

import numpy as np

from kaio._errors import KernelError
from kaio.sim._state._special import FIXED, FIXED_PREFIX
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, Value, pick, same_bits


class Fault(Exception):
    """A lane's error, to which the scheduler adds the instruction and the thread."""

    def __init__(
        self, kind: type[KernelError], lane: int, text: str, notes: Sequence[str] = ()
    ) -> None:
        self.kind = kind
        self.lane = lane
        self.text = text
        #: Lines to follow those about the instruction.
        self.notes = notes


class Group(dict[str, Value]):
    __slots__ = ("lanes", "polled", "size", "undefined", "wave", "written")

    def __init__(self, wave: Wave, lanes: Array | None, undefined: dict[str, Value]) -> None:
        self.wave = wave
        #: In ascending order. None is the whole wave.
        self.lanes = lanes
        self.size = wave.size if lanes is None else len(lanes)
        #: What each register holds before it is written.
        self.undefined = undefined
        #: The registers whose values may be newer here than in the wave.
        self.written: set[str] = set()
        #: Whether it has polled memory since it last yielded to other groups.
        self.polled = False

    def __missing__(self, name: str) -> Value:
        wave = self.wave
        if name[0] == FIXED_PREFIX:
            value = wave.fixed.get(name)
            if value is None:
                value = wave.fixed[name] = FIXED[name](wave)
        else:
            value = wave.registers.get(name)
            if value is None:
                value = self.undefined[name]
            elif self.lanes is None:
                wave.exclusive.discard(name)
        value = self[name] = pick(value, self.lanes)
        return value

    def lane_array(self) -> Array:
        return self.wave.lanes if self.lanes is None else self.lanes

    def lanes_at(self, positions: Array | None) -> Array:
        return self.lane_array() if positions is None else self.lane_array()[positions]

    def fault(self, kind: type[KernelError], position: int, text: str) -> Fault:
        """Return the fault of the lane at a position in this group."""
        return Fault(kind, int(self.lane_array()[position]), text)

    def split(self, chosen: Array) -> tuple["Group", "Group"]:
        """Return two groups to replace this one: the chosen lanes and the rest. Both have some."""
        # Scalars are passed on to the parts, since writing them back would make arrays of them.
        uniform = {}
        for name, value in self.items():
            if name in self.written:
                if value.ndim or self.lanes is None:
                    self._write_back(name, value)
                else:
                    uniform[name] = value
        return self._part(chosen, uniform), self._part(~chosen, uniform)

    def _part(self, chosen: Array, uniform: dict[str, Value]) -> "Group":
        lanes = chosen.nonzero()[0] if self.lanes is None else self.lanes[chosen]
        part = Group(self.wave, lanes, self.undefined)
        part.update(uniform)
        part.written.update(uniform)
        part.polled = self.polled
        return part

    def merge(self, other: "Group") -> "Group":
        """Return one group to replace this one and `other`."""
        lanes = None
        if self.size + other.size < self.wave.size:
            lanes = np.concatenate((self.lane_array(), other.lane_array()))
            lanes.sort(kind="stable")
        merged = Group(self.wave, lanes, self.undefined)
        merged.polled = self.polled or other.polled
        for name in self.keys() & other.keys() & (self.written | other.written):
            mine, theirs = self[name], other[name]
            if not mine.ndim and not theirs.ndim and same_bits(mine, theirs):
                merged[name] = mine
                merged.written.add(name)
        for group in (self, other):
            for name, value in group.items():
                if name in group.written and name not in merged:
                    group._write_back(name, value)
        return merged

    def _write_back(self, name: str, value: Value) -> None:
        wave = self.wave
        if self.lanes is None:
            wave.registers[name] = value
            wave.exclusive.discard(name)
            return
        if name not in wave.exclusive:
            wave.registers[name] = _copy(wave.registers.get(name, self.undefined[name]), wave.size)
            wave.exclusive.add(name)
        wave.registers[name].view(value.dtype)[self.lanes] = value


class Subgroup(Group):
    """Some lanes of a group, for the duration of one instruction."""

    __slots__ = ("parent", "positions")

    def __init__(self, parent: Group, positions: Array) -> None:
        lanes = positions if parent.lanes is None else parent.lanes[positions]
        super().__init__(parent.wave, lanes, parent.undefined)
        self.parent = parent
        self.positions = positions

    def __missing__(self, name: str) -> Value:
        return pick(self.parent[name], self.positions)

    def commit(self) -> None:
        """Put what the instruction wrote in the parent's registers."""
        for name, value in self.items():
            combined = _copy(self.parent[name], self.parent.size)
            combined.view(value.dtype)[self.positions] = value
            self.parent[name] = combined


def _copy(value: Value, size: int) -> Array:
    array = np.empty(size, value.dtype)
    array[...] = value
    return array
