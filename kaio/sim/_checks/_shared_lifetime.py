"""Checks that a block's shared memory outlives its use by other blocks and by bulk copies."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from kaio.sim._checks._race_reports import RaceReports
from kaio.sim._ordering._order import Order
from kaio.sim._ordering._stamps import BLOCK_SHIFT, Kind, is_kind
from kaio.sim._state._wave import Wave
from kaio.sim._sync import _mbarrier_reports
from kaio.sim._sync._mbarriers import MBarriers
from kaio.sim._values import Array


class SharedLifetime:
    """Keeps the last *visit* of each actor to the shared memory of a *host* block.

    A visit is an access by another block, or by a bulk copy that reads the memory.
    """

    def __init__(self, wave: Wave, order: Order, reports: RaceReports) -> None:
        self._wave = wave
        self._order = order
        self._timeline = order.timeline
        self._reports = reports
        self._hosts: set[int] = set()

    @cached_property
    def _last(self) -> Array:
        """By host block and visitor: the last visit's stamp and offset.

        Each lane of the host's cluster is two visitors: itself, and its copies.
        """
        wave = self._wave
        return np.zeros((2, wave.blocks, 2 * wave.cluster_blocks * wave.block_threads), np.int64)

    def note(self, lanes: Array, offsets: Array, stamps: Array) -> None:
        wave, actors = self._wave, stamps >> self._timeline.shift
        hosts = offsets // wave.shared_stride
        visits = hosts != (actors >> BLOCK_SHIFT) - wave.first_block
        visits |= is_kind(actors, Kind.BULK_SOURCE)
        if visits.any():
            visitors = 2 * lanes[visits] + is_kind(actors[visits], Kind.THREAD)
            visitors %= self._last.shape[2]
            self._last[:, hosts[visits], visitors] = stamps[visits], offsets[visits]
            self._hosts.update(np.unique(hosts[visits]).tolist())

    def check(self) -> None:
        """Raise if a block could exit before a visit or a copy is over. Call it at the end."""
        wave = self._wave
        landings = defaultdict(list)
        for barrier in wave.part(MBarriers).with_copies():
            landings[barrier.block].append(barrier)
        for host in sorted(self._hosts | landings.keys()):
            clock = self._order.publish(wave.lanes.reshape(wave.blocks, -1)[host])
            if host in self._hosts:
                stamps, offsets = self._last[:, host]
                if (late := (stamps != 0) & ~self._order.knows(clock, stamps)).any():
                    raise self._reports.outlived(
                        host, offsets[late.argmax()], stamps[late.argmax()]
                    )
            stamps = np.array([barrier.last_copy for barrier in landings[host]], np.int64)
            if not (landed := self._order.knows(clock, stamps)).all():
                name = _mbarrier_reports.name(wave, landings[host][landed.argmin()].offset)
                copy = self._timeline.role(int(stamps[landed.argmin()])).instr
                raise self._reports.still_landing(host, name, copy)
