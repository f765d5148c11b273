"""Kernels whose types checkers must see. They are never run."""

from typing import assert_type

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
