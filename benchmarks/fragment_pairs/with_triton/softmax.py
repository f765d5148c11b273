"""Softmax, with a block for each row, which it holds whole."""

from functools import partial

import triton
import triton.language as tl


@triton.jit
def softmax(x, y, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights * (1 / tl.sum(weights)), columns < n)


def prepare(x, y, *, threads):
    rows, n = x.shape
    return partial(softmax[rows,], x, y, n, triton.next_power_of_2(n), num_warps=threads // 32)
