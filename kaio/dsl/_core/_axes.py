"""Finds the array sizes that a number depends on, since a kernel can be compiled for those."""

from collections.abc import Iterable, Sequence

from kaio import ir
from kaio._types._sizes import Axis
from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._refusal import NeedsConstant
from kaio.ir._operands import Operand


def needs_constants(message: str, registers: Iterable[ir.Reg]) -> NeedsConstant:
    """Return the refusal of run-time numbers. Another trace cures it if only sizes decide them."""
    refusal = NeedsConstant(message)
    refusal.axes = _axes_behind([*registers])
    return refusal


def _axes_behind(pending: list[Operand]) -> frozenset[Axis]:
    if (code := active_builder.get()) is None:
        return frozenset()
    sources: dict[Operand, Sequence[Operand]] = {
        value.reg: key[2]
        for key, value in code.computed.items()
        if type(key[1]) is str and value.block.active
    }
    seen, axes = set[Operand](), set[Axis]()
    while pending:
        if type(operand := pending.pop()) is ir.Imm or operand in seen:
            continue
        seen.add(operand)
        if operand in code.axes:
            axes.add(code.axes[operand])
        elif operand in sources:
            pending += sources[operand]
        else:
            return frozenset()
    return frozenset(axes)
