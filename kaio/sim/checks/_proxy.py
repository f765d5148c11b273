"""Finds ordinary stores to shared memory that no proxy fence orders before an asynchronous read.

The fence must lie on the way from the one to the other: in the writer, in the thread that begins
the read, or in a third that is ordered between them.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from kaio.ir import Instr
from kaio.sim._values import Array
from kaio.sim._wave import Wave
from kaio.sim.checks._order import Order, View
from kaio.sim.checks._stamps import BLOCK_SHIFT, Kind, Role, Timeline, index_of, is_kind

_REMEMBERED_FENCES = 32


class _Fence(NamedTuple):
    instr: Instr
    tick: int
    #: Which lanes ran it, and what they were ordered after.
    ran: Array
    view: View


class ProxyFences:
    def __init__(self, wave: Wave, order: Order, timeline: Timeline) -> None:
        self._wave = wave
        self._order = order
        self._timeline = timeline
        self._fences = deque[_Fence]()
        #: For each cluster, the tick of its last forgotten fence, which counts for all before it.
        self._forgotten = np.zeros(wave.blocks // wave.cluster_blocks, np.int64)

    def fence(self, lanes: Array, instr: Instr) -> None:
        ran = np.zeros(self._wave.size, bool)
        ran[lanes] = True
        tick = self._timeline.tick(Role(instr, 0, writes=False))
        self._fences.append(_Fence(instr, tick, ran, self._order.remember()))
        if len(self._fences) > _REMEMBERED_FENCES:
            old = self._fences.popleft()
            self._forgotten[self._wave.cluster_of(old.ran.nonzero()[0])] = old.tick
            self._order.remembered.remove(old.view)

    def unfenced(self, stamps: Array, readers: Array) -> Array:
        """Return the positions of the writes that lanes can't yet read through the async proxy."""
        ticks = stamps & self._timeline.mask
        stores = [
            tick
            for tick in np.unique(ticks[np.diff(ticks, prepend=0) != 0]).tolist()
            if tick and not self._timeline.role(tick).instr.form.opcode.startswith("cp.")
        ]
        if not stores:
            return np.zeros(0, int)
        recent = ticks > self._forgotten[self._wave.cluster_of(readers)]
        left = (np.isin(ticks, stores) & recent).nonzero()[0]
        for covers in (self._in_writer, self._in_reader, self._in_between):
            for fence in self._fences:
                if not len(left):
                    return left
                if (earlier := ticks[left] < fence.tick).any():
                    earlier[earlier] = covers(fence, stamps[left[earlier]], readers[left[earlier]])
                    left = left[~earlier]
        return left

    def misplaced(self, stamp: int, reader: int) -> Instr | None:
        """Return a fence that the reader's cluster has run since a store."""
        wave = self._wave
        own = wave.cluster_of(wave.lanes) == wave.cluster_of(np.array(reader))
        later = (each for each in self._fences if each.tick > stamp & self._timeline.mask)
        return next((each.instr for each in later if each.ran[own].any()), None)

    def _precedes(self, fence: _Fence, lanes: Array, readers: Array) -> Array:
        stamps = self._order.actors[lanes] << self._timeline.shift | fence.tick
        return self._order.follows(stamps, readers)

    def _in_writer(self, fence: _Fence, stamps: Array, readers: Array) -> Array:
        wave, actors = self._wave, stamps >> self._timeline.shift
        threads = is_kind(actors, Kind.THREAD)
        blocks = (actors >> BLOCK_SHIFT) - wave.first_block
        writers = (blocks * wave.block_threads + index_of(actors)) * threads
        covered: Array = threads & fence.ran[writers] & self._precedes(fence, writers, readers)
        return covered

    def _in_reader(self, fence: _Fence, stamps: Array, readers: Array) -> Array:
        covered: Array = fence.ran[readers] & self._order.follows(stamps, readers, view=fence.view)
        return covered

    def _in_between(self, fence: _Fence, stamps: Array, readers: Array) -> Array:
        wave, order, covered = self._wave, self._order, np.zeros(len(stamps), bool)
        ran = fence.ran.nonzero()[0]
        clusters = wave.cluster_of(ran)
        for at in order.equals(readers):
            reader = readers[at[:1]]
            lanes = ran[clusters == wave.cluster_of(reader)]
            lanes = lanes[self._precedes(fence, lanes, reader.repeat(len(lanes)))]
            if len(lanes):
                covered[at] = order.knows(order.publish(lanes, fence.view), stamps[at])
        return covered
