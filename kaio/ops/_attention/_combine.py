"""Combines the partial results of attention, when the keys were split into parts."""

import math
from typing import Any

import kaio
from kaio import u32

WARPS = 8


def _log_sum_exp(terms: Any) -> Any:
    """In one warp, return the logarithm of the sum of the terms' exponentials."""
    own, dtype = range(kaio.warp.lane(), len(terms), kaio.warp.size), terms.dtype
    largest, total = dtype(-math.inf), dtype(0)
    for n in own:
        largest = kaio.math.fmax(largest, terms[n])
    largest = kaio.warp.max(largest)
    shift = dtype(0) if largest == -math.inf else largest
    for n in own:
        total += math.exp(terms[n] - shift)
    return shift + math.log(kaio.warp.sum(total))


@kaio.kernel(block=WARPS * kaio.warp.size, any_size=True)
def attention_combine(parts: Any, logs: Any, out: Any, lse: Any) -> None:
    """A block computes 32 elements of an output row, and its warps divide the parts.

    `logs` has each part's log-sum-exp, softmax shift and total. The part's weight is
    `total * 2 ** shift`, which stays exact where the log-sum-exp would round the total away.
    """
    rest, row = divmod(u32(kaio.block_idx.x), u32(out.shape[2]))
    at = (*divmod(rest, u32(out.shape[1])), row)
    warp, lane = kaio.warp.index(), kaio.warp.lane()
    column, dtype = kaio.block_idx.y * kaio.warp.size + lane, parts.dtype
    own_logs, values = logs[(slice(None), *at)], parts[(slice(None), *at)]

    largest = dtype(-math.inf)
    for part in range(lane, len(parts), kaio.warp.size):
        largest = kaio.math.fmax(largest, own_logs[part, 1])
    largest = kaio.warp.max(largest)
    shift = dtype(0) if largest == -math.inf else largest
    value = total = dtype(0)
    for part in range(warp, len(parts), WARPS):
        weight = own_logs[part, 2] * math.exp2(own_logs[part, 1] - shift)
        value += weight * values[part, min(column, values.shape[1] - 1)]
        total += weight

    shares = kaio.shared(dtype, (2, WARPS, kaio.warp.size))
    shares[0, warp, lane], shares[1, warp, lane] = value, total
    kaio.barrier()
    if warp == 0 and column < out.shape[3]:
        value, total = (sum(shares[n, :, lane]) for n in range(2))
        out[(*at, column)] = dtype(0) if total == 0 else value / total
    if lse is not None and warp == 1 and kaio.block_idx.y == 0:
        whole = _log_sum_exp(own_logs[:, 0])
        if lane == 0:
            lse[at] = whole
