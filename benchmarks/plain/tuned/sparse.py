"""Sparse matrices and graphs, in compressed rows."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, f32, i32


def random_rows(rng, small):
    """Return the number of rows, where each starts, and the columns."""
    n = 70 if small else 2**21
    starts = np.zeros(n + 1, np.int32)
    starts[1:] = rng.integers(4, 29, n).cumsum()
    return n, starts, rng.integers(0, n, starts[-1], np.int32)


@kaio.kernel
def csr_product(
    starts: Array[i32], columns: Array[i32], values: Array[f32], x: Array[f32], y: Array[f32]
):
    row = kaio.global_idx.x
    if row < len(y):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def make_product(rng, small):
    n, starts, columns = random_rows(rng, small)
    values, x = rng.random(len(columns), np.float32), rng.random(n, np.float32)
    return Problem((starts, columns, values, x, poisoned(n)), (n,), (n,))


def product_reference(starts, columns, values, x, y):
    return np.add.reduceat(values * x[columns], starts[:-1])


@kaio.kernel
def pagerank_push(
    starts: Array[i32], targets: Array[i32], rank: Array[f32], damping: f32, new_rank: Array[f32]
):
    node = kaio.global_idx.x
    if node < len(rank):
        first, last = starts[node], starts[node + 1]
        if last > first:
            share = damping * rank[node] / (last - first)
            for edge in range(first, last):
                kaio.atomic.add(new_rank, targets[edge], share)


def make_graph(rng, small):
    n, starts, targets = random_rows(rng, small)
    # Repeated launches add to the same sums, which changes the values but not the work.
    ranks = rng.random(n, np.float32), np.float32(0.85), np.zeros(n, np.float32)
    return Problem((starts, targets, *ranks), (n,), (n,))


def pagerank_reference(starts, targets, rank, damping, new_rank):
    degrees = np.diff(starts)
    return np.bincount(targets, (damping * rank / degrees).repeat(degrees), len(rank))


CASES = [
    Case(csr_product, make_product, product_reference, tolerance=1e-5),
    Case(pagerank_push, make_graph, pagerank_reference, tolerance=1e-5),
]
