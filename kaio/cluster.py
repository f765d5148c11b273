"""The blocks of a cluster, which can reach each other's shared memory. They need sm_90 or later."""

from kaio.dsl._tensor_cores._cluster import barrier, peer, rank, size
from kaio.dsl._tensor_cores._cluster_reductions import max, min, sum

__all__ = ["barrier", "max", "min", "peer", "rank", "size", "sum"]
