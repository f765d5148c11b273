"""Finds, in code that has no source, the products that are written as operands of + or -."""

import dis
from functools import lru_cache
from types import CodeType

_SUMS = ("+", "-", "+=", "-=")


@lru_cache(maxsize=256)
def fusable_products(code: CodeType) -> frozenset[int]:
    """Return the offsets of the multiplications whose result goes straight into a sum."""
    instructions = list(dis.get_instructions(code))
    return frozenset(
        each.offset
        for at, each in enumerate(instructions)
        if (each.opname, each.argrepr) == ("BINARY_OP", "*") and _is_summed(instructions, at + 1)
    )


def _is_summed(instructions: list[dis.Instruction], start: int) -> bool:
    """Follow the stack from a result to the instruction that takes it."""
    above = 0
    for at in range(start, len(instructions)):
        each = instructions[at]
        if each.opname == "BINARY_OP" and above <= 1:
            return each.argrepr in _SUMS
        above += dis.stack_effect(each.opcode, each.arg, jump=False)
        if above <= 0 and each.opname != "EXTENDED_ARG":
            return False
    return False
