"""Causal attention. Only the tiles on the diagonal are masked, and the longest rows go first."""

import math
from functools import partial

import numpy as np

import kaio
from kaio import Const, block, f32, fast


def attention(q, k, v, out, scale: f32, tile: Const[tuple], stages: Const[int]):
    (rows, columns, dim), head = tile, kaio.block_idx.y
    top = rows * (kaio.grid_dim.x - 1 - kaio.block_idx.x)
    queries, sums = block.load(q, (head, top, 0), (rows, dim)), block.zeros((rows, dim), f32)
    peak, total = block.full((rows, 1), -math.inf, f32), block.zeros((rows, 1), f32)
    for start, stop, masked in (0, top, False), (top, top + rows, True):
        for at in kaio.range(start, stop, columns, stages=stages):
            scores = queries @ block.load(k, (head, at, 0), (columns, dim)).T
            if masked:
                is_seen = at + block.arange(columns) <= top + block.arange(rows)[:, None]
                scores = np.where(is_seen, scores, -math.inf)
            new = np.maximum(peak, scores.max(1, keepdims=True) * scale)
            weights, shrink = fast.exp2(scores * scale - new), fast.exp2(peak - new)
            peak, total = new, total * shrink + weights.sum(1, keepdims=True)
            values = block.load(v, (head, at, 0), (columns, dim))
            sums = sums * shrink + weights.astype(v.dtype) @ values
    (sums * fast.rcp(total)).store(out, (head, top, 0))


def prepare(q, k, v, out, *, rows, columns, threads, stages):
    heads, length, dim = q.shape
    assert length % rows == rows % columns == 0
    launch = kaio.kernel(block=threads)(attention)[(length // rows, heads), threads]
    scale = math.log2(math.e) / math.sqrt(dim)
    return partial(launch, q, k, v, out, scale, (rows, columns, dim), stages)
