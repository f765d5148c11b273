"""Stops a NaN or infinite value that a mask hides from reaching a query's result.

Tensor cores give a masked key the weight 0, but 0 times such a value is NaN. Testing the values
first would slow every call. So a kernel only records whether its results were all finite. If they
were not, it recomputes the rows that may be affected, slowly and without their masked keys.
"""

import math
import operator
from typing import Any

import kaio
from kaio import f32, i32, u8
from kaio.ops._attention._pages import Cache
from kaio.ops._attention._scoring import Positions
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
    tiles: Tiles, place: Place, top: Any, rows: int, arrays: Any, value_dim: int
) -> None:
    """In one warp, recompute those of `rows` rows whose mask may hide a non-finite value."""
    q, k, v, out = arrays
    span, k, v = place.span, tiles.cache(place, k), tiles.cache(place, v)
    q, out = q[span.batch, place.head], out[place.matrix]
    culprit = _last_not_finite(tiles, place, v)
    for i in kaio.range(top, top + rows, unroll=False):
        where, row = tiles.positions(place, i32(i)), place.row + i32(i)
        limit = min(tiles.sequences.upper(span, where.queries), place.end)
        is_spoilt = (max(limit, 0) if tiles.masks_only_the_end else 0) <= culprit
        if 0 <= row < span.queries * tiles.stack and is_spoilt:
            row += span.first_query
            _attend(tiles, place, where, (q[row], k, v, out[row]), limit, value_dim)


def _last_not_finite(tiles: Tiles, place: Place, v: Cache) -> Any:
    found, first = i32(-1), place.masked if tiles.masks_only_the_end else place.first
    for step in kaio.range(first, place.last + 1, unroll=False):
        start = tiles.first_key(place, step)
        for key in kaio.range(start, min(start + tiles.keys, place.span.keys), unroll=False):
            values = v.row(i32(key))
            for column in kaio.range(kaio.warp.lane(), len(values), _LANES, unroll=False):
                if not math.isfinite(values[column]):
                    found = i32(key)
    return kaio.warp.max(found)


def _attend(
    tiles: Tiles, place: Place, where: Positions, arrays: Any, limit: Any, value_dim: int
) -> None:
    """Compute one query's result without tensor cores.

    Each lane takes one key for the scores, and then every 32nd column of the values.
    """
    (query, k, v, out), scoring, lane = arrays, tiles.scoring, kaio.warp.lane()
    columns = [left + lane for left in range(0, value_dim, _LANES)]
    start, runs = tiles.sequences.lower(place.span, where.queries), kaio.cdiv(tiles.keys, _LANES)
    largest, total, sums = f32(-math.inf), f32(0), [f32(0)] * len(columns)
    for run in kaio.range(place.first * runs, (place.last + 1) * runs, unroll=False):
        offset = i32(run % runs) * _LANES
        first, score = tiles.first_key(place, run // runs) + offset, f32(-math.inf)
        own = Positions(*where[:3], first + lane)
        is_seen = start <= own.keys < limit and offset + lane < tiles.keys
        is_seen = is_seen and scoring.masked(f32(1), own, 0) != 0
        if is_seen:
            score, key = f32(0), k.row(own.keys)
            for j in kaio.range(len(query), unroll=False):
                score += f32(query[j]) * f32(key[j])
            score = scoring.changed(score, own) * scoring.unit
        earlier, largest = largest, kaio.math.fmax(largest, kaio.warp.max(score))
        shift = f32(0) if largest == -math.inf else largest
        factor, weight = math.exp2(earlier - shift), math.exp2(score - shift)
        total = total * factor + kaio.warp.sum(weight)
        if math.isnan(total):  # the row is NaN, whatever the values are
            break
        weight, seen = scoring.dropped(weight, own), kaio.warp.ballot(is_seen)
        sums = [each * factor for each in sums]
        for n in kaio.range(_LANES, unroll=False):
            share = kaio.warp.shuffle(weight, n)
            if seen >> n & 1:
                values = v.row(first + i32(n))
                for at, column in enumerate(columns):
                    if column < len(out):
                        sums[at] += share * f32(values[column])
    factor = tiles.last_factor(place, largest, where.heads, largest, total)[0]
    for each, column in zip(sums, columns, strict=True):
        if column < len(out):
            out[column] = each * factor
