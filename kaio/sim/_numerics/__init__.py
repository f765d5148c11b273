"""Floating-point formats and bit-exact arithmetic in NumPy. Nothing here knows of threads.

This shares no code with the compiler's constant folding, so that each is a check on the other.
"""
