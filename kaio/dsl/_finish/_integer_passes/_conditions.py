"""Finds the comparisons of integers that hold once a branch or a selection has gone one way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._finish._integer_passes._dominators import Dominators
from kaio.dsl._finish._integer_passes._steps import Operation, step_operation
from kaio.ir._flow import BasicBlock
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
#: How many predicates and blocks are looked at for one branch, which keeps the time linear.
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
        self._effort = _EFFORT
        return list(self._on_entry(block))

    def where(self, predicate: Operand, truth: bool) -> list[Comparison]:
        self._effort = _EFFORT
        return list(self._where(predicate, truth))

    def _on_entry(self, block: BasicBlock) -> Iterator[Comparison]:
        if len(block.predecessors) == 1 and block.start:
            (before,) = block.predecessors
            if before.last and before.last.guard:
                yield from self._where(before.last.guard, block is before.target)

    def _where(self, predicate: Operand, truth: bool) -> Iterator[Comparison]:
        if type(predicate) is ir.Not:
            predicate, truth = predicate.reg, not truth
        self._effort -= 1
        if type(predicate) is not ir.Reg or self._effort < 0:
            return
        writes = self._tree.writes[predicate.name]
        if len(writes) != 1:
            if len(writes) <= self._effort:
                yield from self._where_merged(predicate, truth)
            return
        ((block, at),) = writes
        instr = self._instr(at)
        mnemonic, sources = instr.form.mnemonic, instr.operands[1:]
        if instr.guard:
            return
        if mnemonic in ("mov.pred", "not.pred", "and.pred" if truth else "or.pred"):
            for each in sources:
                yield from self._where(each, truth != (mnemonic == "not.pred"))
        elif (op := step_operation(instr)) and op.name.startswith("setp") and op.kind != "b":
            relation = op.name[5:] if truth else _NEGATED[op.name[5:]]
            for side, each in enumerate(sources):
                if type(each) is ir.Reg and self._tree.is_stable(each.name, block, at):
                    yield Comparison(
                        each, _MIRRORED[relation] if side else relation, op, at, 1 - side
                    )

    def _where_merged(self, predicate: ir.Reg, truth: bool) -> Iterator[Comparison]:
        """`i < n and a[i] > 0` is a phi, which is true only by the path that passed `i < n`."""
        tree, merge = self._tree, self._tree.merge_of(predicate.name)
        writes = tree.writes[predicate.name]
        if merge is None or any(tree.dominates(merge, each) for each in merge.predecessors):
            return
        if sorted(b.start for b, _ in writes) != sorted(b.start for b in merge.predecessors):
            return
        moves = [(block, self._instr(at)) for block, at in writes]
        if any(move.guard or move.form.mnemonic != "mov.pred" for _, move in moves):
            return
        possible = [(b, m.operands[1]) for b, m in moves if m.operands[1] != ir.Imm(not truth)]
        if len(possible) == 1:
            ((block, source),) = possible
            found = list(self._where(source, truth))
            while block is not tree.parent[merge] and self._effort > 0:
                found += self._on_entry(block)
                block, self._effort = tree.parent[block], self._effort - 1
            yield from found

    def _instr(self, at: int) -> ir.Instr:
        instr = self._body[at]
        assert type(instr) is ir.Instr
        return instr
