"""Operations that the threads of a warp do together.

Every thread of the warp must make the call. One that has no work passes a neutral value.
"""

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

__all__ = [
    "all",
    "any",
    "ballot",
    "cumsum",
    "elect",
    "index",
    "lane",
    "max",
    "min",
    "reduce",
    "scan",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "size",
    "sum",
    "sync",
]
