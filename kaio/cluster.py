"""The blocks of a cluster, which can reach each other's shared memory. They need sm_90 or later."""

from kaio.dsl._cores._cluster import barrier, peer, rank, size

__all__ = ["barrier", "peer", "rank", "size"]
