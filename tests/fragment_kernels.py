"""Kernels with fragments, for the tests of what wraps, tunes and inspects kernels."""

import kaio
from kaio import Array2D, Const, block, f16, f32


def product(
    a: Array2D[f16],
    b: Array2D[f16],
    c: Array2D[f32],
    rows: Const[int] = 64,
    columns: Const[int] = 64,
    stages: Const[int] = 2,
):
    i, j = rows * kaio.block_idx.y, columns * kaio.block_idx.x
    sums = block.zeros((rows, columns), f32)
    for k in kaio.range(0, a.shape[1], 64, stages=stages):
        sums += block.load(a, (i, k), (rows, 64)) @ block.load(b, (k, j), (64, columns))
    sums.store(c, (i, j))


matmul = kaio.kernel(block=128)(product)


def tiles(call, rows=64, columns=64):
    return kaio.cdiv(call.b.shape[1], columns), kaio.cdiv(call.a.shape[0], rows)


@kaio.kernel(block=128)
def symmetrise(x: Array2D[f32], y: Array2D[f32]):
    for top in kaio.unroll(range(0, 96, 32)):
        square = block.load(x, (top, 0), (32, 32))
        (square + square.T).store(y, (top, 0))
