"""A warp's matrix multiplications, on fragments in its registers. They need sm_80 or later."""

from kaio.dsl._fragments._fragment import Fragment
from kaio.dsl._fragments._mma import fragment, from_pairs, load_a, load_b, multiply

__all__ = ["Fragment", "fragment", "from_pairs", "load_a", "load_b", "multiply"]
