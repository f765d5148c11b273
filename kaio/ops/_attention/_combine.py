"""Combines the partial results of attention, when the keys were split into parts."""

import math
from typing import Any

import kaio
from kaio import u32

WARPS = 8


@kaio.kernel(block=WARPS * kaio.warp.size, any_size=True)
def attention_combine(parts: Any, logs: Any, out: Any) -> None:
    """A block computes 32 elements of an output row, and its warps divide the parts.

    `logs` has each part's softmax shift and total. The part's weight is `total * 2 ** shift`.
    """
    rest, row = divmod(u32(kaio.block_idx.x), u32(out.shape[2]))
    at = (*divmod(rest, u32(out.shape[1])), row)
    warp, lane = kaio.warp.index(), kaio.warp.lane()
    column, dtype = kaio.block_idx.y * kaio.warp.size + lane, parts.dtype
    own_logs, values = logs[(slice(None), *at)], parts[(slice(None), *at)]

    largest = dtype(-math.inf)
    for part in range(lane, len(parts), kaio.warp.size):
        largest = kaio.math.fmax(largest, own_logs[part, 0])
    largest = kaio.warp.max(largest)
    shift = dtype(0) if largest == -math.inf else largest
    value = total = dtype(0)
    for part in range(warp, len(parts), WARPS):
        weight = own_logs[part, 1] * math.exp2(own_logs[part, 0] - shift)
        value += weight * values[part, min(column, values.shape[1] - 1)]
        total += weight

    shares = kaio.shared(dtype, (2, WARPS, kaio.warp.size))
    shares[0, warp, lane], shares[1, warp, lane] = value, total
    kaio.barrier()
    if warp == 0 and column < out.shape[3]:
        value, total = (sum(shares[n, :, lane]) for n in range(2))
        out[(*at, column)] = dtype(0) if total == 0 else value / total
