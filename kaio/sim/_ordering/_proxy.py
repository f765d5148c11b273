"""Finds ordinary accesses that no proxy fence orders before an access by TMA or `wgmma`.

The fence must lie on the happens-before path between the two: in the thread that made the first, in
the one that begins the second, or in a third that is ordered between them.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from kaio.ir import Instr
from kaio.sim._ordering._order import Order, View
from kaio.sim._ordering._stamps import BLOCK_SHIFT, Kind, Role, index_of, is_kind
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array

_REMEMBERED_FENCES = 32


class _Fence(NamedTuple):
    instr: Instr
    tick: int
    #: Which lanes ran it.
    ran: Array
    #: What they were ordered after, if it covers other threads' accesses too.
    view: View | None


class Fences:
    """The recent fences of one kind.

    Only lanes within the same run of `reach` lanes, such as a cluster, can access the same memory.
    """

    def __init__(self, wave: Wave, order: Order, reach: int) -> None:
        self._wave = wave
        self._order = order
        self._timeline = order.timeline
        self._reach = reach
        self._fences = deque[_Fence]()
        #: For each run, the tick of the last fence that was dropped from the list. It is taken to
        #: cover all earlier accesses.
        self._forgotten = np.zeros(wave.size // reach, np.int64)

    def add(self, lanes: Array, instr: Instr, *, only_own: bool = False) -> None:
        """With `only_own`, it covers no accesses but those of the lanes that run it."""
        ran = np.zeros(self._wave.size, bool)
        ran[lanes] = True
        tick = self._timeline.tick(Role(instr, 0, writes=False))
        self._fences.append(_Fence(instr, tick, ran, None if only_own else self._order.remember()))
        if len(self._fences) > _REMEMBERED_FENCES:
            old = self._fences.popleft()
            self._forgotten[old.ran.nonzero()[0] // self._reach] = old.tick
            if old.view:
                self._order.remembered.remove(old.view)

    def unfenced(self, among: Array, stamps: Array, lanes: Array) -> Array:
        """Return the positions in `among` where no fence lies between the stamp and the lane."""
        ticks = stamps & self._timeline.mask
        left: Array = among[ticks[among] > self._forgotten[lanes[among] // self._reach]]
        for covers in (self._in_first, self._in_second, self._in_between):
            for fence in self._fences:
                if not len(left):
                    return left
                if (earlier := ticks[left] < fence.tick).any():
                    earlier[earlier] = covers(fence, stamps[left[earlier]], lanes[left[earlier]])
                    left = left[~earlier]
        return left

    def misplaced(self, stamp: int, lane: int) -> Instr | None:
        """Return a fence that ran since an access and did not help, for the error message."""
        own = self._wave.lanes // self._reach == lane // self._reach
        later = (each for each in self._fences if each.tick > stamp & self._timeline.mask)
        return next((each.instr for each in later if each.ran[own].any()), None)

    def _precedes(self, fence: _Fence, fencers: Array, lanes: Array) -> Array:
        stamps = self._order.actors[fencers] << self._timeline.shift | fence.tick
        return self._order.follows(stamps, lanes)

    def _in_first(self, fence: _Fence, stamps: Array, lanes: Array) -> Array:
        """Return where the fence was run by the thread that made the first access."""
        wave, actors = self._wave, stamps >> self._timeline.shift
        threads = is_kind(actors, Kind.THREAD)
        blocks = (actors >> BLOCK_SHIFT) - wave.first_block
        makers = (blocks * wave.block_threads + index_of(actors)) * threads
        covered: Array = threads & fence.ran[makers]
        covered[covered] = self._precedes(fence, makers[covered], lanes[covered])
        return covered

    def _in_second(self, fence: _Fence, stamps: Array, lanes: Array) -> Array:
        """Return where the fence was run by the lane that begins the second access."""
        if fence.view is None:
            return np.zeros(len(stamps), bool)
        covered: Array = fence.ran[lanes] & self._order.follows(stamps, lanes, view=fence.view)
        return covered

    def _in_between(self, fence: _Fence, stamps: Array, lanes: Array) -> Array:
        """Return where the fence was run by a third thread, between the two accesses."""
        order, covered = self._order, np.zeros(len(stamps), bool)
        ran = fence.ran.nonzero()[0]
        for at in order.equals(lanes) if fence.view else ():
            lane = lanes[at[:1]]
            fencers = ran[ran // self._reach == lane // self._reach]
            fencers = fencers[self._precedes(fence, fencers, lane.repeat(len(fencers)))]
            if len(fencers):
                covered[at] = order.knows(order.publish(fencers, fence.view), stamps[at])
        return covered


class ProxyFences:
    """What orders a wave's ordinary accesses before its bulk copies and `wgmma`s."""

    def __init__(self, wave: Wave, order: Order, refills: bool) -> None:
        """`refills` says that the kernel has bulk copies into shared memory."""
        self._wave = wave
        self._timeline = order.timeline
        self._refills = refills
        cluster = wave.cluster_blocks * wave.block_threads
        self.of_space = {
            "shared": Fences(wave, order, cluster),
            "global": Fences(wave, order, wave.size),
        }
        self._drains = Fences(wave, order, cluster)

    def fence(self, lanes: Array, instr: Instr, spaces: tuple[str, ...]) -> None:
        for space in spaces:
            self.of_space[space].add(lanes, instr)
        if "global" in spaces:
            self._timeline.last_global_fence = self._timeline.now

    def drain(self, lanes: Array, instr: Instr) -> None:
        """Note a barrier, an ordinary fence or an exit, which finishes the lanes' own accesses.

        PTX asks for a proxy fence even then, but compilers refill shared memory after a barrier.
        """
        if self._refills:
            self._drains.add(lanes, instr, only_own=True)

    def unfenced(self, space: str, writes: bool, stamps: Array, lanes: Array) -> Array:
        """Return the positions of the accesses that the lanes' asynchronous ones may overtake."""
        wave, timeline = self._wave, self._timeline
        # Copies and MMAs have long runs of equal stamps and lanes. Checking the first is enough.
        firsts = (np.diff(stamps, prepend=0) | np.diff(lanes, prepend=-1)).nonzero()[0]
        firsts = firsts[stamps[firsts] != 0]
        ticks = stamps[firsts] & timeline.mask
        ordinary = [t for t in np.unique(ticks).tolist() if self._is_ordinary(t, writes)]
        left: Array = firsts[np.isin(ticks, ordinary)]
        if not len(left):
            return left
        if space == "shared" and writes:
            left = self._drains.unfenced(left, stamps, lanes)
        # Other waves' fences are not kept, so any later fence counts for their stores.
        blocks = (stamps[left] >> timeline.shift + BLOCK_SHIFT) - wave.first_block
        is_own = (blocks >= 0) & (blocks < wave.blocks)
        others = left[~is_own & (stamps[left] & timeline.mask >= timeline.last_global_fence)]
        return np.concatenate([self.of_space[space].unfenced(left[is_own], stamps, lanes), others])

    def _is_ordinary(self, tick: int, is_overwritten: bool) -> bool:
        role = self._timeline.role(tick)
        if role.instr.form.opcode == "cp.async":
            # Triton gives `wgmma` what a `cp.async` wrote with no fence, once it has waited for it.
            # So only kaio's own kernels are held to the rule.
            return not is_overwritten and self._wave.launch.traced
        return not role.proxied
