"""The front end: runs a Python function on symbolic values, and collects the PTX that they emit."""

from kaio.dsl._compound._packed import bf16x2, f16x2
from kaio.dsl._core._builder import Options
from kaio.dsl._flow._ranges import range, unroll
from kaio.dsl._intrinsics._asm import asm
from kaio.dsl._intrinsics._numbers import bitcast, cdiv
from kaio.dsl._intrinsics._ordering import fence
from kaio.dsl._intrinsics._threads import (
    barrier,
    block_dim,
    block_idx,
    global_dim,
    global_idx,
    grid_dim,
    thread_idx,
)
from kaio.dsl._memory._allocate import dynamic_shared, local, shared
from kaio.dsl._rewrite._source import remember_source
from kaio.dsl._trace import Traced, are_traced, trace

__all__ = [
    "Options",
    "Traced",
    "are_traced",
    "asm",
    "barrier",
    "bf16x2",
    "bitcast",
    "block_dim",
    "block_idx",
    "cdiv",
    "dynamic_shared",
    "f16x2",
    "fence",
    "global_dim",
    "global_idx",
    "grid_dim",
    "local",
    "range",
    "remember_source",
    "shared",
    "thread_idx",
    "trace",
    "unroll",
]
