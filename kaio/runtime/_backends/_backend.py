"""The one interface that the driver and the simulator both implement.

Addresses and streams are plain integers. Every method may be called from any thread.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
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
#: Another handle for that stream. DLPack and the CUDA array interface use it in place of 0.
LEGACY_STREAM = 1
#: This handle means a different stream in each thread.
PER_THREAD_STREAM = 2

#: Set while a kernel's log is cleared or read. The simulator doesn't count those waits as ordering
#: launches, since the same program would not make them on a GPU.
is_using_log = ContextVar("is_using_log", default=False)

_MOST_QUERIES = 256
#: A function `ask` and the `status` that it sets. If `ask() or status` is false, the stream is not
#: capturing.
CaptureQuery = tuple[Callable[[], object], object]


class DeviceInfo(NamedTuple):
    """A device's identity and limits, as `Device.info` returns them.

    Attributes:
        name: The product's name.
        compute_capability: The major and minor version, such as (9, 0).
        total_memory: The bytes of global memory.
        target: The architecture that kernels are compiled for, such as "sm_90a".
        multiprocessors: The number of streaming multiprocessors.
        max_shared: The most bytes of shared memory for a block, static and dynamic together.
        max_threads: The most threads in a block.
        max_block: The largest size of a block in x, y and z.
        max_grid: The largest size of a grid in x, y and z.
        threads_per_multiprocessor: The most threads that a multiprocessor holds at once.
        l2_bytes: The size of the L2 cache, or 0 for the simulator.
    """

    name: str
    compute_capability: tuple[int, int]
    total_memory: int
    target: Target
    multiprocessors: int
    max_shared: int
    max_threads: int = Target.max_threads
    max_block: Dim3 = Target.max_block
    max_grid: Dim3 = Target.max_grid
    threads_per_multiprocessor: int = 2048
    l2_bytes: int = 0

    @property
    def max_cluster(self) -> int:
        """The most blocks in a cluster, or 0 on a device that has no clusters."""
        major = self.compute_capability[0]
        return 0 if major < 9 else 16 if major in (9, 10) else PORTABLE_CLUSTER


#: The most blocks in a cluster without opting into non-portable sizes.
PORTABLE_CLUSTER = 8


class MemoryInfo(NamedTuple):
    """A device's memory use, as `Device.memory` returns it.

    Attributes:
        used: The bytes that kaio has allocated and not yet freed.
        reserved: Those bytes, plus the ones that kaio's pool keeps for later allocations.
        free: The bytes that no program has allocated.
    """

    used: int
    reserved: int
    free: int


class LaunchShape(NamedTuple):
    block: Dim3
    shared_bytes: int = 0
    cooperative: bool = False
    cluster: Dim3 | None = None
    dependent: bool = False
    #: True for kaio's own copy kernel, which the simulator allows to read uninitialised memory.
    is_copy: bool = False


class Tensor(NamedTuple):
    """The contents of a TMA tensor map. The innermost axis comes first."""

    address: int
    shape: tuple[int, ...]
    #: In bytes, and from the second axis on.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: The element type, as PTX names it.
    element: str
    #: The width of the swizzle pattern in shared memory: 32, 64 or 128 bytes.
    swizzle: int


class JitOptions(NamedTuple):
    opt_level: int | None = None
    max_registers: int | None = None
    line_info: bool = True
    target: Target | None = None


#: The memory for one launch's configuration and parameters, a function that launches from it, and
#: the address of its array of parameter pointers.
Record = tuple[memoryview, Any, int]


class Direct(NamedTuple):
    """The parts of a `Start`, which a launch wrapper inlines to save a Python call.

    The wrapper pops a record from `spare`. It packs `make_head(grid)`, the stream and `tail` into
    it in the struct format `header`, followed by the parameters. Then it calls the record's
    function and puts the record back. A result other than 0 means that nothing was launched, and
    that it must call `Start`.
    """

    header: str
    make_head: Callable[[Dim3], bytes]
    spare: list[Record]
    tail: tuple[int, ...] = ()


class CaptureQueries(BoundedDict[int, CaptureQuery]):
    """Each stream's query, made at first use. A dict look-up is faster than a cached function."""

    def __init__(self, make: Callable[[int], CaptureQuery]) -> None:
        super().__init__(_MOST_QUERIES)
        self._make = make

    def __missing__(self, stream: int) -> CaptureQuery:
        query = self[stream] = self._make(stream)
        return query


class Entry(Protocol):
    """A kernel in a loaded image. It keeps the image loaded."""

    #: The most threads in a block, given its register use.
    max_threads: int
    #: Registers per thread, or 0 where none are assigned.
    registers: int
    static_shared: int
    #: The cluster shape that it was compiled for, and whether it can run only in clusters.
    required_cluster: Dim3 | None
    needs_cluster: bool

    def allow_shared(self, shared_bytes: int) -> None:
        """Opt into this much dynamic shared memory. The limit is never lowered."""

    def prepare(self, shape: LaunchShape) -> Start:
        """Do the work common to all launches of this shape, and return a launch function."""

    def direct(self, block: Dim3, shared_bytes: int, dependent: bool) -> Direct | None:
        """Return the parts of a launch with only these settings, or None if it can't be inlined."""

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int: ...


class Image(Protocol):
    """Loaded code. It is unloaded when it is collected, if not before."""

    #: The compiler's output.
    log: str

    def entry(
        self, name: str, offsets: tuple[int, ...], nbytes: int, traced: Signature | None = None
    ) -> Entry:
        """Return a kernel whose parameters lie at these offsets, in `nbytes` bytes."""

    def kernels(self) -> dict[str, ir.Kernel]:
        """Return each kernel's declaration. Machine code gives only its parameters' sizes."""

    def symbol(self, name: str) -> tuple[int, int] | None:
        """Return the address and the size of a global or constant variable."""

    def unload(self) -> None: ...


class Mark(Protocol):
    """A point in the work of a stream. On a GPU it is a CUDA event."""

    def is_done(self) -> bool: ...

    def synchronize(self) -> None: ...

    def seconds_since(self, earlier: Any) -> float:
        """Both marks must be timed, and done."""


class ForeignGraphs(Protocol):
    """Keeps objects alive for the graphs that other libraries capture, which can't hold them."""

    def kept_by(self, stream: int) -> dict[int, object]:
        """Return a dict, for objects by their ids, that lives as long as this capture's graph."""

    def keeps(self, item: object) -> bool: ...

    def drop_destroyed(self) -> None:
        """Drop the dict of each graph that is destroyed, and has finished running."""

    def wait_for_default_stream(self) -> None:
        """Make the host wait for the default stream, without invalidating a capture."""


class Backend(Protocol):
    info: DeviceInfo
    #: The GPU's number, or None for the simulator.
    ordinal: int | None
    #: Whether a launch has finished when it returns, and a trap leaves the device usable.
    synchronous: bool
    #: Whether every kernel is compiled with checks, and traps at its first fault.
    stops_at_faults: bool
    #: Whether a kernel can start before the one ahead of it has ended.
    has_dependent_launch: bool
    #: Called in turn after a fault has destroyed the context. The first error returned is raised.
    fault_reporters: list[Callable[[], KernelError | None]]

    def driver_version(self) -> int:
        """Return the CUDA version of the driver, such as 13000, or 0 for the simulator."""

    def allocate(self, nbytes: int, stream: int) -> int:
        """Return memory that later work on that stream may use."""

    def free(self, address: int, nbytes: int, after: Sequence[Mark]) -> None:
        """Free memory after the default stream's work and those marks. It never raises."""

    def memory(self) -> MemoryInfo: ...

    def trim(self) -> None:
        """Release the memory that is kept for later allocations."""

    def allocate_pinned(self, nbytes: int) -> Bytes:
        """Return pinned host memory, for asynchronous copies. It is freed with its last view."""

    def is_pinned(self, data: Bytes) -> bool: ...

    def owns_pinned(self, array: NDArray[Any]) -> bool:
        """Whether it is a view of memory from `allocate_pinned`.

        Freeing such memory waits for the default stream, so copies there need not keep it alive.
        """

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        """Return memory that host and device can access, even after a fault. It is never freed."""

    def expose(self, address: int, nbytes: int) -> int:
        """Return the address by which other libraries can reach this memory."""

    def zero(self, address: int, nbytes: int, stream: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None: ...

    def write(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        """Copy to the device after the stream's work. With `wait=False`, `data` must be pinned."""

    def read(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        """Copy to the host after the stream's work. With `wait=False`, `data` must be pinned."""

    def tensor_map(self, tensor: Tensor) -> bytes:
        """Encode a tensor map. The caller has checked that TMA supports the array."""

    def load_ptx(self, text: str, options: JitOptions | None = None) -> Image:
        """Load ASCII text. With options, the image has a log."""

    def load_binary(self, data: bytes, kind: str, options: JitOptions) -> Image:
        """Load a cubin or a fatbin. The caller has checked that it is not truncated."""

    def create_stream(self, priority: int) -> int: ...

    def destroy_stream(self, stream: int) -> None:
        """Destroy a stream. Its queued work still runs. This never raises."""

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
        """A faster form of `is_capturing`, for launch wrappers on side streams."""

    def begin_capture(self, stream: int) -> None: ...

    def end_capture(self, stream: int) -> Callable[[int], None]:
        """End a capture, and return a function that queues its work on a stream."""
