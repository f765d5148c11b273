"""One new token for each sequence. A block takes the queries that share a head of the cache."""

import math
from functools import partial

import numpy as np

import kaio
from kaio import Const, block, f32, fast


def decode(
    q,
    k,
    v,
    table,
    lengths,
    out,
    scale: f32,
    group: Const[int],
    page: Const[int],
    dim: Const[int],
    stages: Const[int],
):
    head, sequence = kaio.block_idx.x, kaio.block_idx.y
    queries, length = block.load(q, (sequence, head, 0, 0), (group, dim)), lengths[sequence]
    peak, total = block.full((group, 1), -math.inf, f32), block.zeros((group, 1), f32)
    sums = block.zeros((group, dim), f32)
    for n in kaio.range((length + page - 1) // page, stages=stages):
        at = table[sequence, n], head, 0, 0
        scores = queries @ block.load(k, at, (page, dim)).T
        scores = np.where(n * page + block.arange(page) < length, scores, -math.inf)
        new = np.maximum(peak, scores.max(1, keepdims=True) * scale)
        weights, shrink = fast.exp2(scores * scale - new), fast.exp2(peak - new)
        peak, total = new, total * shrink + weights.sum(1, keepdims=True)
        sums = sums * shrink + weights.astype(v.dtype) @ block.load(v, at, (page, dim))
    (sums * fast.rcp(total)).astype(out.dtype).store(out, (sequence, head, 0, 0))


def prepare(q, k, v, table, lengths, out, *, threads, stages):
    sequences, heads, group, dim = q.shape
    launch = kaio.kernel(block=threads)(decode)[(heads, sequences), threads]
    scale = math.log2(math.e) / math.sqrt(dim)
    return partial(launch, q, k, v, table, lengths, out, scale, group, k.shape[2], dim, stages)
