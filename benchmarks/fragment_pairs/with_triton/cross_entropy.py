"""The loss of each row of logits, by one pass over it in chunks."""

from functools import partial

import triton
import triton.language as tl


@triton.jit
def cross_entropy(logits, labels, loss, n, CHUNK: tl.constexpr):
    row, peak, total = tl.program_id(0), float("-inf"), 0.0
    logits += row.to(tl.int64) * n
    for at in range(0, n, CHUNK):
        columns = at + tl.arange(0, CHUNK)
        values = tl.load(logits + columns, columns < n, float("-inf")).to(tl.float32)
        new = tl.maximum(peak, tl.max(values))
        peak, total = new, total * tl.exp(peak - new) + tl.sum(tl.exp(values - new))
    tl.store(loss + row, peak + tl.log(total) - tl.load(logits + tl.load(labels + row)))


def prepare(logits, labels, loss, *, chunk, threads):
    rows, n = logits.shape
    return partial(cross_entropy[rows,], logits, labels, loss, n, chunk, num_warps=threads // 32)
