"""`barrier.cluster`. Threads that have exited count as arrived."""

import numpy as np

from kaio._errors import BarrierError
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._vector_clocks import EMPTY_CLOCK, VectorClock, join
from kaio.sim._state._group import Group
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, group_by


class ClusterBarriers:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        #: How often each lane has arrived, and how often it has got through.
        self._arrivals, self._waits = np.zeros((2, wave.size), np.int64)
        #: The released vector clocks, by cluster and by the parity of the phase. The parity is
        #: enough, since threads are at most one phase apart.
        self._published: dict[tuple[int, int], VectorClock] = {}

    def arrive(self, group: Group) -> None:
        wave, lanes = self._wave, group.lane_array()
        if (again := self._arrivals[lanes] > self._waits[lanes]).any():
            text = "barrier.cluster.arrive is repeated with no barrier.cluster.wait in between"
            raise group.fault(BarrierError, int(again.argmax()), text)
        self._arrivals[lanes] += 1
        if order := wave.find(Order):
            for (cluster, parity), at in group_by(
                wave.cluster_of(lanes), self._arrivals[lanes] & 1
            ):
                earlier = self._published.get((cluster, parity), EMPTY_CLOCK)
                known = order.publish(lanes[at])
                self._published[cluster, parity] = join([earlier, known])

    def _by_cluster(self, values: Array) -> Array:
        return values.reshape(self._wave.blocks // self._wave.cluster_blocks, -1)

    def ready(self, group: Group) -> Array:
        wave, lanes = self._wave, group.lane_array()
        arrivals = np.where(wave.living_flags(), self._arrivals, self._arrivals.max())
        complete = self._by_cluster(arrivals).min(axis=1)
        ready: Array = complete[wave.cluster_of(lanes)] > self._waits[lanes]
        return ready

    def leave(self, group: Group) -> None:
        wave, lanes = self._wave, group.lane_array()
        self._waits[lanes] += 1
        if order := wave.find(Order):
            gone = self._by_cluster(~wave.living_flags())
            for (cluster, parity), at in group_by(wave.cluster_of(lanes), self._waits[lanes] & 1):
                known = self._published[cluster, parity]
                if gone[cluster].any():
                    exited = self._by_cluster(wave.lanes)[cluster, gone[cluster]]
                    known = join([known, order.publish(exited)])
                order.learn(lanes[at], known)
            order.share_fences(lanes, wave.cluster_of(lanes))

    def state(self) -> bytes:
        """Return all that decides who gets through next, for the livelock detector."""
        lowest = self._by_cluster(self._waits).max(axis=1, keepdims=True)
        behind = [self._by_cluster(counts) - lowest for counts in (self._arrivals, self._waits)]
        return np.maximum(behind, -2).astype(np.int8).tobytes()
