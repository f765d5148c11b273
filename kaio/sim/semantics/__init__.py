"""What each instruction does: a file of handlers per family, registered through `_registry`."""

from kaio.sim.semantics import (  # noqa: F401 (importing them registers their handlers)
    _atomic,
    _bits,
    _compare,
    _control,
    _convert,
    _floating,
    _integer,
    _memory,
    _mma,
    _video,
    _warp,
)
from kaio.sim.semantics._registry import decode, handler_for

__all__ = ["decode", "handler_for"]
