"""Runs PTX on the CPU, in NumPy, vectorised across threads.

`Program` loads a module and launches its kernels. From the top down, each of these imports only
from those after it: `_scheduling`, `_semantics`, `_access`, `_checks`, `_sync`, `_ordering`,
`_lowering`, `_state`, `_analysis`, `_numerics`, `_memory`, `_written`, `_values`.

These terms are used throughout:
- A *wave* is the blocks that the simulator runs together, about 16,384 threads. It has nothing to
  do with how many blocks a GPU holds at once.
- A *lane* is a thread's index in its wave. Its index in its warp is its *laneid*.
- A *group* is the lanes that are at the same place in the code. A *position* is an index into one.
"""

from kaio.sim._access._counters import SECTOR_BYTES, Counters
from kaio.sim._checks._overlap import Footprint
from kaio.sim._memory import Memory
from kaio.sim._program import Program
from kaio.sim._semantics._async_copies._tensor_map import encode as encode_tensor_map
from kaio.sim._state._names import KnownArray
from kaio.sim._state._wave import SM_COUNT

__all__ = [
    "SECTOR_BYTES",
    "SM_COUNT",
    "Counters",
    "Footprint",
    "KnownArray",
    "Memory",
    "Program",
    "encode_tensor_map",
]
