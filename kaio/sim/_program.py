"""A module loaded on a simulated device."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from kaio._errors import ArgumentError, PtxLoadError
from kaio.ir import PtxModule, Special, Target, Vec
from kaio.ir._nodes import Routine, place
from kaio.ir._operands import specials
from kaio.ir._queries import Index, routines
from kaio.sim._access._counters import Counters
from kaio.sim._checks._overlap import Footprint, Overlap
from kaio.sim._lowering._linker import is_lowered, link
from kaio.sim._lowering._old_targets import with_old_semantics
from kaio.sim._lowering._symbols import function_addresses, initial_bytes
from kaio.sim._lowering._system import require_system_calls
from kaio.sim._memory import Memory, Storage
from kaio.sim._scheduling._decode import DecodedKernel
from kaio.sim._scheduling._grid import run_grid
from kaio.sim._semantics import handler_for
from kaio.sim._state._layout import Layout, Place
from kaio.sim._state._names import KnownArray, Names
from kaio.sim._state._reports import location
from kaio.sim._state._special import is_simulated
from kaio.sim._state._wave import Launch, Shape
from kaio.sim._sync._register_pool import registers_at_entry

_WORKSPACE_BYTES = 16


class Program:
    """The kernels of a validated module, and its global and const variables."""

    def __init__(
        self, module: PtxModule, memory: Memory, checks: bool = True, target: Target | None = None
    ) -> None:
        """`target` is the simulated GPU's, which may be later than the module's."""
        self._target = target or module.target
        self._index = Index(module)
        require_system_calls(self._index)
        for routine in routines(module):
            _require_handlers(routine)
        self.module = module
        self.memory = memory
        self.checks = checks
        self._kernels = {kernel.name: kernel for kernel in module.kernels}
        self._decoded: dict[str, DecodedKernel] = {}
        self._allocations: list[int] = []
        self._places = function_addresses(self._index)
        self._extents: dict[str, tuple[int, int]] = {}
        self._constants = 0
        self._workspace = 0
        self._launches = 0
        self._closed = False
        try:
            self._create_variables()
        except BaseException:
            self.close()
            raise

    def _create_variables(self) -> None:
        # Const addresses may have 32 bits, so they are offsets into a single allocation.
        offsets, nbytes = place([v for v in self.module.variables if v.space == "const"])
        if offsets:
            self._constants = self._allocate_zeros(nbytes)
        for variable in self.module.variables:
            if variable.space == "const":
                address = self._constants + offsets[variable.name]
                self._places[variable.name] = Place("const", offsets[variable.name])
            elif variable.space == "global":
                address = self._allocate_zeros(variable.nbytes)
                self._places[variable.name] = Place("global", address)
            else:
                continue
            self._extents[variable.name] = address, variable.nbytes
            initial = initial_bytes(variable, self._places, self._constants)
            self.memory.write(address, np.frombuffer(initial, np.uint8))

    def _allocate_zeros(self, nbytes: int) -> int:
        address = self.memory.allocate(nbytes)
        self._allocations.append(address)
        self.memory.bytes_at(address, nbytes).fill(0)
        return address

    def symbol(self, name: str) -> tuple[int, int]:
        """Return the address and size of a global or const variable, or raise KeyError."""
        return self._extents[name]

    def launch(
        self,
        name: str,
        grid: Shape,
        block: Shape,
        shared_bytes: int,
        params: bytes,
        cooperative: bool = False,
        cluster: Shape | None = None,
        arrays: Sequence[KnownArray] | None = None,
        checks: bool = True,
        counters: Counters | None = None,
        earlier: Sequence[Footprint] = (),
    ) -> list[Footprint]:
        """Run a kernel to its end, and return the launches that a dependent one could overlap.

        `shared_bytes` is the size of the dynamic shared memory. `arrays` describes the arrays of a
        kernel that was traced from Python, and is None for PTX from another compiler. `earlier`
        has the launches that this one could overlap.
        """
        kernel = self._decode(name)
        expected = kernel.layout.param_bytes
        if len(params) < expected:
            raise ArgumentError(f"{name} takes {expected} bytes of parameters, not {len(params)}")
        storage = Storage(expected)
        storage.bytes_at(0, expected)[:] = np.frombuffer(params, np.uint8, expected)
        self._launches += 1
        launch = Launch(
            name,
            kernel.layout,
            self.memory,
            grid,
            block,
            shared_bytes,
            storage,
            self._launches,
            Names(kernel.layout, storage, arrays),
            self.checks and checks,
            cluster or (1, 1, 1),
            explicit_cluster=cluster is not None,
            target=self._target,
        )
        if cooperative:
            self._workspace = self._workspace or self._allocate_zeros(_WORKSPACE_BYTES)
            self.memory.fill(self._workspace, _WORKSPACE_BYTES, 0)
            launch.workspace = self._workspace
        overlap = Overlap(launch, earlier) if self.checks else None
        with np.errstate(all="ignore"):
            run_grid(kernel, launch, cooperative, counters, overlap)
        return overlap.finish() if overlap else []

    def _decode(self, name: str) -> DecodedKernel:
        if self._closed:
            raise PtxLoadError(f"can't launch {name}: its module is closed")
        if name not in self._decoded:
            if name not in self._kernels:
                known = ", ".join(self._kernels) or "none"
                raise PtxLoadError(f"the module has no kernel {name!r}; its kernels are: {known}")
            kernel, has_calls = link(self._index, self._kernels[name], self._places)
            registers = registers_at_entry(kernel, self._target)
            layout = Layout(self.module, kernel, self._places, self._constants, registers)
            kernel = with_old_semantics(kernel, self.module)
            self._decoded[name] = DecodedKernel(kernel, layout, has_calls)
        return self._decoded[name]

    def close(self) -> None:
        """Free the module's variables. Closing again does nothing."""
        self._closed = True
        self._extents.clear()
        while self._allocations:
            self.memory.free(self._allocations.pop())


def _require_handlers(routine: Routine) -> None:
    """Refuse at load time any instruction or special register that the simulator lacks."""
    for instr in routine.instructions():
        missing = None if handler_for(instr.form) or is_lowered(instr.form) else instr.form.mnemonic
        for operand in instr.operands:
            if type(operand) is Special or type(operand) is Vec:
                missing = next(filterfalse(is_simulated, specials(operand)), missing)
        if missing:
            raise PtxLoadError(f"{location(instr)}: the simulator does not support {missing}")
