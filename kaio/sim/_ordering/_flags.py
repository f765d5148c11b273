"""Synchronisation through memory: from a release, or a fence and a write, to a reader."""

import numpy as np

from kaio.sim._ordering._order import Order, View
from kaio.sim._ordering._stamps import BLOCK_SHIFT, MemScope, Role
from kaio.sim._ordering._vector_clocks import EMPTY_CLOCK, VectorClock, join
from kaio.sim._state._wave import Wave
from kaio.sim._values import Array, group_by


def _domains(wave: Wave, order: Order, lanes: Array, scope: MemScope) -> Array:
    """Return a number that is the same for the lanes that are in one another's scope."""
    if scope is MemScope.DEVICE:
        return np.zeros_like(lanes)
    blocks: Array = order.actors[lanes] >> BLOCK_SHIFT
    return blocks if scope is MemScope.BLOCK else blocks // wave.cluster_blocks


class Flags:
    """The vector clocks that have been released at the addresses of one storage."""

    def __init__(self) -> None:
        self._published: dict[MemScope, dict[tuple[int, int], VectorClock]] = {}

    def release(self, wave: Wave, order: Order, lanes: Array, offsets: Array, role: Role) -> None:
        def publish(chosen: Array | slice, scope: MemScope, fenced: View | None) -> None:
            some = lanes[chosen]
            for (offset, domain), at in group_by(
                offsets[chosen], _domains(wave, order, some, scope)
            ):
                table = self._published.setdefault(scope, {})
                earlier = table.get((offset, domain), EMPTY_CLOCK)
                table[offset, domain] = join([earlier, order.publish(some[at], fenced)])

        if role.releases:
            publish(slice(None), role.scope, None)
        for scope, fenced in order.fenced.items():
            if not role.releases or scope > role.scope:
                publish(fenced.own[lanes] > 0, scope, fenced)

    def acquire(self, wave: Wave, order: Order, lanes: Array, offsets: Array, role: Role) -> None:
        for scope, table in self._published.items():
            for (offset, domain), at in group_by(offsets, _domains(wave, order, lanes, scope)):
                if (offset, domain) in table:
                    order.learn(lanes[at], table[offset, domain], acquires=role.acquires)
