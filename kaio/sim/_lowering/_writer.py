"""Appends instructions to a linked body.

The names that linking makes up have a space in them, so they can't clash with any in the PTX.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaio.ir import Addr, Imm, Instr, Label, Loc, Not, Reg, Symbol, Type
from kaio.ir._operands import Operand
from kaio.ir.isa import Form

TEST = Reg("the test", Type.pred)


class Slot(NamedTuple):
    """A place in local memory."""

    base: Reg | Symbol | Imm
    offset: int = 0

    def at(self, offset: int = 0) -> Addr:
        return Addr(self.base, self.offset + offset)


def _moved_as(type_: Type, source: Operand) -> str:
    is_float = type(source) is Imm and not source.type.is_integer and type_.bits in (32, 64)
    return f"{'f' if is_float else 'b'}{type_.bits}"


class BodyWriter:
    """A body under construction. Each new instruction gets the current `loc`."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.body: list[Instr | Label] = []
        self.loc: Loc | None = None
        self._numbers = numbers

    def add(
        self, form: Form | str, *operands: Operand | int, guard: Reg | Not | None = None
    ) -> None:
        items = [Imm(each) if isinstance(each, int) else each for each in operands]
        self.body.append(Instr(form, items, guard, self.loc))

    def new_label(self) -> str:
        return f"label {next(self._numbers)}"

    def mark(self, label: str) -> None:
        self.body.append(Label(label))

    def jump(self, label: str, guard: Reg | Not | None = None) -> None:
        self.add("bra", Symbol(label), guard=guard)

    def move(self, result: Reg, source: Reg | Imm) -> None:
        narrow = result.type.bits == 8
        self.add("cvt.u8.u8" if narrow else f"mov.{_moved_as(result.type, source)}", result, source)

    def load(self, result: Reg, address: Addr) -> None:
        self.add(f"ld.local.b{result.type.bits}", result, address)

    def store(self, address: Addr, source: Reg | Imm, type_: Type) -> None:
        self.add(f"st.local.{_moved_as(type_, source)}", address, source)

    def take_address(self, result: Reg, slot: Slot) -> None:
        if type(slot.base) is Symbol:
            self.add("mov.u64", result, Symbol(slot.base.name, slot.offset))
        else:
            self.add("add.u64", result, slot.base, slot.offset)

    def dispatch(self, key: Reg | Imm, type_: str, cases: Sequence[tuple[int, str]]) -> None:
        """Jump to the last case whose value is at most `key`, by a binary search.

        `cases` are values and labels, in ascending order.
        """
        if len(cases) == 1:
            return self.jump(cases[0][1])
        half = len(cases) // 2
        upper = cases[half][1] if len(cases) == 2 else self.new_label()
        self.add(f"setp.hs.{type_}", TEST, key, cases[half][0])
        self.jump(upper, TEST)
        self.dispatch(key, type_, cases[:half])
        if len(cases) > 2:
            self.mark(upper)
            self.dispatch(key, type_, cases[half:])
