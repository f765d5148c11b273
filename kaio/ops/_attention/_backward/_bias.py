"""The gradient of the bias, by a pass of its own that makes each tile of scores once more.

A block adds up the batches and heads that share its tile. If queries or keys share the bias too,
each tile gives one partial sum along that axis.
"""

import functools
from typing import Any

import kaio
from kaio import block, cdiv, f32, f64, i32, u32
from kaio._operators._plan import Plan
from kaio._operators._views import Result, View
from kaio.ops._attention._backward._statistics import DELTA, SHIFT
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._scoring import Positions, Scoring
from kaio.ops._attention._sequences import Sequences, tile_slots
from kaio.ops._elementwise._kernels import Work
from kaio.ops._elementwise._launches import add_elementwise

_ROWS, _KEYS, _COLUMNS = 32, 64, 64


def _shape(bias: View) -> tuple[int, ...]:
    return (1, 1, 1, 1, *bias.shape)[-4:]


def partial_sums(q: View, k: View, extras: Extras) -> Result:
    *outer, rows, columns = _shape(extras.bias)
    wide = f64 if q.dtype is f64 else f32
    rows = tile_slots(extras, q.shape[2], _ROWS) if rows == 1 else rows
    columns = -(-k.shape[2] // _KEYS) if columns == 1 else columns
    return Result(
        wide if 1 in _shape(extras.bias)[2:] else extras.bias.dtype, (*outer, rows, columns)
    )


def _zero(elements: Any, numbers: Any) -> tuple[float]:
    return (0.0,)


def add_launches(
    plan: Plan, form: Form, bias: View, inputs: tuple[View, ...], out: View, *numbers: Any
) -> None:
    (q, k, *_), (scale, extras) = inputs, numbers
    if 0 in out.shape:
        return
    if extras.starts is not None or extras.bias is None:  # some elements belong to no score
        add_elementwise(plan, Work(_zero), [], [out])
    if extras.bias is not None:
        tiles = tile_slots(extras, q.shape[2], _ROWS) * cdiv(k.shape[2], _KEYS)
        kernel = _kernel(form, *[size == 1 for size in _shape(bias)[2:]])
        arguments = *inputs, out, scale, extras._replace(blocks=None).as_argument()
        plan.launch(kernel, out.shape[0] * out.shape[1] * tiles, *arguments)


@functools.lru_cache(64)
def _kernel(form: Form, sums_queries: bool, sums_keys: bool) -> Any:
    @kaio.kernel(block=128, any_size=True)
    def attention_backward_bias(
        q: Any, k: Any, v: Any, grad: Any, statistics: Any, out: Any, scale: f64, extras: Any
    ) -> None:
        sequences = Sequences(form, Extras.of(extras), q.shape[2], k.shape[2])
        scoring, group = Scoring(sequences, scale, q.dtype), q.shape[1] // k.shape[1]
        rest, across = divmod(u32(kaio.block_idx.x), u32(cdiv(k.shape[2], _KEYS)))
        rest, slot = divmod(rest, u32(tile_slots(sequences.extras, q.shape[2], _ROWS)))
        own, left = divmod(rest, u32(out.shape[1])), i32(across) * _KEYS
        span, top = sequences.locate(own[0], slot, _ROWS)
        sums = block.zeros((_ROWS, _KEYS), scoring.dtype)

        def product(a: Any, b: Any, span: Any, head: Any) -> Any:
            total = block.zeros((_ROWS, _KEYS), scoring.dtype)
            a, b = a[span.batch, head], b[span.batch, head // group]
            for at in kaio.range(0, a.shape[1], _COLUMNS, stages=1, unroll=False):
                rows = block.load(a, (span.first_query + top, at), (_ROWS, _COLUMNS))
                total += rows @ block.load(b, (span.first_key + left, at), (_KEYS, _COLUMNS)).T
            return total

        # An axis of `out` either has the size of that of `q`, or is shared.
        for batch in kaio.range(own[0], len(q), len(out), unroll=False):
            span = sequences.locate(u32(batch), slot, _ROWS)[0]
            for head in kaio.range(own[1], q.shape[1], out.shape[1], unroll=False):
                shifts, deltas = (
                    block.load(statistics, (batch, head, n, span.first_query + top), _ROWS)[:, None]
                    for n in (SHIFT, DELTA)
                )
                where = Positions.of_box(span, head, top, left, sums)
                weights = scoring.weights(product(q, k, span, head), shifts, where, True)[1]
                changes = scoring.boosted(product(grad, v, span, head), where) - deltas
                sums += scoring.only_seen(weights * changes, where)

        target = out[own]
        if sums_queries:
            sums, target, top = sums.sum(0, keepdims=True), target[slot:], 0
        else:
            target = target[span.first_query : span.first_query + span.queries]
        if sums_keys:
            sums, target, left = sums.sum(1, keepdims=True), target[:, across:], 0
        else:
            target = target[:, span.first_key : span.first_key + span.key_rows]
        sums.store(target, (top, left))

    return attention_backward_bias
