"""Rewrites the instructions that ptxas is known to compile wrongly, as of CUDA 12.9 to 13.5.

- When it unrolls a loop that counts down to `-n`, it takes `n` for the bound.
- When it fuses `mul.hi.u32` with a 64-bit subtraction, it loses the carry if the low word is zero.

The simulator runs the PTX as written, so only a GPU shows either.
"""

from collections.abc import Callable, Iterable

import attrs

from kaio import ir
from kaio.dsl._builder import Builder, Code, flatten
from kaio.dsl._loop_passes._find import find_loops, is_a
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand


def avoid_ptxas_faults(code: Builder, body: list[Statement]) -> list[Statement]:
    instrs = {at: each for at, each in enumerate(body) if type(each) is ir.Instr}
    negations = {at: source for at, each in instrs.items() if (source := _negated(each))}
    products = [at for at, each in instrs.items() if each.form.mnemonic == "mul.hi.u32"]
    if not negations and not products:
        return body
    copies: dict[object, list[object]] = {}
    for each in instrs.values():
        if each.form.opcode == "mov" or (each.form.opcode == "cvt" and _is_integer(each)):
            copies.setdefault(each.operands[0], []).append(each.operands[1])

    def read_by(statements: Iterable[Statement], test: Callable[[ir.Instr], bool]) -> set[object]:
        """Return the registers that these instructions read, directly or as a copy."""
        readers = (each for each in statements if type(each) is ir.Instr and test(each))
        pending: list[object] = [reg for each in readers for reg in each.registers()[0]]
        found = set()
        while pending:
            if (reg := pending.pop()) not in found:
                found.add(reg)
                pending += copies.get(reg, ())
        return found

    result: Code = list(body)

    def replace(at: int, *steps: tuple[str, tuple[Operand, ...]]) -> None:
        result[at] = [attrs.evolve(instrs[at], form=form, operands=each) for form, each in steps]

    in_loops = (each for top, end in find_loops(body) for each in body[top:end])
    bounds = read_by(in_loops if negations else (), lambda each: is_a(each, "setp"))
    for at, source in negations.items():
        if (target := instrs[at].operands[0]) in bounds:
            width = instrs[at].form.mnemonic[-2:]
            flipped = code.register(f"b{width}")
            replace(
                at,
                (f"not.b{width}", (flipped, source)),
                (f"add.s{width}", (target, flipped, ir.Imm(1))),
            )
    terms = read_by(body if products else (), _is_wide_sum)
    for at in products:
        target, *factors = instrs[at].operands
        if type(target) is ir.Reg and target in terms:
            whole = code.register("b64")
            replace(
                at,
                ("mul.wide.u32", (whole, *factors)),
                ("mov.b64", (ir.Vec((code.register("b32"), target)), whole)),
            )
    return list(flatten(result))


def _is_integer(instr: ir.Instr) -> bool:
    return instr.form.mnemonic[-3:] in ("s32", "u32", "s64", "u64")


def _is_wide_sum(instr: ir.Instr) -> bool:
    return instr.form.mnemonic in ("add.s64", "add.u64", "sub.s64", "sub.u64")


def _negated(instr: ir.Instr) -> ir.Reg | None:
    """Return the integer that an instruction negates, in whichever way it is spelled."""
    if instr.form.opcode not in ("neg", "sub", "mul") or not _is_integer(instr):
        return None
    name, _, type_ = instr.form.mnemonic.rpartition(".")
    modulus = 1 << int(type_[1:])
    terms = [each.bits % modulus if type(each) is ir.Imm else each for each in instr.operands[1:]]
    match name, *terms:
        case ("neg", ir.Reg() as source) | ("sub", 0, ir.Reg() as source):
            return source
        case "mul.lo", ir.Reg() as source, int(factor) if factor == modulus - 1:
            return source
    return None
