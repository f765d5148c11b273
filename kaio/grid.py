"""Operations that all threads of a launch do together."""

from kaio.dsl._intrinsics._grid import barrier, launch_dependents, wait_for_dependencies

__all__ = ["barrier", "launch_dependents", "wait_for_dependencies"]
