"""A round of label propagation: each node takes its neighbours' commonest label."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, i32


@kaio.kernel
def propagate_labels(starts: Array[i32], edges: Array[i32], labels: Array[i32], out: Array[i32]):
    node = kaio.global_idx.x
    if node >= len(labels):
        return
    neighbours = edges[starts[node] : starts[node + 1]]
    best, most = labels[node], 0
    for neighbour in neighbours:
        label = labels[neighbour]
        votes = 0
        for other in neighbours:
            if labels[other] == label:
                votes += 1
        if votes > most or (votes == most and label < best):
            best, most = label, votes
    out[node] = best


def make_labels(rng, small):
    n, degree, kinds = (30, 6, 4) if small else (1_000_000, 20, 12)
    degrees = rng.integers(0, degree + 1, n)
    starts = np.concatenate([[0], degrees.cumsum()]).astype(np.int32)
    # Neighbours have nearby numbers, as in a graph that has been reordered.
    offsets = rng.integers(-500, 501, starts[-1], np.int32)
    edges = (np.repeat(np.arange(n, dtype=np.int32), degrees) + offsets) % n
    arguments = starts, edges, rng.integers(0, kinds, n, np.int32), poisoned(n, np.int32)
    return Problem(arguments, (n,), (n,))


def labels_reference(starts, edges, labels, out):
    seen = np.split(labels[edges], starts[1:-1])
    return [np.bincount(s).argmax() if len(s) else own for s, own in zip(seen, labels, strict=True)]


CASES = [Case(propagate_labels, make_labels, labels_reference)]
