"""Devices: choosing one, and making its buffers, streams and modules."""

import math
import numbers
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import DTypeLike, NDArray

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
    """The compiler options that every `load_` method takes. They don't affect machine code.

    Attributes:
        opt_level: The optimisation level, from 0 to 4. The default is 4.
        max_registers: The most registers for a thread, from 16 to 255.
        line_info: Keep source lines for profilers and fault messages. The default is True.
        target: Compile as for this earlier architecture, which the device must be able to run.
    """

    opt_level: int | None
    max_registers: int | None
    line_info: bool
    target: str | None


@untraced_methods
class Device(DeviceState):
    """A GPU, or the CPU simulator. Every way to name one device gives the same object.

    The `load_` methods all take these compiler options, which don't affect machine code:
    `opt_level` (0 to 4, by default 4), `max_registers` (for a thread), `line_info` (whether to keep
    source lines, by default True) and `target` (an earlier architecture to compile for).

    Args:
        which (int | str | Device | None): A GPU, as in `0` or `"cuda:0"`, or the simulator, as in
            `"sim"` or `"sim:sm_80"`. By default the device that KAIO_DEVICE names, else GPU 0, else
            the simulator, with a warning.
        checks: If False, the simulator does not look for races and uninitialised reads. A GPU
            ignores this.
        gpu_code: If True, the simulator runs exactly the code that a GPU would get, with no index
            checks compiled in. A GPU ignores this.

    Attributes:
        stream: The default stream.

    Raises:
        DeviceNotFoundError: There is no such device, or no driver for it.
        CudaError: The process was forked after it had used CUDA.
    """

    stream: Stream

    if TYPE_CHECKING:
        # `DeviceState.__new__` takes these. They are repeated here for the API reference.
        def __init__(
            self,
            which: int | str | DeviceState | None = None,
            *,
            checks: bool = True,
            gpu_code: bool = False,
        ) -> None: ...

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
        """Return the device's name, architecture and limits."""
        return self._backend.info

    def synchronize(self) -> None:
        """Wait for the work on all of the device's streams.

        Raises:
            KernelError: An earlier kernel failed one of its checks.
            CudaError: An earlier kernel faulted in another way.
            InvalidConfigError: A graph is being captured.
        """
        self._dispatcher.synchronize()

    def create_stream(self, priority: int = 0) -> Stream:
        """Create a stream, whose work may overlap that of other streams.

        Args:
            priority: 0 or more. A stream of a higher priority has its blocks started first.

        Returns:
            The stream, which is destroyed when it is dropped.

        Raises:
            ArgumentError: `priority` is not an int, or is negative.
        """
        if not isinstance(priority, numbers.Integral) or not 0 <= priority < 2**31:
            raise ArgumentError(f"priority must be an int, 0 or more, not {priority!r}")
        return Stream(self, self._dispatcher.create_stream(int(priority)))

    def capture(self) -> "Graph":
        """Begin a CUDA graph, as in `with device.capture() as graph:`.

        Returns:
            A graph. Within its `with` block, this thread's kaio launches and copies on this device
            are recorded and not run.
        """
        from kaio.runtime._graph import Graph

        return Graph(self)

    def memory(self) -> MemoryInfo:
        """Return how much memory kaio uses and reserves, and how much is free."""
        return self._backend.memory()

    def trim_memory(self) -> None:
        """Wait for the device, and release the memory that kaio's pool keeps for later Buffers.

        Raises:
            InvalidConfigError: A graph is being captured.
        """
        self._dispatcher.trim()

    def alloc_empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Allocate a Buffer without initialising it.

        Args:
            shape: The size of each axis, or one size.
            dtype: The element type, as kaio or NumPy names it.

        Returns:
            A contiguous Buffer.

        Raises:
            ArgumentError: The shape is malformed, or kaio does not support the dtype.
            OutOfMemoryError: The device has no room.
        """
        return Buffer(ArrayDescriptor.allocate(self, as_shape(shape), scalar_type(dtype)))

    def alloc_zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """Allocate a Buffer of zeros.

        Args:
            shape: The size of each axis, or one size.
            dtype: The element type, as kaio or NumPy names it.

        Returns:
            A contiguous Buffer.

        Raises:
            ArgumentError: The shape is malformed, or kaio does not support the dtype.
            OutOfMemoryError: The device has no room.
        """
        buffer = self.alloc_empty(shape, dtype)
        _transfer.zero(buffer._array)
        return buffer

    def alloc_from(self, data: object, dtype: DTypeLike | None = None) -> Buffer:
        """Allocate a Buffer, and copy data into it.

        Args:
            data: Anything that NumPy can make an array of, or a device array of any library.
            dtype: A type to convert to. By default that of the data.

        Returns:
            A contiguous Buffer of the data's shape.

        Raises:
            ArgumentError: kaio does not support the data's type, or a value doesn't fit in `dtype`.
            OutOfMemoryError: The device has no room.
        """
        return Buffer(_transfer.alloc_from(self, data, dtype))

    def alloc_pinned(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate pinned host memory, for copies that are faster and can be asynchronous.

        Args:
            shape: The size of each axis, or one size.
            dtype: The element type, as kaio or NumPy names it.

        Returns:
            An uninitialised NumPy array. The memory is freed with its last view.

        Raises:
            ArgumentError: The shape is malformed, or kaio does not support the dtype.
            OutOfMemoryError: The host can't pin that much.
        """
        sizes, element = as_shape(shape), scalar_type(dtype)
        nbytes = math.prod(sizes) * element.itemsize
        data = self._backend.allocate_pinned(nbytes or element.itemsize)
        return data[:nbytes].view(element.dtype).reshape(sizes)

    def load_module(self, module: ir.PtxModule, **jit: Unpack[Jit]) -> "Module":
        """Validate a module of kaio's IR, and load it.

        Args:
            module: The module, such as one from `Kernel.ir`.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            ValidationError: The module is not valid PTX.
            PtxLoadError: The device can't run it.
            ArgumentError: `module` is not a `PtxModule`, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_module

        return load_module(self, module, jit_options(self, jit))

    def load_ptx(self, text: str | bytes, **jit: Unpack[Jit]) -> "Module":
        """Load PTX.

        Args:
            text: The PTX. Bytes may be in UTF-8, UTF-16 or UTF-32.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            PtxLoadError: The PTX is invalid, or the device can't run it. The message gives the
                line.
            ArgumentError: `text` is of another type, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_ptx

        return load_ptx(self, text, jit_options(self, jit))

    def load_cubin(self, data: bytes, **jit: Unpack[Jit]) -> "Module":
        """Load a cubin, which is machine code for one GPU architecture.

        Args:
            data: The file's contents.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            PtxLoadError: The cubin is damaged or for another GPU, the driver is older than CUDA
                12.4, or this is the simulator.
            ArgumentError: `data` is not bytes, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_binary

        return load_binary(self, data, "cubin", jit_options(self, jit))

    def load_fatbin(self, data: bytes, **jit: Unpack[Jit]) -> "Module":
        """Load the code in a fatbin that suits this GPU best.

        Args:
            data: The file's contents.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            PtxLoadError: The fatbin is damaged or has no code for this GPU, the driver is older
                than CUDA 12.4, or this is the simulator.
            ArgumentError: `data` is not bytes, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_binary

        return load_binary(self, data, "fatbin", jit_options(self, jit))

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

        Args:
            source: The source text.
            include_dirs: More folders to search for `#include` files.
            instantiate: The instances of templates to compile, such as `"scale<float>"`.
            flags: More options for NVRTC.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            CompileError: The source doesn't compile, or NVRTC is not installed.
            PtxLoadError: The source is empty or not text, or the device can't run the result.
            ArgumentError: An argument is of another type, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_cuda

        return load_cuda(self, source, jit_options(self, jit), include_dirs, instantiate, flags)

    def load_file(
        self,
        path: str | os.PathLike[str],
        *,
        include_dirs: Paths = (),
        instantiate: Iterable[str] = (),
        flags: Iterable[str] = (),
        **jit: Unpack[Jit],
    ) -> "Module":
        """Load a file of PTX, CUDA C++, a cubin or a fatbin. Its contents decide which it is.

        Args:
            path: The file. For CUDA C++, its folder is searched for `#include` files.
            include_dirs: As for `load_cuda`.
            instantiate: As for `load_cuda`.
            flags: As for `load_cuda`.
            **jit: The compiler options listed under `Device`.

        Returns:
            The loaded module.

        Raises:
            PtxLoadError: The file can't be read, is in none of those formats, or can't be loaded.
            CompileError: It is CUDA C++ that doesn't compile, or NVRTC is not installed.
            ArgumentError: An argument is of another type, or an option is invalid.
        """
        from kaio.runtime._loading import jit_options, load_file

        for_cuda = {"include_dirs": include_dirs, "instantiate": instantiate, "flags": flags}
        return load_file(self, path, jit_options(self, jit), **for_cuda)


DeviceState._public_class = Device
