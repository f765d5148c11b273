"""The backend for a GPU: cuda-python's driver API, on the primary context."""

import contextlib
import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from kaio._errors import (
    CudaError,
    DeviceNotFoundError,
    KaioError,
    KernelError,
    OutOfMemoryError,
    PtxLoadError,
    ValidationError,
)
from kaio.ir import Target
from kaio.runtime._backend import DEFAULT_STREAM, Bytes, DeviceInfo, Dim3, Direct, Record, Start
from kaio.runtime._host import bytes_at

_OUT_OF_MEMORY = 2
_UNSUPPORTED_PTX_VERSION = 222
#: After one of these the context is lost, for torch and every other library too.
_STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
_JIT_LOG_BYTES = 16384
#: A CUlaunchConfig: the grid, the block and the shared bytes; the stream; no attributes.
_CONFIG = "<32sQ16x"
_CONFIG_BYTES = struct.calcsize(_CONFIG)


def _open_driver(ordinal: int) -> Any:
    def missing(reason: str) -> DeviceNotFoundError:
        return DeviceNotFoundError(f"there is no GPU {ordinal}: {reason}", ordinal)

    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise missing(f"the cuda-python package can't be imported ({error})") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise missing("no NVIDIA driver was found") from None
    if status:
        raise missing(f"the NVIDIA driver did not start ({status.name})")
    count = driver.cuDeviceGetCount()[1] or 0
    if not 0 <= ordinal < count:
        raise missing(f"the driver sees {count} GPU{'s' * (count != 1)}, numbered from 0")
    return driver


class CudaBackend:
    synchronous = False

    def __init__(self, ordinal: int) -> None:
        self.driver = _open_driver(ordinal)
        self.fault_reporters: list[Callable[[], KernelError | None]] = []
        self._process = os.getpid()
        self._device = self._invoke("cuDeviceGet", ordinal)
        try:
            self.info = self._describe()
        except ValidationError as error:
            raise DeviceNotFoundError(f"GPU {ordinal} is too old: {error}", ordinal) from None
        # Never released: the last release would reset a context that other libraries share.
        self.context = self._invoke("cuDevicePrimaryCtxRetain", self._device)
        self.launch_ex = self._find_launch_ex()

    def _find_launch_ex(self) -> Callable[..., int] | None:
        """Return cuLaunchKernelEx as a plain C function, which converts none of its arguments."""
        flags = self.driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
        try:
            status, address, *_ = self.driver.cuGetProcAddress(
                b"cuLaunchKernelEx", 12000, int(flags)
            )
        except RuntimeError:
            return None
        return None if status or not address else ctypes.CFUNCTYPE(ctypes.c_int)(int(address))

    def _describe(self) -> DeviceInfo:
        def attribute(name: str) -> int:
            which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._invoke("cuDeviceGetAttribute", which, self._device))

        capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        name = self._invoke("cuDeviceGetName", 256, self._device).partition(b"\0")[0]
        return DeviceInfo(
            name=name.decode(errors="replace"),
            compute_capability=capability,
            total_memory=self._invoke("cuDeviceTotalMem", self._device),
            target=Target.for_device(*capability),
            multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
            max_shared=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise CudaError(
                "CUDA can't be used in a process forked after its first use: start workers with "
                'multiprocessing.get_context("spawn")',
                int(self.driver.CUresult.CUDA_ERROR_NOT_INITIALIZED),
            )

    def error(self, function: str, status: Any) -> KaioError:
        self._check_process()
        message = f"{function} failed with {status.name} ({int(status)})"
        if int(status) in _STICKY:
            lost = "The CUDA context is lost, and the process must restart to use this GPU again."
            for report in self.fault_reporters:
                if fault := report():
                    return type(fault)(f"{fault}\n{lost} With KAIO_CHECK=1 it survives.")
            message += (
                f": an earlier kernel faulted. {lost} "
                "Run with KAIO_CHECK=1 or KAIO_DEVICE=sim to find the line."
            )
        return CudaError(message, int(status))

    def _invoke(self, function: str, *arguments: Any) -> Any:
        status, *outputs = getattr(self.driver, function)(*arguments)
        if status:
            raise self.error(function, status)
        return outputs[0] if outputs else None

    def is_current(self) -> bool:
        status, found = self.driver.cuCtxGetCurrent()
        return not status and int(found) == int(self.context)

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the driver with the primary context current, then restore the thread's own."""
        self._check_process()
        self._invoke("cuCtxPushCurrent", self.context)
        try:
            return self._invoke(function, *arguments)
        finally:
            self.driver.cuCtxPopCurrent()

    @contextlib.contextmanager
    def _outside_capture(self) -> Iterator[None]:
        """Keep calls that belong to no stream from invalidating a graph capture in progress."""
        relaxed = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        status, previous = self.driver.cuThreadExchangeStreamCaptureMode(relaxed)
        try:
            yield
        finally:
            if not status:
                self.driver.cuThreadExchangeStreamCaptureMode(previous)

    def release(self, function: str, handle: Any) -> None:
        """Give something back from a finaliser, which may run in a dead context or a fork."""
        with contextlib.suppress(Exception), self._outside_capture():
            self.call(function, handle)

    def allocate(self, nbytes: int) -> int:
        if nbytes <= self.info.total_memory:
            try:
                with self._outside_capture():
                    return int(self.call("cuMemAlloc", nbytes))
            except CudaError as error:
                if error.code != _OUT_OF_MEMORY:
                    raise
        raise OutOfMemoryError(
            f"can't allocate {nbytes} bytes on {self.info.name}, which has "
            f"{self.call('cuMemGetInfo')} of {self.info.total_memory} free",
            nbytes,
        )

    def free(self, address: int) -> None:
        self.release("cuMemFree", address)

    def allocate_mapped(self, nbytes: int) -> tuple[int, Bytes]:
        with self._outside_capture():
            host = int(self.call("cuMemHostAlloc", nbytes, self.driver.CU_MEMHOSTALLOC_DEVICEMAP))
            address = int(self.call("cuMemHostGetDevicePointer", host, 0))
        return address, bytes_at(host, nbytes)

    def zero(self, address: int, nbytes: int, stream: int) -> None:
        self.call("cuMemsetD8Async", address, 0, nbytes, stream)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self.call("cuMemcpyDtoDAsync", target, source, nbytes, stream)

    def write(self, address: int, data: Bytes, stream: int) -> None:
        self.call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, stream)
        self.synchronize(stream)

    def read(self, address: int, data: Bytes, stream: int) -> None:
        self.call("cuMemcpyDtoHAsync", data.ctypes.data, address, data.nbytes, stream)
        self.synchronize(stream)

    def load_ptx(self, text: str) -> "CudaImage":
        option, log = self.driver.CUjit_option, bytearray(_JIT_LOG_BYTES)
        options = {
            option.CU_JIT_ERROR_LOG_BUFFER: log,
            option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
            option.CU_JIT_GENERATE_LINE_INFO: 1,
        }
        image = text.encode(errors="replace") + b"\0"
        try:
            with self._outside_capture():
                handle = self.call(
                    "cuModuleLoadDataEx", image, len(options), [*options], [*options.values()]
                )
        except CudaError as error:
            if not 200 <= error.code < 400 or error.code in _STICKY:  # not about the image
                raise
            details = log.partition(b"\0")[0].decode(errors="replace").strip()
            message = f"{self.info.name} ({self.info.target}) can't load this PTX: {error}"
            if error.code == _UNSUPPORTED_PTX_VERSION:
                message += ". Its .version is newer than the driver, so update the driver"
            raise PtxLoadError(f"{message}\n{details}".strip(), details) from None
        return CudaImage(self, handle)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("cuCtxSynchronize")
        else:
            self.call("cuStreamSynchronize", stream)

    def order(self, first: int, then: int) -> None:
        event = self.call("cuEventCreate", self.driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            self.call("cuEventRecord", event, first)
            self.call("cuStreamWaitEvent", then, event, 0)
        finally:
            self.driver.cuEventDestroy(event)

    def is_capturing(self, stream: int) -> bool:
        return stream != DEFAULT_STREAM and int(self.call("cuStreamIsCapturing", stream)) != 0


class CudaImage:
    def __init__(self, backend: CudaBackend, handle: Any) -> None:
        self.backend = backend
        self._handle = handle
        self._finalizer = weakref.finalize(self, backend.release, "cuModuleUnload", handle)
        self._finalizer.atexit = False

    def entry(self, name: str, offsets: tuple[int, ...], nbytes: int) -> "CudaEntry":
        function = self.backend.call("cuModuleGetFunction", self._handle, name.encode())
        return CudaEntry(self, function, offsets, nbytes)

    def unload(self) -> None:
        self.backend.call("cuModuleUnload", self._handle)
        self._finalizer.detach()


class CudaEntry:
    #: Entries of one function share its opt-in, which must never shrink under another's launch.
    _opt_in_lock = threading.Lock()

    def __init__(
        self, image: CudaImage, function: Any, offsets: tuple[int, ...], nbytes: int
    ) -> None:
        self._image = image
        self._backend = image.backend
        self._function = function
        self._offsets = offsets
        self._nbytes = nbytes
        # The driver reads the parameters with the GIL released, so each launch borrows a record.
        self._spare: list[Record] = []
        self.max_threads = self._get("MAX_THREADS_PER_BLOCK")
        self.registers = self._get("NUM_REGS")
        self.static_shared = self._get("SHARED_SIZE_BYTES")

    def _attribute(self, name: str) -> Any:
        return getattr(self._backend.driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

    def _get(self, name: str) -> int:
        return int(self._backend.call("cuFuncGetAttribute", self._attribute(name), self._function))

    def _new_record(self) -> Record:
        """Lay out a configuration, the parameters, and an array of pointers to those."""
        nbytes = _CONFIG_BYTES + self._nbytes
        first = -(-nbytes // 8)
        words = (ctypes.c_uint64 * (first + len(self._offsets) + 1))()
        params = ctypes.addressof(words) + _CONFIG_BYTES
        words[first:-1] = [params + offset for offset in self._offsets]
        memory = memoryview(words).cast("B")[:nbytes]
        return (
            memory,
            ctypes.byref(words),
            ctypes.byref(words, 8 * first),
            ctypes.addressof(words) + 8 * first,
        )

    def direct(self, block: Dim3, shared_bytes: int) -> Direct | None:
        if self._backend.launch_ex is None or not self._backend.is_current():
            return None

        def make_head(grid: Dim3) -> bytes:
            return struct.pack("<7I", *grid, *block, shared_bytes)

        function = ctypes.c_void_p.from_param(int(self._function))
        return Direct(_CONFIG, make_head, self._spare, self._backend.launch_ex, function)

    def _opt_in(self, shared_bytes: int) -> None:
        name = "MAX_DYNAMIC_SHARED_SIZE_BYTES"
        with self._opt_in_lock:
            if shared_bytes > self._get(name):
                which = self._attribute(name)
                self._backend.call("cuFuncSetAttribute", self._function, which, shared_bytes)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        per_multiprocessor = self._backend.call(
            "cuOccupancyMaxActiveBlocksPerMultiprocessor", self._function, threads, shared_bytes
        )
        return int(per_multiprocessor) * self._backend.info.multiprocessors

    def prepare(self, block: Dim3, shared_bytes: int, cooperative: bool) -> Start:
        if self.static_shared + shared_bytes > Target.max_static_shared:
            self._opt_in(shared_bytes)
        backend, function, spare = self._backend, self._function, self._spare
        driver, context, primary = backend.driver, backend.context, int(backend.context)
        current, default = driver.cuCtxGetCurrent, driver.CUstream(DEFAULT_STREAM)
        launch = self._launch_cooperatively if cooperative else driver.cuLaunchKernel
        bx, by, bz = block

        def start(grid: Dim3, stream: int, params: bytes) -> None:
            try:
                record = spare.pop()
            except IndexError:
                record = self._new_record()
            record[0][_CONFIG_BYTES:] = params
            pointers = record[3]
            x, y, z = grid
            status, found = current()
            switch = status or int(found) != primary
            if switch and (status := driver.cuCtxPushCurrent(context)[0]):
                raise backend.error("cuCtxPushCurrent", status)
            try:
                (status,) = launch(
                    function, x, y, z, bx, by, bz, shared_bytes, stream or default, pointers, 0
                )
            finally:
                if switch:
                    driver.cuCtxPopCurrent()
            if status:
                raise backend.error("cuLaunchKernel", status)
            spare.append(record)

        return start

    def _launch_cooperatively(self, *arguments: Any) -> Any:
        """Take cuLaunchKernel's arguments, the last of which has no counterpart here."""
        return self._backend.driver.cuLaunchCooperativeKernel(*arguments[:-1])
