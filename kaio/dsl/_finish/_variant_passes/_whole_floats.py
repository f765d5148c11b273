"""Rounds a float as a float, where its integer serves only to become a float again.

That is so in `d - box * round(d / box)`. A GPU converts numbers several times as slowly as it adds
them, so one conversion with a few other instructions beats two.
"""

from collections import Counter
from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._queries import has_any, instructions
from kaio.ir._nodes import Statement

_ROUNDINGS = {f"cvt.r{way}i.s64.f32": f"cvt.r{way}i.f32.f32" for way in "nzmp"}
_LARGEST = 2.0**63


def with_whole_floats(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    if not has_any(body, _ROUNDINGS):
        return list(body)
    instrs = instructions(body)
    made = {e.operands[0]: at for at, e in instrs.items() if e.form.mnemonic in _ROUNDINGS}
    sides = (side for each in instrs.values() for side in each.registers())
    uses = Counter(reg for side in sides for reg in side)
    result: StatementList = list(body)
    for at, back in instrs.items():
        if back.form.mnemonic != "cvt.rn.f32.s64" or (whole := back.operands[1]) not in made:
            continue
        rounding = instrs[made[whole]]
        if uses[whole] > 2 or rounding.guard or back.guard:  # type: ignore[index]
            continue
        result[made[whole]] = steps = StatementList()
        with code.located_at(rounding.loc), code.writing_to(steps):
            value = code.register("f32")
            code.emit(_ROUNDINGS[rounding.form.mnemonic], value, rounding.operands[1])
            # The integer would saturate, and has no negative zero.
            limits = [("min.f32", _LARGEST), ("max.f32", -_LARGEST)]
            if code.target.sm >= 86:
                limits = [("min.xorsign.abs.f32", _LARGEST)]
            for mnemonic, number in (*limits, ("add.rn.f32", 0.0)):
                code.emit(mnemonic, following := code.register("f32"), value, ir.Imm.f32(number))
                value = following
        result[at] = ir.Instr("mov.f32", (back.operands[0], value), None, back.loc)
    return list(flatten(result))
