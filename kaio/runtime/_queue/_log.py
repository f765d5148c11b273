"""Reads the log, through which a kernel prints and reports its first fault."""

import contextlib
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

import numpy as np

from kaio._errors import BarrierError, CudaError, KernelError, OutOfBoundsError
from kaio._types._signature import Field, Log, Site
from kaio.runtime._backends._backend import DEFAULT_STREAM, Backend, Bytes, is_using_log
from kaio.runtime._queue._dispatch import Allocation, Dispatcher

#: The bytes reserved for the print records of one launch.
PRINT_BYTES = 1 << 20

Sites = tuple[Site, ...]

#: Set for the autotuner's trial runs, whose prints are dropped.
muted = ContextVar("muted", default=False)

_mapped_logs: dict[tuple[Backend, Sites], int] = {}
_mapped_lock = threading.Lock()
_spare_logs: dict[tuple[Backend, int], list[tuple[int, Bytes]]] = {}

_LOST = (
    "Its warpgroup or cluster could not go on without it. The CUDA context is lost, and the "
    "process must restart to use this GPU again."
)


def prints(sites: Sites) -> bool:
    return any(site.kind == "print" for site in sites)


@contextlib.contextmanager
def _using_log() -> Iterator[None]:
    token = is_using_log.set(True)
    try:
        yield
    finally:
        is_using_log.reset(token)


class WaitedLog:
    """A log in device memory, which the host reads once the kernel is done."""

    def __init__(self, dispatcher: Dispatcher, sites: Sites, stream: int = DEFAULT_STREAM) -> None:
        self._backend, self._sites = dispatcher.backend, sites
        self._blank = np.zeros(Log.RECORDS + PRINT_BYTES * prints(sites), np.uint8)
        struct.pack_into("<Q", self._blank.data, Log.CAPACITY, self._blank.nbytes - Log.RECORDS)
        with _using_log():
            self._allocate(dispatcher, stream)
        #: The kernel's parameter. A trap destroys a GPU's context, so there a faulting thread exits
        #: instead.
        self.parameter = self.address + Log.TRAPS * self._backend.stops_at_faults

    def _allocate(self, dispatcher: Dispatcher, stream: int) -> None:
        self._memory = Allocation(dispatcher, self._blank.nbytes, stream)
        self.address = self._memory.address
        self._backend.write(self.address, self._blank, stream)

    def report(self, stream: int, reuse: bool) -> KernelError | None:
        """Wait for the stream, print, and return the fault if there is one."""
        log = np.empty_like(self._blank)
        self._backend.read(self.address, log, stream)
        if reuse:
            self._backend.write(self.address, self._blank, stream)
        _print_records(log, self._sites)
        return _fault(log, self._sites)


class HostLog(WaitedLog):
    """A log in host memory, which can still be read after the context is lost.

    It is for kernels in which one thread's early exit can make the others fault.
    """

    def _allocate(self, dispatcher: Dispatcher, stream: int) -> None:
        spare = _spare_logs.setdefault((self._backend, self._blank.nbytes), [])
        try:
            memory = spare.pop()
        except IndexError:
            memory = self._backend.allocate_mapped(self._blank.nbytes)
        weakref.finalize(self, spare.append, memory)
        self.address, self._log = memory
        self._log[:] = self._blank

    def report(self, stream: int, reuse: bool) -> KernelError | None:
        try:
            self._backend.synchronize(stream)
        except CudaError:
            if (fault := _fault(self._log, self._sites)) is None:
                raise
            return type(fault)(f"{fault}\n{_LOST}")
        log = self._log.copy()
        self._log[:] = self._blank
        _print_records(log, self._sites)
        return _fault(log, self._sites)


def run_and_report(
    backend: Backend,
    run: Callable[[], None],
    logs: Sequence[WaitedLog],
    stream: int,
    reuse: bool = False,
) -> None:
    """Queue work, wait for its logs, print, and raise the first fault if there is one."""
    stopped = None
    try:
        run()
    except KernelError as error:
        if not backend.synchronous:
            raise
        stopped = error
    with _using_log():
        faults = [log.report(stream, reuse) for log in logs]
    fault = next(filter(None, faults), None)
    # Report the barrier too, since a GPU could hang there.
    if fault and isinstance(stopped, BarrierError):
        raise BarrierError(f"{fault}\nThe other threads went on, to this:\n{stopped}")
    if first := fault or stopped:
        raise first


def mapped_log(backend: Backend, sites: Sites) -> int:
    """Return the log's address for launches that don't wait. It is read if the context is lost."""
    with _mapped_lock:
        if (backend, sites) not in _mapped_logs:
            address, log = backend.allocate_mapped(Log.RECORDS)
            log[:] = 0
            backend.fault_reporters.append(lambda: _fault(log, sites))
            _mapped_logs[backend, sites] = address + Log.TRAPS
        return _mapped_logs[backend, sites]


def _print_records(log: Bytes, sites: Sites) -> None:
    (used,) = struct.unpack_from("<Q", log.data, Log.USED)
    if not used or muted.get():
        return
    records = log[Log.RECORDS : Log.RECORDS + used]
    words, texts = _words(records), []
    for word in words:
        if not (index := int.from_bytes(word, "little")):
            break
        texts.append(_render(sites[index - 1], words))
    sys.stdout.write("".join(texts))
    if used > records.nbytes:
        print(
            f"kaio: output was dropped after {len(texts)} prints, because one launch has room "
            f"for {records.nbytes} bytes of them and this one needed {used}",
            file=sys.stderr,
        )


def _fault(log: Bytes, sites: Sites) -> KernelError | None:
    (index,) = struct.unpack_from("<I", log.data, Log.FAULT_SITE)
    if not index:
        return None
    site = sites[index - 1]
    place = struct.unpack_from("<6I", log.data, Log.FAULT_THREAD)
    message = _render(site, _words(log[Log.FAULT_VALUES : Log.RECORDS])).rstrip("\n")
    loc = site.loc
    lines = [f"{f'{loc}: ' if loc else ''}{message}, in block {place[:3]}, thread {place[3:]}"]
    if loc and loc.text:
        lines.append(f"    {loc.text}")
    while loc and (loc := loc.caller):
        lines.append(f"  called from {loc}")
    return (OutOfBoundsError if site.kind == "bounds" else KernelError)("\n".join(lines))


def _words(memory: Bytes) -> Iterator[bytes]:
    data = memory.tobytes()
    return (data[at : at + 8] for at in range(0, len(data), 8))


def _render(site: Site, words: Iterator[bytes]) -> str:
    return "".join([p if isinstance(p, str) else _format(p, next(words)) for p in site.parts])


def _format(field: Field, word: bytes) -> str:
    value = np.frombuffer(word, field.dtype.dtype, 1)[0]
    if field.conversion:
        value = {"s": str, "r": repr, "a": ascii}[field.conversion](value)
    elif field.format_spec and field.dtype.is_float:
        value = float(value)  # the types of ml_dtypes would be formatted as strings
    return format(value, field.format_spec)
