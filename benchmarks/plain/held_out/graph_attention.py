"""A graph attention layer: a softmax over each node's edges weights its neighbours' features."""

import math

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array, Array2D, f32, i32


def leaky_relu(v):
    return v if v > 0 else 0.2 * v


@kaio.kernel
def graph_attention(
    indptr: Array[i32],
    indices: Array[i32],
    queries: Array[f32],
    keys: Array[f32],
    features: Array2D[f32],
    out: Array2D[f32],
):
    channel, node = kaio.global_idx.x, kaio.global_idx.y
    if node >= out.shape[0] or channel >= out.shape[1]:
        return
    neighbours = indices[indptr[node] : indptr[node + 1]]
    if len(neighbours) == 0:
        out[node, channel] = features[node, channel]
        return

    def score(other):
        return leaky_relu(queries[node] + keys[other])

    highest = max(score(other) for other in neighbours)
    total = weights = 0.0
    for other in neighbours:
        weight = math.exp(score(other) - highest)
        total += weight * features[other, channel]
        weights += weight
    out[node, channel] = total / weights


def make(rng, small):
    nodes, channels, degree = (13, 3, 3) if small else (150_000, 32, 16)
    degrees = rng.geometric(1 / degree, nodes) - 1
    indptr = np.concatenate([[0], degrees.cumsum()]).astype(np.int32)
    indices = rng.integers(0, nodes, indptr[-1], np.int32)
    queries, keys = rng.standard_normal((2, nodes), np.float32)
    features = rng.standard_normal((nodes, channels), np.float32)
    arguments = indptr, indices, queries, keys, features, poisoned(features.shape)
    return Problem(arguments, (nodes, channels), (channels, nodes), (4, 4) if small else (32, 8))


def reference(indptr, indices, queries, keys, features, out):
    result = features.astype(float)
    for node, neighbours in enumerate(np.split(indices, indptr[1:-1])):
        if len(neighbours):
            scores = queries[node] + keys[neighbours].astype(float)
            weights = np.exp(np.maximum(scores, 0.2 * scores))
            result[node] = weights @ features[neighbours] / weights.sum()
    return result


CASES = [Case(graph_attention, make, reference, tolerance=1e-5)]
