"""Lowers the pseudo-instruction that counts a negative index from the end of its axis."""

from collections.abc import Sequence

from kaio import ir
from kaio.dsl._core._builder import Builder
from kaio.dsl._finish._queries import is_a
from kaio.ir._nodes import Statement


def with_positions_lowered(code: Builder, body: Sequence[Statement]) -> list[Statement]:
    """As an unsigned number a negative index is huge, so the smaller of two is the position."""
    result: list[Statement] = []
    for each in body:
        if is_a(each, "position"):
            (target, index, size), from_end = each.operands, code.register("b32")
            result.append(ir.Instr("add.s32", (from_end, index, size), None, each.loc))
            result.append(ir.Instr("min.u32", (target, index, from_end), None, each.loc))
        else:
            result.append(each)
    return result
