"""Operations that all threads of a block do together."""

from kaio.dsl._intrinsics._block import all, any, count, cumsum, max, min, sum

__all__ = ["all", "any", "count", "cumsum", "max", "min", "sum"]
