"""A kernel of a loaded module."""

import functools
import inspect
import keyword
import math
from typing import Any, NamedTuple, NoReturn, Protocol

from kaio import ir
from kaio._errors import ArgumentError, InvalidConfigError
from kaio._types._signature import Overlap
from kaio.ir._queries import WAIT_FOR_DEPENDENCIES, Index
from kaio.ir._targets import WARP_SIZE
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._formats._names import source_name
from kaio.runtime._launch._config import Dims, Setup, as_block, as_shared_bytes
from kaio.runtime._launch._executable import Executable, Wrapper
from kaio.runtime._launch._foreign import ForeignBinding
from kaio.runtime._launch._general import launch
from kaio.runtime._launch._launchable import Launchable
from kaio.runtime._launch._precompiled import bind_precompiled, check_assumptions
from kaio.runtime._launch._traced import Compiled, TracedBinding
from kaio.runtime._launch._written_pointers import Writes, written_pointers
from kaio.runtime._queue._device_state import DeviceState


class Occupancy(NamedTuple):
    """How well blocks of one size fill a device, as `Function.occupancy` returns it.

    Attributes:
        threads: The threads in a block.
        blocks_per_multiprocessor: How many such blocks a multiprocessor holds at once.
        resident_blocks: How many the whole device holds, which is the limit for a cooperative
            launch.
        fraction: The resident warps divided by the most that a multiprocessor can hold.
    """

    threads: int
    blocks_per_multiprocessor: int
    resident_blocks: int
    fraction: float


class LoadedCode(Protocol):
    """What a function needs of its module."""

    #: CUDA source that was loaded as text, kept so that a profile can show its lines.
    _cuda_text: str | None

    @property
    def _parsed(self) -> ir.PtxModule | None: ...

    def _is_open(self) -> bool: ...

    def _check_open(self) -> None: ...


class Function(Launchable):
    """A kernel of a loaded module, as `Module.function` returns it.

    Launch it with `function[grid, block](...)` or `function.configure(...)(...)`. One that came
    from `Kernel.ir` takes the Python function's arguments. Any other takes one argument for each
    PTX parameter: an array or None for a pointer, a number, or a struct.
    """

    def __init__(self, module: LoadedCode, kernel: ir.Kernel, executable: Executable) -> None:
        self._module = module
        self._device = executable.device
        self._kernel = kernel
        self._executable = executable
        traced = executable.signature
        signature = traced.python if traced else _python_signature(kernel)
        name = kernel.name if traced else source_name(kernel.name)
        super().__init__(name, signature, kernel.required_block)

    def __repr__(self) -> str:
        return f"<Function {self.__name__} on {self._device}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Function belongs to its process: load it again in the other one")

    @property
    def max_threads(self) -> int:
        """The most threads in a block, given the kernel's registers and its launch bounds."""
        declared = self._kernel.required_block or self._kernel.max_block or (1 << 31,)
        return min(self._executable.entry.max_threads, math.prod(declared))

    @property
    def shared_mem(self) -> int:
        """The bytes of shared memory that a block needs, not counting a launch's `shared_bytes`."""
        return self._executable.entry.static_shared + self._executable.reserved_shared

    @property
    def registers(self) -> int:
        """The registers of each thread, or 0 on the simulator."""
        return self._executable.entry.registers

    def set_max_dynamic_shared(self, nbytes: int) -> None:
        """Opt into more than 48 KiB of shared memory now. A launch also does this when needed.

        Args:
            nbytes: The dynamic shared memory of each block.

        Raises:
            InvalidConfigError: `nbytes` is negative, or more than the device allows.
            PtxLoadError: The module is closed.
        """
        self._executable.entry.allow_shared(self._dynamic_shared(nbytes))

    def _dynamic_shared(self, nbytes: int) -> int:
        self._module._check_open()
        total = as_shared_bytes(nbytes) + self._executable.reserved_shared
        self._executable.check_shared(total)
        return total

    def occupancy(self, block: Dims | None = None, shared_bytes: int = 0) -> Occupancy:
        """Compute how well this kernel's blocks fill the device.

        Args:
            block: The block's shape. By default the one that the kernel declares, or else the
                largest of the sizes with the highest occupancy.
            shared_bytes: The dynamic shared memory of each block.

        Returns:
            The block's size, and its occupancy.

        Raises:
            InvalidConfigError: The block or the shared memory is more than the device allows.
            PtxLoadError: The module is closed.
        """
        shared, info = self._dynamic_shared(shared_bytes), self._device._backend.info

        def of(threads: int) -> Occupancy:
            self._executable.check_threads(threads)
            blocks = self._executable.entry.blocks_per_multiprocessor(threads, shared)
            resident = blocks * (threads + -threads % WARP_SIZE)
            fraction = resident / info.threads_per_multiprocessor
            return Occupancy(threads, blocks, blocks * info.multiprocessors, fraction)

        if block is not None or self._block is not None:
            return of(math.prod(as_block(self._block if block is None else block)))
        sizes = range(WARP_SIZE, self.max_threads + 1, WARP_SIZE) or [self.max_threads]
        return max(map(of, reversed(sizes)), key=lambda occupancy: occupancy.fraction)

    @functools.cached_property
    def _writes(self) -> Writes:
        parsed = self._module._parsed
        for kernel in parsed.kernels if parsed else ():
            if kernel.name == self._kernel.name:
                return written_pointers(kernel)
        return Writes(frozenset(), frozenset(param.name for param in self._kernel.params))

    @functools.cached_property
    def _waits_for_dependencies(self) -> bool:
        parsed = self._module._parsed
        return parsed is not None and any(
            instr.form.mnemonic == WAIT_FOR_DEPENDENCIES
            for kernel in parsed.kernels
            if kernel.name == self._kernel.name
            for routine in Index(parsed).reachable(kernel)
            for instr in routine.instructions()
        )

    def _launch(self, setup: Setup, grid: Dim3, values: tuple[Any, ...]) -> Wrapper | None:
        module, executable, signature = self._module, self._executable, self._executable.signature
        module._check_open()
        if setup.device not in (None, self._device):
            raise InvalidConfigError(
                f"{self.__name__} is loaded on {self._device}, and can't run on {setup.device}"
            )
        may_overlap = setup.dependent and self._device._backend.has_dependent_launch
        if may_overlap and not self._waits_for_dependencies:
            raise InvalidConfigError(
                f"a dependent launch must wait for the kernel before it, and kaio finds no "
                f"griddepcontrol.wait in {self.__name__}: load PTX or CUDA source that has one, "
                "as from cudaGridDependencySynchronize(), or leave out dependent=True"
            )
        setup = setup._replace(device=self._device)
        if signature is None:
            params = self._kernel.passed_params()
            given = [*zip(self.__signature__.parameters, params, values, strict=True)]
            foreign = ForeignBinding(executable, given, module._is_open, lambda: self._writes)
            return launch(foreign, setup, grid)
        arguments = bind_precompiled(signature, values)

        def only_version(device: DeviceState, overlap: Overlap) -> Compiled:
            check_assumptions(
                self.__name__,
                signature,
                arguments,
                grid[0] * setup.block[0],
                overlap is Overlap.NONE,
            )
            return Compiled(executable, signature, module._is_open)

        return launch(TracedBinding(arguments, only_version), setup, grid)


def _python_signature(kernel: ir.Kernel) -> inspect.Signature:
    names = [param.name for param in kernel.passed_params()]
    is_mangled = source_name(kernel.name) != kernel.name
    if is_mangled or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names):
        names = [f"param_{index}" for index in range(len(names))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])
