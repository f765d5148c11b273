"""Causal attention, with fragments. The softmax is made tile by tile, as in FlashAttention."""

import math

import numpy as np

import kaio
from kaio import Array3D, Const, block, f32

TILE = 64


@kaio.kernel(block=128)
def attention(q: Array3D, k: Array3D, v: Array3D, out: Array3D, scale: f32, dim: Const[int]):
    head, top = kaio.block_idx.y, TILE * kaio.block_idx.x
    queries = block.load(q, (head, top, 0), (TILE, dim))
    rows = top + block.arange(TILE)[:, None]
    peak, total = block.full((TILE, 1), -math.inf, f32), block.zeros((TILE, 1), f32)
    sums = block.zeros((TILE, dim), f32)
    for at in range(0, top + TILE, TILE):
        keys = block.load(k, (head, at, 0), (TILE, dim))
        values = block.load(v, (head, at, 0), (TILE, dim))
        scores = np.where(at + block.arange(TILE) <= rows, queries @ keys.T * scale, -math.inf)
        new = np.maximum(peak, scores.max(1, keepdims=True))
        weights, shrink = np.exp(scores - new), np.exp(peak - new)
        peak, total = new, total * shrink + weights.sum(1, keepdims=True)
        sums = sums * shrink + weights.astype(v.dtype) @ values
    (sums / total).store(out, (head, top, 0))


def main(heads=2, length=150, dim=80):
    q, k, v = np.random.default_rng(0).normal(size=(3, heads, length, dim)).astype(np.float16)
    out, scale = np.empty_like(q), dim**-0.5
    attention[(kaio.cdiv(length, TILE), heads), 128](q, k, v, out, scale, dim)

    scores = q.astype(np.float64) @ k.swapaxes(1, 2) * scale
    weights = np.tril(np.exp(scores))
    np.testing.assert_allclose(out, weights / weights.sum(2, keepdims=True) @ v, atol=3e-3)
    print(f"attention over {length} tokens in {heads} heads of {dim} matches NumPy")


if __name__ == "__main__":
    main()
