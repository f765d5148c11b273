"""Chooses the stream for each piece of work, and orders it with the other work on its arrays.

Work on the default stream is not recorded, so that it costs nothing. Instead, work on any other
stream first waits for the default stream. It then records a `Use` on each allocation. Later work
that conflicts with that use waits for it, and so does freeing the memory.
"""

import collections
import contextlib
import gc
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from kaio._errors import InvalidConfigError, OutOfMemoryError
from kaio.runtime._backends._backend import (
    DEFAULT_STREAM,
    LEGACY_STREAM,
    Backend,
    ForeignGraphs,
    Mark,
)
from kaio.runtime._queue._libraries import is_tensor, library_streams

#: An allocation with more uses than this drops the finished ones. With over half as many, the uses
#: of one stream are merged.
_MOST_USES = 32
#: When more bytes than this await freeing, the next allocation waits for the device to free them.
_MOST_PARKED_BYTES = 256 << 20
#: A smaller allocation counts as this many bytes, which also limits how many await freeing.
_LEAST_PARKED_BYTES = 16 << 10

#: How many kernels may stay loaded until the process ends. See `Dispatcher.pin`.
_MOST_PINNED = 256

_serials = itertools.count(1)


class Use(NamedTuple):
    """Work on a byte range, queued on a stream other than the default. It ends at `mark`."""

    low: int
    high: int
    writes: bool
    stream: int
    #: The stream's serial number. It is None for another library's stream, and for merged uses.
    serial: int | None
    mark: Mark


class Tracked:
    """Device memory whose uses are ordered across streams. This base class does not free it."""

    #: Another library has a view of it, or a graph that uses it. kaio can't see that work.
    used_externally = False
    #: That library uses a stream other than the default, which may since have been destroyed.
    exported_to_other_stream = False
    #: It was exported on a GPU. The consumer's work may outlast its view, so the memory is freed
    #: only after a wait for the whole device.
    exported = False
    #: One of kaio's graphs has captured work on it.
    captured = False

    def __init__(self) -> None:
        self.uses: list[Use] = []


class Allocation(Tracked):
    """Device memory, which is freed after its uses once nothing refers to it."""

    nbytes = 0

    def __init__(self, dispatcher: "Dispatcher", nbytes: int, stream: int = DEFAULT_STREAM) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self.address = dispatcher.allocate(nbytes, stream) if nbytes else 0
        self.nbytes = nbytes

    def __del__(self) -> None:
        if self.nbytes and self.exported:
            self._dispatcher.park(self.address, self.nbytes)
        elif self.nbytes:
            marks = [use.mark for use in self.uses]
            self._dispatcher.backend.free(self.address, self.nbytes, marks)


class Access(NamedTuple):
    """A byte range that new work is about to read or write."""

    memory: Tracked
    low: int
    high: int
    writes: bool


class Foreign(NamedTuple):
    """Another library's array, or any other object that work needs and kaio does not track."""

    value: Any
    #: The stream that its library works on, if it has one.
    stream: int | None
    #: An object to keep alive until the work is done. None if the library's own stream ordering
    #: protects the memory.
    keep: object = None
    written: bool = False


class Recording:
    """The memory and other objects that a graph's captured work uses."""

    def __init__(self) -> None:
        self.accesses: set[Access] = set()
        self.foreign: list[Foreign] = []
        self.kept: list[object] = []
        #: The logs of the launches that print or are checked, which a replay waits for.
        self.logs: list[Any] = []


class Scope(NamedTuple):
    """The innermost `with stream:` or `with device.capture():`."""

    stream: int
    recording: Recording | None
    outer: "Scope | None"


class Dispatcher:
    def __init__(self, backend: Backend, foreign_graphs: ForeignGraphs | None = None) -> None:
        """Only a GPU has `foreign_graphs`."""
        self.backend = backend
        self.foreign_graphs = foreign_graphs
        self.scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
        #: Parked memory: the address and size of each dropped allocation that another library
        #: may still be using.
        self._parked: collections.deque[tuple[int, int]] = collections.deque()
        self._parked_bytes = 0
        self._kept: collections.deque[tuple[Mark, list[object]]] = collections.deque()
        #: A unique number for each live stream of kaio's, since the driver reuses handles.
        self.serials: dict[int, int] = {}
        self.pinned: set[object] = set()
        # Reentrant, because dropping a kept object may run any finaliser.
        self._lock = threading.RLock()

    @property
    def recording(self) -> Recording | None:
        scope = self.scope.get()
        return None if scope is None else scope.recording

    def create_stream(self, priority: int) -> int:
        stream = self.backend.create_stream(priority)
        self.serials[stream] = next(_serials)
        return stream

    def destroy_stream(self, stream: int) -> None:
        del self.serials[stream]
        self.backend.destroy_stream(stream)

    def enter(self, stream: int, recording: Recording | None = None) -> None:
        """Make a stream current. During a capture, the capturing stream stays current."""
        outer = self.scope.get()
        if outer is not None and outer.recording is not None:
            stream, recording = outer.stream, outer.recording
        self.scope.set(Scope(stream, recording, outer))

    def leave(self) -> None:
        scope = self.scope.get()
        self.scope.set(None if scope is None else scope.outer)

    @contextlib.contextmanager
    def using(self, stream: int | None) -> Iterator[None]:
        if stream is None:
            yield
            return
        self.enter(stream)
        try:
            yield
        finally:
            self.leave()

    def all_on_default_stream(self) -> bool:
        """Whether kaio, torch and CuPy all send their work to the default stream."""
        return self.scope.get() is None and not any(library_streams(self.backend.ordinal))

    def foreign_capture(self, others: Sequence[int] = ()) -> int | None:
        """Return the stream on which torch or CuPy is capturing, or one of `others` that is."""
        for stream in (*library_streams(self.backend.ordinal), *others):
            if stream and self.backend.is_capturing(stream):
                return stream
        return None

    def is_capturing(self) -> bool:
        """Whether this thread's work goes into a graph, of kaio or of another library."""
        return self.recording is not None or self.foreign_capture() is not None

    def pin(self, kernel: object) -> bool:
        """Keep a kernel loaded until the process ends, if there is room. Return whether it is kept.

        A graph that torch captures needs its kernels to stay loaded. A launch of a pinned kernel on
        tensors has nothing else to keep alive, so it can skip asking the driver about a capture.
        """
        if len(self.pinned) < _MOST_PINNED:
            self.pinned.add(kernel)
        return kernel in self.pinned

    def refuse_in_capture(self, action: str) -> None:
        if self.is_capturing():
            raise InvalidConfigError(
                f"can't {action} while a graph is captured, since none of its work has run: "
                "do that after the with block"
            )

    def allocate(self, nbytes: int, stream: int) -> int:
        backend = self.backend
        if self._parked_bytes > _MOST_PARKED_BYTES and not self.is_capturing():
            self.synchronize()
        try:
            return backend.allocate(nbytes, stream)
        except OutOfMemoryError:
            if self.is_capturing() or nbytes > backend.info.total_memory:
                raise
        gc.collect()  # reference cycles may hold Buffers
        self.trim()
        return backend.allocate(nbytes, stream)

    def park(self, address: int, nbytes: int) -> None:
        """Free memory after the next wait for the whole device."""
        with self._lock:
            self._parked.append((address, nbytes))
            self._parked_bytes += max(nbytes, _LEAST_PARKED_BYTES)

    def trim(self) -> None:
        self.synchronize()
        self.backend.synchronize()  # wait for the frees that the first wait queued
        self.backend.trim()

    def synchronize(self, stream: int | None = None) -> None:
        self.refuse_in_capture("wait for the device")
        with self._lock:
            count = len(self._parked) if stream is None else 0
            parked = [self._parked.popleft() for _ in range(count)]
            self._parked_bytes -= sum(max(nbytes, _LEAST_PARKED_BYTES) for _, nbytes in parked)
        self.backend.synchronize(stream)
        for address, nbytes in parked:
            self.backend.free(address, nbytes, ())
        self._drop_finished()
        if stream is None and self.foreign_graphs is not None:
            self.foreign_graphs.drop_destroyed()

    def choose(self, asked: int | None, foreign: Sequence[Foreign]) -> int:
        """Return the stream for some work. In any library's capture, it is the capturing one."""
        return self._choose(asked, _streams_of(foreign))

    def _choose(self, asked: int | None, theirs: list[int]) -> int:
        scope = self.scope.get()
        if scope is not None and scope.recording is not None:
            return scope.stream
        if asked is None and scope is not None:
            asked = scope.stream
        elif asked is None:
            asked = next(filter(None, theirs), DEFAULT_STREAM)
        capture = self.foreign_capture(theirs)
        return asked if capture is None or self.backend.is_capturing(asked) else capture

    def submit(
        self,
        work: Callable[[int], object],
        asked: int | None,
        accesses: Sequence[Access],
        foreign: Sequence[Foreign] = (),
    ) -> None:
        """Call `work(stream)` to queue work, and order it with the other uses of its arrays."""
        backend, theirs = self.backend, _streams_of(foreign)
        stream = self._choose(asked, theirs)
        if (recording := self.recording) is not None:
            work(stream)
            recording.accesses.update(accesses)
            for access in accesses:
                access.memory.captured = True
            recording.foreign += foreign
            recording.kept.append(work)
            return
        others = {*theirs}
        for access in accesses:
            if access.memory.used_externally:
                others.update(library_streams(backend.ordinal))
        others.discard(stream)
        if backend.is_capturing(stream):
            self._keep_for_graph(stream, accesses, foreign)
            # Another library is capturing, and its graph can't depend on work outside it.
            others, accesses, foreign = set(filter(backend.is_capturing, others)), (), ()
        elif not others and (previous := self._previous_uses(accesses, stream)):
            work(stream)
            done = backend.mark(stream)
            with self._lock:
                for memory, old in previous:
                    rest = [use for use in memory.uses if use is not old]
                    # This takes half the time of Use(...).
                    memory.uses = [*rest, tuple.__new__(Use, (*old[:-1], done))]
            self._keep(foreign, done)
            return
        for other in others | {DEFAULT_STREAM} if accesses and stream else others:
            backend.wait(stream, backend.mark(other))
        plans = [self._plan(access, stream) for access in accesses]
        for mark in {use.mark for _, awaited in plans for use in awaited}:
            backend.wait(stream, mark)
        work(stream)
        keeps = any(item.keep is not None for item in foreign)
        if not (others or keeps or (accesses and stream)):
            for access, awaited in plans:
                self._record_use(access.memory, awaited, None)
            return
        done = backend.mark(stream)
        if stream and any(access.memory.used_externally for access in accesses):
            others.add(DEFAULT_STREAM)
        for other in others:
            backend.wait(other, done)
        for given, (access, awaited) in zip(accesses, plans, strict=True):
            serial = self.serials.get(stream) if access == given else None
            use = Use(*access[1:], stream, serial, done) if stream else None
            self._record_use(access.memory, awaited, use)
        self._keep(foreign, done)

    def _keep_for_graph(
        self, stream: int, accesses: Sequence[Access], foreign: Sequence[Foreign]
    ) -> None:
        """Keep the arrays and code of captured work alive as long as another library's graph."""
        assert self.foreign_graphs is not None
        kept = self.foreign_graphs.kept_by(stream)
        new = [access.memory for access in accesses if id(access.memory) not in kept]
        # kaio can't order the replays, so pending work on this memory must finish now.
        if new:
            self.foreign_graphs.wait_for_default_stream()
        for memory in new:
            for use in memory.uses:
                use.mark.synchronize()
            memory.used_externally = memory.exported_to_other_stream = True
            kept[id(memory)] = memory
        for item in foreign:
            # Don't keep torch's tensors for its own graph. torch reserves their memory itself, and
            # reuses it within the graph once they are dropped.
            if not (item.stream == stream and is_tensor(item.value)):
                kept.update({id(each): each for each in (item.value, item.keep)})

    def _previous_uses(self, accesses: Sequence[Access], stream: int) -> list[tuple[Tracked, Use]]:
        """Return this stream's previous use of each range, or nothing if another stream conflicts.

        It also returns nothing if a range has no such use. Otherwise the new work needs no waits.
        """
        previous: dict[int, tuple[Tracked, Use]] = {}
        serial = self.serials.get(stream)
        for memory, low, high, writes in accesses if serial else ():
            own = None
            for use in memory.uses:
                if use.serial != serial:
                    if use.low < high and low < use.high and (writes or use.writes):
                        return []
                elif use.low == low and use.high == high and use.writes == writes:
                    own = use
            if own is None or memory.used_externally:
                return []
            previous[id(own)] = memory, own
        return [*previous.values()]

    def _keep(self, foreign: Sequence[Foreign], until: Mark) -> None:
        if kept := [item.keep for item in foreign if item.keep is not None]:
            self._drop_finished()
            self._kept.append((until, kept))

    def _plan(self, access: Access, stream: int) -> tuple[Access, list[Use]]:
        """Return the access to record, perhaps merged with earlier ones, and the uses to await."""
        memory, low, high, writes = access
        if not memory.uses or stream == DEFAULT_STREAM:
            return access, memory.uses
        if len(memory.uses) > _MOST_USES:
            with self._lock:
                memory.uses = [use for use in memory.uses if not use.mark.is_done()]
        if len(memory.uses) > _MOST_USES // 2:
            for use in memory.uses:
                if use.stream == stream:
                    low, high, writes = min(low, use.low), max(high, use.high), writes | use.writes
        # Include this stream's own uses. Waiting for them is free, and lets the new use replace
        # them.
        awaited = [
            use
            for use in memory.uses
            if use.low < high and low < use.high and (writes or use.writes or use.stream == stream)
        ]
        return Access(memory, low, high, writes), awaited

    def _record_use(self, memory: Tracked, awaited: list[Use], new: Use | None) -> None:
        """Record a use, and drop the awaited uses that it covers.

        `new` is None for work on the default stream, which covers them all since every stream waits
        for it.
        """
        if new is None and not awaited:
            return
        covered = {
            id(use)
            for use in awaited
            if new is None
            or (new.low <= use.low and use.high <= new.high and new.writes >= use.writes)
        }
        with self._lock:  # always assign a new list, so that readers need no lock
            rest = [use for use in memory.uses if id(use) not in covered]
            memory.uses = rest if new is None else [*rest, new]

    def _drop_finished(self) -> None:
        with self._lock:
            while self._kept and self._kept[0][0].is_done():
                self._kept.popleft()


def _streams_of(foreign: Sequence[Foreign]) -> list[int]:
    streams = []
    for item in foreign:
        if item.stream is not None:
            streams.append(DEFAULT_STREAM if item.stream == LEGACY_STREAM else item.stream)
    return streams
