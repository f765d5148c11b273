"""A typed, immutable model of PTX, which can be built by hand, traced or parsed.

Sequences that a constructor takes for bodies, parameters, operands and variables are stored as
tuples. Constructors check very little: `PtxModule.validate` does that.
"""

from kaio.ir._nodes import (
    Call,
    Function,
    Instr,
    Kernel,
    Label,
    Loc,
    ModuleData,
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


class PtxModule(ModuleData):
    """A PTX module for one target.

    Attributes:
        target: The `Target`, which may be given by name. An unknown name is a `ValidationError`.
        kernels: Its entry points.
        variables: The variables that are declared outside any kernel or function.
        declared_version: For parsed text, its `.version`, to which validation holds it. Equality
            ignores it.
        functions: Its device functions.
        pragmas: The text of each `.pragma` outside a kernel or function.
        debug: The source files and DWARF sections of parsed text whose target has the option
            `debug`.
        declared_sm: For parsed text whose target is before sm_70, that SM. `target` is then sm_70.
            Equality ignores it.
    """

    __slots__ = ()

    def validate(self) -> None:
        """Check that the module is legal PTX, and that its target can run it.

        Raises:
            ValidationError: If it is not. Its `problems` has an entry for each thing that is wrong,
                with the Python or PTX line.
        """
        from kaio.ir._validation._validator import validate  # keeps `import kaio.ir` quick

        validate(self)
