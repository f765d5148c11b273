"""Devices: choosing one, and making its buffers, streams and modules."""

import functools
import math
import numbers
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import NDArray

from kaio import ir
from kaio._errors import ArgumentError, DeviceNotFoundError, ValidationError
from kaio._types._dtypes import scalar_type
from kaio._types._layout import as_shape
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    Backend,
    DeviceInfo,
    Image,
    JitOptions,
    MemoryInfo,
)
from kaio.runtime._queue._dispatch import Dispatcher
from kaio.runtime._queue._streams import Stream
from kaio.runtime._queue._untraced import untraced, untraced_methods

if TYPE_CHECKING:
    from kaio.runtime._graph import Graph
    from kaio.runtime._module import Module

_SPELLINGS = 'write 0 or "cuda:0" for a GPU, and "sim" or "sim:sm_80" for the simulator'
_SIMULATED_TARGET = "sm_90a"
_CACHED_IMAGES = 256
#: A name can have these as `str(device)` writes them, so KAIO_DEVICE can choose any simulator.
_OPTION = "(?:checks=False|gpu_code=True)"

_lock = threading.RLock()
_devices: dict[tuple[str, bool, bool], "Device"] = {}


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
class Device:
    """A GPU or the simulator. Every spelling of one device gives the same object.

    With no argument it is the device that KAIO_DEVICE names, else GPU 0, else the simulator.
    `checks=False` drops the simulator's race and uninitialised-read checks. `gpu_code=True`
    has it run exactly the code that a GPU would get, with no checks of indices compiled in.
    """

    #: The default stream.
    stream: Stream
    _name: str
    _checks: bool
    _gpu_code: bool
    _backend: Backend
    _dispatcher: Dispatcher
    #: Loads code that nobody closes. An image that drops out lives on while it is in use.
    _cached_image: Callable[[str], Image]

    @untraced
    def __new__(
        cls,
        which: "int | str | Device | None" = None,
        *,
        checks: bool = True,
        gpu_code: bool = False,
    ) -> "Device":
        if isinstance(which, Device):
            checks, gpu_code = checks and which._checks, gpu_code or which._gpu_code
            which = which._name
        with _lock:
            spelling = _default_name() if which is None else _canonical_name(which)
            name = spelling.partition(" ")[0]
            checks = checks and "checks=False" not in spelling
            gpu_code = gpu_code or "gpu_code=True" in spelling
            is_gpu = name.startswith("cuda")
            key = name, bool(checks) or is_gpu, bool(gpu_code) and not is_gpu
            if key not in _devices:
                device = super().__new__(cls)
                device._open(*key)
                _devices[key] = device
            return _devices[key]

    def _open(self, name: str, checks: bool, gpu_code: bool) -> None:
        kind, _, detail = name.partition(":")
        if kind == "cuda":
            from kaio.runtime._backends._cuda._backend import CudaBackend

            self._backend = gpu = CudaBackend(int(detail))
            self._dispatcher = Dispatcher(gpu, gpu.foreign_graphs)
        else:
            from kaio.runtime._backends._simulator import SimulatorBackend

            self._backend = SimulatorBackend(ir.Target(detail), checks, gpu_code)
            self._dispatcher = Dispatcher(self._backend)
        self._name, self._checks, self._gpu_code = name, checks, gpu_code
        self.stream = Stream(self, DEFAULT_STREAM)

        @functools.lru_cache(_CACHED_IMAGES)
        def cached_image(text: str) -> Image:
            return self._backend.load_ptx(text)

        self._cached_image = cached_image

    def _options(self) -> list[str]:
        return ["checks=False"] * (not self._checks) + ["gpu_code=True"] * self._gpu_code

    def __str__(self) -> str:
        return f"{self._name} ({', '.join(self._options())})" if self._options() else self._name

    def __repr__(self) -> str:
        return f"Device({', '.join([repr(self._name), *self._options()])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Device, checks=self._checks, gpu_code=self._gpu_code), (
            self._name,
        )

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
        return Buffer._allocate(self, as_shape(shape), scalar_type(dtype))

    def alloc_zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Buffer:
        """Return a new buffer of zeros."""
        buffer = self.alloc_empty(shape, dtype)
        if buffer.nbytes:
            zero = functools.partial(self._backend.zero, buffer._address, buffer.nbytes)
            self._dispatcher.submit(zero, None, [buffer._access(writes=True)])
        return buffer

    def alloc_from(self, data: Any, dtype: Any = None) -> Buffer:
        """Return a copy of host data or a device array, converted to `dtype` if that is given."""
        from kaio.runtime._arrays._transfer import alloc_from

        return alloc_from(self, data, dtype)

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


def _canonical_name(which: object) -> str:
    if isinstance(which, numbers.Integral) and not isinstance(which, bool):
        return f"cuda:{which}"
    if isinstance(which, str):
        if match := re.fullmatch(r"cuda|(?:cuda:)?(-?\d{1,9})", which):
            return f"cuda:{int(match[1] or 0)}"
        if match := re.fullmatch(rf"sim(?::(.+?))?( \({_OPTION}(?:, {_OPTION})?\))?", which):
            try:
                return f"sim:{ir.Target(match[1] or _SIMULATED_TARGET)}{match[2] or ''}"
            except ValidationError as error:
                raise DeviceNotFoundError(f"there is no device {which!r}: {error}") from None
    raise DeviceNotFoundError(f"{which!r} does not name a device: {_SPELLINGS}")


def _default_name() -> str:
    chosen = os.environ.get("KAIO_DEVICE", "").strip()
    if not chosen:
        return _first_available()
    try:
        return _canonical_name(chosen)
    except DeviceNotFoundError as error:
        raise DeviceNotFoundError(f"KAIO_DEVICE: {error}") from None


@functools.cache
def _first_available() -> str:
    try:
        return Device(0)._name
    except DeviceNotFoundError as error:
        warnings.warn(
            f"kaio is running on its CPU simulator, because {error}. "
            "Set KAIO_DEVICE=sim to choose the simulator and silence this.",
            RuntimeWarning,
            stacklevel=user_stack_level(),
        )
        return _canonical_name("sim")


def user_stack_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kaio."):
        level, frame = level + 1, frame.f_back
    return level
