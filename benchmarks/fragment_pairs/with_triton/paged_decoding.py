"""One new token for each sequence. A block takes the queries that share a head of the cache."""

import math
from functools import partial

import triton
import triton.language as tl


@triton.jit
def decode(
    q,
    k,
    v,
    table,
    lengths,
    out,
    most_pages,
    scale,
    GROUP: tl.constexpr,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
):
    head, sequence, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    tokens, dims = tl.arange(0, PAGE), tl.arange(0, DIM)
    own = ((sequence * heads + head) * GROUP + tl.arange(0, GROUP)[:, None]) * DIM + dims
    queries, length = tl.load(q + own), tl.load(lengths + sequence)
    peak, total = tl.full((GROUP,), float("-inf"), tl.float32), tl.zeros((GROUP,), tl.float32)
    sums = tl.zeros((GROUP, DIM), tl.float32)
    for n in range(tl.cdiv(length, PAGE)):
        page = tl.load(table + sequence * most_pages + n).to(tl.int64)
        at = (page * heads + head) * PAGE * DIM + (tokens[:, None] * DIM + dims)
        scores = tl.dot(queries, tl.load(k + at).T)
        scores = tl.where(n * PAGE + tokens < length, scores, float("-inf"))
        new = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - new[:, None]), tl.exp2(peak - new)
        peak, total = new, total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + at), sums * shrink[:, None])
    tl.store(out + own, sums * (1 / total)[:, None])


def prepare(q, k, v, table, lengths, out, *, threads, stages):
    sequences, heads, group, dim = q.shape
    scale = math.log2(math.e) / math.sqrt(dim)
    arguments = q, k, v, table, lengths, out, table.shape[1], scale, group, k.shape[2], dim
    return partial(decode[heads, sequences], *arguments, num_warps=threads // 32, num_stages=stages)
