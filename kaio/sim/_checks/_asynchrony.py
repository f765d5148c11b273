"""Checks that threads wait for their asynchronous copies and `wgmma`s.

The simulator does such work at once, but records its accesses in the name of an agent. A thread is
ordered after that agent only once it has waited, so using the result too soon is a race.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kaio._errors import RaceError
from kaio.ir import Instr, Reg
from kaio.ir._targets import WARPGROUP_SIZE
from kaio.sim._checks._queues import Queue
from kaio.sim._checks._races import Races
from kaio.sim._memory import Piece
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._stamps import Kind, Role, acting_for
from kaio.sim._ordering._vector_clocks import VectorClock
from kaio.sim._state._actions import Step
from kaio.sim._state._group import Fault, Group, Subgroup
from kaio.sim._state._reports import cite
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, bits_of, group_by, pick

#: How many mbarrier-tracked copies are remembered: enough for all stages of a deep pipeline.
_MOST_HANDED_OVER = 256


class _User(NamedTuple):
    """The `wgmma` that is using a register, and whether it writes it."""

    instr: Instr
    writes: bool


class _CopyEnd(NamedTuple):
    """The source or the target of a `cp.async`."""

    lanes: Array
    piece: Piece
    role: Role
    groups: Array
    #: The tick after its access was first made.
    begun: int


class Asynchrony:
    def __init__(self, wave: Wave, order: Order, races: Races, carriers: set[str]) -> None:
        self._carriers = carriers
        self._wave = wave
        self._timeline = order.timeline
        self._order = order
        self._races = races
        #: The commit groups of each kind of agent. An item is some lanes, and the tick before which
        #: their agents' accesses were made.
        self._queues = defaultdict[Kind, Queue[tuple[Array, int]]](lambda: Queue(wave.size))
        #: For each register that a `wgmma` is still using: by lane, 1 + the number of its group.
        self.busy: dict[str, Array] = {}
        self._users: dict[str, _User] = {}
        #: The latest `cp.async`s that mbarriers track, since `cp.async.wait_group` covers them too:
        #: their lanes, groups and agents, and the tick after them.
        self._handed_over = deque[tuple[Array, Array, Array, int]](maxlen=_MOST_HANDED_OVER)
        #: The accumulators that no `mov` has copied, and the value that each register had when a
        #: `wgmma` took it as A.
        self._sole_copies: set[str] = set()
        self._factors = defaultdict[str, Array](lambda: np.zeros(wave.size, np.uint32))

    @cached_property
    def _copies(self) -> Queue[_CopyEnd]:
        return Queue(self._wave.size)

    def agents(self, lanes: Array, kind: Kind) -> Array:
        threads = self._order.actors[lanes]
        agents: Array = acting_for(threads & -WARPGROUP_SIZE if kind is Kind.MMA else threads, kind)
        return agents

    def begin_copy(self, lanes: Array, piece: Piece, role: Role) -> None:
        """Put one end of the lanes' copies in their open groups."""
        groups = self._copies.committed[lanes]
        self._copies.add(lanes, _CopyEnd(lanes, piece, role, groups, self._timeline.now))

    def _finish(self, end: _CopyEnd, ended: Array, agents: Array | None = None) -> None:
        lanes = end.lanes[ended]
        piece = end.piece._replace(offsets=pick(end.piece.offsets, ended.nonzero()[0]))
        if end.role.writes:
            self._races.land(lanes, piece, end.role, agents)
        else:
            self._races.finish_reading(lanes, piece, end.role, end.begun, agents)

    def begin(self, lanes: Array, kind: Kind) -> None:
        """Put the accesses that the lanes' agents have just made in their open groups."""
        self._queues[kind].add(lanes, (lanes, self._timeline.now))

    def commit(self, lanes: Array, kind: Kind) -> None:
        (self._copies if kind is Kind.COPY else self._queues[kind]).commit(lanes)

    def wait_for_copies(self, lanes: Array, newest: int) -> None:
        for end, ended in self._copies.wait(lanes, newest):
            self._finish(end, ended)
        waits = np.zeros(self._wave.size, bool)
        waits[lanes] = True
        for own, groups, agents, tick in self._handed_over:
            ended = waits[own] & (groups < self._copies.completed[own])
            self._learn(own[ended], agents[ended], np.full(ended.sum(), tick))
            groups[ended] = np.iinfo(groups.dtype).max

    def hand_over_copies(self, lanes: Array, agents: Array) -> None:
        """For `cp.async.mbarrier.arrive`: let mbarriers track the lanes' pending copies."""
        by_lane = np.zeros(self._wave.size, np.int64)
        by_lane[lanes] = agents
        for end, ended in self._copies.drain(lanes):
            some = end.lanes[ended]
            self._finish(end, ended, by_lane[some])
            if end.role.writes:  # the target comes after its source, and so stands for both
                tick = self._timeline.now
                self._handed_over.append((some, end.groups[ended], by_lane[some], tick))

    def wait(self, lanes: Array, kind: Kind, newest: int) -> None:
        queue = self._queues[kind]
        ticks = np.zeros(self._wave.size, np.int64)
        for (own, tick), ended in queue.wait(lanes, newest):
            ticks[own[ended]] = tick
        self._learn(lanes, self.agents(lanes, kind), ticks[lanes])
        if kind is Kind.MMA and not queue:
            self.busy.clear()

    def _learn(self, lanes: Array, agents: Array, ticks: Array) -> None:
        some = ticks.nonzero()[0]
        for (agent, tick), at in group_by(agents[some], ticks[some]):
            self._order.learn(lanes[some[at]], VectorClock.of_actor(agent, tick))

    def begin_multiplying(
        self, group: Group, instr: Instr, sums: list[str], factors: list[str]
    ) -> None:
        """Put a `wgmma` that has just run in the open group, with the registers that it uses."""
        lanes = group.lane_array()
        self.begin(lanes, Kind.MMA)
        groups = self._queues[Kind.MMA].committed[lanes] + 1
        for names, user in ((sums, _User(instr, True)), (factors, _User(instr, False))):
            for name in names:
                self._mark(name, lanes, groups, user)
        self._sole_copies.update(sums)
        for name in factors:
            self._factors[name][lanes] = bits_of(group[name])

    def _mark(self, name: str, lanes: Array, groups: Array, user: _User) -> None:
        if name not in self.busy:
            self.busy[name] = np.zeros(self._wave.size, np.int64)
        self.busy[name][lanes], self._users[name] = groups, user

    def follow(self, instr: Instr, group: Group, step: Step | None) -> None:
        """Refuse the use of a register that a `wgmma` is still using.

        A `mov` is allowed, because compilers rename registers that way. Its target becomes busy
        too.
        """
        (reads, writes), lanes = instr.registers(), group.lane_array()
        opcode, completed = instr.form.opcode, self._queues[Kind.MMA].completed[lanes]
        if opcode == "wgmma.mma_async":  # it may add to accumulators that are still busy
            sums = {reg.name for reg in writes}
            reads, writes = tuple(reg for reg in reads if reg.name not in sums), ()
        groups, source = np.zeros_like(lanes), None
        for regs, verb in ((reads, "read"), (writes, "written")):
            for name in (reg.name for reg in regs if reg.name in self.busy):
                user, busy = self._users[name], self.busy[name][lanes] > completed
                if not busy.any() or (verb == "read" and not user.writes):
                    continue
                if opcode == "mov" and verb == "read" and self._may_rename(writes):
                    groups, source = np.maximum(groups, self.busy[name][lanes]), user
                    self._sole_copies.discard(name)
                    continue
                if opcode == "mov" and verb == "written" and user.writes:
                    busy &= name in self._sole_copies and not source
                elif opcode == "mov" and verb == "written" and step:
                    step(trial := Subgroup(group, np.arange(group.size)))
                    busy &= bits_of(trial[name]) != self._factors[name][lanes]
                    writes = tuple(reg for reg in writes if reg.name != name)  # it stays busy
                if busy.any():
                    raise self._too_soon(name, verb, int(lanes[busy.argmax()]))
        for reg in writes:
            if source or reg.name in self.busy:
                self._mark(reg.name, lanes, groups, source or self._users[reg.name])

    def _may_rename(self, targets: Sequence[Reg]) -> bool:
        """Whether a `mov` may copy a busy accumulator to these registers.

        kaio's front end does that only on the way to the next `wgmma`, so any other is a mistake.
        """
        return not self._wave.launch.traced or all(reg.name in self._carriers for reg in targets)

    def _too_soon(self, name: str, verb: str, lane: int) -> Fault:
        user, queue = self._users[name], self._queues[Kind.MMA]
        what, use = ("the accumulator", "writes") if user.writes else ("operand A", "reads")
        text = f"{what} in {name} is {verb} before the wgmma that {use} it was waited for"
        newer = queue.committed[lane] - self.busy[name][lane]
        advice = f"Wait with wgmma.wait_group {newer}{' or less' * bool(newer)} first."
        if newer < 0:
            advice = "Run wgmma.commit_group and then wgmma.wait_group 0 first."
        if not user.writes:
            advice += " Or alternate between two sets of registers for A."
        return Fault(RaceError, lane, text, [*cite(user.instr, "that wgmma", self._wave), advice])
