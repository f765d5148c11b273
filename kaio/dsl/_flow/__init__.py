"""Run-time branches and loops, and the merging of Python state across them."""
