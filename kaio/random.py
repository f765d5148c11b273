"""Random numbers from a seed and a counter, in a kernel and on the host.

There is no state: a draw is a pure function of the two. The functions read the same bits, so give
them different counters. On the host they return NumPy scalars.
"""

from kaio.dsl._intrinsics._random import bits, integers, normal, philox, uniform

__all__ = ["bits", "integers", "normal", "philox", "uniform"]
