"""The front end: runs a Python function on symbolic values, and collects the PTX that they emit.

Each sub-package imports only from those before it in this list:

- `_core`: the instruction builder, scalars (`Value`), and the protocol for other traced types.
- `_rewrite`: finds a function's source, and routes its operators and statements through hooks.
- `_scalar`: arithmetic, comparisons and conversions.
- `_memory`: arrays, addresses, loads and stores.
- `_host`: the Python objects that a kernel captures.
- `_flow`: run-time branches and loops, and the merging of variables across them.
- `_python`: the hooks, which give Python's constructs their meaning in a kernel.
- `_maths`: the functions of `math` and NumPy.
- `_compound`: numbers made of several scalars, such as `f16x2`.
- `_intrinsics`: thread indices, collectives, atomics, bits and inline PTX.
- `_tensor_cores`: tiles, fragments, asynchronous copies and matrix products.
- `_finish`: passes over the whole kernel, which make the module.

`_trace` runs them in turn. Where a lower layer needs an upper one, it calls `Semantics`.
"""

from typing import TYPE_CHECKING

from kaio.dsl._core._builder import Options as Options
from kaio.dsl._flow._ranges import range as range
from kaio.dsl._flow._ranges import unroll as unroll
from kaio.dsl._intrinsics._asm import asm as asm
from kaio.dsl._intrinsics._numbers import bitcast as bitcast
from kaio.dsl._intrinsics._numbers import cdiv as cdiv
from kaio.dsl._intrinsics._ordering import fence as fence
from kaio.dsl._intrinsics._threads import barrier as barrier
from kaio.dsl._intrinsics._threads import block_dim as block_dim
from kaio.dsl._intrinsics._threads import block_idx as block_idx
from kaio.dsl._intrinsics._threads import global_dim as global_dim
from kaio.dsl._intrinsics._threads import global_idx as global_idx
from kaio.dsl._intrinsics._threads import grid_dim as grid_dim
from kaio.dsl._intrinsics._threads import thread_idx as thread_idx
from kaio.dsl._memory._allocate import dynamic_shared as dynamic_shared
from kaio.dsl._memory._allocate import local as local
from kaio.dsl._memory._allocate import shared as shared
from kaio.dsl._rewrite._source import remember_source as remember_source
from kaio.dsl._trace import Traced as Traced
from kaio.dsl._trace import are_traced as are_traced
from kaio.dsl._trace import trace as trace

if TYPE_CHECKING:
    from kaio.dsl._compound._packed import bf16x2 as bf16x2
    from kaio.dsl._compound._packed import f16x2 as f16x2
else:

    def __getattr__(name: str) -> object:
        """Import the packed pairs on first use, to keep start-up short."""
        if name not in ("f16x2", "bf16x2"):
            raise AttributeError(f"module 'kaio.dsl' has no attribute {name!r}")
        from kaio.dsl._compound import _packed

        return getattr(_packed, name)
