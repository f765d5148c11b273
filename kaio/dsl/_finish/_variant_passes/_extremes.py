"""Finds the largest or smallest of many floats with one instruction for each, and not two.

Python's `max` keeps the first of two equal numbers, which takes a comparison and a selection. The
GPU's own gives the same unless both are zeros, of either sign. So a long chain uses the GPU's, and
is done again in Python's way if the result is a zero.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import find_loops, instructions
from kaio.ir._cleanup import clean_up
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

#: A shorter chain saves less than its test costs. A longer one needs too many registers.
_SHORTEST, _LONGEST = 8, 32
#: How many registers a loop may keep for loads that were moved out of it.
_MOST_HOISTED = 96
_OPERATIONS = {"setp.gt.f32": "max.f32", "setp.lt.f32": "min.f32"}


class _Link(NamedTuple):
    """`result = item if test(item, best) else best`, with the selection at position `at`."""

    at: int
    test: str
    result: Operand
    item: Operand
    best: Operand


def with_extremes_shortened(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: StatementList = list(body)
    chains = [chain for chain in _chains(body) if len(chain) >= _SHORTEST]
    _hoist_loads(body, result, [chain[0].at for chain in chains])
    for chain in chains:
        groups = -(-len(chain) // _LONGEST)
        for number in range(groups):
            group = chain[number * len(chain) // groups : (number + 1) * len(chain) // groups]
            for link in group:
                result[link.at] = instrs = StatementList()
            with code.located_at(body[group[-1].at].loc), code.writing_to(instrs):  # type: ignore[union-attr]
                _emit(code, group)
    return clean_up(list(flatten(result))) if chains else list(body)


def _hoist_loads(body: Sequence[Statement], result: StatementList, starts: list[int]) -> None:
    """Move unchanging loads out of a loop that begins with a chain.

    ptxas does that for a loop's first basic block, which the chain's tests are about to split.
    """
    for top, end in find_loops(body) if starts else ():
        first_block: dict[int, ir.Instr] = {}
        for at in range(top + 1, end):
            if type(each := body[at]) is ir.Label or (type(each) is ir.Instr and each.guard):
                break
            first_block |= {at: each} if type(each) is ir.Instr else {}
        if first_block.keys().isdisjoint(starts):
            continue
        changed = Counter(r for e in instructions(body[top:end]).values() for r in e.registers()[1])
        hoisted, room = StatementList(), _MOST_HOISTED
        for at, each in first_block.items():
            reads, writes = each.registers()
            is_fixed = not any(map(changed.get, reads)) and all(changed[r] == 1 for r in writes)
            if "nc" in each.form.modifiers and is_fixed and (room := room - len(writes)) >= 0:
                hoisted.append(each)
                result[at] = []
        result[top] = [hoisted, body[top]]


def _chains(body: Sequence[Statement]) -> list[list[_Link]]:
    """Return the runs of selections in straight code, each of which only the next one reads."""
    instrs = instructions(body)
    if sum(each.form.mnemonic == "selp.f32" for each in instrs.values()) < _SHORTEST:
        return []
    reads = Counter[Operand](reg for each in instrs.values() for reg in each.registers()[0])
    writes = Counter[Operand](reg for each in instrs.values() for reg in each.registers()[1])
    chains: list[list[_Link]] = []
    tests: dict[Operand, ir.Instr] = {}
    ending_in: dict[Operand, list[_Link]] = {}
    for at in range(len(body)):
        instr = instrs.get(at)
        if instr is None or instr.guard or any(writes[reg] > 1 for reg in instr.registers()[1]):
            tests, ending_in = {}, {}
        elif instr.form.mnemonic in _OPERATIONS and len(instr.operands) == 3:
            tests[instr.operands[0]] = instr
        elif instr.form.mnemonic == "selp.f32":
            target, item, best, predicate = instr.operands
            test = tests.get(predicate)
            if test and test.operands[1:] == (item, best) and reads[predicate] == 1:
                chain = ending_in.get(best, [])
                if not chain or reads[best] != 2 or chain[-1].test != test.form.mnemonic:
                    chains.append(chain := [])
                chain.append(_Link(at, test.form.mnemonic, target, item, best))
                ending_in[target] = chain
    return chains


def _emit(code: Builder, group: list[_Link]) -> None:
    first, test = group[0], group[0].test

    def new(type_: str, mnemonic: str, *sources: Operand) -> ir.Reg:
        code.emit(mnemonic, reg := code.register(type_), *sources)
        return reg

    # The GPU's instruction passes over a NaN, as Python's does unless that comes first.
    quick = first.item
    for link in group[1:]:
        quick = new("f32", _OPERATIONS[test], quick, link.item)
    done, found = code.label("found"), new("f32", "mov.f32", quick)
    code.emit("bra", done, guard=new("pred", "setp.neu.f32", quick, ir.Imm.f32(0)))
    zero = quick
    for link in reversed(group):
        is_zero = new("pred", "setp.eq.f32", link.item, ir.Imm.f32(0))
        zero = new("f32", "selp.f32", link.item, zero, is_zero)
    code.emit("mov.f32", found, zero)
    code.place(done)
    code.emit("selp.f32", group[-1].result, found, first.best, new("pred", test, found, first.best))
