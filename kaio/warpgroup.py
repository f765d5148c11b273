"""Warpgroups: teams of four warps, which can take different roles in a block.

`load`, `gather`, `zeros`, `ones`, `full`, `arange` and `from_threads` make a `kaio.Fragment`
that the warpgroup holds.
"""

from kaio.dsl._fragments._team import WARPGROUP as _TEAM
from kaio.dsl._tensor_cores._warpgroups import barrier, elect, index, set_registers

arange = _TEAM.arange
from_threads = _TEAM.from_threads
full = _TEAM.full
gather = _TEAM.gather
load = _TEAM.load
uniform = _TEAM.uniform
zeros = _TEAM.zeros
ones = _TEAM.ones

__all__ = [
    "arange",
    "barrier",
    "elect",
    "from_threads",
    "full",
    "gather",
    "index",
    "load",
    "ones",
    "set_registers",
    "uniform",
    "zeros",
]
