"""Moves, loads, stores, atomics and address conversions."""
