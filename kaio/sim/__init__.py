"""Runs PTX on the CPU, in NumPy, vectorised across threads."""

from kaio.sim._access._counters import SECTOR_BYTES, Counters
from kaio.sim._memory import Memory
from kaio.sim._program import Program
from kaio.sim._semantics._async_copies._tensor_map import encode as encode_tensor_map
from kaio.sim._state._names import KnownArray
from kaio.sim._state._wave import SM_COUNT

__all__ = [
    "SECTOR_BYTES",
    "SM_COUNT",
    "Counters",
    "KnownArray",
    "Memory",
    "Program",
    "encode_tensor_map",
]
