"""A warp's matrix multiplications, on fragments in its registers. They need sm_80 or later."""

from kaio.dsl._cores._mma import fragment, load_a, load_b, multiply

__all__ = ["fragment", "load_a", "load_b", "multiply"]
