"""Random numbers from a seed and a counter, in a kernel and on the host."""

from kaio.dsl._intrinsics._random import bits, integers, normal, philox, uniform

__all__ = ["bits", "integers", "normal", "philox", "uniform"]
