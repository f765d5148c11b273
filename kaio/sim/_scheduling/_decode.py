"""Decodes basic blocks into closures, each when it first runs."""

from typing import NamedTuple

import numpy as np

from kaio.ir import Instr, Kernel
from kaio.ir._flow import BasicBlock
from kaio.ir.isa import Effect
from kaio.sim._analysis._facts import KernelFacts
from kaio.sim._analysis._flow import Flow, names_in
from kaio.sim._lowering._contraction import contracted
from kaio.sim._semantics import decode
from kaio.sim._state._actions import Control, Step
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._state._layout import Layout
from kaio.sim._state._operands import Reader, Site, predicate
from kaio.sim._values import DTYPES, junk

_UNDEFINED = {type_: junk(dtype) for type_, dtype in DTYPES.items()}
#: With one of these in a loop, a GPU repeats even a plain load, so the loop may be a spin-wait.
_REREADS_MEMORY = ("nanosleep", "membar", "fence")
_SYNCHRONIZING_READ = Effect.READS | Effect.SYNCHRONIZES


class DecodedBlock(NamedTuple):
    """A basic block as closures, with what the scheduler needs to know about it."""

    #: Registers that a predecessor kept only for its other successor.
    dead_on_entry: tuple[str, ...]
    #: Each step, with its instruction and the registers that are not needed after it.
    steps: list[tuple[Step, Instr, list[str]]]
    #: The registers that it writes and that outlive it.
    escaping: set[str]
    #: Whether it polls: it reads, sleeps or fences so as to see other threads' writes.
    polls: bool
    #: Whether it polls with a volatile or atomic read whose result is used.
    reads_flag: bool
    stores: bool
    control: Control | None
    guard: Reader | None
    #: The registers that the last instruction writes.
    results: list[str]


class DecodedKernel:
    def __init__(self, kernel: Kernel, layout: Layout, has_calls: bool = False) -> None:
        flow = Flow(contracted(kernel).body)
        self.layout = layout
        self.blocks = flow.blocks
        self.entry = flow.blocks[0]
        self.order, self.ranks, instrs = flow.order, flow.ranks(), flow.instrs
        self.facts = KernelFacts(flow)
        #: Whether to check for skipped barriers. Subroutines hide which paths are early returns.
        self.can_bypass = not has_calls and any(i.form.scope == "block" for i in instrs)
        self.undefined = {name: _UNDEFINED[type_] for name, type_ in flow.types.items()}
        self._code: dict[BasicBlock, DecodedBlock] = {}

    def code(self, block: BasicBlock) -> DecodedBlock:
        code = self._code.get(block)
        if code is None:
            code = self._code[block] = self._decode(block)
        return code

    def _decode(self, block: BasicBlock) -> DecodedBlock:
        live = set(block.live_out)
        steps, polls, reads_flag, stores = [], False, False, False
        for instr in reversed(block.body):
            reads, writes = names_in(instr)
            dead = [name for name in reads + writes if name not in live]
            site = Site(instr, self.layout, dead)
            site.seeds_cas = id(instr) in self.facts.cas_seeds
            step = decode(site)
            assert callable(step)
            if instr.guard is None:
                live.difference_update(writes)
            else:
                step = _guarded(step, predicate(instr.guard))
            live.update(reads)
            steps.append((step, instr, dead))
            if not instr.form.removable:
                reads_flag = reads_flag or _reads_flag(site)
                polls = polls or reads_flag or instr.form.opcode in _REREADS_MEMORY
                stores = stores or Effect.WRITES in instr.form.effect
        steps.reverse()

        control, guard = None, None
        if last := block.last:
            control = decode(Site(last, self.layout))
            polls = polls or (last.form.scope == "warp" and last.form.opcode == "bar")
            guard = None if last.guard is None else predicate(last.guard)
        assert not callable(control)
        inherited = {name for before in block.predecessors for name in before.live_out}
        escaping = {r.name for i in block.instructions() for r in i.registers()[1]} & block.live_out
        dead_on_entry = tuple(inherited - block.live_in)
        results = names_in(block.last)[1] if block.last else []
        return DecodedBlock(
            dead_on_entry, steps, escaping, polls, reads_flag, stores, control, guard, results
        )


def _reads_flag(site: Site) -> bool:
    reads = _SYNCHRONIZING_READ in site.form.effect
    return reads and site.specs[0].writes and site.result_is_used()


def _guarded(step: Step, guard: Reader) -> Step:
    def run(group: Group) -> None:
        chosen = guard(group)
        count = np.count_nonzero(chosen) if chosen.ndim else group.size * bool(chosen)
        if count == group.size:
            step(group)
        elif count:
            some = Subgroup(group, chosen.nonzero()[0])
            step(some)
            some.commit()

    return run
