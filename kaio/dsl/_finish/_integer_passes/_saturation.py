"""Rounds a float to 32 bits in place of 64, where nothing could tell a large result from a larger.

That is so for a cell's index which is only tested against the bounds, clamped, or used where it is
valid. A result that saturates at 32 bits is then as far outside them as the true one.
"""

from collections import defaultdict

from kaio import ir
from kaio._types._sizes import SMALL
from kaio.dsl._core._builder import Builder, StatementList, flatten
from kaio.dsl._finish._integer_passes._intervals import read, within
from kaio.dsl._finish._integer_passes._steps import Interval, Step, Steps, count_writes
from kaio.dsl._finish._queries import has_any, instructions
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

_ROUNDINGS = {f"cvt.r{way}i.s64.f32": f"cvt.r{way}i.s32.f32" for way in "nzmp"}
#: Both results agree within this range, and lie on the same side of it.
_NEAR = -SMALL, SMALL
_DEEPEST = 8


def with_saturating_roundings(
    code: Builder, body: list[Statement], steps: Steps
) -> list[Statement] | None:
    """`steps` are the body with its ranges. Return the changed body, or None if nothing changes."""
    if not has_any(body, _ROUNDINGS):
        return None
    roundings = {at: e for at, e in instructions(body).items() if e.form.mnemonic in _ROUNDINGS}
    uses, result, is_changed = _Uses(steps), StatementList(body), False
    for at, each in roundings.items():
        if not each.guard and uses.are_blind(target := each.registers()[1][0]):
            low, number = code.register("b32"), _before_nan_test(each.operands[1], body, at)
            is_changed = True
            result[at] = [
                ir.Instr(_ROUNDINGS[each.form.mnemonic], (low, number), None, each.loc),
                ir.Instr("cvt.s64.s32", (target, low), None, each.loc),
            ]
    return list(flatten(result)) if is_changed else None


def _before_nan_test(source: Operand, body: list[Statement], at: int) -> Operand:
    """The tracer turns NaN into zero first, which a conversion to 32 bits does by itself."""
    match body[max(at - 2, 0) : at]:
        case [ir.Instr() as test, ir.Instr() as choice] if test.form.mnemonic == "setp.nan.f32":
            is_nan, number, other = test.operands
            if choice.operands == (source, ir.Imm.f32(0), number, is_nan) and number == other:
                return number
    return source


def _is_near(interval: Interval) -> bool:
    return within(read(interval, 64, signed=True), _NEAR)


class _Uses:
    def __init__(self, steps: Steps) -> None:
        self._writes = count_writes(steps)
        self._readers: defaultdict[Operand, list[Step | None]] = defaultdict(list)
        for each in steps:
            if isinstance(each, Step | ir.Instr):
                for source in each.sources if isinstance(each, Step) else each.registers()[0]:
                    self._readers[source].append(each if isinstance(each, Step) else None)

    def are_blind(self, reg: ir.Reg, depth: int = _DEEPEST) -> bool:
        """Whether no reader of a register could tell how far outside the near range it is."""
        if self._writes[reg.name] > 1 or not depth:
            return False
        return all(each and self._is_blind(each, reg, depth) for each in self._readers[reg])

    def _is_blind(self, step: Step, reg: ir.Reg, depth: int) -> bool:
        pairs = [*zip(step.sources, step.ranges, strict=True)]
        if all(_is_near(known) for source, known in pairs if source == reg):
            return True
        name, others = step.op.name, [known for source, known in pairs[:2] if source != reg]
        if name == "position":  # its index is valid
            return step.sources[1] != reg
        if len(others) != (name != "mov"):
            return False
        if name.startswith("setp"):
            return _is_near(others[0])
        is_clamp = name in ("min", "max") and step.op.signed and _is_near(others[0])
        return (name == "mov" or is_clamp) and self.are_blind(step.target, depth - 1)
