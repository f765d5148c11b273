"""Where a kernel's variables and parameters are."""

from collections.abc import Mapping
from typing import NamedTuple

from kaio.ir import Kernel, PtxModule, Special, Type, Variable
from kaio.ir._nodes import place
from kaio.ir._queries import static_variables
from kaio.ir._targets import RESERVED_SHARED
from kaio.sim._memory import WIDEST_ACCESS, WINDOWS


class Place(NamedTuple):
    space: str
    #: The address in that state space.
    address: int


class Layout:
    """The addresses of all the symbols that one kernel can name.

    `symbols` are the module's, to which it adds the kernel's own. `constants` is the generic
    address of const memory.
    """

    def __init__(
        self,
        module: PtxModule,
        kernel: Kernel,
        symbols: Mapping[str, Place],
        constants: int,
        registers: int | None = None,
    ) -> None:
        #: A GPU reserves the start of shared memory for CUDA's libraries. The simulator does so
        #: only for a kernel that asks where that is.
        self.reserved_bytes = RESERVED_SHARED * _uses_reserved_memory(kernel)
        reserved = Variable("the reserved shared memory", "shared", Type.b8, self.reserved_bytes)
        own = static_variables(module, kernel, "shared")
        shared, self.static_shared_bytes = place([reserved, *own] if reserved.count else own)
        local, self.local_bytes = place(static_variables(module, kernel, "local"))
        params, self.param_bytes = place(kernel.params)
        dynamic = [variable for variable in module.variables if variable.extern]
        align = max([WIDEST_ACCESS, *(variable.align or 1 for variable in dynamic)])
        self.dynamic_shared_start = self.static_shared_bytes + -self.static_shared_bytes % align
        shared = {variable.name: self.dynamic_shared_start for variable in dynamic} | shared

        self.symbols = dict(symbols)
        for space, offsets in (("shared", shared), ("local", local), ("param", params)):
            self.symbols |= {name: Place(space, offset) for name, offset in offsets.items()}
        #: The generic address at which each state space starts.
        self.windows = {**WINDOWS, "global": 0, "const": constants}
        #: Each thread's registers at entry, if `setmaxnreg` can change them.
        self.registers = registers

    def shared_bytes(self, dynamic: int) -> int:
        return self.dynamic_shared_start + dynamic if dynamic else self.static_shared_bytes


def _uses_reserved_memory(kernel: Kernel) -> bool:
    return any(
        type(operand) is Special and operand.name.startswith("%reserved_smem_offset")
        for instr in kernel.instructions()
        for operand in instr.operands
    )
