"""Removes the moves and the repeated arithmetic that narrowing and division leave behind.

ptxas would too, but the PTX is for people to read, and the loop passes need to see through it.
"""

from collections.abc import Sequence, Set
from functools import partial
from typing import TypeGuard

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._dominators import Dominators
from kaio.dsl._finish._integer_passes._steps import step_operation
from kaio.dsl._finish._queries import find_loops, is_a
from kaio.ir._cleanup import clean_up
from kaio.ir._flow import BasicBlock, unlink
from kaio.ir._nodes import Statement
from kaio.ir._operands import with_registers

_SHORT_LOOP = 64


def without_copies(code: Builder, body: Sequence[Statement], copies: Set[str]) -> list[Statement]:
    """Have readers go to the first register with their value. The rest is then dead code.

    Moves to other registers than `copies` stay, unless they are of predicates.
    """
    tree, result = Dominators(body, code.mutable), list(body)
    same: dict[str, ir.Reg] = {}
    computed: dict[object, tuple[ir.Reg, BasicBlock]] = {}
    can_change = not tree.is_single_assignment

    def original(block: BasicBlock, at: int, reg: ir.Reg) -> ir.Reg:
        found = same.get(reg.name)
        return found if found and tree.is_stable(found.name, block, at) else reg

    for block in (block for block, is_entered in tree.walk() if is_entered):
        for at in tree.positions[block]:
            if type(instr := body[at]) is not ir.Instr:
                continue
            reads, writes = instr.registers()
            if same and not same.keys().isdisjoint([reg.name for reg in reads]):
                rename = partial(with_registers, replace=partial(original, block, at))
                guard = instr.guard and rename(instr.guard)
                result[at] = instr = code.with_operands(instr, map(rename, instr.operands), guard)  # type: ignore[arg-type]
                reads = instr.registers()[0]
            is_repeatable = _is_arithmetic(instr) or _is_cached_load(instr)
            if not is_repeatable or len(tree.writes[writes[0].name]) > 1:
                continue
            target, source = writes[0], instr.operands[1]
            if can_change and not all(tree.is_stable(r.name, block, at) for r in (target, *reads)):
                continue
            if instr.form.opcode != "mov":
                key = instr.form, instr.operands[1:]
                if key not in computed or not tree.dominates(computed[key][1], block):
                    computed[key] = target, block
                    continue
                source = computed[key][0]
            elif target.name not in copies and target.type is not ir.Type.pred:
                continue
            if type(source) is ir.Reg:
                same[target.name] = source
                if variable := code.variables_of.get(target.name):
                    code.name_register(source, *variable)
    unlink(tree.positions)
    reachable = sorted(tree.parent, key=lambda block: block.start)
    return [result[at] for block in reachable for at in tree.positions[block]]


def without_repeated_loads(code: Builder, body: list[Statement]) -> list[Statement]:
    """Make one of the read-only loads in `while parent[v] != v: v = parent[v]`.

    ptxas would, if it did not first move the test to the end of the loop.
    """
    for top, end in find_loops(body):
        loads = [each for each in body[top : min(end, top + _SHORT_LOOP)] if _is_cached_load(each)]
        if len({(each.form, each.operands[1]) for each in loads}) < len(loads):
            return clean_up(without_copies(code, body, set()))
    return body


def _is_cached_load(each: Statement) -> TypeGuard[ir.Instr]:
    is_plain = is_a(each, "ld") and not each.guard and type(each.operands[0]) is ir.Reg
    return is_plain and "nc" in each.form.modifiers  # type: ignore[union-attr]


def _is_arithmetic(instr: ir.Instr) -> bool:
    if instr.form.mnemonic in ("mov.pred", "mul.hi.u32", "mad.hi.u32", "div.u32", "div.s32"):
        return not instr.guard
    return step_operation(instr) is not None
