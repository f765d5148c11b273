"""Operations that all threads of a block do together.

Every thread of the block must make the call. One that has no work passes a neutral value. They
are no substitute for `kaio.barrier()`, since a block of one warp may get no barrier from them.

`load`, `gather`, `zeros`, `ones`, `full`, `arange` and `from_threads` make a `kaio.Fragment`
that the block holds.
"""

from kaio.dsl._fragments._team import BLOCK as _TEAM
from kaio.dsl._intrinsics._block import all, any, count, cumsum, max, min, reduce, scan, sum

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
    "count",
    "cumsum",
    "from_threads",
    "full",
    "gather",
    "load",
    "max",
    "min",
    "ones",
    "reduce",
    "scan",
    "sum",
    "uniform",
    "zeros",
]
