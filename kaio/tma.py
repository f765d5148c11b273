"""Copies of whole tiles by TMA, the tensor memory accelerator. They need sm_90 or later."""

from kaio.dsl._tensor_cores._tma import fence, load, store, wait_stores

__all__ = ["fence", "load", "store", "wait_stores"]
