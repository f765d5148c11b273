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
