"""Softmax, with a block for each row, which it holds whole."""

import math
from functools import partial

import kaio
from kaio import Const, block, f32, fast


def softmax(x, y, width: Const[int]):
    at = kaio.block_idx.x, 0
    row = block.load(x, at, (width,), fill=-math.inf).astype(f32)
    weights = fast.exp(row - row.max())
    (weights * fast.rcp(weights.sum())).astype(y.dtype).store(y, at)


def prepare(x, y, *, threads):
    return partial(kaio.kernel(block=threads)(softmax)[len(x), threads], x, y, x.shape[1])
