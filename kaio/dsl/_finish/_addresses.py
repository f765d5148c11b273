"""Gives positions and addresses their final instructions, once the loop passes have read them."""

from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand


def with_addresses_lowered(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    result: list[Statement] = []
    steps: dict[str, tuple[Operand, ...]]
    for each in body:
        if type(each) is not ir.Instr:
            result.append(each)
            continue
        if each.form.opcode == "position":
            # As an unsigned number a negative index is huge, so the smaller is the position.
            (target, index, size), partial = each.operands, code.register("b32")
            steps = {}
            if type(index) is ir.Reg and index.type is ir.Type.b64:
                steps["cvt.u32.u64"] = (low := code.register("b32"), index)
                index = low
            steps |= {"add.s32": (partial, index, size), "min.u32": (target, index, partial)}
        elif code.options.sizes and each.form.mnemonic == "mad.wide.s32":
            # ptxas makes one machine instruction of this pair, and often two of a `mad.wide`.
            (target, index, scale, base), partial = each.operands, code.register("b64")
            steps = {"mul.wide.s32": (partial, index, scale), "add.s64": (target, base, partial)}
        else:
            result.append(each)
            continue
        result += [
            ir.Instr(form, operands, each.guard, each.loc) for form, operands in steps.items()
        ]
    return result
