"""Finds the comparisons of integers that hold once a branch or a selection has gone one way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._finish._integer_passes._dominators import Dominators
from kaio.dsl._finish._integer_passes._steps import MIRRORED, NEGATED, Operation, step_operation
from kaio.ir._flow import BasicBlock
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

#: How many predicates are looked at for one branch, which keeps the time linear.
_EFFORT = 64


class Comparison(NamedTuple):
    """`reg <relation> other`, as the `setp` at position `at` found it."""

    reg: ir.Reg
    relation: str
    op: Operation
    at: int
    #: The index of `other` among that instruction's sources.
    other: int


class Conditions:
    def __init__(self, body: Sequence[Statement], tree: Dominators) -> None:
        self._body, self._tree = body, tree
        self._effort = 0

    def on_entry(self, block: BasicBlock) -> list[Comparison]:
        """Return what the branch that leads to a block has shown."""
        before, *others = block.predecessors or [block]
        if others or not block.start or not (before.last and before.last.guard):
            return []
        return self.where(before.last.guard, block is before.target)

    def where(self, predicate: Operand, truth: bool) -> list[Comparison]:
        self._effort = _EFFORT
        return list(self._where(predicate, truth))

    def _where(self, predicate: Operand, truth: bool) -> Iterator[Comparison]:
        if type(predicate) is ir.Not:
            predicate, truth = predicate.reg, not truth
        self._effort -= 1
        if type(predicate) is not ir.Reg or self._effort < 0:
            return
        writes = self._tree.writes[predicate.name]
        if len(writes) != 1:
            return
        ((block, at),) = writes
        instr = self._body[at]
        assert type(instr) is ir.Instr
        mnemonic, sources = instr.form.mnemonic, instr.operands[1:]
        if instr.guard:
            return
        if mnemonic in ("mov.pred", "not.pred", "and.pred" if truth else "or.pred"):
            for each in sources:
                yield from self._where(each, truth != (mnemonic == "not.pred"))
        elif (op := step_operation(instr)) and op.name.startswith("setp") and op.kind != "b":
            relation = op.name[5:] if truth else NEGATED[op.name[5:]]
            for side, each in enumerate(sources):
                if type(each) is ir.Reg and self._tree.is_stable(each.name, block, at):
                    yield Comparison(
                        each, MIRRORED[relation] if side else relation, op, at, 1 - side
                    )
