"""Warpgroups: teams of four warps, which can take different roles in a block."""

from kaio.dsl._tensor_cores._warpgroups import barrier, elect, index, set_registers

__all__ = ["barrier", "elect", "index", "set_registers"]
