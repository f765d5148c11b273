"""Makes one instruction of `x << n | x >> 32 - n`, which hashes are full of."""

from kaio import ir
from kaio.dsl._finish._queries import has_any, instructions
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand


def with_rotations(body: list[Statement]) -> list[Statement]:
    if not has_any(body, ("or.b32",)):
        return body
    result = list(body)
    #: The shifts by a constant since the last label or move, either of which may change a phi.
    shifts: dict[Operand, ir.Instr] = {}
    instrs = instructions(body)
    for at in range(len(body)):
        each = instrs.get(at)
        if each is None or each.guard or each.form.opcode == "mov":
            shifts = {}
        elif each.form.mnemonic in ("shl.b32", "shr.u32") and type(each.operands[2]) is ir.Imm:
            shifts[each.operands[0]] = each
        elif each.form.mnemonic == "or.b32":
            halves = {
                shifts[o].form.opcode: shifts[o].operands for o in each.operands[1:] if o in shifts
            }
            match halves:
                case {"shl": (_, x, ir.Imm(left) as count), "shr": (_, y, ir.Imm(right))}:
                    if x == y and left + right == 32 and 0 < left < 32:
                        operands = each.operands[0], x, x, count
                        result[at] = ir.Instr("shf.l.wrap.b32", operands, None, each.loc)
    return result
