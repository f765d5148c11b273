"""Which queries each tile of the forward pass has, and which blocks of keys it takes."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import i32, u32
from kaio.ops._attention._form import Extras, Form
from kaio.ops._attention._pages import Cache
from kaio.ops._attention._scoring import Positions, Scoring
from kaio.ops._attention._sequences import Sequences, Span, tile_slots
from kaio.ops._attention._sparsity import Steps


class Place(NamedTuple):
    """A tile of queries. It takes a block of keys in each *step*, from the last to the first."""

    span: Span
    head: Any
    key_head: Any
    #: The leading indices of `out`.
    matrix: tuple[Any, ...]
    #: The blocks that a mask leaves. Without such a list, a step's number is its block's.
    steps: Steps | None
    row: Any
    #: The range of steps, inclusive. It is never empty, though all of it may be masked.
    first: Any
    last: Any
    #: The first step that the upper edge of the keys cuts. The last step is always masked.
    masked: Any
    #: The first key that no query of the tile sees.
    end: Any


class Tiles:
    """Numbers the tiles head by head, so that concurrent blocks find the same keys in L2.

    If the queries don't fill the last tile, some rows are idle. Under a causal mask the tiles are
    shifted up, in multiples of `step` rows, to put those before the first query, where rows see the
    fewest keys and so waste the least work.
    """

    def __init__(
        self, form: Form, arguments: tuple[Any, ...], rows: int, keys: int, step: int = 0
    ) -> None:
        q, k, out, scale, queries, extras = arguments
        self.form, self.rows, self.keys = form, rows, keys
        self.extras = extras = Extras.of(extras)
        self.sequences = sequences = Sequences(form, extras, queries, k.shape[2])
        self.scoring = Scoring(sequences, scale, q.dtype)
        #: Later rows of a tile may need more blocks than earlier ones.
        self.is_sloped = sequences.has_upper_edge and not form.stacked and extras.steps is None
        #: Only the steps from `masked` on need a mask.
        self.masks_only_the_end = not (sequences.has_lower_edge or self.scoring.has_mask)
        shifts = step and self.is_sloped and not sequences.is_packed
        self.lead = i32(-q.shape[2] % rows // step * step) if shifts else 0
        self.heads, self.group = u32(q.shape[1]), u32(q.shape[1]) // u32(k.shape[1])
        self.stack = u32(q.shape[2]) // u32(queries) if form.stacked else 1
        self.parts = u32(out.shape[0]) if form.split else 1
        #: `down` is the tiles in each head. `matrices` is batches times heads times parts.
        self.down = u32(tile_slots(extras, q.shape[2], rows))
        self.matrices = u32(q.shape[0]) * self.heads * self.parts

    def _queries(self, span: Span, row: Any, rows: int) -> tuple[Any, Any]:
        """Return the first and the last query of some rows."""
        return (0, span.queries - 1) if self.form.stacked else (row, row + rows - 1)

    def place(self, matrix: Any, down: Any) -> Place:
        rest, part = divmod(u32(matrix), self.parts)
        batch, head = divmod(rest, self.heads)
        span, row = self.sequences.locate(batch, down, self.rows)
        row -= self.lead
        leading = (part, batch, head) if self.form.split else (batch, head)
        start = span, head, head // self.group, leading
        if self.extras.steps is not None:
            steps = Steps(self.extras.steps[batch, head, 0 if self.form.stacked else down])
            share = kaio.cdiv(steps.count, i32(self.parts))
            last = min(i32(part + 1) * share, steps.count) - 1
            first, end = (i32(part) * share, span.keys) if i32(part) * share <= last else (last, 0)
            return Place(*start, steps, row, first, last, last, end)
        top, bottom = self._queries(span, row, self.rows)
        end, first = max(min(self.sequences.upper(span, bottom), span.keys), 0), 0
        if self.sequences.is_packed and row >= span.queries:
            end = i32(0)
        if self.sequences.has_lower_edge:
            first = max(min(self.sequences.lower(span, top), end - 1), 0) // self.keys
        if self.form.split:
            share = i32(kaio.cdiv(u32(kaio.cdiv(end, self.keys) - first), self.parts))
            first += i32(part) * share
            end = min(end, (first + share) * self.keys)
        return Place(*start, None, row, first, *self._steps(span, top, first, end), end)

    def part_of(self, place: Place, top: Any, rows: int) -> Place:
        """Return the `Place` of some of a tile's rows, which may need fewer steps."""
        row = place.row + top
        if not self.is_sloped:
            return Place(*place[:5], row, *place[6:])
        end = max(min(self.sequences.upper(place.span, row + rows - 1), place.end), 0)
        last, masked = self._steps(place.span, row, place.first, end)
        return Place(*place[:5], row, place.first, last, masked, end)

    def _steps(self, span: Span, top: Any, first: Any, end: Any) -> tuple[Any, Any]:
        last = max(kaio.cdiv(end, self.keys) - 1, first)
        return last, min(max(self.sequences.upper(span, top) // self.keys, first), last)

    def of_block(self, afresh: bool = False) -> Place:
        """Return this block's tile, in a grid with one block per tile. Long tiles start first.

        With `afresh`, a shuffle hides the block index from ptxas, which would otherwise keep an
        earlier call's results in registers through the main loop.
        """
        number = kaio.warp.shuffle(kaio.block_idx.x, 0) if afresh else kaio.block_idx.x
        matrix, up = divmod(u32(number), self.down)
        return self.place(matrix, self.down - 1 - up)

    def first_key(self, place: Place, step: Any) -> Any:
        return (i32(step) if place.steps is None else place.steps.tile(step)) * self.keys

    def is_masked(self, place: Place, step: Any, rows: int) -> Any:
        """Whether a step may hide a key from any of `rows` rows, from the place's first on."""
        if place.steps is not None:
            return place.steps.is_partial(step) or step == place.last
        if self.scoring.has_mask:
            return True
        lower = self.sequences.lower(place.span, self._queries(place.span, place.row, rows)[1])
        return step >= place.masked or (self.sequences.has_lower_edge and step * self.keys < lower)

    def cache(self, place: Place, array: Any) -> Cache:
        return Cache(self.sequences, array, place.span, place.key_head)

    def positions(self, place: Place, rows: Any, keys: Any = None) -> Positions:
        """`rows` is one of the place's rows, or a fragment of them."""
        heads, queries = i32(place.head), place.row + rows
        if self.form.stacked:
            count = u32(place.span.queries)
            members = np.minimum(u32(queries) // count, self.stack - 1)
            heads, queries = i32(place.head * self.stack + members), i32(u32(queries) % count)
        return Positions(place.span, heads, queries, keys)

    def _positions_of(self, place: Place, first_key: Any, scores: Any) -> Positions:
        if not self.form.stacked:
            return Positions.of_box(place.span, place.head, place.row, first_key, scores)
        rows, columns = scores.indices()
        return self.positions(place, rows, first_key + columns)

    def scores(self, place: Place, first_key: Any, products: Any, is_masked: Any) -> Any:
        """Turn a step's products into scores, with `-inf` for those that are hidden."""
        where = self._positions_of(place, first_key, products)
        scores = self.scoring.changed(products, where)
        if is_masked:
            span, sequences = place.span, self.sequences
            limits = np.minimum(sequences.upper(span, where.queries), place.end) - first_key
            scores = scores.mask_columns(limits, -math.inf)
            if sequences.has_lower_edge:
                starts = sequences.lower(span, where.queries) - first_key
                scores = np.where(scores.indices()[1] >= starts, scores, -math.inf)
            scores = self.scoring.masked(scores, where, -math.inf)
        return scores

    def dropped(self, place: Place, first_key: Any, weights: Any) -> Any:
        if self.scoring.boost is None:
            return weights
        return self.scoring.dropped(weights, self._positions_of(place, first_key, weights))

    def finish(self, place: Place, logs: Any, lse: Any, shifts: Any, totals: Any) -> Any:
        """Return the factor that turns each row's sums into its result, and fill in any `logs`.

        They take each row's log-sum-exp and then, if the keys are split, its shift and total.
        """
        heads = self.positions(place, totals.indices()[0]).heads
        factors, *entries = lse.map(partial(self.last_factor, place), heads, shifts, totals)
        for column, entry in enumerate(
            () if logs is None else entries[: 3 if self.form.split else 1]
        ):
            self.store(place, entry, logs, column)
        return factors

    def last_factor(self, place: Place, lse: Any, head: Any, shift: Any, total: Any) -> Any:
        """Add the sink to a row whose `lse` is for powers of 2. Return its factor and its logs."""
        scoring, factor = self.scoring, None
        # Of several parts of the keys, only the first has the sink.
        if self.extras.sinks is not None:
            factor = lse.dtype(1)
            if not self.form.split or place.matrix[0] == 0:
                shift, total, factor = scoring.with_sink(shift, total, head)
                lse = shift + math.log2(total)
        inverse = kaio.fast.rcp(total) if scoring.is_fast else 1 / total
        inverse = total.dtype(0) if total == 0 else inverse
        for each in (factor, scoring.boost):
            inverse = inverse if each is None else inverse * each
        return inverse, lse * math.log(2), shift, total

    def store(self, place: Place, values: Any, array: Any, column: int = 0) -> None:
        """Write a tile's rows, as far as its sequence goes."""
        span, at = place.span, place.matrix
        if self.sequences.is_packed:
            array, at = self.sequences.rows(array, at, span.first_query, span.queries)
        values.store(array, (*at, place.row, column))
