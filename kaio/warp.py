"""Operations that the threads of a warp do together.

Every thread of the warp must make the call. One that has no work passes a neutral value.

`load`, `gather`, `zeros`, `ones`, `full`, `arange` and `from_threads` make a `kaio.Fragment`
that the warp holds.
"""

from kaio.dsl._fragments._team import WARP as _TEAM
from kaio.dsl._intrinsics._warp import (
    all,
    any,
    ballot,
    cumsum,
    lane,
    max,
    min,
    reduce,
    scan,
    shuffle,
    shuffle_down,
    shuffle_up,
    shuffle_xor,
    size,
    sum,
    sync,
)
from kaio.dsl._tensor_cores._warpgroups import warp_elect as elect
from kaio.dsl._tensor_cores._warpgroups import warp_index as index

arange = _TEAM.arange
from_threads = _TEAM.from_threads
full = _TEAM.full
gather = _TEAM.gather
load = _TEAM.load
uniform = _TEAM.uniform
zeros = _TEAM.zeros
ones = _TEAM.ones

__all__ = [
    "all",
    "any",
    "arange",
    "ballot",
    "cumsum",
    "elect",
    "from_threads",
    "full",
    "gather",
    "index",
    "lane",
    "load",
    "max",
    "min",
    "ones",
    "reduce",
    "scan",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "size",
    "sum",
    "sync",
    "uniform",
    "zeros",
]
