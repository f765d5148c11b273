"""All the checks of one wave, in one object for instructions and the scheduler to call."""

from collections.abc import Sequence

import numpy as np

from kaio.ir import Instr
from kaio.ir._operands import registers
from kaio.sim._analysis._facts import KernelFacts
from kaio.sim._checks._asynchrony import Asynchrony
from kaio.sim._checks._races import History, Races
from kaio.sim._checks._taint import clean
from kaio.sim._checks._unwritten import Unwritten
from kaio.sim._checks._wgmma_fences import WgmmaFences
from kaio.sim._ordering._order import Order
from kaio.sim._state._actions import Collective, Step, Team
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._operands import predicate
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, spread


class Checks:
    """The checks of one wave. Without checks, `wave.find(Checks)` is None.

    `columns` is how many pairs of readers the shadow keeps for each cell of shared memory.
    """

    def __init__(self, wave: Wave, history: History, columns: int, facts: KernelFacts) -> None:
        # Barriers need only the order, and find it on the wave.
        self.order = wave.attach(Order(wave, history.timeline))
        self.races = Races(wave, history, self.order, columns, facts.refills)
        self.asynchrony = Asynchrony(wave, self.order, self.races, facts.carriers)
        self.wgmma_fences = WgmmaFences(wave, facts.touches)
        self.unwritten = Unwritten(wave, facts.fields)
        #: The registers that are undefined, and those that a `wgmma` is using. While there are any,
        #: every instruction has to go through `follow`.
        self.tracked = self.unwritten.taints, self.asynchrony.busy

    def raise_postponed(self) -> None:
        """Raise the uninitialised read that was held back in case a race was its cause."""
        if self.unwritten.postponed:
            raise self.unwritten.postponed from None

    def follow(self, instr: Instr, group: Group, step: Step | None = None) -> None:
        """Check an instruction that is about to run, if it uses any of the `tracked` registers."""
        unwritten = self.unwritten
        reads, writes = instr.registers()
        if not any(reg.name in names for names in self.tracked for reg in reads + writes):
            return
        if instr.guard is not None:
            lanes = group.lane_array()
            taints = unwritten.of(registers(instr.guard), lanes)
            unwritten.require(lanes, taints, instr, "used in a condition")
            chosen = spread(predicate(instr.guard)(group), group.size)
            if not chosen.any():
                return
            group = Subgroup(group, chosen.nonzero()[0])
        if self.asynchrony.busy:
            self.asynchrony.follow(instr, group, step)
        if unwritten.taints:
            unwritten.follow(instr, step, group)

    def follow_collective(
        self,
        members: Sequence[tuple[Group, Collective, Instr]],
        team: Team,
        sources: list[Array],
        results: Sequence[Array],
    ) -> None:
        """Pass on taints between the lanes of a warp."""
        unwritten, (group, collective, instr) = self.unwritten, members[0]
        if instr.form.opcode in ("mma", "movmatrix"):
            lanes, (reads, writes) = group.lane_array(), instr.registers()
            unwritten.taint_nans(writes, lanes, results, unwritten.of(reads, lanes))
        if instr.form.opcode != "shfl":
            return
        positions = np.arange(len(team.id), dtype=np.uint32)
        senders = collective.compute(team, positions, *sources[1:])[0]
        absent = senders >= len(positions)
        if not unwritten.taints and not absent.any():
            return
        parts = []
        for group, _, instr in members:
            parts += unwritten.of(instr.operands[1:2], group.lane_array()) or [clean(group.size)]
        moved = np.concatenate(parts).take(senders, mode="clip")
        for group, _, instr in members:
            lanes, (own, moved) = group.lane_array(), np.split(moved, [group.size])
            lacking, absent = np.split(absent, [group.size])
            if lacking.any():
                own[lacking] = unwritten.of_absent_lanes(lanes[lacking], instr)
            unwritten.assign(instr.registers()[1], lanes, [own, clean(group.size)])
