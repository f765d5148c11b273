"""Kernels whose types checkers must see. They are never run."""

from typing import assert_type

import numpy as np

import kaio
from kaio import Array, Array2D, f16, f32, i32, u32
from kaio.mma import Fragment
from kaio.wgmma import Accumulator


@kaio.kernel(block=128)
def scalars(x: Array[f32], counts: Array[i32]) -> None:
    i = assert_type(kaio.global_idx.x, int)
    for k in kaio.range(kaio.cdiv(len(x), 4)):
        x[i] += assert_type(kaio.warp.sum(x[k]), float)
    assert_type(kaio.block.sum(x[i] > 0), int)
    assert_type(kaio.block.max(counts[i]), int)
    assert_type(kaio.warp.shuffle_xor(x[i], 1), float)
    assert_type(kaio.warp.any(counts[i]), bool)
    best = kaio.block.reduce((x[i], i), lambda a, b: b if b[0] > a[0] else a)
    assert_type(best, tuple[float, int])
    assert_type(kaio.warp.scan(counts[i], max, initial=0, exclusive=True), int)
    assert_type(kaio.atomic.add(counts, i, 1), int)
    assert_type(kaio.atomic.add(x, i, 1), float)
    assert_type(kaio.bits.popcount(u32(i)), int)
    assert_type(kaio.random.uniform(1, i), float)
    assert_type(kaio.random.bits(1, (i, 0), size=4), tuple[int, ...])
    lo, hi = (kaio.f16x2(x[0], x[1]) * 2 + 1).max(0)
    x[i] = lo + hi


@kaio.kernel
def vectors(pos: Array2D[f32], corners: Array2D[i32], out: Array2D[f32]) -> None:
    i, total = kaio.global_idx.x, np.zeros(3)
    for other in pos[corners[i]]:
        d = other - pos[i]
        total += d / np.linalg.norm(d) + np.cross(pos[i], pos[0])
    p = assert_type(2 * -pos[i].copy(), Array[f32])
    assert_type(p.sum() + pos.max(), float)
    p = p + pos.T @ pos[:, 0]
    if (p > 0).any() and np.dot(p, p) < 1:
        out[i] += p * total
    out[i], out[0] = pos[i], pos.mean(axis=0)


def doubled(sums: Fragment) -> Fragment:
    return sums.map(lambda v: 2 * v).astype(f16)


@kaio.kernel(block=128)
def products(a: Array2D[f16], c: Array2D[f32]) -> None:
    tiles, ring = kaio.tile(f16, (2, 64, 64)), kaio.pipeline(2, consumers=4)
    if kaio.warpgroup.elect():
        stage = assert_type(ring.acquire(tiles[0].nbytes), int)
        kaio.tma.load(tiles[stage], a, (0, 0), ring.full[stage])
    sums = assert_type(kaio.wgmma.accumulator(f32, (64, 64)), Accumulator)
    sums.multiply(tiles[ring.wait()], tiles[0].T)
    kaio.wgmma.wait()
    doubled(sums.read()).store(c, (0, 0))


@kaio.kernel(block=128)
def fragments(a: Array2D[f16], rows: Array[i32], c: Array2D[f32]) -> None:
    top = assert_type(kaio.block.uniform(rows[0]), int)
    sums = assert_type(kaio.block.zeros((64, 64), f32), kaio.Fragment)
    for k in kaio.range(0, a.shape[1], 16, stages=2):
        part = assert_type(kaio.block.load(a, (top, k), (64, 16)), kaio.Fragment)
        sums = kaio.dot(part, part.T, sums) + part @ part.T
    columns = assert_type(kaio.block.arange(64), kaio.Fragment)
    assert_type(2 * columns + 1, kaio.Fragment)
    assert_type(-columns.reshape(8, 8).T.cumsum(0), kaio.Fragment)
    assert_type(columns.shape, tuple[int, ...])
    mask = assert_type((columns < 9) & (columns != 3), kaio.Fragment)
    found = assert_type(kaio.block.gather(c, (top, columns), mask), kaio.Fragment)
    found.scatter(c, (0, columns), mask, reduce="add")
    np.exp(sums - sums.max(1, keepdims=True)).store(c, (top, 0))
    found.clip(0, 1).astype(f16).store(a, (top, 0))
    assert_type(kaio.warp.from_threads(c[0, 0]), kaio.Fragment)
    assert_type(kaio.warpgroup.full(4, 1.5), kaio.Fragment)
