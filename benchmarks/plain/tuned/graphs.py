"""Counting triangles by merging sorted rows. Each edge is stored once, at its lower node."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, i32


def count_common(a, b):
    i = j = count = 0
    while i < len(a) and j < len(b):
        if a[i] < b[j]:
            i += 1
        elif a[i] > b[j]:
            j += 1
        else:
            count += 1
            i += 1
            j += 1
    return count


@kaio.kernel
def count_triangles(starts: Array[i32], targets: Array[i32], triangles: Array[i32]):
    node = kaio.global_idx.x
    if node < len(triangles):
        mine = targets[starts[node] : starts[node + 1]]
        total = 0
        for other in mine:
            total += count_common(mine, targets[starts[other] : starts[other + 1]])
        triangles[node] = total


def make(rng, small):
    n, reach = (50, 16) if small else (400_000, 48)
    nodes, steps = np.divmod(np.flatnonzero(rng.integers(0, 3, n * reach, np.uint8) == 0), reach)
    targets = nodes + steps + 1
    inside = targets < n
    starts = np.searchsorted(nodes[inside], np.arange(n + 1)).astype(np.int32)
    return Problem((starts, targets[inside].astype(np.int32), poisoned(n, np.int32)), (n,), (n,))


def reference(starts, targets, triangles):
    n = len(triangles)
    edges = np.zeros((n, n), np.int32)
    edges[np.arange(n).repeat(np.diff(starts)), targets] = 1
    return (edges @ edges * edges).sum(axis=1)


CASES = [Case(count_triangles, make, reference)]
