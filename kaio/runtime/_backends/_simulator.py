"""The backend for the simulator. It is given the same PTX text as the driver."""

import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio import ir
from kaio._errors import KernelError, OutOfMemoryError, PtxLoadError, ValidationError
from kaio._types._signature import Signature
from kaio.ir._nodes import place
from kaio.ir._occupancy import occupancy
from kaio.ir._queries import static_variables
from kaio.ir._targets import ARCHITECTURES, WARP_SIZE
from kaio.parse import parse_ptx
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    Bytes,
    CaptureQueries,
    DeviceInfo,
    Dim3,
    JitOptions,
    LaunchShape,
    Mark,
    MemoryInfo,
    Start,
    Tensor,
    is_using_log,
)
from kaio.runtime._backends._known_arrays import known_arrays
from kaio.runtime._backends._profiling import active_probe
from kaio.sim import SM_COUNT, Footprint, KnownArray, Memory, Program, encode_tensor_map

# Negative, so that a simulator stream is never confused with a handle of the driver's.
_stream_numbers = itertools.count(-2, -1)

Action = Callable[[], object]


class SimulatorMark:
    def __init__(self, on_wait: Action) -> None:
        self._time = time.perf_counter()
        self._on_wait = on_wait

    def is_done(self) -> bool:
        self._on_wait()
        return True

    def synchronize(self) -> None:
        self._on_wait()

    def seconds_since(self, earlier: "SimulatorMark") -> float:
        return self._time - earlier._time


class SimulatorBackend:
    """Runs all work at once, as it is queued, whatever its stream."""

    ordinal: int | None = None
    synchronous = True

    def __init__(self, target: ir.Target, checks: bool, gpu_code: bool = False) -> None:
        self.stops_at_faults = not gpu_code
        self.has_dependent_launch = target.sm >= 90
        #: The stream of the latest launch, and the launches that on a GPU might still run there.
        self.running: tuple[int, Sequence[Footprint]] = DEFAULT_STREAM, ()
        self._memory = Memory(tracked=checks)
        self._checks = checks
        #: Serialises the work of several threads, as a stream would.
        self._queue = threading.RLock()
        self._streams = {DEFAULT_STREAM}
        self._captures: dict[int, list[Action]] = {}
        #: The size of each pinned array, by its address.
        self._pinned: dict[int, int] = {}
        self.fault_reporters: list[Callable[[], KernelError | None]] = []
        self.info = DeviceInfo(
            name=f"kaio simulator ({target})",
            compute_capability=divmod(target.sm, 10),
            total_memory=self._memory.capacity,
            target=target,
            multiprocessors=SM_COUNT,
            max_shared=target.max_shared,
            threads_per_multiprocessor=ARCHITECTURES[target.sm].warps * WARP_SIZE,
        )

    def run(self, stream: int, action: Action) -> None:
        if stream in self._captures:
            self._captures[stream].append(action)
        else:
            with self._queue:
                action()

    def _end_launches(self) -> None:
        """Note that the launches so far have ended, so that no later one overlaps them."""
        if not is_using_log.get():
            self.running = DEFAULT_STREAM, ()

    def _transfer(self, stream: int, action: Action) -> None:
        self.run(stream, self._end_launches)
        self.run(stream, action)

    def driver_version(self) -> int:
        return 0

    def allocate(self, nbytes: int, stream: int) -> int:
        return self._memory.allocate(nbytes)

    def free(self, address: int, nbytes: int, after: Sequence[Mark]) -> None:
        try:
            self._memory.free(address)
        except Exception:
            return

    def memory(self) -> MemoryInfo:
        used = self._memory.used
        return MemoryInfo(used, used, self._memory.capacity - used)

    def trim(self) -> None:
        return

    def allocate_pinned(self, nbytes: int) -> Bytes:
        try:
            data: Bytes = np.empty(nbytes, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(
                f"can't pin {nbytes} bytes of the host's memory", nbytes
            ) from None
        self._pinned[data.ctypes.data] = nbytes
        weakref.finalize(data, self._pinned.pop, data.ctypes.data, None).atexit = False
        return data

    def is_pinned(self, data: Bytes) -> bool:
        address = data.ctypes.data
        return any(0 <= address - start < size for start, size in self._pinned.copy().items())

    def owns_pinned(self, array: NDArray[Any]) -> bool:
        return False  # True would only select a faster path

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        address = self._memory.allocate(nbytes)
        return address, self._memory.bytes_at(address, nbytes)

    def expose(self, address: int, nbytes: int) -> int:
        return int(self._memory.bytes_at(address, nbytes).ctypes.data)

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        self._transfer(stream, lambda: self._memory.fill(address, nbytes, 0))

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self._transfer(stream, lambda: self._memory.copy(target, source, nbytes))

    def write(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        self._transfer(stream, lambda: self._memory.write(address, data))

    def read(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        self._transfer(stream, lambda: self._memory.read(address, data))

    def tensor_map(self, tensor: Tensor) -> bytes:
        return encode_tensor_map(*tensor)

    def load_ptx(self, text: str, options: JitOptions | None = None) -> "SimulatorImage":
        module, target = parse_ptx(text), self.info.target
        try:
            module.validate()
        except ValidationError as error:
            raise PtxLoadError(f"this PTX is not valid: {error}", str(error)) from None
        if not target.includes(module.target):
            raise PtxLoadError(
                f"the simulator of {target} can't load PTX for {module.target}: compile for "
                f'{target}, or use Device("sim:{module.target}")'
            )
        return SimulatorImage(self, text, Program(module, self._memory, self._checks, target))

    def load_binary(self, data: bytes, kind: str, options: JitOptions) -> "SimulatorImage":
        raise PtxLoadError(
            f"the simulator runs PTX, and a {kind} holds machine code for a GPU: "
            "load the CUDA source, or what nvcc -ptx makes of it"
        )

    def create_stream(self, priority: int) -> int:
        stream = next(_stream_numbers)
        self._streams.add(stream)
        return stream

    def destroy_stream(self, stream: int) -> None:
        self._streams.discard(stream)

    def can_use(self, stream: int) -> bool:
        return stream in self._streams

    def synchronize(self, stream: int | None = None) -> None:
        with self._queue:
            self._end_launches()

    def is_done(self, stream: int) -> bool:
        self._end_launches()
        return True

    def mark(self, stream: int, timed: bool = False) -> SimulatorMark:
        return SimulatorMark(self._end_launches)

    def wait(self, stream: int, mark: SimulatorMark) -> None:
        return

    def is_capturing(self, stream: int) -> bool:
        return stream in self._captures

    @functools.cached_property
    def capture_queries(self) -> CaptureQueries:
        return CaptureQueries(lambda stream: (lambda: self.is_capturing(stream), None))

    def begin_capture(self, stream: int) -> None:
        self._captures[stream] = []

    def end_capture(self, stream: int) -> Callable[[int], None]:
        actions = self._captures.pop(stream)

        def replay(stream: int) -> None:
            with self._queue:
                for action in (self._end_launches, *actions, self._end_launches):
                    self.run(stream, action)

        return replay


class SimulatorImage:
    log = ""

    def __init__(self, backend: SimulatorBackend, text: str, program: Program) -> None:
        self.backend = backend
        self.program = program
        self.text = text
        self._module = program.module
        self._finalizer = weakref.finalize(self, program.close)
        self._finalizer.atexit = False

    def entry(
        self, name: str, offsets: tuple[int, ...], nbytes: int, traced: Signature | None = None
    ) -> "SimulatorEntry":
        kernel = self.kernels()[name]
        static_shared = place(static_variables(self._module, kernel, "shared"))[1]
        return SimulatorEntry(self, kernel, static_shared, traced and known_arrays(traced, offsets))

    def kernels(self) -> dict[str, ir.Kernel]:
        return {kernel.name: kernel for kernel in self._module.kernels}

    def symbol(self, name: str) -> tuple[int, int] | None:
        try:
            return self.program.symbol(name)
        except KeyError:
            return None

    def unload(self) -> None:
        self._finalizer()


class SimulatorEntry:
    max_threads = ir.Target.max_threads
    registers = 0

    def __init__(
        self,
        image: SimulatorImage,
        kernel: ir.Kernel,
        static_shared: int,
        arrays_in: Callable[[bytes], list[KnownArray]] | None,
    ) -> None:
        self._arrays_in = arrays_in
        self._image = image
        self._name = kernel.name
        self.static_shared = static_shared
        self.required_cluster = kernel.required_cluster
        self.needs_cluster = kernel.explicit_cluster

    def allow_shared(self, shared_bytes: int) -> None:
        return

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        target, shared = self._image.backend.info.target, self.static_shared + shared_bytes
        return occupancy(target, threads, shared_bytes=shared).blocks_per_multiprocessor

    def direct(self, block: Dim3, shared_bytes: int, dependent: bool) -> None:
        return None

    def prepare(self, shape: LaunchShape) -> Start:
        image, name = self._image, self._name
        block, shared_bytes, cooperative, cluster, dependent, is_copy = shape

        def start(grid: Dim3, stream: int, params: bytes) -> None:
            arguments = name, grid, block, shared_bytes, params, cooperative, cluster
            arrays = self._arrays_in(params) if self._arrays_in else None
            probe = None if is_copy else active_probe.get()

            def launch() -> None:
                counters = probe.counters if probe else None
                (before, running), image.backend.running = image.backend.running, (stream, ())
                earlier = running if dependent and before == stream else ()
                running = image.program.launch(*arguments, arrays, not is_copy, counters, earlier)
                image.backend.running = stream, running
                if probe:
                    probe.ptx, probe.entry, probe.dynamic_shared = image.text, name, shared_bytes

            image.backend.run(stream, launch)

        return start
