"""Cuts a kernel into basic blocks, and finds where each register is needed."""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import Factory, define

from kaio.ir import Imm, Instr, Kernel, Label, Reg, Symbol, Type
from kaio.ir._operands import CARRY, registers
from kaio.ir.isa import Effect
from kaio.sim._graphs import flow_order

_RETURN = Instr("ret")
_ENDS_BLOCK = Effect.BRANCHES | Effect.EXITS


class Use(NamedTuple):
    """An instruction, with the names of the registers that it reads and writes."""

    instr: Instr
    reads: list[str]
    writes: list[str]


@define(eq=False)
class BasicBlock:
    index: int
    body: list[Use] = Factory(list)
    #: The instruction that ends it by jumping, exiting or waiting for other threads.
    last: Use | None = None
    #: Where its lanes go unless they jump or exit.
    following: "BasicBlock | None" = None
    target: "BasicBlock | None" = None
    predecessors: "list[BasicBlock]" = Factory(list)
    #: An edge to a block that is no later in this order closes a loop.
    order: int = 0
    #: The lowest rank runs first.
    rank: int = 0
    live_in: set[str] = Factory(set)
    #: The registers that `last` names, and those that are needed after it.
    live_at_end: set[str] = Factory(set)

    def uses(self) -> list[Use]:
        return [*self.body, self.last] if self.last else self.body

    def successors(self) -> "list[BasicBlock]":
        return [block for block in (self.following, self.target) if block]


class Flow:
    """The basic blocks of a kernel, in source order, and the type of each register."""

    def __init__(self, kernel: Kernel) -> None:
        self.blocks = [BasicBlock(0)]
        self.types: dict[str, Type] = {CARRY.name: CARRY.type}
        self.labels = self._cut(kernel)
        self._link(self.labels)
        self._rank()
        self._find_live()

    def _cut(self, kernel: Kernel) -> dict[str, BasicBlock]:
        labels, block = {}, self.blocks[0]
        ends_block = {}
        for statement in (*kernel.body, _RETURN):
            if block.last or (type(statement) is Label and block.body):
                block = BasicBlock(len(self.blocks))
                self.blocks.append(block)
            if type(statement) is Label:
                labels[statement.name] = block
            elif type(statement) is Instr:
                use = self._use(statement)
                form = statement.form
                if form not in ends_block:
                    ends_block[form] = form.scope != "thread" or bool(form.effect & _ENDS_BLOCK)
                if ends_block[form]:
                    block.last = use
                else:
                    block.body.append(use)
        return labels

    def _use(self, instr: Instr) -> Use:
        reads = [] if instr.guard is None else [reg.name for reg in registers(instr.guard)]
        self.types.update(dict.fromkeys(reads, Type.pred))
        writes = []
        if instr.form.reads_carry:
            reads.append(CARRY.name)
        if instr.form.writes_carry:
            writes.append(CARRY.name)
        specs = instr.specs()
        for position, operand in enumerate(instr.operands):
            if type(operand) is Imm:
                continue
            spec = specs[position]
            for reg in (operand,) if type(operand) is Reg else registers(operand):
                if spec.reads:
                    reads.append(reg.name)
                if spec.writes:
                    writes.append(reg.name)
                self.types[reg.name] = reg.type
        return Use(instr, reads, writes)

    def _link(self, labels: dict[str, BasicBlock]) -> None:
        for block, following in zip(self.blocks, self.blocks[1:], strict=False):
            last = block.last.instr if block.last else None
            if last is None or last.guard is not None or last.form.scope != "thread":
                block.following = following
            if last is not None and Effect.BRANCHES in last.form.effect:
                assert type(last.operands[0]) is Symbol
                block.target = labels[last.operands[0].name]
            for successor in block.successors():
                successor.predecessors.append(block)

    def _rank(self) -> None:
        """Lanes meet again if each block runs after all that leads to it, and loops finish first.

        Lanes that can only trap go before all, though. The others may go wrong for want of them,
        and that must not be what gets reported.
        """
        edges = [[each.index for each in block.successors()] for block in self.blocks]
        ordered = [self.blocks[index] for index in flow_order(edges)]
        doomed: set[BasicBlock] = set()
        for order, block in reversed(list(enumerate(ordered))):
            opcode = block.last.instr.form.opcode if block.last else None
            if opcode not in ("ret", "exit") and doomed.issuperset(block.successors()):
                doomed.add(block)
            block.order, block.rank = order, order - len(self.blocks) * (block in doomed)

    def _find_live(self) -> None:
        overwritten = {}
        for block in self.blocks:
            block.live_in, overwritten[block] = _summarise(block.uses())
        stale = dict.fromkeys(sorted(self.blocks, key=lambda block: block.order))
        while stale:
            block, _ = stale.popitem()
            for successor in block.successors():
                block.live_at_end |= successor.live_in
            known = len(block.live_in)
            block.live_in |= block.live_at_end - overwritten[block]
            if len(block.live_in) > known:
                stale |= dict.fromkeys(block.predecessors)
        for block in self.blocks:
            if block.last:
                block.live_at_end.update(block.last.reads, block.last.writes)


def _summarise(uses: Iterable[Use]) -> tuple[set[str], set[str]]:
    """Return the registers that are read before they are written, and those surely written."""
    needed: set[str] = set()
    overwritten: set[str] = set()
    for instr, reads, writes in uses:
        for name in reads:
            if name not in overwritten:
                needed.add(name)
        if instr.guard is None:
            overwritten.update(writes)
    return needed, overwritten
