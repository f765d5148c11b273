"""The one interface that the driver and the simulator both implement.

Addresses and streams are plain integers. Every method may be called from any thread.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kaio._errors import KernelError
from kaio.ir import Target

Dim3 = tuple[int, int, int]
Bytes = NDArray[np.uint8]

#: Queues a launch, given its grid, its stream and its packed parameters.
Start = Callable[[Dim3, int, bytes], None]

#: CUDA's legacy default stream, which is also torch's default.
DEFAULT_STREAM = 0


class DeviceInfo(NamedTuple):
    """What a device is, and its limits. Sizes are in bytes."""

    name: str
    compute_capability: tuple[int, int]
    total_memory: int
    target: Target
    multiprocessors: int
    #: Shared memory per block, static and dynamic together.
    max_shared: int
    max_threads: int = Target.max_threads
    max_block: Dim3 = Target.max_block
    max_grid: Dim3 = Target.max_grid


#: Memory for one launch; C pointers to its `config` and its `pointers`; the latter as an integer.
Record = tuple[memoryview, Any, Any, int]


class Direct(NamedTuple):
    """The parts of a `Start`, for generated code that can't spare the time of a call.

    Take a record from `spare`. Pack into it, by the format `header`, `make_head(grid)` and
    the stream, and after them the parameters. Call `launch(config, function, pointers, None)`
    and put the record back. If that is not 0, nothing was launched and `Start` must take over.
    """

    header: str
    make_head: Callable[[Dim3], bytes]
    spare: list[Record]
    launch: Callable[..., int]
    function: Any


class Entry(Protocol):
    """A kernel in a loaded image. It keeps the image loaded."""

    #: The largest block that its registers leave room for.
    max_threads: int
    #: Registers per thread, or 0 where none are assigned.
    registers: int
    static_shared: int

    def prepare(self, block: Dim3, shared_bytes: int, cooperative: bool) -> Start:
        """Do once all that does not change between launches of this shape."""

    def direct(self, block: Dim3, shared_bytes: int) -> Direct | None:
        """Return the parts of a prepared launch that is not cooperative, if it has any."""

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many blocks of a prepared shape the device can run at the same time."""


class Image(Protocol):
    """Loaded code. It is unloaded when it is collected, if not before."""

    def entry(self, name: str, offsets: tuple[int, ...], nbytes: int) -> Entry:
        """Return a kernel whose parameters lie at these offsets, in `nbytes` bytes."""

    def unload(self) -> None: ...


class Backend(Protocol):
    info: DeviceInfo
    #: A launch has finished when it returns, and a trap leaves the device usable.
    synchronous: bool
    #: Asked in turn when a fault has cost the context. The first error that one gives is raised.
    fault_reporters: list[Callable[[], KernelError | None]]

    def allocate(self, nbytes: int) -> int: ...

    def free(self, address: int) -> None:
        """Free memory once the work queued on it is done. Never raises, so finalisers can."""

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        """Return memory that both sides can access, even after a fault. It is never freed."""

    def zero(self, address: int, nbytes: int, stream: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None: ...

    def write(self, address: int, data: Bytes, stream: int) -> None:
        """Copy to the device after the stream's work, and wait for that."""

    def read(self, address: int, data: Bytes, stream: int) -> None:
        """Copy from the device after the stream's work, and wait for that."""

    def load_ptx(self, text: str) -> Image: ...

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for a stream, or for all of them."""

    def order(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for what is now queued on `first`."""

    def is_capturing(self, stream: int) -> bool: ...
