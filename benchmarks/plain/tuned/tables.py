"""Counting values into a table, and looking them up in one."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, f32, i32

BINS = 200


@kaio.kernel
def shared_histogram(values: Array[f32], low: f32, high: f32, counts: Array[i32]):
    partial = kaio.shared(i32, BINS)
    for b in range(kaio.thread_idx.x, BINS, kaio.block_dim.x):
        partial[b] = 0
    kaio.barrier()
    scale = BINS / (high - low)
    for i in range(kaio.global_idx.x, len(values), kaio.global_dim.x):
        v = values[i]
        if low <= v < high:
            kaio.atomic.add(partial, min(int((v - low) * scale), BINS - 1), 1)
    kaio.barrier()
    for b in range(kaio.thread_idx.x, BINS, kaio.block_dim.x):
        kaio.atomic.add(counts, b, partial[b])


def make_histogram(rng, small):
    n, threads, block = (300, 128, 64) if small else (80_000_000, 1024 * 256, 256)
    values = rng.random(n, np.float32)
    values[-1] = 0.949  # In the last bin.
    arguments = values, np.float32(0.05), np.float32(0.95), np.zeros(BINS, np.int32)
    return Problem(arguments, (n,), (threads,), (block,))


def histogram_reference(values, low, high, counts):
    inside = values[(low <= values) & (values < high)]
    bins = ((inside - low) * (np.float32(BINS) / (high - low))).astype(int)
    return np.bincount(np.minimum(bins, BINS - 1), minlength=BINS)


def bisect_right(items, x):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if x < items[middle]:
            high = middle
        else:
            low = middle + 1
    return low


@kaio.kernel
def interpolate(xs: Array[f32], ys: Array[f32], queries: Array[f32], out: Array[f32]):
    i = kaio.global_idx.x
    if i >= len(queries):
        return
    x = queries[i]
    k = bisect_right(xs, x)
    if k == 0:
        out[i] = ys[0]
    elif k == len(xs):
        out[i] = ys[-1]
    else:
        t = (x - xs[k - 1]) / (xs[k] - xs[k - 1])
        out[i] = ys[k - 1] + t * (ys[k] - ys[k - 1])


def make_interpolation(rng, small):
    knots, n = (11, 70) if small else (20_000, 20_000_000)
    xs = np.cumsum(rng.uniform(0.5, 1.5, knots)).astype(np.float32)
    queries = rng.random(n, np.float32) * (xs[-1] + 2)
    arguments = xs, rng.random(knots, np.float32), queries, poisoned(n)
    return Problem(arguments, (knots, n), (n,))


def interpolation_reference(xs, ys, queries, out):
    return np.interp(queries, xs, ys)


CASES = [
    Case(shared_histogram, make_histogram, histogram_reference),
    Case(interpolate, make_interpolation, interpolation_reference, tolerance=1e-5),
]
