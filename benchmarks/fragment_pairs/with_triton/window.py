"""Causal attention within a sliding window, with scores capped by `cap * tanh(score / cap)`.

Only the tiles at the window's two edges are masked. The diagonal goes first, since every row sees
something there, so no row's peak stays infinite.
"""

import math
from functools import partial

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def tanh(x):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def attend(state, fixed, start, stop, MASKED: tl.constexpr):
    peak, total, sums = state
    queries, k, v, base, top, window, inner, outer = fixed
    for at in range(start, stop, k.block_shape[0]):
        scores = tanh(tl.dot(queries, k.load([base + at, 0]).T) * inner)
        if MASKED:
            rows = top + tl.arange(0, scores.shape[0])[:, None]
            back = rows - (at + tl.arange(0, scores.shape[1]))
            scores = tl.where((back >= 0) & (back < window), scores, float("-inf"))
        new = tl.maximum(peak, tl.max(scores, 1) * outer)
        weights, shrink = tl.exp2(scores * outer - new[:, None]), tl.exp2(peak - new)
        peak, total = new, total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(v.dtype), v.load([base + at, 0]), sums * shrink[:, None])
    return peak, total, sums


@triton.jit
def attention(q, k, v, out, length, window, inner, outer, DIM: tl.constexpr, ROWS: tl.constexpr):
    base, top = tl.program_id(1) * length, ROWS * (tl.num_programs(0) - 1 - tl.program_id(0))
    fixed = q.load([base + top, 0]), k, v, base, top, window, inner, outer
    peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    state = peak, total, tl.zeros((ROWS, DIM), tl.float32)
    first, whole = max(top - window, 0), max(top + ROWS - window, 0)
    state = attend(state, fixed, top, top + ROWS, True)
    state = attend(state, fixed, whole, top, False)
    _, total, sums = attend(state, fixed, first, whole, True)
    out.store([base + top, 0], (sums * (1 / total)[:, None]).to(out.dtype))


def prepare(q, k, v, window, cap, out, *, rows, columns, threads, stages):
    heads, length, dim = q.shape
    assert length % rows == window % rows == rows % columns == 0
    tiles = (q, rows), (k, columns), (v, columns), (out, rows)
    arrays = [TensorDescriptor.from_tensor(each.view(-1, dim), [n, dim]) for each, n in tiles]
    scales = 1 / (cap * math.sqrt(dim)), cap * math.log2(math.e)
    launch = attention[length // rows, heads]
    options = {"num_warps": threads // 32, "num_stages": stages}
    return partial(launch, *arrays, length, window, *scales, dim, rows, **options)
