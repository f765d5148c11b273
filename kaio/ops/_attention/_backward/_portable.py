"""Attention's backward for any target, dtype and layout.

One kernel makes the gradients of a tile of queries, and another those of a tile of keys and values.
Both compute the weights, so no two blocks add to the same element.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import block, f64, i32, u32
from kaio.ops._attention._backward._statistics import DELTA, SHIFT


class Config(NamedTuple):
    #: The rows that a block owns, and the rows of the other side that it takes in each step.
    own: int
    step: int
    #: The head sizes of the keys and of the values, rounded up.
    dims: tuple[int, int]
    causal: bool
    threads: int = 128


def _tile(array: Any, rows: int) -> tuple[Any, Any, Any]:
    """Return this block's batch, head and number among the tiles of `array`."""
    rest, tile = divmod(u32(kaio.block_idx.x), u32(kaio.cdiv(array.shape[2], rows)))
    batch, head = divmod(rest, u32(array.shape[1]))
    return batch, head, i32(tile)


def _weights(scores: Any, scale: Any, shifts: Any) -> Any:
    exp2 = np.exp2 if scores.dtype is f64 else kaio.fast.exp2
    return exp2(scores * scores.dtype(scale) - shifts)


def _is_seen(config: Config, q: Any, k: Any, queries: Any, keys: Any) -> Any:
    """Keys past the end are masked too, since the weight of their score of 0 can overflow."""
    length = i32(k.shape[2])
    return keys <= queries + (length - i32(q.shape[2])) if config.causal else keys < length


@functools.lru_cache(256)
def queries_kernel(config: Config) -> Any:
    own, step, (dim, value_dim), causal, threads = config

    @kaio.kernel(block=threads, any_size=True)
    def attention_backward_queries(
        q: Any, k: Any, v: Any, grad: Any, statistics: Any, dq: Any, scale: f64
    ) -> None:
        batch, head, tile = _tile(q, own)
        top = (i32(kaio.cdiv(q.shape[2], own)) - 1 - tile) * own  # long tiles start first
        key_head, end = head // (u32(q.shape[1]) // u32(k.shape[1])), i32(k.shape[2])
        if causal:
            end += min(top + own - i32(q.shape[2]), 0)
        queries = block.load(q, (batch, head, top, 0), (own, dim))
        grads = block.load(grad, (batch, head, top, 0), (own, value_dim))
        shifts, deltas = (
            block.load(statistics, (batch, head, n, top), own)[:, None] for n in (SHIFT, DELTA)
        )
        sums, rows = block.zeros((own, dim), statistics.dtype), block.arange(own, dtype=i32)
        for at in kaio.range(0, end, step):
            keys = block.load(k, (batch, key_head, at, 0), (step, dim))
            values = block.load(v, (batch, key_head, at, 0), (step, value_dim))
            columns = i32(at) + block.arange(step, dtype=i32)
            is_seen = _is_seen(config, q, k, top + rows[:, None], columns)
            weights = np.where(is_seen, _weights(queries @ keys.T, scale, shifts), 0)
            sums += (weights * (grads @ values.T - deltas)).astype(q.dtype) @ keys
        (sums * sums.dtype(scale * math.log(2))).store(dq, (batch, head, top, 0))

    return attention_backward_queries


@functools.lru_cache(256)
def keys_kernel(config: Config) -> Any:
    own, step, (dim, value_dim), causal, threads = config

    @kaio.kernel(block=threads, any_size=True)
    def attention_backward_keys(
        q: Any, k: Any, v: Any, grad: Any, statistics: Any, dk: Any, dv: Any, scale: f64
    ) -> None:
        """`dk` or `dv` may be None, for heads so wide that the registers can't hold both.

        They may have several heads for each of `k`, which share out its group of query heads.
        """
        out = dv if dk is None else dk
        (batch, share, tile), shares = _tile(out, own), u32(out.shape[1])
        key_head, group = share // (shares // u32(k.shape[1])), i32(u32(q.shape[1]) // shares)
        top, length = tile * own, i32(q.shape[2])
        start = max(top + length - i32(k.shape[2]), 0) // step * step if causal else 0
        keys = block.load(k, (batch, key_head, top, 0), (own, dim))
        values = block.load(v, (batch, key_head, top, 0), (own, value_dim))
        key_sums, value_sums = (block.zeros((own, n), statistics.dtype) for n in (dim, value_dim))
        rows = top + block.arange(own, dtype=i32)[:, None]
        for head in kaio.range(i32(share) * group, i32(share + 1) * group, unroll=False):
            for at in kaio.range(start, length, step):
                queries = block.load(q, (batch, head, at, 0), (step, dim))
                grads = block.load(grad, (batch, head, at, 0), (step, value_dim))
                shifts = block.load(statistics, (batch, head, SHIFT, at), step)
                weights = _weights(keys @ queries.T, scale, shifts)
                if causal:
                    columns = i32(at) + block.arange(step, dtype=i32)
                    weights = np.where(_is_seen(config, q, k, columns, rows), weights, 0)
                if dv is not None:
                    value_sums += weights.astype(q.dtype) @ grads
                if dk is not None:
                    deltas = block.load(statistics, (batch, head, DELTA, at), step)
                    key_sums += (weights * (values @ grads.T - deltas)).astype(q.dtype) @ queries
        if dk is not None:
            (key_sums * key_sums.dtype(scale * math.log(2))).store(dk, (batch, share, top, 0))
        if dv is not None:
            value_sums.store(dv, (batch, share, top, 0))

    return attention_backward_keys
