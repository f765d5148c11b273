"""Attention's backward for any target, dtype and layout.

One kernel makes the gradients of a tile of queries, and another those of a tile of keys and values.
Both compute the weights, so no two blocks add to the same element.
"""

import functools
import math
from typing import Any, NamedTuple

import kaio
from kaio import block, cdiv, f64, i32, u32
from kaio.ops._attention._backward._statistics import DELTA, SHIFT
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._scoring import Positions, Scoring
from kaio.ops._attention._sequences import Sequences, block_tile, tile_slots
from kaio.ops._attention._sparsity import Steps


class Config(NamedTuple):
    #: The rows that a block owns, and the rows of the other side that it takes in each step.
    own: int
    step: int
    #: The head sizes of the keys and of the values, rounded up.
    dims: tuple[int, int]
    threads: int = 128


def _listed(sequences: Sequences, at: tuple[Any, ...]) -> Steps | None:
    return None if sequences.extras.steps is None else Steps(sequences.extras.steps[at])


@functools.lru_cache(256)
def queries_kernel(config: Config, form: Form) -> Any:
    own, step, (dim, value_dim), threads = config

    @kaio.kernel(block=threads, any_size=True)
    def attention_backward_queries(
        q: Any, k: Any, v: Any, grad: Any, statistics: Any, dq: Any, scale: f64, extras: Any
    ) -> None:
        sequences = Sequences(form, Extras.of(extras), q.shape[2], k.shape[2])
        scoring, slots = (
            Scoring(sequences, scale, q.dtype),
            tile_slots(sequences.extras, q.shape[2], own),
        )
        batch, head, up = block_tile(q, slots)
        slot = i32(slots) - 1 - up  # long tiles start first
        span, top = sequences.locate(batch, slot, own)
        key_head, first = head // (u32(q.shape[1]) // u32(k.shape[1])), span.first_query + top
        queries = block.load(q, (batch, head, first, 0), (own, dim))
        grads = block.load(grad, (batch, head, first, 0), (own, value_dim))
        shifts, deltas = (
            block.load(statistics, (batch, head, n, first), own)[:, None] for n in (SHIFT, DELTA)
        )
        (k, matrix), (v, _) = (
            sequences.rows(x, (batch, key_head), span.first_key, span.keys) for x in (k, v)
        )
        steps = _listed(sequences, (batch, head, slot))
        start, stop = sequences.keys_of(span, top, own)
        sums = block.zeros((own, dim), statistics.dtype)
        for n in kaio.range(
            *((0, steps.count) if steps is not None else (start // step, cdiv(stop, step)))
        ):
            at = (steps.tile(n) if steps is not None else i32(n)) * step
            keys = block.load(k, (*matrix, at, 0), (step, dim))
            values = block.load(v, (*matrix, at, 0), (step, value_dim))
            where = Positions.of_box(span, head, top, at, scores := queries @ keys.T)
            weights = scoring.weights(scores, shifts, where)[1]
            changes = scoring.boosted(grads @ values.T, where) - deltas
            sums += scoring.only_seen(weights * changes, where).astype(q.dtype) @ keys
        dq, matrix = sequences.rows(dq, (batch, head), span.first_query, span.queries)
        (sums * sums.dtype(scale * math.log(2))).store(dq, (*matrix, top, 0))

    return attention_backward_queries


@functools.lru_cache(256)
def keys_kernel(config: Config, form: Form) -> Any:
    own, step, (dim, value_dim), threads = config

    @kaio.kernel(block=threads, any_size=True)
    def attention_backward_keys(
        q: Any,
        k: Any,
        v: Any,
        grad: Any,
        statistics: Any,
        dk: Any,
        dv: Any,
        scale: f64,
        extras: Any,
    ) -> None:
        """`dk` or `dv` may be None, for heads so wide that the registers can't hold both.

        They may have several heads for each of `k`, which share out its group of query heads.
        """
        sequences = Sequences(form, Extras.of(extras), q.shape[2], k.shape[2])
        scoring, out = Scoring(sequences, scale, q.dtype), dv if dk is None else dk
        batch, share, slot = block_tile(out, tile_slots(sequences.extras, k.shape[2], own))
        span, top = sequences.locate(batch, slot, own, of_keys=True)
        shares = u32(out.shape[1])
        key_head, group = share // (shares // u32(k.shape[1])), i32(u32(q.shape[1]) // shares)
        (k, matrix), (v, _) = (
            sequences.rows(x, (batch, key_head), span.first_key, span.keys) for x in (k, v)
        )
        keys = block.load(k, (*matrix, top, 0), (own, dim))
        values = block.load(v, (*matrix, top, 0), (own, value_dim))
        key_sums, value_sums = (block.zeros((own, n), statistics.dtype) for n in (dim, value_dim))
        steps = _listed(sequences, (batch, share, slot))
        start, stop = sequences.queries_of(span, top, own)
        # A key past the end only spoils its own row, which is not stored.
        needs_mask = scoring.hides_keys or scoring.changes_scores
        needs_mask |= sequences.extras.has_device_lengths
        for head in kaio.range(i32(share) * group, i32(share + 1) * group, unroll=False):
            (own_q, matrix), (own_grad, _) = (
                sequences.rows(x, (batch, head), span.first_query, span.queries) for x in (q, grad)
            )
            for n in kaio.range(
                *((0, steps.count) if steps is not None else (start // step, cdiv(stop, step)))
            ):
                at = (steps.tile(n) if steps is not None else i32(n)) * step
                queries = block.load(own_q, (*matrix, at, 0), (step, dim))
                grads = block.load(own_grad, (*matrix, at, 0), (step, value_dim))
                shifts = block.load(statistics, (batch, head, SHIFT, span.first_query + at), step)
                scores = keys @ queries.T
                where = Positions.of_box(span, head, at, top, scores, by_keys=True)
                weights, sloped = scoring.weights(scores, shifts, where)
                if dv is not None:
                    weights = scoring.only_seen(weights, where) if needs_mask else weights
                    value_sums += scoring.boosted(weights, where).astype(q.dtype) @ grads
                if dk is not None:
                    first = span.first_query + at
                    deltas = block.load(statistics, (batch, head, DELTA, first), step)
                    ds = sloped * (scoring.boosted(values @ grads.T, where) - deltas)
                    ds = scoring.only_seen(ds, where) if needs_mask else ds
                    key_sums += ds.astype(q.dtype) @ queries
        for sums, array in (key_sums * key_sums.dtype(scale * math.log(2)), dk), (value_sums, dv):
            if array is not None:
                array, matrix = sequences.rows(array, (batch, share), span.first_key, span.key_rows)
                sums.store(array, (*matrix, top, 0))

    return attention_backward_keys
