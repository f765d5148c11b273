"""What each instruction does. Importing a family's file registers its handlers in `_registry`."""

# ruff: noqa: F401
from kaio.sim._semantics._arithmetic import _bits, _compare, _convert, _floating, _integer, _video
from kaio.sim._semantics._async_copies import _copies, _tensor_copies
from kaio.sim._semantics._data import _addresses, _atomic, _moves
from kaio.sim._semantics._driver import _system
from kaio.sim._semantics._matrix import _matrix_moves, _mma, _wgmma
from kaio.sim._semantics._registry import decode, handler_for
from kaio.sim._semantics._threads import _control, _mbarrier, _warp

__all__ = ["decode", "handler_for"]
