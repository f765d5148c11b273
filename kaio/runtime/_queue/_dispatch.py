"""Chooses the stream for each piece of work, and orders it with the other work on its arrays.

The default stream is the hub. Work there on a Buffer is not recorded, so that it costs nothing,
and work on another stream first waits for the default one. That work leaves a `Use` on the
allocation, for which later work that conflicts with it waits, as does freeing the memory.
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

#: Beyond this many uses of one allocation, those of a stream are merged.
_MOST_USES = 32
#: Beyond this, an allocation waits for the device so that parked memory can be freed.
_MOST_PARKED_BYTES = 256 << 20
#: A smaller allocation counts as this much, so that their number has a limit too.
_LEAST_PARKED_BYTES = 16 << 10

#: How many kernels may stay loaded for good. See `Dispatcher.pin`.
_MOST_PINNED = 256

_serials = itertools.count(1)


class Use(NamedTuple):
    low: int
    high: int
    writes: bool
    stream: int
    #: Set if the stream is kaio's, and this is one access and not several merged.
    serial: int | None
    mark: Mark


class Tracked:
    """Device memory whose uses are ordered. This base class does not own it."""

    #: Another library has a view of it or a graph that uses it, whose work kaio can't see.
    lent = False
    #: That library named a stream other than the default, which may since have been destroyed.
    lent_aside = False
    #: That library's work on any stream may outlast its view, so freeing waits for the device.
    exported = False
    #: A graph may use it.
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
    memory: Tracked
    low: int
    high: int
    writes: bool


class Foreign(NamedTuple):
    """Memory that kaio does not own."""

    value: Any
    #: The stream that its library works on, if it has one.
    stream: int | None
    #: What must be kept until the work is done, unless that stream's order makes it safe to free.
    keep: object = None
    written: bool = False


class Recording:
    """What a graph needs of the work that was captured into it."""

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
        #: Dropped memory that some stream may still be using, as addresses and sizes.
        self._parked: collections.deque[tuple[int, int]] = collections.deque()
        self._parked_bytes = 0
        self._kept: collections.deque[tuple[Mark, list[object]]] = collections.deque()
        #: Tells kaio's live streams from the destroyed ones whose handles they have.
        self.serials: dict[int, int] = {}
        self.pinned: set[object] = set()
        # Reentrant, because dropping what was kept may run any finaliser.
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
        """Make a stream current. Within a capture nothing changes, since all goes to the graph."""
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

    def is_undisturbed(self) -> bool:
        """Whether kaio, torch and CuPy all send their work to the default stream."""
        return self.scope.get() is None and not any(library_streams(self.backend.ordinal))

    def foreign_capture(self, others: Sequence[int] = ()) -> int | None:
        """Return the stream on which torch or CuPy is capturing, or one of `others` that is."""
        for stream in (*library_streams(self.backend.ordinal), *others):
            if stream and self.backend.is_capturing(stream):
                return stream
        return None

    def is_capturing(self) -> bool:
        """Whether this thread's work goes into a graph, whoever's that is."""
        return self.recording is not None or self.foreign_capture() is not None

    def pin(self, kernel: object) -> bool:
        """Keep a kernel loaded for good, unless too many are already. Return whether it is.

        A graph that torch captures needs its kernels kept. A launch of a pinned kernel on tensors
        has nothing else to keep, so it need not ask the driver whether a graph is being captured.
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
        gc.collect()  # buffers in reference cycles
        self.trim()
        return backend.allocate(nbytes, stream)

    def park(self, address: int, nbytes: int) -> None:
        """Free memory after the next wait for the whole device."""
        with self._lock:
            self._parked.append((address, nbytes))
            self._parked_bytes += max(nbytes, _LEAST_PARKED_BYTES)

    def trim(self) -> None:
        self.synchronize()
        self.backend.synchronize()  # for what that has just freed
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
        self._drop_what_is_done()
        if stream is None and self.foreign_graphs is not None:
            self.foreign_graphs.drop_destroyed()

    def choose(self, asked: int | None, foreign: Sequence[Foreign]) -> int:
        """Within any library's capture, work goes to the graph whichever stream was asked for."""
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
        """Call `work` with the stream to queue on, and order what it queues."""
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
            if access.memory.lent:
                others.update(library_streams(backend.ordinal))
        others.discard(stream)
        if backend.is_capturing(stream):
            self._give_to_graph(stream, accesses, foreign)
            # The graph is another library's, and may depend on nothing outside it.
            others, accesses, foreign = set(filter(backend.is_capturing, others)), (), ()
        elif not others and (repeated := self._repeated(accesses, stream)):
            work(stream)
            done = backend.mark(stream)
            with self._lock:
                for memory, old in repeated:
                    rest = [use for use in memory.uses if use is not old]
                    memory.uses = [*rest, Use(*old[:-1], done)]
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
                self._note(access.memory, awaited, None)
            return
        done = backend.mark(stream)
        if stream and any(access.memory.lent for access in accesses):
            others.add(DEFAULT_STREAM)
        for other in others:
            backend.wait(other, done)
        for given, (access, awaited) in zip(accesses, plans, strict=True):
            serial = self.serials.get(stream) if access == given else None
            use = Use(*access[1:], stream, serial, done) if stream else None
            self._note(access.memory, awaited, use)
        self._keep(foreign, done)

    def _give_to_graph(
        self, stream: int, accesses: Sequence[Access], foreign: Sequence[Foreign]
    ) -> None:
        """Have another library's graph keep the arrays and code of work that it captures."""
        assert self.foreign_graphs is not None
        kept = self.foreign_graphs.kept_by(stream)
        new = [access.memory for access in accesses if id(access.memory) not in kept]
        # kaio won't see the replays, so what is pending on this memory must finish first.
        if new:
            self.foreign_graphs.wait_for_default_stream()
        for memory in new:
            for use in memory.uses:
                use.mark.synchronize()
            memory.lent = memory.lent_aside = True
            kept[id(memory)] = memory
        for item in foreign:
            # torch sets memory aside for its own graphs, and must see its tensors being dropped.
            if not (item.stream == stream and is_tensor(item.value)):
                kept.update({id(each): each for each in (item.value, item.keep)})

    def _repeated(self, accesses: Sequence[Access], stream: int) -> list[tuple[Tracked, Use]]:
        """Return each access's earlier self on this stream, if nothing since must be awaited."""
        repeated: dict[int, tuple[Tracked, Use]] = {}
        serial = self.serials.get(stream)
        for memory, low, high, writes in accesses if serial else ():
            own = None
            for use in memory.uses:
                if use.serial != serial:
                    if use.low < high and low < use.high and (writes or use.writes):
                        return []
                elif use.low == low and use.high == high and use.writes == writes:
                    own = use
            if own is None or memory.lent:
                return []
            repeated[id(own)] = memory, own
        return [*repeated.values()]

    def _keep(self, foreign: Sequence[Foreign], until: Mark) -> None:
        if kept := [item.keep for item in foreign if item.keep is not None]:
            self._drop_what_is_done()
            self._kept.append((until, kept))

    def _plan(self, access: Access, stream: int) -> tuple[Access, list[Use]]:
        """Return the access as it will be noted, and the uses that it must wait for."""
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
        # Waiting within a stream is free, and lets this use stand for the earlier one.
        awaited = [
            use
            for use in memory.uses
            if use.low < high and low < use.high and (writes or use.writes or use.stream == stream)
        ]
        return Access(memory, low, high, writes), awaited

    def _note(self, memory: Tracked, awaited: list[Use], new: Use | None) -> None:
        """Replace the uses that a new one covers. None stands for the hub's, which covers all."""
        if new is None and not awaited:
            return
        covered = {
            id(use)
            for use in awaited
            if new is None
            or (new.low <= use.low and use.high <= new.high and new.writes >= use.writes)
        }
        with self._lock:  # a new list each time, so that readers need no lock
            rest = [use for use in memory.uses if id(use) not in covered]
            memory.uses = rest if new is None else [*rest, new]

    def _drop_what_is_done(self) -> None:
        with self._lock:
            while self._kept and self._kept[0][0].is_done():
                self._kept.popleft()


def _streams_of(foreign: Sequence[Foreign]) -> list[int]:
    streams = []
    for item in foreign:
        if item.stream is not None:
            streams.append(DEFAULT_STREAM if item.stream == LEGACY_STREAM else item.stream)
    return streams
