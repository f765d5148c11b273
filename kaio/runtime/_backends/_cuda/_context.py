"""Starts the driver, calls it in a GPU's primary context, and explains its errors."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from kaio._errors import CudaError, DeviceNotFoundError, KaioError, KernelError
from kaio.runtime._backends._backend import LEGACY_STREAM, PER_THREAD_STREAM
from kaio.runtime._backends._cuda import _bindings

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT = 1, 2, 3, 201
INVALID_HANDLE, NOT_FOUND, NOT_READY, NOT_SUPPORTED, UNKNOWN = 400, 500, 600, 801, 999
CAPTURE_IMPLICIT = 906
#: CUDA 12.0, which came with driver 525.
OLDEST_VERSION = 12000
#: After one of these errors the context is lost, for torch and every other library too.
STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int)

_FORKED = (
    "CUDA can't be used in a process forked after its first use: start workers with "
    'multiprocessing.get_context("spawn")'
)
#: The process in which kaio started the driver.
_started_in: list[int] = []


def start_driver(ordinal: int) -> tuple[Any, int]:
    """Return the bindings and the number of GPUs, or say why there is no GPU `ordinal`."""

    def missing(reason: str) -> DeviceNotFoundError:
        return DeviceNotFoundError(f"there is no GPU {ordinal}: {reason}", ordinal)

    try:
        driver = _bindings.driver()
    except ImportError as error:
        raise missing(f"the cuda-bindings package can't be imported ({error})") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise missing("no NVIDIA driver was found") from None
    # NOT_INITIALIZED means that some library started the driver before a fork. That must be an
    # error, and not a silent fallback to the simulator.
    if int(status) == NOT_INITIALIZED or _started_in not in ([], [os.getpid()]):
        raise CudaError(_FORKED, NOT_INITIALIZED)
    if status:
        raise missing(f"the NVIDIA driver did not start ({status.name})")
    _started_in[:] = [os.getpid()]
    if (version := driver.cuDriverGetVersion()[1]) < OLDEST_VERSION:
        raise missing(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and kaio "
            "needs CUDA 12.0: update it to 525 or later"
        )
    return driver, driver.cuDeviceGetCount()[1] or 0


def find_pointer(address: int) -> int | None:
    """Return the GPU that can use an address, or None if the driver does not know it."""
    driver, _ = start_driver(0)
    which = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = driver.cuPointerGetAttribute(which, address)
    return None if status or ordinal < 0 else int(ordinal)


class Context:
    """A GPU's primary context."""

    def __init__(self, ordinal: int) -> None:
        self.driver, count = start_driver(ordinal)
        if not 0 <= ordinal < count:
            raise DeviceNotFoundError(
                f"there is no GPU {ordinal}: the driver sees {count} "
                f"GPU{'s' * (count != 1)}, numbered from 0",
                ordinal,
            )
        self.fault_reporters: list[Callable[[], KernelError | None]] = []
        self._forked = False
        # Cheaper than calling os.getpid() for every driver call.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_forked", True))
        self._relaxed = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.device = self.invoke("cuDeviceGet", ordinal)
        self._c_functions: dict[str, Callable[..., int] | None] = {}

    def retain(self) -> None:
        # Never released: the last release would reset a context that other libraries share.
        self.handle = self.invoke("cuDevicePrimaryCtxRetain", self.device)
        self._address = int(self.handle)

    def attribute(self, name: str) -> int:
        which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.invoke("cuDeviceGetAttribute", which, self.device))

    def _check_process(self) -> None:
        if self._forked:
            raise CudaError(_FORKED, NOT_INITIALIZED)

    def error(self, function: str, status: Any) -> KaioError:
        self._check_process()
        message = f"{function} failed with {status.name} ({int(status)})"
        if int(status) in STICKY:
            lost = "The CUDA context is lost, and the process must restart to use this GPU again."
            for report in self.fault_reporters:
                if fault := report():
                    return type(fault)(f"{fault}\n{lost} With KAIO_CHECK=1 it survives.")
            message += (
                f": an earlier kernel faulted. {lost} "
                "Run with KAIO_CHECK=1 or KAIO_DEVICE=sim to find the line."
            )
        elif int(status) == INVALID_HANDLE:
            message += ": the stream may be another GPU's, or destroyed"
        return CudaError(message, int(status))

    def _outputs(self, function: str, result: tuple[Any, ...]) -> Any:
        status, *outputs = result
        if status:
            raise self.error(function, status)
        return outputs[0] if len(outputs) == 1 else outputs

    def invoke(self, function: str, *arguments: Any) -> Any:
        """Call the driver in the current context. Return its output, or a list of several."""
        return self._outputs(function, getattr(self.driver, function)(*arguments))

    def is_current(self) -> bool:
        status, found = self.driver.cuCtxGetCurrent()
        return not status and int(found) == self._address

    def c_function(self, name: str) -> Callable[..., int] | None:
        """Return the CUDA 12.0 version of a driver function, through ctypes, or None."""
        if name not in self._c_functions:
            flags = self.driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
            status, address, *_ = self.driver.cuGetProcAddress(
                name.encode(), OLDEST_VERSION, int(flags)
            )
            missing = status or not address
            self._c_functions[name] = None if missing else _C_FUNCTION(int(address))
        return self._c_functions[name]

    def call_v12(self, name: str, *arguments: Any) -> None:
        """Call the CUDA 12.0 version of a function, where the bindings have only a newer one."""
        function = self.c_function(name)
        status = NOT_FOUND if function is None else self._in_context(function, arguments)
        if status:
            raise self.error(name, self.driver.CUresult(status))

    def _in_context(self, function: str | Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._check_process()
        call = getattr(self.driver, function) if isinstance(function, str) else function
        if self.is_current():
            return call(*arguments)
        self.invoke("cuCtxPushCurrent", self.handle)
        try:
            return call(*arguments)
        finally:
            self.driver.cuCtxPopCurrent()

    def _in_relaxed_mode(self, function: str, arguments: tuple[Any, ...]) -> Any:
        self._check_process()
        status, previous = self.driver.cuThreadExchangeStreamCaptureMode(self._relaxed)
        try:
            return self._in_context(function, arguments)
        finally:
            if not status:
                self.driver.cuThreadExchangeStreamCaptureMode(previous)

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the driver with this context current, then restore the thread's own."""
        return self._outputs(function, self._in_context(function, arguments))

    def call_on(self, stream: int, function: str, *arguments: Any) -> None:
        """Call a function on a stream. A created stream needs no context switch, so try without."""
        if stream > PER_THREAD_STREAM and not self._forked:
            status = getattr(self.driver, function)(*arguments)[0]
            if not status:
                return
            if status not in (INVALID_CONTEXT, INVALID_HANDLE):
                raise self.error(function, status)
        self.call(function, *arguments)

    def call_relaxed(self, function: str, *arguments: Any) -> Any:
        """Call the driver in relaxed capture mode, so that it can't invalidate a graph capture."""
        return self._outputs(function, self._in_relaxed_mode(function, arguments))

    def ask(self, no: int, function: str, *arguments: Any) -> Any:
        """Like `call_relaxed`, but return None for the error code `no`."""
        result = self._in_relaxed_mode(function, arguments)
        return None if result[0] == no else self._outputs(function, result)

    def default_stream(self) -> int:
        """Return a stream that is ordered with the default one, and is safe to use in a capture.

        Any use of the default stream invalidates a capture on a blocking stream, such as CuPy's.
        Another blocking stream keeps the same order with the default one, and does no such harm.
        """
        status = self._in_context("cuStreamIsCapturing", (LEGACY_STREAM,))[0]
        return self._blocking_stream if status == CAPTURE_IMPLICIT else LEGACY_STREAM

    @functools.cached_property
    def _blocking_stream(self) -> int:
        flags = self.driver.CUstream_flags.CU_STREAM_DEFAULT
        return int(self.call_relaxed("cuStreamCreate", int(flags)))

    def wait_for_default_stream(self) -> None:
        event = self.call_relaxed("cuEventCreate", 0)
        try:
            self.call_relaxed("cuEventRecord", event, self.default_stream())
            self.call_relaxed("cuEventSynchronize", event)
        finally:
            self.release("cuEventDestroy", event)

    def release(self, function: str, handle: Any) -> None:
        """Free a handle and ignore errors, since finalisers may run after a fault or a fork."""
        try:  # noqa: SIM105 (at exit, contextlib may be gone)
            self.call_relaxed(function, handle)
        except Exception:
            pass
