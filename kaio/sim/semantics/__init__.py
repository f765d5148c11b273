"""What each instruction does: a file of handlers per family, registered through `_registry`."""

from kaio.sim.semantics import (  # noqa: F401 (importing them registers their handlers)
    _addresses,
    _atomic,
    _bits,
    _compare,
    _control,
    _convert,
    _copies,
    _floating,
    _integer,
    _matrix_moves,
    _mbarrier,
    _memory,
    _mma,
    _system,
    _tensor_copies,
    _video,
    _warp,
    _wgmma,
)
from kaio.sim.semantics._registry import decode, handler_for

__all__ = ["decode", "handler_for"]
