"""Operations that all threads of a launch do together."""

from kaio.dsl._intrinsics._grid import barrier

__all__ = ["barrier"]
