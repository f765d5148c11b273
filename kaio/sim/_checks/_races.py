"""Finds data races: pairs of accesses, one of them a write, that nothing orders.

Each access is compared with the stamps that the shadow has for its cells, and is then recorded
there. Unordered stores of the same value are allowed.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._checks._pages import PagedShadow
from kaio.sim._checks._race_reports import RaceReports
from kaio.sim._checks._shadow import ATOMIC_WRITES, OBSERVERS, READS, WRITES, Key, Plane, Shadow
from kaio.sim._checks._shared_lifetime import SharedLifetime
from kaio.sim._memory import Piece, Storage
from kaio.sim._ordering._flags import Flags
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._proxy import ProxyFences
from kaio.sim._ordering._stamps import (
    BLOCK_SHIFT,
    Kind,
    MemScope,
    Role,
    Timeline,
    index_of,
    is_kind,
)
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, spread

_MOST_DEFERRED = 1 << 20
_REMEMBERED_STORES = 16


class Tracked:
    """The race checker's state for one storage."""

    def __init__(self, shadow: Shadow) -> None:
        self.shadow = shadow
        self.flags = Flags()
        #: Whether it has had an atomic whose scope leaves out some threads that can access it.
        self.narrow = False
        #: The tick of its first plain read, from which an SM may have it in its cache, or 0.
        self.cached_since = 0


class History:
    """The state that lasts for a whole launch: the timeline, and the shadows of global memory."""

    def __init__(self, blocks: int, unchanging: set[Storage]) -> None:
        self.timeline = Timeline(blocks)
        #: None for an allocation that the kernel is known not to write.
        self.allocations: dict[Storage, Tracked | None] = dict.fromkeys(unchanging)

    def end_wave(self) -> None:
        for tracked in self.allocations.values():
            if tracked and isinstance(tracked.shadow, PagedShadow):
                tracked.shadow.end_wave()


class _Batch:
    """The accesses of some lanes at one instruction. Most arrays have an item for each cell."""

    def __init__(
        self, tracked: Tracked, piece: Piece, role: Role, lanes: Array, agents: Array | None
    ) -> None:
        self.tracked, self.piece, self.role = tracked, piece, role
        self.lanes, self.agents = lanes, agents
        self.offsets = spread(piece.offsets, len(lanes))
        self.tick = 0

    @cached_property
    def cells(self) -> Array:
        return self.tracked.shadow.cells(self.offsets, self.role.nbytes)

    def per_cell(self, values: Array) -> Array:
        count = len(self.cells) // len(values)
        return values if count == 1 else values.repeat(count)

    @cached_property
    def cell_lanes(self) -> Array:
        return self.per_cell(self.lanes)

    def position(self, at: int) -> int:
        """Return which of the lanes the cell at an index belongs to."""
        return at * len(self.lanes) // len(self.cells)

    def as_equal_store(self) -> "_EqualStore":
        return _EqualStore(self.tick, self.lanes, self.offsets, self.role.nbytes)


class _EqualStore(NamedTuple):
    """A store of the value that other threads stored too."""

    tick: int
    lanes: Array
    offsets: Array
    nbytes: int


class Races:
    """The race checker of one wave.

    Where a method takes `agents`, they are the actors that make an asynchronous access for the
    lanes.
    """

    def __init__(
        self, wave: Wave, history: History, order: Order, columns: int, refills: bool
    ) -> None:
        self._wave = wave
        self._history = history
        self._timeline = history.timeline
        self._order = order
        self._columns = columns
        self.reports = RaceReports(wave, order)
        self.lifetime = SharedLifetime(wave, order, self.reports)
        #: Shared reads are recorded only if a write comes before the next barrier.
        self._deferred: list[_Batch] = []
        self._deferred_lanes = 0
        self._equal_stores: defaultdict[Storage, deque[_EqualStore]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_STORES)
        )
        self.proxy = ProxyFences(wave, order, refills)

    @cached_property
    def _shared(self) -> Tracked:
        return Tracked(Shadow(self._wave.shared.nbytes, self._columns))

    def _batch(self, lanes: Array, piece: Piece, role: Role, agents: Array | None) -> _Batch | None:
        tracked: Tracked | None = None
        if piece.space == "shared":
            tracked = self._shared
        elif piece.space == "global":
            allocations = self._history.allocations
            if piece.storage not in allocations:
                allocations[piece.storage] = Tracked(PagedShadow(piece.storage.nbytes))
            tracked = allocations[piece.storage]
        if tracked is None:
            return None
        batch = _Batch(tracked, piece, role, lanes, agents)
        batch.tick = self._timeline.tick(role)
        reach = MemScope.DEVICE
        if piece.space == "shared":
            reach = MemScope.CLUSTER if self._wave.cluster_blocks > 1 else MemScope.BLOCK
            if reach is MemScope.CLUSTER or agents is not None:
                self.lifetime.note(lanes, batch.offsets, self._stamps(batch))
        tracked.narrow |= MemScope.NONE < role.scope < reach
        return batch

    def may_change(self, piece: Piece) -> bool:
        """Whether the kernel may write to some global memory that it has accessed."""
        return self._history.allocations.get(piece.storage) is not None

    def _stamps(self, batch: _Batch) -> Array:
        actors = self._order.actors.take(batch.lanes) if batch.agents is None else batch.agents
        return actors << self._timeline.shift | batch.tick

    def read(self, lanes: Array, piece: Piece, role: Role, agents: Array | None = None) -> None:
        batch = self._batch(lanes, piece, role, agents)
        if batch is None:
            return
        for key, plane in self._conflicting_planes(batch):
            self._check_read(batch, key, plane)
        if piece.space == "global" and not role.scope:
            batch.tracked.cached_since = batch.tracked.cached_since or batch.tick
        if role.proxied:
            self._check_proxy(batch)
        if piece.space == "shared" and not role.scope and agents is None:
            vars(batch).pop("cells", None)  # cells may get narrower before it is recorded
            vars(batch).pop("cell_lanes", None)
            self._deferred.append(batch)
            self._deferred_lanes += len(lanes)
            if self._deferred_lanes > _MOST_DEFERRED:
                self._record_deferred()
        else:
            self._record(batch)
        if role.scope:
            self._observe(batch)
            batch.tracked.flags.acquire(self._wave, self._order, lanes, batch.offsets, role)

    def write(
        self,
        lanes: Array,
        piece: Piece,
        role: Role,
        store: Callable[[], None],
        holds: Callable[[int], Array],
        agents: Array | None = None,
    ) -> None:
        """Check a store, and make it. `holds` says for each cell whether memory has its value."""
        batch = self._batch(lanes, piece, role, agents)
        if batch is None:
            return store()
        shares = self._check_write(batch, holds)
        store()
        if self._record(batch) and not role.scope:
            if not (agreed := holds(batch.tracked.shadow.cell)).all():
                loser = batch.position(int(agreed.argmin()))
                winner = (batch.offsets == batch.offsets[loser]).nonzero()[0][-1]
                raise self._race(batch, loser, self._stamps(batch)[winner])
            shares = True
        if shares:
            self._equal_stores[piece.storage].append(batch.as_equal_store())
        if role.scope:
            batch.tracked.flags.release(self._wave, self._order, lanes, batch.offsets, role)

    def update(
        self, lanes: Array, piece: Piece, role: Role, agents: Array | None, result_is_used: bool
    ) -> None:
        """Check an atomic read-modify-write, before it is made."""
        if batch := self._batch(lanes, piece, role, agents):
            self._check_write(batch, None)
            # Lanes of this batch may be outside one another's scope.
            if self._record(batch) and batch.tracked.narrow:
                self._check_write(batch, None)
            if result_is_used:
                self._observe(batch)

    def _observe(self, batch: _Batch) -> None:
        cells, stamps = batch.cells, batch.per_cell(self._stamps(batch))
        batch.tracked.shadow.plane(OBSERVERS).layers[0].put(cells, stamps)

    def _were_observed(self, batch: _Batch, at: Array, stamps: Array) -> Array:
        """Return which atomic writes a lane has seen the result of, and so may overwrite."""
        plane, mask = batch.tracked.shadow.plane(OBSERVERS), self._timeline.mask
        last = plane.layers[0].take(batch.cells[at])
        seen: Array = self._order.follows(last, batch.cell_lanes[at])
        return seen & (last & mask >= stamps & mask)

    def hand_off(self, lanes: Array, piece: Piece, role: Role, wrote: Array, reads: bool) -> None:
        """Do the release and the acquire of an atomic read-modify-write."""
        shared = piece.space == "shared"
        if tracked := self._shared if shared else self._history.allocations.get(piece.storage):
            wave, order, offsets = self._wave, self._order, spread(piece.offsets, len(lanes))
            tracked.flags.release(wave, order, lanes[wrote], offsets[wrote], role)
            if reads:
                tracked.flags.acquire(wave, order, lanes, offsets, role)

    def land(self, lanes: Array, piece: Piece, role: Role, agents: Array | None = None) -> None:
        """Record that `cp.async`s which were in flight have written their targets by now."""
        batch = self._batch(lanes, piece, role, agents)
        assert batch
        cells = batch.cells
        batch.tracked.shadow.plane(WRITES).clear(cells)
        if self._record(batch):
            self._equal_stores[piece.storage].append(batch.as_equal_store())

    def finish_reading(
        self, lanes: Array, piece: Piece, role: Role, begun: int, agents: Array | None = None
    ) -> None:
        """Record that copies have read their source, which they may have done since `begun`."""
        if batch := self._batch(lanes, piece, role, agents):
            for key in (WRITES, ATOMIC_WRITES):
                plane = batch.tracked.shadow.planes.get(key)
                for layer in plane.layers if plane and plane.newest >= begun else ():
                    stamps = layer.take(batch.cells)
                    for at in (stamps & self._timeline.mask >= begun).nonzero()[0][:1].tolist():
                        position = batch.position(at)
                        lane, offset = batch.lanes[position], batch.offsets[position]
                        raise self.reports.changed_source(lane, piece, offset, role, stamps[at])
            self._record(batch)

    def _is_settled(self, piece: Piece, tick: int) -> bool:
        """Whether a block barrier since a tick orders all earlier accesses to this memory."""
        alone = piece.space == "shared" and self._wave.cluster_blocks == 1
        return alone and tick < self._order.settled

    def _conflicting_planes(self, batch: _Batch) -> list[tuple[Key, Plane]]:
        """Return the planes that may have an access that conflicts with these."""
        role, tracked = batch.role, batch.tracked
        return [
            (key, plane)
            for key, plane in tracked.shadow.planes.items()
            if key != OBSERVERS
            and (role.writes or key[0])
            and (tracked.narrow or not (role.scope and key[1]))
            and not (plane.only_threads and self._is_settled(batch.piece, plane.newest))
        ]

    def _unordered(self, batch: _Batch, key: Key, plane: Plane) -> list[tuple[Array, Array]]:
        """For each layer, return which cells have an unordered access, and those stamps."""
        role, cells, found = batch.role, batch.cells, []
        cached_since = 0 if role.writes or role.scope else batch.tracked.cached_since
        for layer in plane.layers:
            stamps = layer.take(cells, axis=0).T.ravel()  # a column has runs of equal stamps
            at = (stamps != 0).nonzero()[0]
            if not len(at):
                found.append((at, at))
                continue
            everywhere = len(at) == len(stamps) and plane.columns == 1
            stamps = stamps if everywhere else stamps[at]
            at = at % len(cells) if plane.columns > 1 else at
            lanes = batch.cell_lanes if everywhere else batch.cell_lanes[at]
            ordered = self._order.follows(stamps, lanes, cached_since)
            if role.scope and key[1] and not ordered.all():
                ordered |= self._are_atomic(stamps, lanes, role)
            elif role.writes and key == ATOMIC_WRITES and not ordered.all():
                ordered |= self._were_observed(batch, at, stamps)
            conflicts = (~ordered).nonzero()[0]
            conflicts = conflicts[at[conflicts].argsort(kind="stable")]
            found.append((at[conflicts], stamps[conflicts]))
        return found

    def _are_atomic(self, stamps: Array, lanes: Array, role: Role) -> Array:
        """Return where each of two atomic accesses is within the other's scope."""
        ticks, which = np.unique(stamps & self._timeline.mask, return_inverse=True)
        scopes = np.array([self._timeline.role(tick).scope.value for tick in ticks.tolist()])
        theirs = stamps >> self._timeline.shift + BLOCK_SHIFT
        mine, size = self._order.actors[lanes] >> BLOCK_SHIFT, self._wave.cluster_blocks
        needed = int(MemScope.BLOCK) + (theirs != mine) + (theirs // size != mine // size)
        within: Array = needed <= np.minimum(scopes[which], role.scope.value)
        return within

    def _check_read(self, batch: _Batch, key: Key, plane: Plane) -> None:
        found = self._unordered(batch, key, plane)
        at, stamps = max(found, key=lambda each: len(each[0]))
        if len(at) and key == WRITES:
            # Plain writers that are recorded together stored one value, so any of them will do.
            keep = np.logical_and.reduce([np.isin(at, other) for other, _ in found])
            at, stamps = at[keep], stamps[keep]
            keep = ~self._stored_it_too(batch, plane, at, stamps)
            at, stamps = at[keep], stamps[keep]
        if len(at):
            raise self._race(batch, batch.position(int(at[0])), stamps[0])

    def _stored_it_too(self, batch: _Batch, plane: Plane, at: Array, stamps: Array) -> Array:
        """Return where the reading lane itself stored the same value as an unordered writer."""
        stores, ticks = self._equal_stores[batch.piece.storage], stamps & self._timeline.mask
        size, lanes, result = self._wave.size, batch.cell_lanes[at], np.zeros(len(at), bool)
        # Older stores are forgotten, so excuse any thread between two writers.
        if len(stores) == _REMEMBERED_STORES:
            highest, lowest = (
                layer.take(batch.cells[at]) >> self._timeline.shift for layer in plane.both_layers()
            )
            result = (lowest < self._order.actors[lanes]) & (self._order.actors[lanes] < highest)
        cell = batch.tracked.shadow.cell
        starts = batch.per_cell(batch.offsets)[at] + at * cell % batch.role.nbytes
        is_equal = np.isin(ticks, [store.tick for store in stores])
        for store in () if result.all() else stores:
            own = np.isin(
                (starts & -store.nbytes) * size + lanes, store.offsets * size + store.lanes
            )
            result |= own & (is_equal | (ticks <= store.tick))
        return result

    def _check_write(self, batch: _Batch, holds: Callable[[int], Array] | None) -> bool:
        """Raise if a write races. Return whether it repeats the value of an unordered store."""
        if batch.piece.space == "shared":
            self._record_deferred()
        repeats = None
        conflicts = sorted(self._conflicting_planes(batch), key=lambda conflict: not conflict[0][0])
        for key, plane in conflicts:
            for at, stamps in self._unordered(batch, key, plane):
                if not len(at):
                    continue
                if repeats is None:
                    repeats = np.zeros(len(batch.cells), bool)
                if key[0] and holds:
                    same = holds(batch.tracked.shadow.cell)[at]
                    repeats[at] = same & self._both_or_neither_async(batch, stamps)
                if not (harmless := repeats[at]).all():
                    first = harmless.argmin()
                    raise self._race(batch, batch.position(int(at[first])), stamps[first])
        if batch.role.proxied:
            self._check_proxy(batch)
        if repeats is None and not batch.role.scope:
            # What is ordered after this write is ordered after those too.
            for key, plane in conflicts:
                if key != WRITES:
                    plane.clear(batch.cells)
        return repeats is not None

    def _both_or_neither_async(self, batch: _Batch, stamps: Array) -> Array:
        """Equal values excuse two stores, or two copies, but not a store and a copy in flight."""
        by_thread: Array = is_kind(stamps >> self._timeline.shift, Kind.THREAD)
        return by_thread if batch.agents is None else ~by_thread

    def _check_proxy(self, batch: _Batch) -> None:
        space, role, cells = batch.piece.space, batch.role, batch.cells
        # Earlier reads count only in shared memory. In global memory, what a store replaces was
        # nearly always used to compute it, so those reads are over.
        refills = role.writes and space == "shared"
        for key in (WRITES, ATOMIC_WRITES, READS) if refills else (WRITES, ATOMIC_WRITES):
            plane = batch.tracked.shadow.planes.get(key)
            for layer in plane.layers[: None if refills else 1] if plane else ():
                stamps = layer.take(cells, axis=0).T.ravel()
                lanes = np.tile(batch.cell_lanes, layer.shape[1])
                for at in self.proxy.unfenced(space, role.writes, stamps, lanes)[:1].tolist():
                    lane, stamp = lanes[at], stamps[at]
                    offset = batch.offsets[batch.position(at % len(cells))]
                    fence = self.proxy.of_space[space].misplaced(stamp, lane)
                    raise self.reports.unfenced(lane, batch.piece, offset, role, stamp, fence)

    def _record_deferred(self) -> None:
        batches, self._deferred, self._deferred_lanes = self._deferred, [], 0
        for batch in batches:
            if not self._is_settled(batch.piece, batch.tick):
                self._record(batch)

    def _record(self, batch: _Batch) -> bool:
        """Add a batch to its plane, and return whether it may have shared a cell with another."""
        role, cells, lanes = batch.role, batch.cells, batch.cell_lanes
        plane = batch.tracked.shadow.plane((role.writes, bool(role.scope)))
        stamps = batch.per_cell(self._stamps(batch))
        plane.newest = max(plane.newest, batch.tick)
        plane.only_threads &= batch.agents is None
        if plane.columns > 1:
            column = index_of(stamps >> self._timeline.shift) // (2 * WARP_SIZE) % plane.columns
            cells = cells * plane.columns + column
        follows = self._order.follows
        layers = plane.layers
        if len(layers) == 1:
            old = layers[0].take(cells)
            if not old.any() or follows(old, lanes).all():
                layers[0].put(cells, stamps)
                if (layers[0].take(cells) == stamps).all():
                    return False
            layers = plane.both_layers()
        for layer, beyond, step in zip(layers, (np.greater, np.less), (1, -1), strict=True):
            old = layer.take(cells)
            replaced = beyond(stamps, old) | follows(old, lanes)
            # If lanes share a cell, `put` keeps the last. That is the highest actor, or the lowest
            # if the order is reversed.
            layer.put(cells[replaced][::step], stamps[replaced][::step])
        return bool((layers[0].take(cells) != layers[1].take(cells)).any())

    def _race(self, batch: _Batch, position: int, stamp: int) -> Exception:
        lane, offset = batch.lanes[position], batch.offsets[position]
        agent = None if batch.agents is None else int(batch.agents[position])
        return self.reports.race(int(lane), batch.piece, offset, batch.role, stamp, agent)
