"""`relu(a) ** 2 @ b`, as in the second half of a transformer's feed-forward layer."""

from functools import partial

import numpy as np

import kaio
from kaio import Const, block, f32


def matmul(a, b, c, rows: Const[int], columns: Const[int], depth: Const[int], stages: Const[int]):
    i, j = rows * kaio.block_idx.y, columns * kaio.block_idx.x
    sums = block.zeros((rows, columns), f32)
    for k in kaio.range(0, a.shape[1], depth, stages=stages):
        left = np.maximum(block.load(a, (i, k), (rows, depth)).astype(f32), 0)
        sums += (left * left).astype(a.dtype) @ block.load(b, (k, j), (depth, columns))
    sums.astype(c.dtype).store(c, (i, j))


def prepare(a, b, c, *, rows, columns, depth, threads, stages):
    grid = -(-c.shape[1] // columns), -(-len(c) // rows)
    launch = kaio.kernel(block=threads)(matmul)[grid, threads]
    return partial(launch, a, b, c, rows, columns, depth, stages)
