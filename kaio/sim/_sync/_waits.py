"""The conditions on which instructions for a whole warp or warpgroup wait."""

from collections.abc import Callable

import numpy as np

from kaio._errors import BarrierError
from kaio.ir._targets import WARP_SIZE
from kaio.ir.isa import Form
from kaio.sim._state._actions import Step, Wait
from kaio.sim._state._group import Group
from kaio.sim._values import Array, pick


def at_once(step: Step) -> Wait:
    """Return the action of an instruction that is for a warp, but need not wait for it."""
    return Wait(lambda group: np.ones(group.size, bool), step)


def all_of(size: int, form: Form) -> Callable[[Group], Array]:
    """Return what finds the lanes whose whole warp, or warpgroup, is in their group."""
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
