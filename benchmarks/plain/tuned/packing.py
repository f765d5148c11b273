"""Many 0/1 knapsack problems, each solved by one block in shared memory."""

import itertools

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, i32

MAX_CAPACITY = 2000


@kaio.kernel
def knapsack(weights: Array2D[i32], values: Array2D[i32], capacities: Array[i32], out: Array[i32]):
    best = kaio.shared(i32, (2, MAX_CAPACITY + 1))
    problem, thread = kaio.block_idx.x, kaio.thread_idx.x
    capacity, items = capacities[problem], weights.shape[1]
    for room in range(thread, capacity + 1, kaio.block_dim.x):
        best[0, room] = 0
    kaio.barrier()
    for item in range(items):
        weight, value = weights[problem, item], values[problem, item]
        before, after = best[item % 2], best[(item + 1) % 2]
        for room in range(thread, capacity + 1, kaio.block_dim.x):
            if weight <= room:
                after[room] = max(before[room], before[room - weight] + value)
            else:
                after[room] = before[room]
        kaio.barrier()
    if thread == 0:
        out[problem] = best[items % 2, capacity]


def make_knapsack(rng, small):
    n, items, heaviest, most, block = (3, 5, 12, 20, 8) if small else (5000, 100, 100, 2000, 256)
    weights = rng.integers(1, heaviest + 1, (n, items), np.int32)
    values = rng.integers(1, 1000, (n, items), np.int32)
    capacities = rng.integers(most // 2, most + 1, n, np.int32)
    arguments = weights, values, capacities, poisoned(n, np.int32)
    return Problem(arguments, (items,), (n * block,), (block,))


def knapsack_reference(weights, values, capacities, out):
    subsets = np.array(list(itertools.product((0, 1), repeat=weights.shape[1])))
    return np.where(subsets @ weights.T <= capacities, subsets @ values.T, 0).max(0)


CASES = [Case(knapsack, make_knapsack, knapsack_reference)]
