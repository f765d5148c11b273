"""Indivisible operations on an element of a global or shared array."""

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
