"""The conditions on which instructions for a whole warp or warpgroup wait."""

from collections.abc import Callable

import numpy as np

from kaio._errors import BarrierError
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Form
from kaio.sim._ordering._order import Order
from kaio.sim._state._actions import Step, Wait
from kaio.sim._state._group import Group, Subgroup
from kaio.sim._values import Array, pick


def at_once(step: Step) -> Wait:
    """Wrap a step whose instruction ends a basic block, but need not wait for other lanes."""
    return Wait(lambda group: np.ones(group.size, bool), step)


def all_of(size: int, form: Form) -> Callable[[Group], Array]:
    """Return the condition that a lane's whole warp or warpgroup, of `size`, is in its group."""
    team = "a warp" if size == WARP_SIZE else "a warpgroup"

    def ready(group: Group) -> Array:
        wave = group.wave
        if group.lanes is None and not wave.block_threads % size:
            return np.ones(group.size, bool)
        blocks, threads = np.divmod(wave.lanes, wave.block_threads)
        teams = blocks * -(-wave.block_threads // size) + threads // size
        own = pick(teams, group.lanes)
        living = np.bincount(teams, wave.living_flags() if wave.living < wave.size else None)[own]
        if (partial := living < size).any():
            text = f"{form.mnemonic} needs all {size} threads of {team}, and this one has fewer"
            raise group.fault(BarrierError, int(partial.argmax()), text)
        complete: Array = np.bincount(own)[own] == size
        return complete

    return ready


def leading_lanes(group: Group, count: int) -> Subgroup:
    """Synchronise each warp of a group, and return the first `count` lanes of each."""
    wave, lanes = group.wave, group.lane_array()
    if order := wave.find(Order):
        order.synchronize_warps(lanes, wave.warp_of[lanes], whole=True)
    return Subgroup(group, (wave.laneid_of[lanes] < count).nonzero()[0])
