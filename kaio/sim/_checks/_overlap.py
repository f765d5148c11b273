"""Finds the accesses of a dependent launch that race with the kernels before it.

Launches run one after another here, so each leaves a `Footprint` for the next to be checked
against. Threads are held at `griddepcontrol.wait` until no other thread of their wave can go on.
Whatever ran until then is *early*: on a GPU it could run beside the earlier kernels.
"""

from collections.abc import Sequence

import numpy as np

from kaio._errors import RaceError
from kaio.sim._memory import SLOT_BITS, Piece
from kaio.sim._ordering._stamps import Role
from kaio.sim._state._group import Fault, Group
from kaio.sim._state._reports import name_element
from kaio.sim._state._wave import Launch, Wave
from kaio.sim._values import Array, spread

_WAIT_FIRST = "Make the access after griddepcontrol.wait."
_LOAD_PLAINLY = (
    "ptxas may move such a load above griddepcontrol.wait. Use a plain load: in CUDA, drop __ldg, "
    "and const or __restrict__."
)


class Footprint:
    """The global memory that a launch touched.

    It is known by whole arguments for a kernel that was traced from Python, and otherwise by whole
    allocations.
    """

    def __init__(self, launch: Launch) -> None:
        self.name = launch.name
        #: Whether it wrote each allocation that it touched, by the allocation's address.
        self.allocations: dict[int, bool] = {}
        #: How many allocations had been made when it started.
        self.age = launch.memory.allocation_count
        known = launch.names.arrays
        self._arrays = None if known is None else [each for each in known if not each.variable]

    def touches(self, address: int, nbytes: int, only_writes: bool) -> bool:
        if self._arrays is None:
            return True
        return any(
            array.index_at(address + byte - array.start) is not None
            for array in self._arrays
            if array.written or not only_writes
            for byte in range(0, nbytes, array.itemsize)
        )

    def owns(self, allocation: int) -> bool:
        """Whether an allocation is the user's. A traced kernel also has a log."""
        slot = allocation >> SLOT_BITS
        return self._arrays is None or any(x.start >> SLOT_BITS == slot for x in self._arrays)


class Overlap:
    """A launch, and the earlier ones that may still be running when it starts."""

    def __init__(self, launch: Launch, earlier: Sequence[Footprint]) -> None:
        self.earlier, self.footprint = earlier, Footprint(launch)
        self.has_waited = self.has_signalled_early = False

    def finish(self) -> list[Footprint]:
        """Return the launches that may still be running when a dependent one starts after this."""
        if self.earlier and not self.has_waited:
            raise RaceError(
                f"kernel {self.footprint.name} was launched as a dependent of "
                f"{self.earlier[-1].name}, and ended with no griddepcontrol.wait, so later work "
                "may overtake that kernel\nHave every path wait, or launch it the ordinary way."
            )
        return [*(self.earlier if self.has_signalled_early else ()), self.footprint]


class EarlyAccesses:
    """One wave's part of an `Overlap`."""

    def __init__(self, wave: Wave, overlap: Overlap) -> None:
        self._wave, self._overlap = wave, overlap
        self._is_early, self._is_held = bool(overlap.earlier), False

    def may_pass(self, group: Group) -> Array:
        """Return which of these lanes, which are at the wait, can go on."""
        self._overlap.has_waited = self._is_held = True
        self._is_early &= group.size < self._wave.living
        return np.full(group.size, not self._is_early)

    def release(self) -> bool:
        """Let the earlier kernels end, if that is what some threads wait for."""
        is_stuck = self._is_early and self._is_held
        self._is_early &= not is_stuck
        return is_stuck

    def signal(self) -> None:
        self._overlap.has_signalled_early |= self._is_early

    def access(self, group: Group, piece: Piece, role: Role) -> None:
        touched, start = self._overlap.footprint.allocations, piece.storage.address
        touched[start] = role.writes or touched.get(start, False)
        if self._is_early or (self._overlap.earlier and "nc" in role.instr.form.modifiers):
            for other in self._overlap.earlier:
                self._check(group, piece, role, other)
                if role.writes:
                    self._check_reuse(group, piece, other)

    def _check(self, group: Group, piece: Piece, role: Role, other: Footprint) -> None:
        start = piece.storage.address
        if start not in other.allocations or not (role.writes or other.allocations[start]):
            return
        if not self._overlap.footprint.owns(start):
            return
        lanes = group.lanes_at(piece.positions)
        offsets, firsts = np.unique(spread(piece.offsets, len(lanes)), return_index=True)
        for offset, lane in zip(offsets.tolist(), lanes[firsts].tolist(), strict=True):
            if other.touches(start + offset, role.nbytes, only_writes=not role.writes):
                element = name_element(self._wave, piece, offset, role.nbytes)
                when = "before its wait" if self._is_early else "through the read-only cache"
                text = (
                    f"a dependent launch {'writes' if role.writes else 'reads'} {element} {when}, "
                    f"and the earlier kernel {other.name} may still be "
                    f"{'using' if role.writes else 'writing'} it"
                )
                advice = _WAIT_FIRST if self._is_early else _LOAD_PLAINLY
                raise Fault(RaceError, lane, text, [advice])

    def _check_reuse(self, group: Group, piece: Piece, other: Footprint) -> None:
        """A GPU's allocators hand out memory again at once, trusting the order of the stream."""
        storage, memory = piece.storage, self._wave.launch.memory
        if storage.age < other.age or not self._overlap.footprint.owns(storage.address):
            return
        if any(other.owns(start) and not memory.find(start) for start in other.allocations):
            text = (
                "a dependent launch writes a new array before its wait, which may have the memory "
                f"of a freed array that the earlier kernel {other.name} is still using"
            )
            raise Fault(RaceError, int(group.lanes_at(piece.positions)[0]), text, [_WAIT_FIRST])
