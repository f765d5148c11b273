"""Attention without tensor cores: for f32 and f64, and for everything before sm_80."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import block, f32, f64, i32
from kaio.ops._attention._work import Form, Tiles

#: Heads are multiplied this many columns at a time, so that any size fits in shared memory.
COLUMNS = 64


class Config(NamedTuple):
    #: The size of a head of values, rounded up to a multiple of COLUMNS.
    value_dim: int
    rows: int = 32
    keys: int = 64


def _add_seen(sums: Any, weights: Any, v: Any, first: Any, left: int, limits: Any) -> Any:
    """Add one key at a time and leave out masked ones, since 0 times a NaN would spread it."""
    for key in kaio.range(weights.shape[1], unroll=False):
        weight = np.where(weights.indices()[1] == key, weights, 0).sum(1, keepdims=True)
        value = block.load(v, (first + key, left), (1, COLUMNS)).astype(sums.dtype)
        sums = np.where(first + key < limits, sums + weight * value, sums)
    return sums


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    value_dim, rows, keys = config

    @kaio.kernel(block=128, any_size=True)
    def attention_plain(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f64, queries: i32
    ) -> None:
        dtype = f64 if q.dtype is f64 else f32
        tiles = Tiles(form, q, k, out, queries, rows, keys)
        place, lefts = tiles.of_block(), range(0, value_dim, COLUMNS)
        q = q[place.batch, place.head]
        k, v = k[place.batch, place.key_head], v[place.batch, place.key_head]

        def part(matrix: Any, top: Any, left: Any, count: int = keys) -> Any:
            return block.load(matrix, (top, left), (count, COLUMNS)).astype(dtype)

        limits = block.arange(rows, dtype=i32)[:, None].map(lambda i: tiles.limit(place, i))
        peaks: Any = block.full((rows, 1), -math.inf, dtype)
        totals: Any = block.zeros((rows, 1), dtype)
        sums = [block.zeros((rows, COLUMNS), dtype) for _ in lefts]
        # A pipeline would take the shared memory that lets other blocks hide the loads.
        for number in kaio.range(place.first, place.last + 1, stages=1, unroll=False):
            first, scores = i32(number) * keys, block.zeros((rows, keys), dtype)
            for left in kaio.range(0, q.shape[1], COLUMNS, stages=1, unroll=False):
                scores += part(q, place.row, left, rows) @ part(k, first, left).T
            scores = (scores * dtype(scale)).mask_columns(limits - first, -math.inf)
            largest = np.fmax(peaks, scores.reduce_rows(kaio.math.fmax))
            shifts = np.where(largest == -math.inf, 0, largest)
            factors, weights = np.exp2(peaks - shifts), np.exp2(scores - shifts)
            peaks, totals = largest, totals * factors + weights.sum(1, keepdims=True)
            is_masked = form.causal and number >= place.masked
            for n, left in kaio.unroll(enumerate(lefts)):
                if is_masked and not np.isfinite(part(v, first, left)).all():
                    sums[n] = _add_seen(sums[n] * factors, weights, v, first, left, limits)
                else:
                    sums[n] = sums[n] * factors + weights @ part(v, first, left)
        if logs is not None:
            entries = (peaks + np.log2(totals)) * math.log(2), peaks, totals
            for column, entry in enumerate(entries[: 3 if form.split else 1]):
                entry.store(logs, (*place.matrix, place.row, column))
        inverses = np.where(totals == 0, 0, 1 / totals)
        for each, left in zip(sums, lefts, strict=True):
            (each * inverses).store(out, (*place.matrix, place.row, left))

    return attention_plain
