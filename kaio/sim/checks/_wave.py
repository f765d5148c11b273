"""The checks of one wave, as instructions and the scheduler see them."""

from collections.abc import Callable, Sequence

import numpy as np

from kaio.ir import Instr
from kaio.ir._operands import registers
from kaio.sim._actions import Collective, Team
from kaio.sim._group import Group, Subgroup
from kaio.sim._memory import Piece
from kaio.sim._operands import predicate
from kaio.sim._values import Array, spread
from kaio.sim._wave import Wave
from kaio.sim.checks._asynchrony import Asynchrony
from kaio.sim.checks._order import Order
from kaio.sim.checks._races import History, Races
from kaio.sim.checks._stamps import Role
from kaio.sim.checks._unwritten import Unwritten


class Checks:
    """`columns` is how many pairs of readers are kept for each cell of shared memory."""

    def __init__(self, wave: Wave, history: History, columns: int) -> None:
        self.timeline = history.timeline
        self.order = Order(wave, history.timeline)
        self.races = Races(wave, history, self.order, columns)
        self.asynchrony = Asynchrony(wave, history.timeline, self.order, self.races)
        self.unwritten = Unwritten(wave)
        #: While either has a register in it, every instruction has to go through `follow`.
        self.suspects = self.unwritten.origins, self.asynchrony.busy

    def read(
        self, lanes: Array, piece: Piece, role: Role, items: int = 1, agents: Array | None = None
    ) -> list[Array] | None:
        """Check a read, and return the origins of its items if any is unwritten."""
        self.races.read(lanes, piece, role, agents)
        return self.unwritten.in_memory(lanes, piece, role.instr, role.nbytes, items)

    def write(
        self,
        lanes: Array,
        piece: Piece,
        role: Role,
        store: Callable[[], None],
        holds: Callable[[], Array],
        origins: list[Array] | None,
        agents: Array | None = None,
    ) -> None:
        self.races.write(lanes, piece, role, store, holds, agents)
        self.unwritten.store(lanes, piece, role.instr, role.nbytes, origins)

    def update(self, lanes: Array, piece: Piece, role: Role, agents: Array | None = None) -> None:
        """Check an atomic update, before it is made."""
        self.races.update(lanes, piece, role, agents)
        instr = role.instr
        if instr.form.modifiers.get("op") != "exch":
            found = self.unwritten.in_memory(lanes, piece, instr, role.nbytes)
            # An atomic on a byte has to take in its neighbour, written or not.
            whole = found and [np.maximum(origins, 0) for origins in found]
            self.unwritten.postpone(lanes, whole, instr, "updated")

    def raise_postponed(self) -> None:
        if self.unwritten.postponed:
            raise self.unwritten.postponed from None

    def follow(self, instr: Instr, group: Group) -> None:
        """Look at an instruction that is about to run, while some registers are suspect."""
        unwritten = self.unwritten
        reads, writes = instr.registers()
        if not any(reg.name in names for names in self.suspects for reg in reads + writes):
            return
        if instr.guard is not None:
            lanes = group.lane_array()
            origins = unwritten.of(registers(instr.guard), lanes)
            unwritten.require(lanes, origins, instr, "used in a condition")
            chosen = spread(predicate(instr.guard)(group), group.size)
            if not chosen.any():
                return
            group = Subgroup(group, chosen.nonzero()[0])
        if self.asynchrony.busy:
            self.asynchrony.follow(instr, group.lane_array())
        if unwritten.origins:
            unwritten.follow(instr, group)

    def forget(self, names: Sequence[str], group: Group) -> None:
        for name in names:
            if name in self.unwritten.origins:
                self.unwritten.assign(name, group.lane_array(), 0)

    def follow_collective(
        self,
        members: Sequence[tuple[Group, Collective, Instr]],
        team: Team,
        sources: list[Array],
        results: Sequence[Array],
    ) -> None:
        """Pass on origins between the lanes of a warp."""
        unwritten, (group, collective, instr) = self.unwritten, members[0]
        if instr.form.opcode == "shfl":
            own = [unwritten.of(i.operands[1:2], g.lane_array()) for g, _, i in members]
            parts = (
                o[0] if o else np.zeros(g.size, int)
                for o, (g, _, _) in zip(own, members, strict=True)
            )
            origins = np.concatenate([*parts, [0]])
            positions = np.arange(len(team.id), dtype=np.uint32)
            moved = origins.take(collective.compute(team, positions, *sources[1:])[0], mode="clip")
            for group, _, instr in members:
                for reg, each in zip(instr.registers()[1], (moved[: group.size], 0), strict=False):
                    unwritten.assign(reg.name, group.lane_array(), each)
                moved = moved[group.size :]
        elif instr.form.opcode in ("mma", "movmatrix"):
            lanes, (reads, writes) = group.lane_array(), instr.registers()
            found = unwritten.of(reads, lanes)
            for reg, value in zip(writes, results, strict=False):
                unwritten.blame(reg.name, lanes, value, found)
