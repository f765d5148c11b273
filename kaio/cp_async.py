"""Asynchronous copies into shared memory, shared out among threads. They need sm_80 or later."""

from kaio.dsl._tensor_cores._cp_async import arrive, commit, load, wait

__all__ = ["arrive", "commit", "load", "wait"]
