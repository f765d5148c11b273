"""A typed, immutable model of PTX, which can be built by hand, traced or parsed.

Sequences that a constructor takes for bodies, parameters, operands and variables are stored as
tuples. Constructors check very little: `PtxModule.validate` does that.
"""

from kaio.ir._module import PtxModule
from kaio.ir._nodes import (
    Call,
    Function,
    Instr,
    Kernel,
    Label,
    Loc,
    Param,
    Pragma,
    Relocation,
    Switch,
    Variable,
)
from kaio.ir._operands import Addr, Imm, Not, Pair, Part, Reg, Sink, Special, Symbol, Vec
from kaio.ir._targets import Target
from kaio.ir._types import Type

__all__ = [
    "Addr",
    "Call",
    "Function",
    "Imm",
    "Instr",
    "Kernel",
    "Label",
    "Loc",
    "Not",
    "Pair",
    "Param",
    "Part",
    "Pragma",
    "PtxModule",
    "Reg",
    "Relocation",
    "Sink",
    "Special",
    "Switch",
    "Symbol",
    "Target",
    "Type",
    "Variable",
    "Vec",
]
