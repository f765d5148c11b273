"""Times one call: on a GPU by its own clock, and on the simulator by the host's."""

import struct
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kaio.runtime import Device
from kaio.runtime._backends._backend import DEFAULT_STREAM, LaunchShape
from kaio.runtime._queue._dispatch import Allocation
from kaio.runtime._queue._libraries import library_streams

Call = Callable[[], object]

_ONE = 1, 1, 1
_HOLD = """\
.version 6.3
.target sm_70
.address_size 64

.visible .entry hold(.param .u64 nanoseconds)
{
    .reg .pred %early;
    .reg .b64 %now, %end;

    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
wait:
    nanosleep.u32 5000;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra wait;
    ret;
}
"""


class Reading(NamedTuple):
    seconds: float
    #: How long the host took to queue the work.
    host_seconds: float
    #: Whether the GPU started before the host had queued all the work, so that host time may count.
    late: bool


def current_streams(device: Device) -> list[int]:
    """Return the streams to which kaio, torch and CuPy would now send work."""
    scope, ordinal = device._dispatcher.scope.get(), device._backend.ordinal
    return [DEFAULT_STREAM if scope is None else scope.stream, *library_streams(ordinal)]


def wall_time(call: Call, hold: float) -> Reading:
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return Reading(seconds, seconds, late=True)


class Stopwatch:
    """Times a call on the GPU, until its work has finished on all the given streams."""

    def __init__(self, device: Device, streams: Iterable[int], cold: bool) -> None:
        self._backend = device._backend
        # Put the default stream last. The other streams wait for the first, which adds to their
        # times, and work is most likely to be on another stream if there is one.
        self._streams = sorted(set(streams), reverse=True)
        entry = device._cached_image(_HOLD).entry("hold", (0,), 8)
        self._hold = entry.prepare(LaunchShape(_ONE))
        # Flush twice the cache's size, since the cache does not always evict its oldest line.
        self._flush = Allocation(device._dispatcher, 2 * device.info().l2_bytes * cold)
        self._backend.synchronize()

    def read(self, call: Call, hold: float) -> Reading:
        """Time a call. The GPU is first delayed for `hold` seconds, while the host queues it."""
        backend, (first, *others) = self._backend, self._streams
        began = time.perf_counter()
        self._hold(_ONE, first, struct.pack("<Q", int(hold * 1e9)))
        if self._flush.nbytes:
            backend.zero(self._flush.address, self._flush.nbytes, first)
        start = backend.mark(first, timed=True)
        for stream in others:
            backend.wait(stream, start)
        try:
            call()
            ends = [backend.mark(stream, timed=True) for stream in self._streams]
            late, host_seconds = start.is_done(), time.perf_counter() - began
        finally:
            backend.synchronize()
        return Reading(max(end.seconds_since(start) for end in ends), host_seconds, late)
