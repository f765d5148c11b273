"""A warpgroup's asynchronous matrix multiplications. They need sm_90a."""

from kaio.dsl._fragments._wgmma import Accumulator, accumulator, wait

__all__ = ["Accumulator", "accumulator", "wait"]
