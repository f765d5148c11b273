"""Copies a stretch of code, for a version of it in which some tests are known to hold."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import cast

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._integer_passes._fold import folded
from kaio.dsl._finish._queries import instructions, is_a
from kaio.ir._flow import always_leaves, jump_target
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand, with_registers


def count_uses(body: Sequence[Statement]) -> Counter[Operand]:
    """Count the reads and writes of each register, and the jumps to each label."""
    instrs = instructions(body).values()
    uses = Counter[Operand](reg for each in instrs for side in each.registers() for reg in side)
    uses.update(each.operands[0] for each in instrs if is_a(each, "bra"))
    return uses


def used_only_in(stretch: Sequence[Statement], uses: Counter[Operand]) -> set[Operand]:
    return {each for each, count in count_uses(stretch).items() if count == uses[each]}


def settled(test: ir.Instr, truth: bool) -> ir.Instr:
    return ir.Instr("mov.pred", (test.operands[0], ir.Imm(int(truth))), None, test.loc)


def version(
    code: Builder, stretch: Sequence[Statement], local: Set[Operand]
) -> Iterator[Statement]:
    """Copy code with labels and `local` registers of its own, and fold what is `settled` in it."""
    names = (each.name for each in stretch if type(each) is ir.Label)
    labels = {name: code.label(*code.constructs[name]) for name in names}
    regs: dict[ir.Reg, ir.Reg] = {}
    for reg in (r for each in instructions(stretch).values() for r in each.registers()[1]):
        if reg in local and reg not in regs and reg.name not in code.mutable:
            regs[reg] = code.register(reg.type)
            if reg.name in code.variables_of:
                code.name_register(regs[reg], *code.variables_of[reg.name])

    def rename(operand: Operand) -> Operand:
        if type(operand) is ir.Symbol:
            return labels.get(operand.name, operand)
        return with_registers(operand, lambda reg: regs.get(reg, reg))

    for each in _reachable(cast(list[Statement], folded(code, [*stretch]))):
        if isinstance(each, ir.Instr):
            guard = each.guard and rename(each.guard)
            copy = code.with_operands(each, map(rename, each.operands), guard)  # type: ignore[arg-type]
            if indices := code.valid_indices.get(id(each)):
                code.valid_indices[id(copy)] = [regs.get(reg, reg) for reg in indices]
            yield copy
        else:
            yield ir.Label(labels[each.name].name) if type(each) is ir.Label else each


def _reachable(stretch: Sequence[Statement]) -> Iterator[Statement]:
    """The usual clean-up would keep a loop that nothing enters, as it jumps to its own top."""
    is_reached, targets = True, set[str | None]()
    for each in stretch:
        if is_reached or (type(each) is ir.Label and each.name in targets):
            yield each
            targets.add(jump_target(each))
            is_reached = not always_leaves(each)
