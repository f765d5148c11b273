"""A kernel of a loaded module."""

import functools
import inspect
import keyword
import math
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from kaio import ir
from kaio._errors import ArgumentError, InvalidConfigError
from kaio.runtime._backends._backend import Dim3
from kaio.runtime._device import Device
from kaio.runtime._formats._names import source_name
from kaio.runtime._launch._config import Dims, Setup, as_block, as_shared_bytes
from kaio.runtime._launch._executable import Executable
from kaio.runtime._launch._foreign import launch_foreign
from kaio.runtime._launch._general import Compiled, launch_traced
from kaio.runtime._launch._launchable import Launchable, Wrapper
from kaio.runtime._launch._precompiled import bind_precompiled, check_assumptions
from kaio.runtime._launch._written_pointers import Writes, written_pointers

if TYPE_CHECKING:
    from kaio.runtime._module import Module

_WARP = 32


class Occupancy(NamedTuple):
    """How much of a device a kernel can fill with blocks of one size."""

    threads: int
    blocks_per_multiprocessor: int
    #: Blocks that can run at once on the whole device, which limits a cooperative launch.
    resident_blocks: int
    #: Resident warps over the most that a multiprocessor holds.
    fraction: float


class Function(Launchable):
    """A kernel of a module. One that was traced from Python takes that function's arguments."""

    def __init__(self, module: "Module", kernel: ir.Kernel, executable: Executable) -> None:
        self._module = module
        self._kernel = kernel
        self._executable = executable
        traced = executable.signature
        signature = traced.python if traced else _python_signature(kernel)
        name = kernel.name if traced else source_name(kernel.name)
        super().__init__(name, signature, kernel.required_block)

    def __repr__(self) -> str:
        return f"<Function {self.__name__} on {self._module.device}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Function belongs to its process: load it again in the other one")

    @property
    def max_threads(self) -> int:
        """The largest block that its registers and its launch bounds allow."""
        declared = self._kernel.required_block or self._kernel.max_block or (1 << 31,)
        return min(self._executable.entry.max_threads, math.prod(declared))

    @property
    def shared_mem(self) -> int:
        """The bytes of shared memory that a block takes, before a launch's `shared_bytes`."""
        return self._executable.entry.static_shared + self._executable.reserved_shared

    @property
    def registers(self) -> int:
        """Registers per thread. The simulator assigns none, and says 0."""
        return self._executable.entry.registers

    def set_max_dynamic_shared(self, nbytes: int) -> None:
        """Opt into this much dynamic shared memory now. A launch does that by itself too."""
        self._executable.entry.allow_shared(self._dynamic_shared(nbytes))

    def _dynamic_shared(self, nbytes: int) -> int:
        self._module._check_open()
        total = as_shared_bytes(nbytes) + self._executable.reserved_shared
        self._executable.check_shared(total)
        return total

    def occupancy(self, block: Dims | None = None, shared_bytes: int = 0) -> Occupancy:
        """Return the occupancy of a block, or else of the largest one that fills the most."""
        shared, info = self._dynamic_shared(shared_bytes), self._module.device.info()

        def of(threads: int) -> Occupancy:
            self._executable.check_threads(threads)
            blocks = self._executable.entry.blocks_per_multiprocessor(threads, shared)
            resident = blocks * (threads + -threads % _WARP)
            fraction = resident / info.threads_per_multiprocessor
            return Occupancy(threads, blocks, blocks * info.multiprocessors, fraction)

        if block is not None or self._block is not None:
            return of(math.prod(as_block(self._block if block is None else block)))
        sizes = range(_WARP, self.max_threads + 1, _WARP) or [self.max_threads]
        return max(map(of, reversed(sizes)), key=lambda occupancy: occupancy.fraction)

    @functools.cached_property
    def _writes(self) -> Writes:
        parsed = self._module._parsed
        for kernel in parsed.kernels if parsed else ():
            if kernel.name == self._kernel.name:
                return written_pointers(kernel)
        return Writes(frozenset(), frozenset(param.name for param in self._kernel.params))

    def _launch(self, setup: Setup, grid: Dim3, values: tuple[Any, ...]) -> Wrapper | None:
        module, executable, signature = self._module, self._executable, self._executable.signature
        module._check_open()
        if setup.device not in (None, module.device):
            raise InvalidConfigError(
                f"{self.__name__} is loaded on {module.device}, and can't run on {setup.device}"
            )
        setup = setup._replace(device=module.device)
        if signature is None:
            params = self._kernel.passed_params()
            given = [*zip(self.__signature__.parameters, params, values, strict=True)]
            return launch_foreign(
                executable, given, setup, grid, module._is_open, lambda: self._writes
            )
        arguments = bind_precompiled(signature, values)

        def only_version(device: Device, distinct: bool) -> Compiled:
            check_assumptions(self.__name__, signature, arguments, distinct)
            return Compiled(executable, signature, module._is_open)

        return launch_traced(arguments, setup, grid, only_version)


def _python_signature(kernel: ir.Kernel) -> inspect.Signature:
    names = [param.name for param in kernel.passed_params()]
    is_mangled = source_name(kernel.name) != kernel.name
    if is_mangled or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names):
        names = [f"param_{index}" for index in range(len(names))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])
