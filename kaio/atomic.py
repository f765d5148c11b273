"""Atomic operations on an element of a global or shared array.

Each is one instruction where the hardware has it, and otherwise a compare-and-swap loop. A thread
that acquires a released value also sees what the releasing thread stored before it.
"""

from kaio.dsl._intrinsics._atomics import (
    add,
    and_,
    cas,
    exchange,
    load,
    max,
    min,
    or_,
    store,
    sub,
    xor,
)

__all__ = ["add", "and_", "cas", "exchange", "load", "max", "min", "or_", "store", "sub", "xor"]
