"""Checks that a block's shared memory outlives its use by other blocks and by bulk copies."""

from functools import cached_property

import numpy as np

from kaio.sim._values import Array
from kaio.sim._wave import Wave
from kaio.sim.checks._order import Order
from kaio.sim.checks._race_reports import RaceReports
from kaio.sim.checks._stamps import BLOCK_SHIFT, Kind, Timeline, is_kind


class Visits:
    def __init__(self, wave: Wave, order: Order, timeline: Timeline, reports: RaceReports) -> None:
        self._wave = wave
        self._order = order
        self._timeline = timeline
        self._reports = reports
        self._hosts: set[int] = set()

    @cached_property
    def _last(self) -> Array:
        """By host block and visiting lane of its cluster: the last visit's stamp and offset."""
        wave = self._wave
        return np.zeros((2, wave.blocks, wave.cluster_blocks * wave.block_threads), np.int64)

    def note(self, lanes: Array, offsets: Array, stamps: Array) -> None:
        wave, actors = self._wave, stamps >> self._timeline.shift
        hosts = offsets // wave.shared_stride
        visits = hosts != (actors >> BLOCK_SHIFT) - wave.first_block
        visits |= is_kind(actors, Kind.BULK_SOURCE)
        if visits.any():
            visitors = lanes[visits] % self._last.shape[2]
            self._last[:, hosts[visits], visitors] = stamps[visits], offsets[visits]
            self._hosts.update(np.unique(hosts[visits]).tolist())

    def check(self) -> None:
        """Call this once all threads have exited."""
        wave = self._wave
        for host in sorted(self._hosts):
            stamps, offsets = self._last[:, host]
            knowledge = self._order.publish(wave.lanes.reshape(wave.blocks, -1)[host])
            late = (stamps != 0) & ~self._order.knows(knowledge, stamps)
            if late.any():
                raise self._reports.outlived(host, offsets[late.argmax()], stamps[late.argmax()])
