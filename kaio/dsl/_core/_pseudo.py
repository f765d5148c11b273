"""Pseudo-instructions: operations that PTX lacks, and whose cheapest code depends on ranges.

The tracer emits them whole, and the final passes replace them once the ranges are known.
"""

from functools import cache

from kaio.ir import isa
from kaio.ir.isa._table import Row

_OPERANDS = {
    # Python's `a // b`. After those come the bounds that the tracer knows for each of them.
    "floordiv": ">$T $T $T $T $T $T $T",
    # Python's `a % b`, given `a // b` as well.
    "mod": ">$T $T $T $T",
    # A valid index and the size of a small axis give a position, counted from the axis's start.
    "position": ">s32 $T s32",
    # Either false or a copy of its operand, which is expected to be true.
    "likely": ">$T $T",
}


@cache
def form(mnemonic: str) -> isa.Form:
    """Like `isa.form`, with the pseudo-instructions too."""
    opcode, _, type_ = mnemonic.partition(".")
    if opcode not in _OPERANDS:
        return isa.form(mnemonic)
    return isa.Form(mnemonic, Row(f"{opcode}.$T", _OPERANDS[opcode], T=type_), {"T": type_})
