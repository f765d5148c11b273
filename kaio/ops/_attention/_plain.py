"""Attention without tensor cores: for f32 and f64, and for everything before sm_80.

A warp has eight queries. Each of its lanes takes one key for the scores, and then two columns in
every 64 of the values.
"""

import functools
import math
from typing import Any, NamedTuple

import kaio
from kaio import f32, f64, i32, u64
from kaio.ops._attention._work import Form, Tiles

THREADS, OWN_ROWS = 128, 8
#: Heads are staged in shared memory COLUMNS columns at a time, and read in vectors of _RUN.
COLUMNS, _RUN = 64, 4


class Config(NamedTuple):
    #: The size of a head of values, rounded up to a multiple of COLUMNS.
    value_dim: int
    rows: int = THREADS // kaio.warp.size * OWN_ROWS
    keys: int = kaio.warp.size


def _stage(target: Any, matrix: Any, top: Any, left: Any) -> None:
    """Copy a part of a matrix to shared memory, with zeros past its end."""
    first, j = divmod(kaio.thread_idx.x, COLUMNS)
    for i in kaio.range(first, len(target), THREADS // COLUMNS):
        row = top + i32(i)
        inside = (row < matrix.shape[0]) & (left + j < matrix.shape[1])
        target[i, j] = matrix[u64(row), u64(left + j)] if inside else matrix.dtype(0)


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    value_dim, rows, keys = config
    own = tuple(range(OWN_ROWS))  # literals keep the row indices in 32 bits

    @kaio.kernel(block=THREADS, any_size=True)
    def attention_plain(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f64, queries: i32
    ) -> None:
        dtype = f64 if q.dtype is f64 else f32
        tiles = Tiles(form, q, k, out, queries, rows, keys)
        place, lane, top = tiles.of_block(), kaio.warp.lane(), kaio.warp.index() * OWN_ROWS
        q, k, v = (
            q[place.batch, place.head],
            k[place.batch, place.key_head],
            v[place.batch, place.key_head],
        )
        q_part = kaio.shared(dtype, (rows, COLUMNS))
        part = kaio.shared(dtype, (keys, COLUMNS + _RUN))  # padded to avoid bank conflicts
        weights = kaio.shared(dtype, (keys, rows + _RUN))
        limits = [tiles.limit(place, top + i) for i in own]
        shifts, totals = [dtype(-math.inf)] * OWN_ROWS, [dtype(0)] * OWN_ROWS
        sums = [[dtype(0)] * (2 * value_dim // COLUMNS) for _ in own]

        def add_value(n: int, key: Any, is_seen: list[Any]) -> None:
            """A masked value is left out, since even with the weight 0 a NaN would spread."""
            pair = part.load((key, 2 * lane), 2)
            for i, weight in enumerate(weights.load((key, top), OWN_ROWS)):
                if is_seen[i]:
                    sums[i][2 * n] += weight * pair[0]
                    sums[i][2 * n + 1] += weight * pair[1]

        for number in kaio.range(place.first, place.last + 1, unroll=False):
            block = i32(number)
            scores = [dtype(0)] * OWN_ROWS
            for left in kaio.range(0, q.shape[1], COLUMNS, unroll=False):
                _stage(q_part, q, place.row, left)
                _stage(part, k, block * keys, left)
                kaio.barrier()
                for j in kaio.range(0, COLUMNS, _RUN):
                    key = part.load((lane, j), _RUN)
                    for i in own:
                        for x, y in zip(q_part.load((top + i, j), _RUN), key, strict=True):
                            scores[i] += x * y
                kaio.barrier()

            for i in own:
                score = scores[i] * dtype(scale) if block * keys + lane < limits[i] else -math.inf
                largest = kaio.math.fmax(shifts[i], kaio.warp.max(score))
                shift = dtype(0) if largest == -math.inf else largest
                factor, scores[i] = math.exp2(shifts[i] - shift), math.exp2(score - shift)
                shifts[i], totals[i] = largest, totals[i] * factor + scores[i]
                sums[i] = [total * factor for total in sums[i]]
            weights.store((lane, top), scores)

            for n in kaio.unroll(range(value_dim // COLUMNS)):
                _stage(part, v, block * keys, n * COLUMNS)
                kaio.barrier()
                if form.causal and block >= place.masked:
                    for key in kaio.range(keys):
                        add_value(n, key, [block * keys + i32(key) < limit for limit in limits])
                else:
                    for key in kaio.range(keys):
                        add_value(n, key, [True] * OWN_ROWS)
                kaio.barrier()

        result = out[place.matrix]
        for i in own:
            row, total = place.row + top + i, kaio.warp.sum(totals[i])
            if row < len(result):
                if logs is not None and lane < logs.shape[-1]:
                    lse = (shifts[i] + math.log2(total)) * math.log(2)
                    entry = lse if lane == 0 else shifts[i] if lane == 1 else total
                    logs[(*place.matrix, row, lane)] = entry
                inverse = dtype(0) if total == 0 else 1 / total
                for n, value in enumerate(sums[i]):
                    if (column := n // 2 * COLUMNS + 2 * lane + n % 2) < result.shape[1]:
                        result[u64(row), column] = value * inverse

    return attention_plain
