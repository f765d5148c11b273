"""Products of dense matrices."""

import numpy as np

import kaio
from benchmarks.plain.case import Case, Problem, poisoned
from kaio import Array2D, f32

TILE = 16


@kaio.kernel(block=(TILE, TILE))
def tiled_product(a: Array2D[f32], b: Array2D[f32], out: Array2D[f32]):
    a_tile = kaio.shared(f32, (TILE, TILE))
    b_tile = kaio.shared(f32, (TILE, TILE))
    tx, ty = kaio.thread_idx.x, kaio.thread_idx.y
    row, column = kaio.global_idx.y, kaio.global_idx.x
    rows, inner = a.shape
    columns = b.shape[1]
    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[ty][tx] = a[row][start + tx] if row < rows and start + tx < inner else 0.0
        b_tile[ty][tx] = b[start + ty][column] if start + ty < inner and column < columns else 0.0
        kaio.barrier()
        for k in range(TILE):
            total += a_tile[ty][k] * b_tile[k][tx]
        kaio.barrier()
    if row < rows and column < columns:
        out[row][column] = total


def make_product(rng, small):
    rows, inner, columns = (5, 19, 18) if small else (1500, 1400, 1600)
    a, b = rng.random((rows, inner), np.float32), rng.random((inner, columns), np.float32)
    arguments = a, b, poisoned((rows, columns))
    return Problem(arguments, (rows, inner, columns), (columns, rows), (TILE, TILE))


def product_reference(a, b, out):
    return a.astype(np.float64) @ b


CASES = [Case(tiled_product, make_product, product_reference, tolerance=1e-5)]
