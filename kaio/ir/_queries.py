"""Facts derived from a module: its PTX version, and the memory that a kernel uses."""

from kaio.ir._nodes import Kernel, PtxModule, Space, Variable, place
from kaio.ir._operands import Addr, Symbol
from kaio.ir._targets import Version

_LARGE_PARAMETERS = 4096


def lowest_version(module: PtxModule) -> Version:
    """Return the lowest `.version` that serves, so that the oldest possible driver loads it."""
    versions = {module.target.first_ptx}
    for kernel in module.kernels:
        if place(kernel.params)[1] > _LARGE_PARAMETERS:
            versions.add((8, 1))
        for instr in kernel.instructions():
            versions.add(instr.form.first_ptx)
            for _, needs in instr.form.operand_needs(instr.operands):
                versions.add(needs.ptx)
    return max(versions)


def symbols_used(kernel: Kernel) -> set[str]:
    """Return the names of the labels, parameters and variables that a kernel's code mentions."""
    names = set()
    for instr in kernel.instructions():
        for operand in instr.operands:
            base = operand.base if type(operand) is Addr else operand
            if type(base) is Symbol:
                names.add(base.name)
    return names


def static_variables(module: PtxModule, kernel: Kernel, space: Space) -> list[Variable]:
    """Return the variables of a fixed size that take room in `space` when a kernel runs."""
    outer = [variable for variable in module.variables if variable.space == space]
    if outer:
        used = symbols_used(kernel) - {variable.name for variable in kernel.variables}
        outer = [variable for variable in outer if variable.name in used]
    return [v for v in (*outer, *kernel.variables) if v.space == space and not v.extern]
