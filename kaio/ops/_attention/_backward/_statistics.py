"""The first pass of attention's backward, which finds two statistics of each query."""

import functools
import math
from typing import Any

import numpy as np

import kaio
from kaio import block
from kaio.ops._attention._sequences import block_tile

#: The rows of a head's statistics. A weight is `2 ** (score * scale - shift)`.
SHIFT, DELTA = 0, 1
ROWS = 32


@functools.lru_cache(64)
def kernel(value_dim: int) -> Any:
    @kaio.kernel(block=128, any_size=True)
    def attention_statistics(
        out: Any, lse: Any, grad: Any, grad_lse: Any, statistics: Any, sinks: Any, shares: Any
    ) -> None:
        """`shares` takes each query's share of the gradient of its head's sink."""
        *head, tile = block_tile(out, kaio.cdiv(out.shape[2], ROWS))
        top, dtype = tile * ROWS, statistics.dtype
        a, b = (
            block.load(x, (*head, top, 0), (ROWS, value_dim)).astype(dtype) for x in (out, grad)
        )
        deltas = (a * b).sum(1)
        if grad_lse is not None:
            deltas -= block.load(grad_lse, (*head, top), ROWS)
        deltas.store(statistics, (*head, DELTA, top))
        # A query that sees no key has weights of 0, which only an infinite shift gives.
        logs = block.load(lse, (*head, top), ROWS)
        shifts: Any = np.where(logs == -math.inf, math.inf, logs * math.log2(math.e))
        shifts.store(statistics, (*head, SHIFT, top))
        if shares is not None:
            weights = np.exp2(dtype(sinks[head[1]]) * dtype(math.log2(math.e)) - shifts)
            (-weights * deltas).store(shares, (*head, top))

    return attention_statistics
