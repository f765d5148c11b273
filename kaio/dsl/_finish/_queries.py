"""Finds the instructions, labels and run-time loops in a finished body."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeGuard

from kaio import ir
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand
from kaio.ir.isa import Effect

#: The instructions that ptxas expands into code with a branch.
WITH_BRANCHES = {f"{op}.rn.f{bits}" for op in ("div", "sqrt", "rcp") for bits in (32, 64)}


class Span(NamedTuple):
    """The positions of a loop's label and of the jump back to it."""

    top: int
    end: int


def is_a(statement: Statement, opcode: str) -> TypeGuard[ir.Instr]:
    return type(statement) is ir.Instr and statement.form.opcode == opcode


def has_any(body: Sequence[Statement], mnemonics: Container[str]) -> bool:
    """Whether it has one of these instructions. Most passes find nothing to do in most kernels."""
    for each in body:  # noqa: SIM110 (a loop is quicker)
        if type(each) is ir.Instr and each.form.mnemonic in mnemonics:
            return True
    return False


def jump_target(jump: ir.Instr) -> str:
    label = jump.operands[0]
    assert type(label) is ir.Symbol
    return label.name


def label_positions(body: Sequence[Statement]) -> dict[str, int]:
    return {each.name: at for at, each in enumerate(body) if type(each) is ir.Label}


def find_loops(body: Sequence[Statement]) -> list[Span]:
    labels = label_positions(body)
    if not any(name.startswith("$loop") for name in labels):
        return []
    jumps = ((at, jump_target(each)) for at, each in enumerate(body) if is_a(each, "bra"))
    return [Span(labels[label], at) for at, label in jumps if label.startswith("$loop")]


def instructions(body: Sequence[Statement]) -> dict[int, ir.Instr]:
    """Return the instructions of a body by their positions."""
    return {at: each for at, each in enumerate(body) if type(each) is ir.Instr}


#: For each register, those that it is directly computed from.
RegisterInputs = dict[ir.Reg, list[ir.Reg]]


def register_inputs(instrs: Iterable[ir.Instr]) -> RegisterInputs:
    inputs: RegisterInputs = {}
    for reads, writes in (each.registers() for each in instrs):
        for reg in writes:
            inputs.setdefault(reg, []).extend(reads)
    return inputs


def sources(inputs: RegisterInputs, regs: Iterable[ir.Reg]) -> set[Operand]:
    """Return these registers, and all that they are computed from."""
    pending, found = list(regs), set[Operand]()
    while pending:
        if (reg := pending.pop()) not in found:
            found.add(reg)
            pending += inputs.get(reg, ())
    return found


def can_wait_for_exited_warp(statement: Statement) -> bool:
    """Whether it can hang on an exited warp: a barrier with a thread count, or `setmaxnreg`."""
    if is_a(statement, "bar") or is_a(statement, "barrier"):
        return statement.form.position("threads", statement.operands) is not None
    return is_a(statement, "setmaxnreg")


def variables_behind(instrs: Iterable[ir.Instr]) -> dict[ir.Reg, set[str]]:
    """Return the variables from whose addresses each register may be computed."""
    results: defaultdict[ir.Reg, list[ir.Reg]] = defaultdict(list)
    pending: list[tuple[ir.Reg, str]] = []
    for instr in instrs:
        if not instr.form.effect & (Effect.READS | Effect.WRITES):
            reads, writes = instr.registers()
            for reg in reads:
                results[reg] += writes
            names = [each.name for each in instr.operands if type(each) is ir.Symbol]
            pending += [(reg, name) for reg in writes for name in names]
    origins: defaultdict[ir.Reg, set[str]] = defaultdict(set)
    while pending:
        reg, name = pending.pop()
        if name not in origins[reg]:
            origins[reg].add(name)
            pending += [(result, name) for result in results[reg]]
    return origins
