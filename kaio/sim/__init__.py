"""Runs PTX on the CPU, in NumPy, vectorised across threads."""

from kaio.sim._counters import Counters
from kaio.sim._memory import Memory
from kaio.sim._names import KnownArray
from kaio.sim._program import Program

__all__ = ["Counters", "KnownArray", "Memory", "Program"]
