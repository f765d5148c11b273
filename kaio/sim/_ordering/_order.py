"""Happens-before: which earlier accesses each thread of a wave is ordered after.

Barriers of a whole block or warp, and of part of a warp, are common and cheap: they only set a tick
for each lane. All other synchronisation passes a `VectorClock` from the lanes that release
(`publish`) to those that acquire (`learn`).
"""

import copy
from collections.abc import Iterator

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._ordering._stamps import BLOCK_SHIFT, INDEX_BITS, MemScope, Timeline
from kaio.sim._ordering._vector_clocks import (
    ACTOR,
    EMPTY_CLOCK,
    WHOLE_BLOCK,
    WHOLE_WARP,
    VectorClock,
    covered,
    join,
    keys_of,
)
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, group_by

_SPARE_CLOCKS = 256
_LONG = 512


def _runs(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the starts and lengths of runs of equal pairs. Copies and MMAs have long ones."""
    edges = np.ones(len(first) + 1, bool)
    edges[1:-1] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
    at = edges.nonzero()[0]
    return at[:-1], at[1:] - at[:-1]


class View:
    """What each lane is ordered after. A clock is a tick, and covers the accesses before it."""

    def __init__(self, size: int) -> None:
        #: Clocks for the lane's own accesses, its warp's and its block's.
        self.own, self.warp, self.block = np.zeros((3, size), np.int64)
        #: A clock for each lane of its warp, once part of a warp has synchronised.
        self.peers: Array | None = None
        #: Each lane's vector clock, as a key of `Order._clocks`.
        self.known = np.zeros(size, np.int64)

    def with_peers(self) -> Array:
        if self.peers is None:
            self.peers = np.zeros((len(self.own), WARP_SIZE), np.int64)
        return self.peers


class Order:
    """The happens-before relation of one wave."""

    def __init__(self, wave: Wave, timeline: Timeline) -> None:
        self._wave = wave
        self.timeline = timeline
        timeline.admit(wave.first_block + wave.blocks - 1)
        blocks = wave.first_block + np.arange(wave.blocks)
        #: Each lane as an actor.
        self.actors = (blocks[:, None] << BLOCK_SHIFT | np.arange(wave.block_threads)).ravel()
        #: Before this tick, every block's accesses are ordered before all its living threads.
        self.settled = 0
        self._view = View(wave.size)
        #: Each lane's vector clock as if its relaxed reads had been acquires, which a fence makes
        #: them.
        self._seen = np.zeros(wave.size, np.int64)
        #: Each lane's view at its last fence of each scope, which its later atomic writes publish.
        self.fenced: dict[MemScope, View] = {}
        #: The lanes that have fenced since their block's last barrier.
        self._just_fenced: dict[MemScope, Array] = {}
        #: The views that `remember` has returned and that are still in use. Their clocks are kept.
        self.remembered: list[View] = []
        self._clocks = {0: EMPTY_CLOCK}
        self._numbered = 0
        self._sweep_at = _SPARE_CLOCKS

    def follows(
        self, stamps: Array, lanes: Array, cached_since: int = 0, view: View | None = None
    ) -> Array:
        """Return which accesses happen before what their lanes do now, or did as of a view.

        `cached_since` is the tick from which an SM's cache may have held the memory. A plain read
        can miss a write made after that, unless its lane acquired the flag and did not just see it.
        """
        runs = None
        if len(lanes) > _LONG and lanes[0] == lanes[1]:
            starts, runs = _runs(stamps, lanes)
            stamps, lanes = stamps[starts], lanes[starts]
        ordered = self._follows_by_clocks(stamps, lanes, view or self._view)
        if self._numbered and not ordered.all():
            rest = (~ordered).nonzero()[0]
            numbers = (view.known if view else self._seen)[lanes[rest]]
            if cached_since:
                stale = stamps[rest] & self.timeline.mask > cached_since
                numbers = np.where(stale, self._view.known[lanes[rest]], numbers)
            starts, lengths = _runs(stamps[rest], numbers)
            distinct, which = np.unique(numbers[starts], return_inverse=True)
            clocks = [self._clocks[number] for number in distinct.tolist()]
            ordered[rest] = self._covered(clocks, which, stamps[rest[starts]]).repeat(lengths)
        return ordered if runs is None else ordered.repeat(runs)

    def remember(self) -> View:
        """Return what each lane is ordered after now."""
        view = copy.deepcopy(self._view)
        view.known[:] = self._seen
        view.own.fill(self.timeline.now)
        self.remembered.append(view)
        return view

    def equals(self, lanes: Array) -> Iterator[Array]:
        """Yield the positions of lanes that are ordered after the same accesses of other lanes."""
        view = self._view
        teams = self._wave.warp_of[lanes] if view.peers is None else lanes
        for _, at in group_by(teams, self._seen[lanes], view.warp[lanes], view.block[lanes]):
            yield at

    def knows(self, clock: VectorClock, stamps: Array) -> Array:
        """Return which of some accesses a vector clock covers."""
        return self._covered([clock], np.zeros_like(stamps), stamps)

    def _covered(self, clocks: list[VectorClock], which: Array, stamps: Array) -> Array:
        return covered(clocks, which, stamps >> self.timeline.shift, stamps & self.timeline.mask)

    def _follows_by_clocks(self, stamps: Array, lanes: Array, view: View) -> Array:
        actors = stamps >> self.timeline.shift
        distance = actors ^ self.actors.take(lanes)
        ordered: Array = (distance == 0) | (stamps == 0)
        if ordered.all():
            return ordered
        ticks = stamps & self.timeline.mask
        ordered |= (distance < 1 << INDEX_BITS) & (ticks < view.block.take(lanes))
        if not ordered.all():
            clocks = view.warp.take(lanes)
            if view.peers is not None:
                clocks = np.maximum(clocks, view.peers[lanes, actors % WARP_SIZE])
            ordered |= (distance < WARP_SIZE) & (ticks < clocks)
        return ordered

    def publish(self, lanes: Array, fenced: View | None = None) -> VectorClock:
        """Release: return the clock of all that some lanes are ordered after, now or at a fence."""
        view = fenced or self._view
        if fenced is None:
            view.own[lanes] = self.timeline.now
        actors, clocks = self.actors[lanes], (view.own, view.warp, view.block)
        keys = [keys_of(actors, level) for level in (ACTOR, WHOLE_WARP, WHOLE_BLOCK)]
        ticks = [clock[lanes] for clock in clocks]
        if view.peers is not None:
            peers = (actors & -WARP_SIZE)[:, None] + np.arange(WARP_SIZE)
            keys.append(keys_of(peers.ravel(), ACTOR))
            ticks.append(view.peers[lanes].ravel())
        all_keys, all_ticks = np.concatenate(keys), np.concatenate(ticks)
        own = VectorClock.of(all_keys[all_ticks > 0], all_ticks[all_ticks > 0])
        return join([own, self._joined((view.known if fenced else self._seen)[lanes])])

    def learn(self, lanes: Array, clock: VectorClock, *, acquires: bool = True) -> None:
        """Join a clock into some lanes'. Without `acquires`, it counts fully only after a fence."""
        for (number,), some in group_by(self._seen[lanes]):
            held = self._clocks[number]
            if (joined := join([held, clock])) is not held:
                self._seen[lanes[some]] = self._number(joined)
        if acquires:
            self._view.known[lanes] = self._seen[lanes]

    def fence(self, lanes: Array, scope: MemScope, ticks: Array | None = None) -> None:
        """Note a fence: now, or one that others made at these ticks before a barrier."""
        view, size = self._view, self._wave.size
        if scope not in self.fenced:
            self.fenced[scope], self._just_fenced[scope] = View(size), np.zeros(size, bool)
        fenced = self.fenced[scope]
        ticks = fenced.own[lanes] = (
            np.full(len(lanes), self.timeline.now) if ticks is None else ticks
        )
        fenced.warp[lanes] = np.minimum(view.warp[lanes], ticks)
        fenced.block[lanes] = np.minimum(view.block[lanes], ticks)
        fenced.known[lanes] = view.known[lanes] = self._seen[lanes]
        if view.peers is not None:
            fenced.with_peers()[lanes] = np.minimum(view.peers[lanes], ticks[:, None])
        self._just_fenced[scope][lanes] = True

    def synchronize_blocks(self, blocks: Array | None) -> None:
        """Order the accesses of these blocks, or of all, before whatever they do next."""
        wave, now = self._wave, self.timeline.now
        lanes: Array = wave.lanes.reshape(wave.blocks, -1)
        if blocks is None or len(blocks) == wave.blocks:
            self.settled, lanes = now, lanes.ravel()
            self._view.block.fill(now)
        else:
            lanes = lanes[blocks].ravel()
            self._view.block[lanes] = now
        if self._numbered or self.fenced:
            self._pool(lanes, lanes // wave.block_threads)
            for flags in self._just_fenced.values():
                flags[lanes] = False

    def synchronize_warps(self, lanes: Array, teams: Array, whole: bool) -> None:
        """Order the accesses of each team of lanes. `whole` teams are all that is left of warps."""
        now = self.timeline.now
        if whole:
            self._view.warp[lanes] = now
        else:
            peers, order = self._view.with_peers(), teams.argsort(kind="stable")
            peers[lanes, self._wave.laneid_of[lanes]] = now
            firsts = np.diff(teams[order], prepend=-1) != 0
            joined = np.maximum.reduceat(peers[lanes[order]], firsts.nonzero()[0])
            peers[lanes[order]] = joined[firsts.cumsum() - 1]
        if self._numbered or self.fenced:
            self._pool(lanes, teams)

    def _pool(self, lanes: Array, teams: Array) -> None:
        """Give each lane of a team the join of the team's vector clocks."""
        numbers, one = self._seen[lanes], np.zeros(teams.max() + 1, np.int64)
        one[teams] = numbers
        mixed = np.isin(teams, teams[numbers != one[teams]]).nonzero()[0]
        for _, some in group_by(teams[mixed]):
            members = lanes[mixed[some]]
            self._seen[members] = self._number(self._joined(self._seen[members]))
        self._view.known[lanes] = self._seen[lanes]
        self.share_fences(lanes, teams)

    def share_fences(self, lanes: Array, teams: Array) -> None:
        """Let a fence before a barrier count for the whole team after it.

        One thread can then set a flag on behalf of the others.
        """
        for scope, flags in self._just_fenced.items():
            if (fenced := flags[lanes]).any():
                latest = np.zeros(teams.max() + 1, np.int64)
                np.maximum.at(latest, teams[fenced], self.fenced[scope].own[lanes[fenced]])
                ticks = latest[teams]
                self.fence(lanes[ticks > 0], scope, ticks[ticks > 0])

    def _joined(self, numbers: Array) -> VectorClock:
        distinct = numbers[:1] if (numbers == numbers[:1]).all() else np.unique(numbers)
        return join(self._clocks[number] for number in distinct.tolist())

    def _number(self, clock: VectorClock) -> int:
        """Store a clock and return its key. Now and then, drop the clocks that no lane has."""
        if len(self._clocks) >= self._sweep_at:
            views = self._view, *self.fenced.values(), *self.remembered
            held = np.unique(np.concatenate([[0], self._seen, *(view.known for view in views)]))
            self._clocks = {number: self._clocks[number] for number in held.tolist()}
            self._sweep_at = 2 * len(held) + _SPARE_CLOCKS
        self._numbered += 1
        self._clocks[self._numbered] = clock
        return self._numbered
