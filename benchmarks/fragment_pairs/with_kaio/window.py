"""Causal attention within a sliding window, with scores capped by `cap * tanh(score / cap)`.

Only the tiles at the window's two edges are masked. The diagonal goes first, since every row sees
something there, so no row's peak stays infinite.
"""

import math
from functools import partial

import numpy as np

import kaio
from kaio import Const, block, f32, fast


def attention(q, k, v, out, window, inner: f32, outer: f32, tile: Const[tuple], stages: Const[int]):
    (rows, columns, dim), head = tile, kaio.block_idx.y
    top = rows * (kaio.grid_dim.x - 1 - kaio.block_idx.x)
    queries, sums = block.load(q, (head, top, 0), (rows, dim)), block.zeros((rows, dim), f32)
    peak, total = block.full((rows, 1), -math.inf, f32), block.zeros((rows, 1), f32)
    first, whole = max(top - window, 0), max(top + rows - window, 0)
    for start, stop, masked in (top, top + rows, True), (whole, top, False), (first, whole, True):
        for at in kaio.range(start, stop, columns, stages=stages):
            scores = fast.tanh(queries @ block.load(k, (head, at, 0), (columns, dim)).T * inner)
            if masked:
                back = top + block.arange(rows)[:, None] - (at + block.arange(columns))
                scores = np.where((back >= 0) & (back < window), scores, -math.inf)
            new = np.maximum(peak, scores.max(1, keepdims=True) * outer)
            weights, shrink = fast.exp2(scores * outer - new), fast.exp2(peak - new)
            peak, total = new, total * shrink + weights.sum(1, keepdims=True)
            values = block.load(v, (head, at, 0), (columns, dim))
            sums = sums * shrink + weights.astype(v.dtype) @ values
    (sums * fast.rcp(total)).store(out, (head, top, 0))


def prepare(q, k, v, window, cap, out, *, rows, columns, threads, stages):
    heads, length, dim = q.shape
    assert length % rows == window % rows == rows % columns == 0
    launch = kaio.kernel(block=threads)(attention)[(length // rows, heads), threads]
    scales = 1 / (cap * math.sqrt(dim)), cap * math.log2(math.e)
    return partial(launch, q, k, v, out, window, *scales, (rows, columns, dim), stages)
