"""The one interface that the driver and the simulator both implement.

Addresses and streams are plain integers. Every method may be called from any thread.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kaio import ir
from kaio._cache import BoundedDict
from kaio._errors import KernelError
from kaio._types._signature import Signature
from kaio.ir import Target

Dim3 = tuple[int, int, int]
Bytes = NDArray[np.uint8]

#: Queues a launch, given its grid, its stream and its packed parameters.
Start = Callable[[Dim3, int, bytes], None]

#: CUDA's legacy default stream, which is also torch's default.
DEFAULT_STREAM = 0
#: Its other name, which the exchange protocols insist on.
LEGACY_STREAM = 1
#: This handle means a different stream in each thread.
PER_THREAD_STREAM = 2

_MOST_QUERIES = 256
#: `ask` and `status`: a stream may be capturing only if `ask() or status` is true.
CaptureQuery = tuple[Callable[[], object], object]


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
    threads_per_multiprocessor: int = 2048
    #: The simulator has no cache.
    l2_bytes: int = 0

    @property
    def max_cluster(self) -> int:
        """The most blocks in a cluster, or 0 on a device that has no clusters."""
        major = self.compute_capability[0]
        return 0 if major < 9 else 16 if major in (9, 10) else PORTABLE_CLUSTER


#: Larger clusters must be opted into.
PORTABLE_CLUSTER = 8


class MemoryInfo(NamedTuple):
    """A device's memory, in bytes."""

    #: What kaio has allocated and not yet freed.
    used: int
    #: That, and what it keeps for later allocations.
    reserved: int
    #: What no program has taken.
    free: int


class LaunchShape(NamedTuple):
    block: Dim3
    shared_bytes: int = 0
    cooperative: bool = False
    cluster: Dim3 | None = None
    #: It is kaio's own copy, which the simulator lets move memory that nothing has written.
    is_copy: bool = False


class Tensor(NamedTuple):
    """An array as a tensor map has it, with the innermost axis first."""

    address: int
    shape: tuple[int, ...]
    #: In bytes, and from the second axis on.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: The element type, as PTX names it.
    element: str
    #: The bytes that the pattern of shared memory spans: 32, 64 or 128.
    swizzle: int


class JitOptions(NamedTuple):
    opt_level: int | None = None
    max_registers: int | None = None
    line_info: bool = True
    target: Target | None = None


#: Memory for one launch, the call that launches it, and the address of its parameters' pointers.
Record = tuple[memoryview, Any, int]


class Direct(NamedTuple):
    """The parts of a `Start`, for generated code that can't spare the time of a call.

    Take a record from `spare`. Pack into it, by the format `header`, `make_head(grid)` and the
    stream, and after them the parameters. Make its call and put it back. If the call's result is
    not 0, nothing was launched and `Start` must take over.
    """

    header: str
    make_head: Callable[[Dim3], bytes]
    spare: list[Record]


class CaptureQueries(BoundedDict[int, CaptureQuery]):
    """Makes each stream's query once. Looking one up takes less time than a cached call."""

    def __init__(self, make: Callable[[int], CaptureQuery]) -> None:
        super().__init__(_MOST_QUERIES)
        self._make = make

    def __missing__(self, stream: int) -> CaptureQuery:
        query = self[stream] = self._make(stream)
        return query


class Entry(Protocol):
    """A kernel in a loaded image. It keeps the image loaded."""

    #: The largest block that its registers leave room for.
    max_threads: int
    #: Registers per thread, or 0 where none are assigned.
    registers: int
    static_shared: int
    #: The cluster that it was compiled for, and whether it can't run without one.
    required_cluster: Dim3 | None
    needs_cluster: bool

    def allow_shared(self, shared_bytes: int) -> None:
        """Opt into this much dynamic shared memory. What was allowed before stays allowed."""

    def prepare(self, shape: LaunchShape) -> Start:
        """Do once all that does not change between launches of this shape."""

    def direct(self, block: Dim3, shared_bytes: int) -> Direct | None:
        """Return the parts of a prepared launch with no other settings, if it has any."""

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int: ...


class Image(Protocol):
    """Loaded code. It is unloaded when it is collected, if not before."""

    #: What the compiler said about it.
    log: str

    def entry(
        self, name: str, offsets: tuple[int, ...], nbytes: int, traced: Signature | None = None
    ) -> Entry:
        """Return a kernel whose parameters lie at these offsets, in `nbytes` bytes."""

    def kernels(self) -> dict[str, ir.Kernel]:
        """Return the head of each kernel. Machine code gives its parameters as bytes."""

    def symbol(self, name: str) -> tuple[int, int] | None:
        """Return the address and the size of a global or constant variable."""

    def unload(self) -> None: ...


class Mark(Protocol):
    """A point in the work of a stream."""

    def is_done(self) -> bool: ...

    def synchronize(self) -> None: ...

    def seconds_since(self, earlier: Any) -> float:
        """Both marks must be timed, and done."""


class ForeignGraphs(Protocol):
    """The graphs that other libraries capture on a GPU. Those hold no Python objects."""

    def kept_by(self, stream: int) -> dict[int, object]:
        """Return a dict, for objects by their ids, that lives as long as this capture's graph."""

    def keeps(self, item: object) -> bool: ...

    def drop_destroyed(self) -> None:
        """Drop the dict of each graph that is destroyed, and has finished running."""

    def wait_for_default_stream(self) -> None:
        """Make the host wait, in a way that spoils no capture."""


class Backend(Protocol):
    info: DeviceInfo
    #: The GPU's number, or None for the simulator.
    ordinal: int | None
    #: A launch has finished when it returns, and a trap leaves the device usable.
    synchronous: bool
    #: Every kernel is compiled with checks, and its first fault ends the launch with a trap.
    stops_at_faults: bool
    #: Asked in turn when a fault has cost the context. The first error that one gives is raised.
    fault_reporters: list[Callable[[], KernelError | None]]

    def driver_version(self) -> int:
        """Return the CUDA version of the driver, such as 13000, or 0 for the simulator."""

    def allocate(self, nbytes: int, stream: int) -> int:
        """Return memory that later work on that stream may use."""

    def free(self, address: int, nbytes: int, after: Sequence[Mark]) -> None:
        """Free memory after the default stream's work and those marks. It never raises."""

    def memory(self) -> MemoryInfo: ...

    def trim(self) -> None:
        """Give back the memory that is kept for later allocations."""

    def allocate_pinned(self, nbytes: int) -> Bytes:
        """Return host memory that copies need not wait for. It is freed with its last view."""

    def is_pinned(self, data: Bytes) -> bool: ...

    def owns_pinned(self, array: NDArray[Any]) -> bool:
        """Whether it is a view from `allocate_pinned`, which outlasts the default stream's work."""

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        """Return memory that both sides can access, even after a fault. It is never freed."""

    def expose(self, address: int, nbytes: int) -> int:
        """Return the address by which other libraries can reach this memory."""

    def zero(self, address: int, nbytes: int, stream: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None: ...

    def write(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        """Copy to the device after the stream's work. Not to wait, the data must be pinned."""

    def read(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        """Copy from the device after the stream's work. Not to wait, the data must be pinned."""

    def tensor_map(self, tensor: Tensor) -> bytes:
        """Describe an array that is known to suit the copy engine."""

    def load_ptx(self, text: str, options: JitOptions | None = None) -> Image:
        """Load ASCII text. With options, the image has a log."""

    def load_binary(self, data: bytes, kind: str, options: JitOptions) -> Image:
        """Load a cubin or a fatbin, whose parts are known to lie within the data."""

    def create_stream(self, priority: int) -> int: ...

    def destroy_stream(self, stream: int) -> None:
        """Its work still runs. It never raises."""

    def can_use(self, stream: int) -> bool: ...

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for a stream, or for all of them."""

    def is_done(self, stream: int) -> bool: ...

    def mark(self, stream: int, timed: bool = False) -> Mark:
        """Mark the end of the work that is now queued on a stream."""

    def wait(self, stream: int, mark: Any) -> None:
        """Make a stream's later work wait for a mark."""

    def is_capturing(self, stream: int) -> bool: ...

    @property
    def capture_queries(self) -> CaptureQueries:
        """For each stream the quick way to ask that, since every launch on a side stream does."""

    def begin_capture(self, stream: int) -> None: ...

    def end_capture(self, stream: int) -> Callable[[int], None]:
        """Return what queues the captured work on a stream."""
