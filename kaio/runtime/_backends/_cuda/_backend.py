"""The backend for a GPU. Streams, events and graphs are here, and the rest is delegated.

The default stream is always passed to the driver as LEGACY_STREAM, since cuda-bindings has a
setting that makes 0 mean the per-thread stream.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from kaio._errors import DeviceNotFoundError, ValidationError
from kaio.ir import Target
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Bytes,
    CaptureQueries,
    CaptureQuery,
    DeviceInfo,
    JitOptions,
    Mark,
    MemoryInfo,
    Tensor,
)
from kaio.runtime._backends._cuda._code import CudaImage, Loader
from kaio.runtime._backends._cuda._context import NOT_READY, Context
from kaio.runtime._backends._cuda._foreign_graphs import CudaForeignGraphs
from kaio.runtime._backends._cuda._memory import DeviceMemory

#: The first driver version whose graphs can capture a dependent launch.
_FIRST_TO_OVERLAP = 12030


class CudaMark:
    """A CUDA event. When the mark is dropped, the event goes back to `spare` for reuse."""

    def __init__(self, context: Context, event: Any, spare: list[Any]) -> None:
        self._context = context
        self.event = event
        self._spare = spare

    def __del__(self) -> None:
        self._spare.append(self.event)

    def is_done(self) -> bool:
        return self._context.ask(NOT_READY, "cuEventQuery", self.event) is not None

    def synchronize(self) -> None:
        self._context.call_relaxed("cuEventSynchronize", self.event)

    def seconds_since(self, earlier: "CudaMark") -> float:
        milliseconds = ctypes.c_float()
        events = [ctypes.c_void_p(int(mark.event)) for mark in (earlier, self)]
        self._context.call_v12("cuEventElapsedTime", ctypes.byref(milliseconds), *events)
        return milliseconds.value / 1e3


class CudaBackend:
    synchronous = False
    stops_at_faults = False

    def __init__(self, ordinal: int) -> None:
        self.ordinal: int | None = ordinal
        self._context = context = Context(ordinal)
        self._driver = context.driver
        self.fault_reporters = context.fault_reporters
        try:
            self.info = _describe(context)
        except ValidationError as error:
            raise DeviceNotFoundError(f"GPU {ordinal} is too old: {error}", ordinal) from None
        context.retain()
        self.capture_queries = CaptureQueries(self._capture_query)
        self._memory = DeviceMemory(context, ordinal, self.info)
        self._loader = Loader(context, self.info)
        is_recent = self.driver_version() >= _FIRST_TO_OVERLAP
        self.has_dependent_launch = is_recent and self.info.target.sm >= 90
        self.foreign_graphs = CudaForeignGraphs(context)
        #: Events for reuse: first the untimed ones, then the timed ones.
        self._spare_events: tuple[list[Any], list[Any]] = [], []

    def driver_version(self) -> int:
        return int(self._context.call_relaxed("cuDriverGetVersion"))

    def allocate(self, nbytes: int, stream: int) -> int:
        return self._memory.allocate(nbytes, stream)

    def free(self, address: int, nbytes: int, after: Sequence[Mark]) -> None:
        try:
            marks: list[Any] = [*after, self.mark(self._context.default_stream())] if after else []
            self._memory.free(address, nbytes, [mark.event for mark in marks])
        except Exception:  # the context is lost, or this is a forked child
            return

    def memory(self) -> MemoryInfo:
        return self._memory.describe()

    def trim(self) -> None:
        self._memory.trim()

    def allocate_pinned(self, nbytes: int) -> Bytes:
        return self._memory.allocate_pinned(nbytes)

    def is_pinned(self, data: Bytes) -> bool:
        return self._memory.is_pinned(data)

    def owns_pinned(self, array: NDArray[Any]) -> bool:
        return id(array.base) in self._memory.pinned

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        return self._memory.allocate_mapped(nbytes)

    def expose(self, address: int, nbytes: int) -> int:
        return address

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        self._context.call("cuMemsetD8Async", address, 0, nbytes, stream or LEGACY_STREAM)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self._context.call("cuMemcpyDtoDAsync", target, source, nbytes, stream or LEGACY_STREAM)

    def write(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        stream = stream or LEGACY_STREAM
        self._context.call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, stream)
        if wait:
            self.synchronize(stream)

    def read(self, address: int, data: Bytes, stream: int, wait: bool = True) -> None:
        stream = stream or LEGACY_STREAM
        self._context.call("cuMemcpyDtoHAsync", data.ctypes.data, address, data.nbytes, stream)
        if wait:
            self.synchronize(stream)

    def tensor_map(self, tensor: Tensor) -> bytes:
        from kaio.runtime._backends._cuda._tensor_map import encode

        return encode(self._context, self.info.target, tensor)

    def load_ptx(self, text: str, options: JitOptions | None = None) -> CudaImage:
        # With line information on, the driver's compiler corrupts the heap if the PTX does not end
        # in a newline.
        return self._loader.load(text.encode() + b"\n\0", "PTX", options)

    def load_binary(self, data: bytes, kind: str, options: JitOptions) -> CudaImage:
        return self._loader.load(data, kind, options)

    def create_stream(self, priority: int) -> int:
        flags = int(self._driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        # For the driver, a lower number is a higher priority. It clamps it to the GPU's range.
        return int(self._context.call_relaxed("cuStreamCreateWithPriority", flags, -priority))

    def destroy_stream(self, stream: int) -> None:
        self._context.release("cuStreamDestroy", stream)

    def can_use(self, stream: int) -> bool:
        return True

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self._context.call("cuCtxSynchronize")
        else:
            self._context.call("cuStreamSynchronize", stream or LEGACY_STREAM)

    def is_done(self, stream: int) -> bool:
        return self._context.ask(NOT_READY, "cuStreamQuery", stream or LEGACY_STREAM) is not None

    def mark(self, stream: int, timed: bool = False) -> CudaMark:
        spare = self._spare_events[timed]
        try:
            event = spare.pop()
        except IndexError:
            flags = self._driver.CUevent_flags
            chosen = flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
            event = self._context.call("cuEventCreate", int(chosen))
        mark = CudaMark(self._context, event, spare)
        self._context.call_on(stream, "cuEventRecord", event, stream or LEGACY_STREAM)
        return mark

    def wait(self, stream: int, mark: CudaMark) -> None:
        self._context.call_on(stream, "cuStreamWaitEvent", stream or LEGACY_STREAM, mark.event, 0)

    def is_capturing(self, stream: int) -> bool:
        if stream == DEFAULT_STREAM:
            return False
        if stream > PER_THREAD_STREAM:
            ask, status = self.capture_queries[stream]
            if status is not None and not ask():
                return bool(status)
        return bool(self._context.call("cuStreamIsCapturing", stream))

    def _capture_query(self, stream: int) -> CaptureQuery:
        function = self._context.c_function("cuStreamIsCapturing")
        # The default and per-thread handles need the context to be current, so they take the slow
        # way.
        if function is None or stream <= PER_THREAD_STREAM:
            return functools.partial(self.is_capturing, stream), None
        status = ctypes.c_int()
        arguments = ctypes.c_void_p.from_param(stream), ctypes.byref(status)
        return functools.partial(function, *arguments), status

    def begin_capture(self, stream: int) -> None:
        # Relaxed mode lets other threads and libraries make any call during the capture.
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._context.call("cuStreamBeginCapture", stream, mode)

    def end_capture(self, stream: int) -> Callable[[int], None]:
        context = self._context
        graph = context.call("cuStreamEndCapture", stream)
        try:
            executable = context.call_relaxed("cuGraphInstantiate", graph, 0)
        finally:
            context.release("cuGraphDestroy", graph)

        def replay(stream: int) -> None:
            context.call("cuGraphLaunch", executable, stream or LEGACY_STREAM)

        weakref.finalize(replay, context.release, "cuGraphExecDestroy", executable).atexit = False
        return replay


def _describe(context: Context) -> DeviceInfo:
    major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    name = context.invoke("cuDeviceGetName", 256, context.device).partition(b"\0")[0]
    return DeviceInfo(
        name=name.decode(errors="replace"),
        compute_capability=(major, minor),
        total_memory=context.invoke("cuDeviceTotalMem", context.device),
        target=Target.for_device(major, minor),
        multiprocessors=context.attribute("MULTIPROCESSOR_COUNT"),
        max_shared=context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        threads_per_multiprocessor=context.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        l2_bytes=context.attribute("L2_CACHE_SIZE"),
    )
