"""Operations that all threads of a block do together.

Every thread of the block must make the call. One that has no work passes a neutral value. They
are no substitute for `kaio.barrier()`, since a block of one warp may get no barrier from them.
"""

from kaio.dsl._intrinsics._block import all, any, count, cumsum, max, min, reduce, scan, sum

__all__ = ["all", "any", "count", "cumsum", "max", "min", "reduce", "scan", "sum"]
