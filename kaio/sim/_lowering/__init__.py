"""Rewrites a kernel before it is decoded, so that the simulator sees only plain instructions.

`_linker` joins a kernel and the functions that it calls into one body, with no calls, indexed
jumps or stack instructions left. `_contraction` and `_old_targets` make it round as a GPU would.
"""
