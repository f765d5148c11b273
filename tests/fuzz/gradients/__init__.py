"""Compares the derived gradients of random programs with those of a tape in CPython."""
