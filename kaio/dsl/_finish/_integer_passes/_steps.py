"""Integer instructions as these passes see them: taken apart, and with their ranges."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core import _pseudo
from kaio.ir import isa
from kaio.ir._nodes import Statement
from kaio.ir._operands import Operand

#: A register holds the low bits of some integer from the first of these numbers to the second.
Interval = tuple[int, int]

BITS = {ir.Type.b32: 32, ir.Type.b64: 64}
NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NAMES = {
    *("mov", "cvt", "selp", "ld.param", "add", "sub", "neg", "abs", "min", "max"),
    *("mul.lo", "mul.wide", "mad.lo", "mad.wide", "floordiv", "mod", "position"),
    *("and", "or", "xor", "not", "shl", "shr", *(f"setp.{each}" for each in NEGATED)),
}
_WORDS = "s32", "u32", "b32", "s64", "u64", "b64"
_FLOATS = {f"{rounding}.f{bits}" for rounding in ("rn", "rm", "rp", "rz") for bits in (32, 64)}


class Operation(NamedTuple):
    """A mnemonic, such as "mul.lo" with "s" and 64. The type is that of the operands."""

    name: str
    kind: str
    bits: int
    #: For a conversion, what comes between `cvt` and the type, such as "u32" or "rn.f32".
    result: str = ""

    @property
    def signed(self) -> bool:
        return self.kind == "s"

    @property
    def mnemonic(self) -> str:
        return ".".join(filter(None, (self.name, self.result, f"{self.kind}{self.bits}")))


TRUNCATE = Operation("cvt", "u", 64, "u32")


@cache
def operation(mnemonic: str) -> Operation | None:
    """Return None for what is not plain arithmetic on integers of 32 or 64 bits."""
    name, _, type_ = mnemonic.rpartition(".")
    result = ""
    if name.startswith("cvt.") and (name[4:] in _WORDS or name[4:] in _FLOATS):
        name, result = "cvt", name[4:]
    if name not in _NAMES or type_ not in _WORDS:
        return None
    return Operation(name, type_[0], int(type_[1:]), result)


class Step(NamedTuple):
    """An integer instruction with no guard. `ranges` hold for its sources at this point."""

    op: Operation
    target: ir.Reg
    sources: tuple[Operand, ...]
    ranges: tuple[Interval, ...]
    result: Interval
    loc: ir.Loc | None
    #: Marks a move that took the place of arithmetic, so that its readers can read its source.
    is_new_copy: bool = False

    def as_copy(self, source: Operand) -> "Step":
        op = Operation("mov", "b", BITS[self.target.type])
        return Step(op, self.target, (source,), (self.result,), self.result, self.loc, True)

    def instr(self) -> ir.Instr:
        return ir.Instr(_form(self.op), (self.target, *self.sources), None, self.loc)


@cache
def _form(op: Operation) -> isa.Form:
    return _pseudo.form(op.mnemonic)


Steps = list[Step | Statement]


def count_writes(steps: Steps) -> Counter[str]:
    names = [each.target.name for each in steps if type(each) is Step]
    names += [r.name for each in steps if type(each) is ir.Instr for r in each.registers()[1]]
    return Counter(names)


def step_operation(instr: ir.Instr) -> Operation | None:
    """Return the operation of an instruction that can be a `Step`."""
    op = operation(instr.form.mnemonic)
    if op is None or instr.guard or type(target := instr.operands[0]) is not ir.Reg:
        return None
    if target.type not in BITS and not op.name.startswith(("setp", "cvt")):
        return None
    if op.name == "ld.param":
        return op
    for each in instr.operands[1:]:
        if type(each) is ir.Imm:
            if each.type is not ir.Type.s64:
                return None
        elif type(each) is not ir.Reg or not (each.type in BITS or each.type is ir.Type.pred):
            return None
    # A conversion may read the low part of a wider register, or write to one.
    source = instr.operands[1]
    if op.name == "cvt" and (type(source) is not ir.Reg or BITS[source.type] != op.bits):
        return None
    written = int(op.result[1:]) if op.result in _WORDS else None
    return None if op.name == "cvt" and BITS.get(target.type) != written else op
