"""The loss of each row of logits, by one pass over it in chunks."""

import math
from functools import partial

import numpy as np

import kaio
from kaio import Const, block, f32, fast


def cross_entropy(logits, labels, loss, chunk: Const[int]):
    row, peak, total = kaio.block_idx.x, f32(-math.inf), f32(0)
    for at in range(0, logits.shape[1], chunk):
        values = block.load(logits, (row, at), (chunk,), fill=-math.inf).astype(f32)
        new = np.maximum(peak, values.max())
        peak, total = new, total * fast.exp(peak - new) + fast.exp(values - new).sum()
    if kaio.thread_idx.x == 0:
        loss[row] = peak + math.log(total) - f32(logits[row, labels[row]])


def prepare(logits, labels, loss, *, chunk, threads):
    launch = kaio.kernel(block=threads)(cross_entropy)[len(logits), threads]
    return partial(launch, logits, labels, loss, chunk)
