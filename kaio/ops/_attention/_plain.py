"""Attention without tensor cores: for f32 and f64, and for everything before sm_80."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import block, f32, f64, i32
from kaio.ops._attention._form import Form
from kaio.ops._attention._pages import Cache
from kaio.ops._attention._work import Tiles

#: Heads are multiplied this many columns at a time, so that any size fits in shared memory.
COLUMNS = 64


class Config(NamedTuple):
    #: The size of a head of values, rounded up to a multiple of COLUMNS.
    value_dim: int
    rows: int = 32
    keys: int = 64


def _add_seen(sums: Any, weights: Any, is_seen: Any, v: Cache, first: Any, left: int) -> Any:
    """Add one key at a time and leave out masked ones, since 0 times a NaN would spread it."""
    for key in kaio.range(weights.shape[1], unroll=False):
        is_own = weights.indices()[1] == key
        weight = np.where(is_own, weights, 0).sum(1, keepdims=True)
        value = v.load(first + i32(key), left, (1, COLUMNS)).astype(sums.dtype)
        sums = np.where((is_own & is_seen).any(1, keepdims=True), sums + weight * value, sums)
    return sums


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    value_dim, rows, keys = config

    @kaio.kernel(block=128, any_size=True)
    def attention_plain(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f64, queries: i32, extras: Any
    ) -> None:
        dtype = f64 if q.dtype is f64 else f32
        tiles = Tiles(form, (q, k, out, scale, queries, extras), rows, keys)
        place, lefts = tiles.of_block(), range(0, value_dim, COLUMNS)
        q, top = q[place.span.batch, place.head], place.span.first_query + place.row
        k, v = tiles.cache(place, k), tiles.cache(place, v)

        def part(cache: Cache, first: Any, left: Any) -> Any:
            return cache.load(first, left, (keys, COLUMNS)).astype(dtype)

        peaks: Any = block.full((rows, 1), -math.inf, dtype)
        totals: Any = block.zeros((rows, 1), dtype)
        sums = [block.zeros((rows, COLUMNS), dtype) for _ in lefts]
        # A pipeline would take the shared memory that lets other blocks hide the loads.
        for step in kaio.range(place.first, place.last + 1, stages=1, unroll=False):
            first, scores = tiles.first_key(place, step), block.zeros((rows, keys), dtype)
            for left in kaio.range(0, q.shape[1], COLUMNS, stages=1, unroll=False):
                own = block.load(q, (top, left), (rows, COLUMNS)).astype(dtype)
                scores += own @ part(k, first, left).T
            scores = tiles.scores(place, first, scores, True) * tiles.scoring.unit
            largest = np.fmax(peaks, scores.reduce_rows(kaio.math.fmax))
            shifts = np.where(largest == -math.inf, 0, largest)
            factors, weights = np.exp2(peaks - shifts), np.exp2(scores - shifts)
            peaks, totals = largest, totals * factors + weights.sum(1, keepdims=True)
            weights = tiles.dropped(place, first, weights)
            is_masked = tiles.scoring.hides_keys and tiles.is_masked(place, step, rows)
            for n, left in kaio.unroll(enumerate(lefts)):
                if is_masked and not np.isfinite(part(v, first, left)).all():
                    is_seen = scores != -math.inf
                    sums[n] = _add_seen(sums[n] * factors, weights, is_seen, v, first, left)
                else:
                    sums[n] = sums[n] * factors + weights @ part(v, first, left)
        factors = tiles.finish(place, logs, peaks + np.log2(totals), peaks, totals)
        for each, left in zip(sums, lefts, strict=True):
            tiles.store(place, each * factors, out, left)

    return attention_plain
