"""Runs one wave.

Each lane is in one group, and each group is runnable, parked or has yielded. The runnable group
that is earliest in the kernel runs one basic block, and groups that reach the same block merge.
When none is runnable the *round* ends: complete barriers and collectives release their lanes, and
groups that yielded go on.
"""

import enum
from collections.abc import Hashable, Iterator

import numpy as np

from kaio._errors import KernelError, RaceError
from kaio.ir import Instr
from kaio.ir._flow import BasicBlock
from kaio.ir._targets import WARP_SIZE
from kaio.sim._access._counters import Counters
from kaio.sim._checks._bypass import Bypass
from kaio.sim._checks._checker import Checks
from kaio.sim._checks._overlap import EarlyAccesses
from kaio.sim._scheduling._collectives import Member, run_collective
from kaio.sim._scheduling._decode import DecodedBlock, DecodedKernel
from kaio.sim._scheduling._livelock import LivelockWatch, Position
from kaio.sim._state._actions import Barrier, Collective, Control, Exit, Jump, Trap, Wait
from kaio.sim._state._group import Fault, Group, Subgroup
from kaio.sim._state._reports import error_for, list_threads, location
from kaio.sim._state._wave import Wave
from kaio.sim._sync._barriers import Barriers, Waiter
from kaio.sim._sync._clusters import ClusterBarriers
from kaio.sim._sync._mbarriers import MBarriers
from kaio.sim._sync._register_pool import RegisterPool
from kaio.sim._values import Array

_JUMPS_PER_SAMPLE = 256
_SPARE_REGISTERS = 32
_DOING = {
    "runnable": "in a loop that has no volatile or atomic read, or waiting for one to end,",
    "yielded": "polling memory that nothing changes",
}

_Groups = dict[BasicBlock, Group]


class Outcome(enum.Enum):
    FINISHED = enum.auto()
    #: It has polled for a while with no change, but might yet end by itself, as after a time-out.
    IDLE = enum.auto()
    #: Only a store by another wave can help.
    STUCK = enum.auto()
    #: All its threads wait for one another.
    DEADLOCKED = enum.auto()


def _add(groups: _Groups, block: BasicBlock, group: Group) -> None:
    there = groups.get(block)
    groups[block] = group if there is None else there.merge(group)


def _last(block: BasicBlock) -> Instr:
    assert block.last
    return block.last


def _first(block: BasicBlock) -> Instr:
    return block.instructions()[0]


class Scheduler:
    def __init__(self, kernel: DecodedKernel, wave: Wave) -> None:
        self.wave = wave
        self._kernel = kernel
        self._checks, self._counters = wave.find(Checks), wave.find(Counters)
        self._rank = kernel.ranks.__getitem__
        #: Runnable and yielded groups are at the start of their basic block, and parked ones at its
        #: last instruction.
        self._runnable: _Groups = {kernel.entry: Group(wave, None, kernel.undefined)}
        self._yielded: _Groups = {}
        self._parked: _Groups = {}
        self._barriers = Barriers(wave)
        self._watch = LivelockWatch(wave)
        self._bypass = Bypass(wave, kernel.blocks) if self._checks and kernel.can_bypass else None
        self.outcome: Outcome | None = None
        #: The launch's count of changes to memory when this wave last ran.
        self.changes_seen = 0
        self._running = kernel.entry
        self._back_jumps = 0
        self._register_limit = _SPARE_REGISTERS

    def run(self, patience: int) -> None:
        """Run until the wave ends, is stuck, or has polled for `patience` rounds in vain."""
        if self.outcome:
            self._watch.restart()
        checks = self._checks
        try:
            self.outcome = self._run_rounds(patience)
            if (early := self.wave.find(EarlyAccesses)) and early.release():
                self._watch.restart()
                self.outcome = self._run_rounds(patience)
            self.changes_seen = self.wave.launch.changes
            if self.outcome is Outcome.FINISHED:
                if self.wave.launch.layout.registers:
                    self.wave.part(RegisterPool).check_ending()
                if checks:
                    checks.races.lifetime.check()
                self.wave.close()
        except KernelError as error:
            if checks and not isinstance(error, RaceError):
                checks.raise_postponed()
            raise
        except KeyboardInterrupt as interrupt:
            wave = self.wave
            blocks = f"{wave.blocks} block{'s' * (wave.blocks > 1)} from {wave.name_block(0)}"
            place = location(_first(self._running))
            interrupt.add_note(f"kernel {wave.launch.name} was at {place}, running {blocks}")
            raise

    def _run_rounds(self, patience: int) -> Outcome:
        runnable, wave, launch, idle_rounds = self._runnable, self.wave, self.wave.launch, 0
        while idle_rounds < patience:
            changes, polls = launch.changes, launch.polls
            while runnable:
                block = self._running = min(runnable, key=self._rank)
                try:
                    self._run_block(block, runnable.pop(block))
                except Fault as fault:
                    raise error_for(fault, _last(block), wave) from None
                if len(wave.registers) > self._register_limit:
                    self._free_registers()
                if self._back_jumps >= _JUMPS_PER_SAMPLE and self._repeats():
                    return Outcome.STUCK
            if self._checks:
                self._checks.raise_postponed()
            if not wave.living:
                return Outcome.FINISHED
            if self._yielded and self._repeats():
                return Outcome.STUCK
            if not self._end_round():
                return Outcome.DEADLOCKED
            idle_rounds = idle_rounds + (launch.polls != polls) if launch.changes == changes else 0
        return Outcome.IDLE

    def _run_block(self, block: BasicBlock, group: Group) -> None:
        code, wave = self._kernel.code(block), self.wave
        if counters := self._counters:
            counters.run(block, group)
        self._run_steps(code, group)
        if self._checks and block in self._kernel.facts.touches:
            self._checks.wgmma_fences.note(block, group.lane_array())
        if wave.watched:
            self._watch.visited.add(block)
        if code.stores and self._bypass and group.lanes is not None:
            self._bypass.note_store(block, group.lanes)
        control = code.control
        if control is None:
            return self._go_on(block, group)
        if self._checks and any(self._checks.tracked):
            self._checks.follow(_last(block), group)
        if code.guard is not None:
            chosen = code.guard(group)
            if counters and type(control) in (Jump, Exit):
                counters.branch(_last(block), group, chosen)
            count = np.count_nonzero(chosen) if chosen.ndim else group.size * bool(chosen)
            if not count:
                return self._go_on(block, group)
            if count < group.size:
                group, rest = group.split(chosen)
                self._go_on(block, rest)
        self._act(control, block, group)

    def _run_steps(self, code: DecodedBlock, group: Group) -> None:
        drop, checks = group.pop, self._checks
        unwritten, unfinished = checks.tracked if checks else ((), ())
        for name in code.dead_on_entry:
            drop(name, None)
        for step, instr, dead in code.steps:
            try:
                if (unwritten or unfinished) and checks:
                    checks.follow(instr, group, step)
                step(group)
            except Fault as fault:
                raise error_for(fault, instr, self.wave) from None
            if unwritten and checks:
                checks.unwritten.forget(dead, group.lane_array())
            for name in dead:
                drop(name, None)
        self.wave.launch.polls += code.reads_flag
        group.written |= code.escaping
        group.polled |= code.polls

    def _act(self, control: Control, block: BasicBlock, group: Group) -> None:
        if type(control) is Jump:
            return self._move(block, block.target, group)
        if self._checks and type(control) in (Exit, Barrier):
            self._checks.races.proxy.drain(group.lane_array(), _last(block))
        if type(control) is Exit:
            if self._bypass and group.lanes is not None and group.size < self.wave.living:
                self._bypass.note_exit(group.lanes)
            return self.wave.retire(group.lanes)
        if type(control) is Trap:
            raise group.fault(KernelError, 0, "the kernel executed a trap")
        group.written.update(self._kernel.code(block).results)
        if type(control) is Barrier:
            self._check_bypass(block, group, control)
            done = self._barriers.pass_at_once(group, control)
        elif type(control) is Wait:
            if done := bool(control.ready(group).all()):
                control.step(group)
        else:
            assert type(control) is Collective
            done = bool(run_collective([Member(group, control, _last(block))], all_or_none=True))
        if done:
            self._go_on(block, group)
        else:
            _add(self._parked, block, group)

    def _check_bypass(self, block: BasicBlock, group: Group, barrier: Barrier) -> None:
        if self._bypass and barrier.aligned and barrier.threads is None:
            self._bypass.check(block, group)

    def _go_on(self, block: BasicBlock, group: Group) -> None:
        self._move(block, block.following, group)

    def _move(self, block: BasicBlock, target: BasicBlock | None, group: Group) -> None:
        assert target
        groups, order = self._runnable, self._kernel.order
        if order[target] <= order[block]:
            if group.polled:  # a spin-wait: let the lanes that it may be waiting for run
                group.polled, groups = False, self._yielded
            else:
                self._back_jumps += 1
        _add(groups, target, group)

    def _end_round(self) -> bool:
        """Wake every group that can go on, and return whether there was one."""
        waiters: dict[BasicBlock, Waiter] = {}
        meetings: dict[Hashable, dict[BasicBlock, Member]] = {}
        for block in sorted(self._parked, key=self._rank):
            group, instr = self._parked[block], _last(block)
            code = self._kernel.code(block)
            group.written.update(code.results)
            control = code.control
            if type(control) is Barrier:
                self._check_bypass(block, group, control)
                waiters[block] = Waiter(group, control, instr)
            elif type(control) is Wait:
                try:
                    self._end_wait(block, control)
                except Fault as fault:
                    raise error_for(fault, instr, self.wave) from None
            elif type(control) is Collective:
                key = block if control.mask is None else instr.form
                meetings.setdefault(key, {})[block] = Member(group, control, instr)
        for members in meetings.values():
            for block, ran in zip(members, run_collective([*members.values()]) or (), strict=False):
                self._unpark(block, ran)
        for block, free in zip(waiters, self._barriers.release([*waiters.values()]), strict=True):
            self._unpark(block, free)
        while self._yielded:
            _add(self._runnable, *self._yielded.popitem())
        return bool(self._runnable)

    def _end_wait(self, block: BasicBlock, wait: Wait) -> None:
        group = self._parked[block]
        ready = wait.ready(group)
        if ready.any():
            some = group if ready.all() else Subgroup(group, ready.nonzero()[0])
            wait.step(some)
            if isinstance(some, Subgroup):
                some.commit()
            self._unpark(block, ready)

    def _unpark(self, block: BasicBlock, free: Array) -> None:
        if free.all():
            self._go_on(block, self._parked.pop(block))
        elif free.any():
            group, self._parked[block] = self._parked[block].split(free)
            self._go_on(block, group)

    def _positions(self) -> Iterator[Position]:
        for state, groups in (("runnable", self._runnable), ("yielded", self._yielded)):
            yield from (Position(state, at, group, at.live_in) for at, group in groups.items())
        yield from (Position("parked", at, g, at.live_out) for at, g in self._parked.items())

    def _repeats(self) -> bool:
        self._back_jumps, wave = 0, self.wave
        if self._checks:
            self._checks.raise_postponed()
        barriers = self._barriers.passed.tobytes()
        if wave.cluster_blocks > 1:
            barriers += wave.part(ClusterBarriers).state()
        return self._watch.repeats(self._positions(), barriers)

    def _free_registers(self) -> None:
        """Drop the wave's copies of registers that no group needs any more."""
        wave = self.wave
        live = set[str]().union(*(position.live for position in self._positions()))
        wave.registers = {name: value for name, value in wave.registers.items() if name in live}
        wave.exclusive &= live
        self._register_limit = 2 * len(wave.registers) + _SPARE_REGISTERS

    def describe_deadlock(self) -> str:
        """Say who waits where: in the first block, and in any that is stuck somewhere else."""
        wave = self.wave
        whereabouts = []
        for state, block, group, _ in self._positions():
            if state == "parked":
                instr = _last(block)
                doing = f"waiting for other threads in {instr.form.mnemonic}"
            else:
                instr, doing = _first(block), _DOING[state]
            for lanes, awaited in wave.part(MBarriers).waiters(group.lane_array()):
                whereabouts.append(
                    (lanes, instr, awaited if awaited and state != "parked" else doing)
                )
        firsts: dict[tuple[int, str], int] = {}
        for lanes, instr, doing in whereabouts:
            firsts.setdefault((id(instr), doing), int(lanes[0]) // wave.block_threads)
        blocks = sorted(set(firsts.values()))
        lines = [f"in {wave.name_block(b)}:\n{list_threads(wave, b, whereabouts)}" for b in blocks]
        return "\n".join([*lines, *self._cause_of_deadlock()])

    def _cause_of_deadlock(self) -> list[str]:
        wave = self.wave
        for block in sorted(
            self._parked, key=lambda block: self._parked[block].size % WARP_SIZE == 0
        ):
            if wave.launch.layout.registers and _last(block).form.opcode == "setmaxnreg":
                return wave.part(RegisterPool).explain(self._parked[block], _last(block))
        polling = [p.group.lane_array() for p in self._positions() if p.state != "parked"]
        return wave.part(MBarriers).explain(np.sort(np.concatenate(polling))) if polling else []
