"""Causal attention. Only the tiles on the diagonal are masked, and the longest rows go first."""

import math
from functools import partial

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def attend(state, queries, k, v, base, top, start, stop, scale, MASKED: tl.constexpr):
    peak, total, sums = state
    for at in range(start, stop, k.block_shape[0]):
        scores = tl.dot(queries, k.load([base + at, 0]).T)
        if MASKED:
            rows = top + tl.arange(0, scores.shape[0])[:, None]
            scores = tl.where(at + tl.arange(0, scores.shape[1]) <= rows, scores, float("-inf"))
        new = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - new[:, None]), tl.exp2(peak - new)
        peak, total = new, total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(v.dtype), v.load([base + at, 0]), sums * shrink[:, None])
    return peak, total, sums


@triton.jit
def attention(q, k, v, out, length, scale, DIM: tl.constexpr, ROWS: tl.constexpr):
    base, top = tl.program_id(1) * length, ROWS * (tl.num_programs(0) - 1 - tl.program_id(0))
    queries = q.load([base + top, 0])
    peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    state = peak, total, tl.zeros((ROWS, DIM), tl.float32)
    state = attend(state, queries, k, v, base, top, 0, top, scale, False)
    _, total, sums = attend(state, queries, k, v, base, top, top, top + ROWS, scale, True)
    out.store([base + top, 0], (sums * (1 / total)[:, None]).to(out.dtype))


def prepare(q, k, v, out, *, rows, columns, threads, stages):
    heads, length, dim = q.shape
    assert length % rows == rows % columns == 0
    tiles = (q, rows), (k, columns), (v, columns), (out, rows)
    arrays = [TensorDescriptor.from_tensor(each.view(-1, dim), [n, dim]) for each, n in tiles]
    scale = math.log2(math.e) / math.sqrt(dim)
    options = {"num_warps": threads // 32, "num_stages": stages}
    return partial(attention[length // rows, heads], *arrays, length, scale, dim, rows, **options)
