"""Starts the driver, calls it in a GPU's primary context, and explains its errors."""

import os
from collections.abc import Callable
from typing import Any

from kaio._errors import CudaError, DeviceNotFoundError, KaioError, KernelError
from kaio.runtime._cuda import _bindings

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED = 1, 2, 3
INVALID_HANDLE, NOT_FOUND, NOT_READY, UNKNOWN = 400, 500, 600, 999
#: After one of these the context is lost, for torch and every other library too.
STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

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
        raise missing(f"the cuda-python package can't be imported ({error})") from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise missing("no NVIDIA driver was found") from None
    # A driver that some library started before a fork answers like this. It is no reason to
    # fall back on the simulator.
    if int(status) == NOT_INITIALIZED or _started_in not in ([], [os.getpid()]):
        raise CudaError(_FORKED, NOT_INITIALIZED)
    if status:
        raise missing(f"the NVIDIA driver did not start ({status.name})")
    _started_in[:] = [os.getpid()]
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
        self._process = os.getpid()
        self._relaxed = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.device = self.invoke("cuDeviceGet", ordinal)

    def retain(self) -> None:
        # Never released: the last release would reset a context that other libraries share.
        self.handle = self.invoke("cuDevicePrimaryCtxRetain", self.device)
        self._address = int(self.handle)

    def attribute(self, name: str) -> int:
        which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.invoke("cuDeviceGetAttribute", which, self.device))

    def _check_process(self) -> None:
        if os.getpid() != self._process:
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

    def invoke(self, function: str, *arguments: Any) -> Any:
        """Call the driver as it stands. Return its output, or a list if there are several."""
        status, *outputs = getattr(self.driver, function)(*arguments)
        if status:
            raise self.error(function, status)
        return outputs[0] if len(outputs) == 1 else outputs

    def is_current(self) -> bool:
        status, found = self.driver.cuCtxGetCurrent()
        return not status and int(found) == self._address

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the driver with this context current, then restore the thread's own."""
        self._check_process()
        if self.is_current():
            return self.invoke(function, *arguments)
        self.invoke("cuCtxPushCurrent", self.handle)
        try:
            return self.invoke(function, *arguments)
        finally:
            self.driver.cuCtxPopCurrent()

    def call_aside(self, function: str, *arguments: Any) -> Any:
        """Make a call that is no part of a graph capture in progress, and must not end it."""
        self._check_process()
        status, previous = self.driver.cuThreadExchangeStreamCaptureMode(self._relaxed)
        try:
            return self.call(function, *arguments)
        finally:
            if not status:
                self.driver.cuThreadExchangeStreamCaptureMode(previous)

    def ask(self, no: int, function: str, *arguments: Any) -> Any:
        """Make a call aside for which the error `no` is an answer, and return None for that."""
        try:
            return self.call_aside(function, *arguments)
        except CudaError as error:
            if error.code != no or os.getpid() != self._process:
                raise
        return None

    def release(self, function: str, handle: Any) -> None:
        """Give something back from a finaliser, which may run in a dead context or a fork."""
        try:  # noqa: SIM105 (at exit, contextlib may be gone)
            self.call_aside(function, handle)
        except Exception:
            pass
