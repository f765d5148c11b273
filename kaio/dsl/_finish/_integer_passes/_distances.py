"""Makes one instruction of `abs(a - b)`, where the difference can't overflow."""

from kaio import ir
from kaio.dsl._finish._integer_passes._intervals import operands, whole, within
from kaio.dsl._finish._integer_passes._steps import Step, Steps, count_writes
from kaio.ir._operands import Operand


def with_distances(steps: Steps) -> Steps:
    if not any(type(each) is Step and each.op.name == "abs" for each in steps):
        return steps
    result, writes = list(steps), count_writes(steps)
    #: The differences since the last label or write to a phi, either of which may change a term.
    differences: dict[Operand, tuple[Operand, ...]] = {}
    for at, each in enumerate(steps):
        written = each.registers()[1] if type(each) is ir.Instr else ()
        written = (each.target,) if type(each) is Step else written
        if type(each) is ir.Label or any(writes[reg.name] > 1 for reg in written):
            differences.clear()
        elif type(each) is not Step or each.op.bits != 32:
            continue
        elif each.op.name == "sub":
            a, b = operands(each.op._replace(kind="s"), each.ranges)
            if within((a[0] - b[1], a[1] - b[0]), whole(32)):
                differences[each.target] = each.sources
        elif each.op.name in ("mov", "abs") and (terms := differences.get(each.sources[0])):
            if each.op.name == "mov":
                differences[each.target] = terms
            else:
                result[at] = ir.Instr("sad.s32", (each.target, *terms, ir.Imm(0)), None, each.loc)
    return result
