"""A matrix product, with a block for each tile of the result."""

from functools import partial

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def matmul(a, b, c, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    i, j = ROWS * tl.program_id(1), COLUMNS * tl.program_id(0)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, a.shape[1], DEPTH):
        sums = tl.dot(a.load([i, k]), b.load([k, j]), sums)
    c.store([i, j], sums.to(c.dtype))


def prepare(a, b, c, *, rows, columns, depth, threads, stages):
    tiles = [rows, depth], [depth, columns], [rows, columns]
    arrays = map(TensorDescriptor.from_tensor, (a, b, c), tiles)
    launch = matmul[triton.cdiv(c.shape[1], columns), triton.cdiv(len(c), rows)]
    options = {"num_warps": threads // 32, "num_stages": stages}
    return partial(launch, *arrays, rows, columns, depth, **options)
