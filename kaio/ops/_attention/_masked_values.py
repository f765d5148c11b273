"""Stops a NaN or infinite value that the causal mask hides from reaching a query's result.

Tensor cores give a masked key the weight 0, but 0 times such a value is NaN. Testing the values
first would slow every call. So a kernel only records whether its results were all finite. If they
were not, it recomputes the rows that may be affected, slowly and without their masked keys.
"""

import math
import operator
from typing import Any

import kaio
from kaio import f32, i32, u8
from kaio.ops._attention._work import Place, Tiles

_LANES = kaio.warp.size


class Watch:
    """Records whether results were all finite. The flags are in shared memory to save registers."""

    def __init__(self, threads: int) -> None:
        self.flags = kaio.shared(u8, threads)
        self.flags[kaio.thread_idx.x] = 0

    def note(self, result: Any) -> None:
        # Any NaN or infinity survives in a sum of products, and an FMA tests two elements at once.
        # An overflow is a false alarm, which only costs time.
        found = result[:, :8].map(operator.mul, result[:, 8:16])
        for at in kaio.unroll(range(16, result.shape[1], 16)):
            found = result[:, at : at + 8].map(kaio.math.fma, result[:, at + 8 : at + 16], found)
        found.reduce_rows(operator.add, partly=True).map(self._note_number)

    def _note_number(self, number: Any) -> Any:
        if not math.isfinite(number):
            self.flags[kaio.thread_idx.x] = 1
        return number

    def has_seen_any(self, warps: int) -> Any:
        """Whether this thread's group of `warps` warps saw one. A barrier must come first."""
        first = kaio.warp.index() // warps * warps * _LANES + kaio.warp.lane()
        return kaio.warp.any(sum(i32(self.flags[first + n * _LANES]) for n in range(warps)) > 0)


def remake_rows(
    tiles: Tiles, place: Place, top: Any, rows: int, arrays: Any, scale: Any, value_dim: int
) -> None:
    """In one warp, recompute those of `rows` rows whose mask hides a non-finite value."""
    q, k, v, out = arrays
    q, out = q[place.batch, place.head], out[place.matrix]
    k, v = k[place.batch, place.key_head], v[place.batch, place.key_head]
    end = min((place.last + 1) * tiles.keys, tiles.length)
    culprit = _last_not_finite(v, place.masked * tiles.keys, end)
    for i in kaio.range(top, top + rows, unroll=False):
        row, limit = place.row + i, tiles.limit(place, i)
        if 0 <= row < len(out) and max(limit, 0) <= culprit:
            _attend(q[row], k, v, out[row], place.first * tiles.keys, limit, scale, value_dim)


def _last_not_finite(v: Any, start: Any, end: Any) -> Any:
    found = i32(-1)
    for key in kaio.range(start, end, unroll=False):
        for column in kaio.range(kaio.warp.lane(), v.shape[1], _LANES, unroll=False):
            if not math.isfinite(v[key, column]):
                found = i32(key)
    return kaio.warp.max(found)


def _attend(
    query: Any, k: Any, v: Any, out: Any, start: Any, end: Any, scale: Any, value_dim: int
) -> None:
    """Compute one query's result without tensor cores.

    Each lane takes one key for the scores, and then every 32nd column of the values.
    """
    lane = kaio.warp.lane()
    columns = [left + lane for left in range(0, value_dim, _LANES)]
    largest, total, sums = f32(-math.inf), f32(0), [f32(0)] * len(columns)
    for first in kaio.range(start, end, _LANES, unroll=False):
        score = f32(-math.inf)
        if first + lane < end:
            score = f32(0)
            for j in kaio.range(len(query), unroll=False):
                score += f32(query[j]) * f32(k[first + lane, j])
            score *= scale
        earlier, largest = largest, kaio.math.fmax(largest, kaio.warp.max(score))
        shift = f32(0) if largest == -math.inf else largest
        factor, weight = math.exp2(earlier - shift), math.exp2(score - shift)
        total = total * factor + kaio.warp.sum(weight)
        if math.isnan(total):  # the row is NaN, whatever the values are
            break
        sums = [each * factor for each in sums]
        for n in kaio.range(i32(min(end - first, _LANES)), unroll=False):
            share = kaio.warp.shuffle(weight, n)
            for at, column in enumerate(columns):
                if column < len(out):
                    sums[at] += share * f32(v[first + n, column])
    for each, column in zip(sums, columns, strict=True):
        if column < len(out):
            out[column] = each if total == 0 else each / total
