"""Devices: choosing one, and making its buffers, streams and modules."""

import math
import numbers
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import NDArray

from kaio import ir
from kaio._errors import ArgumentError, DeviceNotFoundError
from kaio._types._dtypes import scalar_type
from kaio._types._layout import as_shape
from kaio.runtime._arrays import _transfer
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    DeviceInfo,
    JitOptions,
    MemoryInfo,
)
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._streams import Stream
from kaio.runtime._queue._untraced import untraced_methods

if TYPE_CHECKING:
    from kaio.runtime._graph import Graph
    from kaio.runtime._module import Module

Paths = Iterable[str | os.PathLike[str]]


class Jit(TypedDict, total=False):
    """How code is compiled as it is loaded. Machine code has been already."""

    #: 0 to 4, which is the default.
    opt_level: int | None
    #: Per thread.
    max_registers: int | None
    #: Keep source lines for profilers and fault messages. The default is to.
    line_info: bool
    #: Compile as for this target, which the device must be able to run.
    target: str | None


@untraced_methods
class Device(DeviceState):
    """A GPU or the simulator. Every spelling of one device gives the same object.

    With no argument it is the device that KAIO_DEVICE names, else GPU 0, else the simulator.
    `checks=False` drops the simulator's race and uninitialised-read checks. `gpu_code=True`
    has it run exactly the code that a GPU would get, with no checks of indices compiled in.
    """

    #: The default stream.
    stream: Stream

    def _open(self, name: str, checks: bool, gpu_code: bool) -> None:
        super()._open(name, checks, gpu_code)
        self.stream = Stream(self, DEFAULT_STREAM)

    @staticmethod
    def count() -> int:
        """Return the number of GPUs, which is 0 where there is no driver."""
        from kaio.runtime._backends._cuda._context import start_driver

        try:
            return start_driver(0)[1]
        except DeviceNotFoundError:
            return 0

    def info(self) -> DeviceInfo:
        """Return the device's name, target, memory and limits."""
        return self._backend.info

    def synchronize(self) -> None:
        """Wait for all work on the device, and raise the error if a kernel has failed."""
        self._dispatcher.synchronize()

    def create_stream(self, priority: int = 0) -> Stream:
        """Return a new stream. One of a higher priority has its blocks started first."""
        if not isinstance(priority, numbers.Integral) or not 0 <= priority < 2**31:
            raise ArgumentError(f"priority must be an int, 0 or more, not {priority!r}")
        return Stream(self, self._dispatcher.create_stream(int(priority)))

    def capture(self) -> "Graph":
        """Return a graph, into which its `with` block captures kaio's work on this device."""
        from kaio.runtime._graph import Graph

        return Graph(self)

    def memory(self) -> MemoryInfo:
        """Return how much memory kaio uses and reserves, and how much is free."""
        return self._backend.memory()

    def trim_memory(self) -> None:
        """Wait for the device, and give back the memory that is kept for later buffers."""
        self._dispatcher.trim()

    def alloc_empty(self, shape: int | tuple[int, ...], dtype: Any) -> Buffer:
        """Return a new buffer whose contents are unspecified."""
        return Buffer(ArrayDescriptor.allocate(self, as_shape(shape), scalar_type(dtype)))

    def alloc_zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Buffer:
        """Return a new buffer of zeros."""
        buffer = self.alloc_empty(shape, dtype)
        _transfer.zero(buffer._array)
        return buffer

    def alloc_from(self, data: Any, dtype: Any = None) -> Buffer:
        """Return a copy of host data or a device array, converted to `dtype` if that is given."""
        return Buffer(_transfer.alloc_from(self, data, dtype))

    def alloc_pinned(self, shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Return a NumPy array in pinned memory, which is quicker to copy and need not be awaited.

        Its contents are unspecified.
        """
        sizes, element = as_shape(shape), scalar_type(dtype)
        nbytes = math.prod(sizes) * element.itemsize
        data = self._backend.allocate_pinned(nbytes or element.itemsize)
        return data[:nbytes].view(element.dtype).reshape(sizes)

    def load_module(self, module: ir.PtxModule, **jit: Unpack[Jit]) -> "Module":
        """Validate, emit and load a module of the IR."""
        from kaio.runtime._loading import load_module

        return load_module(self, module, self._jit_options(jit))

    def load_ptx(self, text: str | bytes, **jit: Unpack[Jit]) -> "Module":
        """Load PTX text, or raise PtxLoadError with the line at fault."""
        from kaio.runtime._loading import load_ptx

        return load_ptx(self, text, self._jit_options(jit))

    def load_cubin(self, data: bytes, **jit: Unpack[Jit]) -> "Module":
        """Load machine code for this GPU."""
        from kaio.runtime._loading import load_binary

        return load_binary(self, data, "cubin", self._jit_options(jit))

    def load_fatbin(self, data: bytes, **jit: Unpack[Jit]) -> "Module":
        """Load whichever code in a fatbin suits this GPU best."""
        from kaio.runtime._loading import load_binary

        return load_binary(self, data, "fatbin", self._jit_options(jit))

    def load_cuda(
        self,
        source: str | bytes,
        *,
        include_dirs: Paths = (),
        instantiate: Iterable[str] = (),
        flags: Iterable[str] = (),
        **jit: Unpack[Jit],
    ) -> "Module":
        """Compile CUDA C++ with NVRTC, and load it.

        `instantiate` names instances of templates, such as "scale<float>". `flags` go to NVRTC.
        """
        from kaio.runtime._loading import load_cuda

        return load_cuda(self, source, self._jit_options(jit), include_dirs, instantiate, flags)

    def load_file(
        self,
        path: str | os.PathLike[str],
        *,
        include_dirs: Paths = (),
        instantiate: Iterable[str] = (),
        flags: Iterable[str] = (),
        **jit: Unpack[Jit],
    ) -> "Module":
        """Load a file of PTX, CUDA source, a cubin or a fatbin, which its contents tell apart."""
        from kaio.runtime._loading import load_file

        for_cuda = {"include_dirs": include_dirs, "instantiate": instantiate, "flags": flags}
        return load_file(self, path, self._jit_options(jit), **for_cuda)

    def _jit_options(self, given: Jit) -> JitOptions:
        from kaio.runtime._loading import jit_options

        defaults = JitOptions()._asdict()
        if unknown := given.keys() - defaults.keys():
            raise ArgumentError(f"{min(unknown)!r} is not a JIT option: use {', '.join(defaults)}")
        return jit_options(self, **{**defaults, **given})


DeviceState.public_class = Device
