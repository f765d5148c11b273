"""Launches whose profiles Nsight Compute can check: three transposes, and single accesses.

`python -m tests.tools.patterns` makes each of them once on a GPU, in order.
"""

import numpy as np

import kaio
from kaio import Array, Array2D, Const, f32, i32

SIDE, TILE = 256, 32


@kaio.kernel(block=(TILE, TILE))
def naive(a: Array2D[f32], b: Array2D[f32]):
    row, column = kaio.global_idx.y, kaio.global_idx.x
    b[column, row] = a[row, column]


@kaio.kernel(block=(TILE, TILE))
def tiled(a: Array2D[f32], b: Array2D[f32], padding: Const[int]):
    tile = kaio.shared(f32, (TILE, TILE + padding))
    x, y = kaio.thread_idx.x, kaio.thread_idx.y
    top, left = TILE * kaio.block_idx.y, TILE * kaio.block_idx.x
    tile[y, x] = a[top + y, left + x]
    kaio.barrier()
    b[left + y, top + x] = tile[x, y]


@kaio.kernel(block=32)
def gather(x: Array[f32], places: Array[i32], out: Array[f32], count: Const[int]):
    """Each thread reads `count` elements at its place, in global and in shared memory."""
    table, t = kaio.shared(f32, 2048), kaio.thread_idx.x
    for i in kaio.range(t, 2048, 32):
        table[i] = x[i]
    kaio.barrier()
    place = count * places[t]
    if place >= 0:
        near, far = table.load(place, count), x.load(place, count)
        out[t] = sum(near) + sum(far)


_LANE = np.arange(32)
PLACES = {
    "in order": _LANE,
    "one address": 0 * _LANE,
    "stride 2": 2 * _LANE,
    "stride 8": 8 * _LANE,
    "pairs": _LANE // 2,
    "alternate pairs": _LANE // 4 * 2 + _LANE % 2,
    "halves alike": _LANE % 16,
    "shifted": _LANE + 3,
    "scattered": _LANE**2 * 7 % 251,
    "a few threads": np.where(_LANE < 5, 16 * _LANE, -1),
}


def launches():
    """Yield a name, a launcher and its arguments."""
    a = np.arange(SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
    yield "naive", naive.over((SIDE, SIDE)), (a, 0 * a)
    yield "tiled", tiled.over((SIDE, SIDE)), (a, 0 * a, 0)
    yield "padded", tiled.over((SIDE, SIDE)), (a, 0 * a, 1)
    for count in (1, 2, 4):
        for name, places in PLACES.items():
            arguments = a.ravel()[:2048], places.astype(np.int32), np.zeros(32, np.float32), count
            yield f"{name} x{count}", gather[1, 32], arguments


if __name__ == "__main__":
    device = kaio.Device("cuda:0")
    for _, launcher, arguments in launches():
        launcher(*(device.alloc_from(x) if isinstance(x, np.ndarray) else x for x in arguments))
    device.synchronize()
