"""`kaio.benchmark`: warms functions up, and times them in turn."""

import contextlib
import functools
import math
import numbers
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, overload

from kaio._errors import ArgumentError
from kaio._tuning._stopwatch import Call, Reading, Stopwatch, current_streams, wall_time
from kaio._tuning._timing import Timing, Timings
from kaio.runtime import Buffer, Device, Launcher, Stream
from kaio.runtime._arrays._adapters import adapter_for
from kaio.runtime._function import Function
from kaio.runtime._launch._config import Setup
from kaio.runtime._queue._streams import CudaStream, handle_on

Read = Callable[[Call, float], Reading]

_LEAST_SAMPLES = 5
#: A kernel's first two launches compile it and generate its wrapper, so only the third is typical.
_LEAST_WARM_UP_CALLS = 3
_WARM_UP_SECONDS = 0.025
#: How often a sample is tried, with a longer delay each time, if the GPU started it before the host
#: had queued it all.
_TRIES = 4
_SHORTEST_HOLD, _LONGEST_HOLD = 1e-4, 0.5
#: Even an empty kernel adds more than this many seconds to the time between two events.
_LEAST_WORK = 5e-7


class Contender:
    """Collects the samples of one call.

    `hold` is how long the GPU is delayed before each sample. The host queues the whole call in that
    time, so its own time is not measured.
    """

    def __init__(self, call: Call, read: Read, hold: float = 0) -> None:
        self._call, self._read, self._hold = call, read, hold
        self.includes_host = False
        self.samples: list[float] = []

    def warm_up(self) -> None:
        began = time.perf_counter()
        quickest, calls = math.inf, 0
        while calls < _LEAST_WARM_UP_CALLS or time.perf_counter() - began < _WARM_UP_SECONDS:
            quickest, calls = min(quickest, self._read(self._call, 0).host_seconds), calls + 1
        self._hold = min(2 * quickest + _SHORTEST_HOLD, _LONGEST_HOLD)

    def take_sample(self) -> None:
        hold = self._hold
        for _ in range(_TRIES):
            reading = self._read(self._call, hold)
            if not (reading.late and 0 < hold < _LONGEST_HOLD):
                break
            hold = min(4 * hold, _LONGEST_HOLD)
        if reading.late:
            self.includes_host, self._hold = True, 0
        self.samples.append(reading.seconds)


@overload
def benchmark(
    function: Callable[..., object],
    /,
    *args: object,
    seconds: float | None = None,
    repeats: int | None = None,
    cold: bool = True,
    device: Device | int | str | None = None,
    stream: Stream | CudaStream | None = None,
) -> Timing: ...
@overload
def benchmark(
    function: Mapping[str, Callable[..., object]],
    /,
    *args: object,
    seconds: float | None = None,
    repeats: int | None = None,
    cold: bool = True,
    device: Device | int | str | None = None,
    stream: Stream | CudaStream | None = None,
) -> Timings: ...
def benchmark(
    function: Callable[..., object] | Mapping[str, Callable[..., object]],
    /,
    *args: object,
    seconds: float | None = None,
    repeats: int | None = None,
    cold: bool = True,
    device: Device | int | str | None = None,
    stream: Stream | CudaStream | None = None,
) -> Timing | Timings:
    """Time `function(*args)` on the GPU's clock, leaving out the host's time to launch it.

    The function is warmed up first. It may queue work through kaio, torch or CuPy. There is a
    `RuntimeWarning` on the simulator, and if no work seems to reach the streams that are timed.

    Args:
        function: A launcher or any other callable, or a dict of them by name. Those of a dict take
            turns, so that a drift in the GPU's clock affects them alike.
        *args: The arguments of each call.
        seconds: About how long to sample each function. The default is 0.2. At least 5 samples are
            taken.
        repeats: An exact number of samples, in place of `seconds`.
        cold: Flush the L2 cache before each sample.
        device: The device that the work goes to. By default that of the stream, the launcher or the
            arguments, or else `Device()`.
        stream: The stream that the work goes to, if it is not the launcher's own or the current
            stream of kaio, torch or CuPy.

    Returns:
        A `Timing`. For a dict of functions, a dict of them by name, which prints as a comparison.

    Raises:
        ArgumentError: There is nothing to call, `seconds` or `repeats` is invalid, or both are
            given.
        InvalidConfigError: A graph is being captured, or the stream is not one of the device.
    """
    functions = dict(function) if isinstance(function, Mapping) else {"the function": function}
    _check(functions, seconds, repeats)
    launches = [*filter(None, map(_launch_setup, functions.values()))]
    chosen = _choose_device(device, [stream, *(setup.device for setup in launches), *args])
    chosen._dispatcher.refuse_in_capture("time a call")
    streams = [setup.stream for setup in launches if setup.stream is not None]
    streams += [] if stream is None else [handle_on(chosen, stream)]
    calls = [functools.partial(each, *args) for each in functions.values()]
    for call in calls:
        call()  # this compiles, and may start torch's CUDA, whose stream must then be timed
    simulated = chosen._backend.ordinal is None
    read = (
        wall_time if simulated else Stopwatch(chosen, streams + current_streams(chosen), cold).read
    )
    contenders = [Contender(call, read) for call in calls]
    for contender in () if simulated else contenders:
        contender.warm_up()
    take_turns(contenders, 0.2 if seconds is None else seconds, repeats)
    timings = Timings()
    for name, contender in zip(functions, contenders, strict=True):
        timings[name] = Timing(
            samples=tuple(contender.samples),
            device=chosen.info().name,
            cold=bool(cold) and not simulated,
            simulated=simulated,
            includes_host=contender.includes_host,
        )
    for message in _warnings_for(timings, read, chosen):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return timings if isinstance(function, Mapping) else timings["the function"]


def _check(functions: Mapping[str, object], seconds: Any, repeats: Any) -> None:
    if not functions:
        raise ArgumentError("there is nothing to time: the dict is empty")
    for function in functions.values():
        if not callable(function):
            raise ArgumentError(
                f"benchmark takes a function, not {type(function).__name__}: pass the arguments "
                "after it, as in kaio.benchmark(kernel[grid, block], x, y)"
            )
    if seconds is not None and repeats is not None:
        raise ArgumentError("give seconds or repeats, not both")
    if seconds is not None and not (
        isinstance(seconds, numbers.Real) and 0 <= float(seconds) < math.inf
    ):
        raise ArgumentError(f"seconds must be a number, 0 or more, not {seconds!r}")
    if repeats is not None and not (isinstance(repeats, numbers.Integral) and int(repeats) > 0):
        raise ArgumentError(f"repeats must be an int, 1 or more, not {repeats!r}")


def _launch_setup(function: object) -> Setup | None:
    """Return a launcher's setup, which names its device and stream. Otherwise return None."""
    launcher = function.func if isinstance(function, functools.partial) else function
    if (settings := getattr(launcher, "_tuned_settings", None)) is not None:
        return Setup((1, 1, 1), stream=settings.stream, device=settings.device)
    if not isinstance(launcher, Launcher):
        return None
    if isinstance(launcher._target, Function):
        return launcher._setup._replace(device=launcher._target._device)
    return launcher._setup


def _choose_device(asked: Device | int | str | None, clues: list[Any]) -> Device:
    if asked is not None:
        return Device(asked)
    for clue in clues:
        if isinstance(clue, Device):
            return clue
        if isinstance(clue, Buffer | Stream):
            return clue.device
        if (adapter := adapter_for(clue)) and adapter.has_streams:
            # The function may accept arrays that kaio does not.
            with contextlib.suppress(ArgumentError):
                if device := adapter.describe(clue, "").device:
                    return Device(device)
    return Device()


def take_turns(contenders: list[Contender], seconds: float, repeats: int | None) -> None:
    """Sample each in turn. Each round starts one further on, so that the order favours none."""
    deadline, rounds = time.perf_counter() + seconds * len(contenders), 0
    while rounds < (repeats or _LEAST_SAMPLES) or (not repeats and time.perf_counter() < deadline):
        first = rounds % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            contender.take_sample()
        rounds += 1


def _warnings_for(timings: Timings, read: Read, device: Device) -> list[str]:
    if read is wall_time:
        return ["these times are those of kaio's simulator on the CPU, and say nothing of a GPU"]
    nothing = Contender(lambda: None, read, 4 * _SHORTEST_HOLD)
    take_turns([nothing], 0, None)
    least = statistics.median(nothing.samples) + _LEAST_WORK
    return [
        f"{name} seems to queue no work on the current streams of {device}, so its time means "
        "nothing: pass the device= or the stream= that it uses"
        for name, timing in timings.items()
        if timing.median < least
    ]
