"""Streams and events."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, Self

import kaio
from kaio._errors import ArgumentError, InvalidConfigError
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM, Mark
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._untraced import untraced_methods


class CudaStream(Protocol):
    """A stream of any library that follows the CUDA stream protocol, such as torch or CuPy."""

    @property
    def __cuda_stream__(self) -> object: ...


@untraced_methods
class Event:
    """A point in a stream's work, as `Stream.record` returns it.

    Attributes:
        device: The device of that stream.
    """

    def __init__(self, device: "kaio.Device", mark: Mark) -> None:
        self.device = device
        self._mark = mark

    def __repr__(self) -> str:
        return f"<Event of {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("an Event belongs to its process, and can't be pickled or copied")

    def is_done(self) -> bool:
        """Return whether the work before the event has finished. This does not wait."""
        return self._mark.is_done()

    def synchronize(self) -> None:
        """Wait for the work before the event.

        Raises:
            CudaError: An earlier kernel faulted.
        """
        self._mark.synchronize()

    def seconds_since(self, earlier: "Event") -> float:
        """Wait for two events, and measure the time between them on the device's clock.

        Args:
            earlier: The event to measure from.

        Returns:
            The time in seconds.

        Raises:
            ArgumentError: `earlier` is not an event of this device.
        """
        if not isinstance(earlier, Event) or earlier.device is not self.device:
            raise ArgumentError(f"seconds_since takes an event of {self.device}, not {earlier!r}")
        earlier.synchronize()
        self.synchronize()
        return self._mark.seconds_since(earlier._mark)


@untraced_methods
class Stream:
    """A queue of work on a device: `Device.stream`, or one from `Device.create_stream`.

    Within `with stream:`, this thread's kaio launches and copies on that device go to the stream.
    kaio orders the work on each Buffer across streams. Other libraries take a GPU's stream through
    `__cuda_stream__`.

    Attributes:
        device: The device that it belongs to.
    """

    def __init__(self, device: "kaio.Device", handle: int) -> None:
        self.device = device
        self._handle = handle
        if handle != DEFAULT_STREAM:
            weakref.finalize(self, device._dispatcher.destroy_stream, handle).atexit = False

    def __repr__(self) -> str:
        return f"<Stream {self._handle:#x} of {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._handle != DEFAULT_STREAM:
            raise ArgumentError("a Stream belongs to its process, and can't be pickled or copied")
        return getattr, (self.device, "stream")

    def __enter__(self) -> Self:
        self.device._dispatcher.enter(self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.device._dispatcher.leave()

    @property
    def __cuda_stream__(self) -> Callable[[], tuple[int, int]]:
        if self.device._backend.ordinal is None:
            raise AttributeError("a stream of the simulator is no CUDA stream")
        return lambda: (0, self._handle)

    def synchronize(self) -> None:
        """Wait for the work queued so far.

        Raises:
            KernelError: An earlier kernel failed one of its checks.
            CudaError: An earlier kernel faulted in another way.
            InvalidConfigError: A graph is being captured.
        """
        self.device._dispatcher.synchronize(self._handle)

    def is_done(self) -> bool:
        """Return whether the work queued so far has finished. This does not wait."""
        return self.device._backend.is_done(self._handle)

    def record(self) -> Event:
        """Record an event after the work queued so far.

        Returns:
            The event, which can be waited for and timed.

        Raises:
            InvalidConfigError: A graph is being captured, unless another library is capturing it
                from this stream.
        """
        dispatcher = self.device._dispatcher
        # Recording is allowed on a stream that another library is capturing, since events are how
        # other streams join that capture.
        if dispatcher.recording is not None or not dispatcher.backend.is_capturing(self._handle):
            dispatcher.refuse_in_capture("record an event")
        return Event(self.device, self.device._backend.mark(self._handle, timed=True))

    def wait(self, other: "Event | Stream | CudaStream") -> None:
        """Make this stream's later work wait for other work. The host does not wait.

        Args:
            other: An event, or a stream of any library, whose work queued so far is waited for.

        Raises:
            InvalidConfigError: `other` is neither, or is a stream that this device can't use.
        """
        backend = self.device._backend
        if isinstance(other, Event):
            owner, mark = other.device._backend, other._mark
        else:
            device = other.device if isinstance(other, Stream) else self.device
            owner, mark = device._backend, device._backend.mark(handle_on(device, other))
        if backend.synchronous or owner.synchronous:
            mark.synchronize()
        else:
            backend.wait(self._handle, mark)


def stream_handle(stream: Any) -> int:
    if isinstance(stream, Stream):
        return stream._handle
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        # The protocol's first draft made it a property.
        handle = int((protocol() if callable(protocol) else protocol)[1])
    elif hasattr(stream, "cuda_stream"):  # older versions of torch
        handle = int(stream.cuda_stream)
    elif type(stream).__module__.startswith("cupy.") and hasattr(stream, "launch_host_func"):
        handle = int(stream.ptr)  # older versions of CuPy
    else:
        raise InvalidConfigError(
            f"stream must be a kaio Stream or an object with __cuda_stream__, such as a "
            f"torch.cuda.Stream, not {stream!r}"
        )
    return DEFAULT_STREAM if handle == LEGACY_STREAM else handle


def handle_on(device: DeviceState, stream: Any) -> int:
    """Return a stream's handle, after checking that this device can use the stream."""
    if isinstance(stream, Stream) and stream.device is not device:
        raise InvalidConfigError(f"{stream!r} can't take work for {device}")
    handle = stream_handle(stream)
    check_usable(device, handle)
    return handle


def check_usable(device: DeviceState, handle: int) -> None:
    if not device._backend.can_use(handle):
        raise InvalidConfigError(f"{device} can't use a GPU's stream: use device.create_stream()")
