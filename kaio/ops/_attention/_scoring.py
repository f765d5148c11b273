"""What the options do to single scores and weights, for every kernel of both passes."""

import dataclasses
import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kaio
from kaio import f32, f64, i32, u32
from kaio._operators._options import require_kind
from kaio.ops._attention._form import has_mask
from kaio.ops._attention._sequences import Sequences, Span

LOG2_E = math.log2(math.e)
#: The multipliers of MurmurHash3's finaliser, and 2**32 over the golden ratio.
_MIXERS, _GOLDEN = (0x85EBCA6B, 0xC2B2AE35), 0x9E3779B9


@dataclasses.dataclass
class At:
    """The position of a score, as a user's function gets it."""

    batch: Any
    head: Any
    query: Any
    key: Any


class Positions(NamedTuple):
    """Where some scores are. Each axis has a number, or a fragment that broadcasts to them."""

    span: Span
    heads: Any
    queries: Any
    keys: Any
    #: If they are a box of one head: its first query and key, and whether its rows are the keys.
    corner: tuple[Any, Any, bool] | None = None

    @classmethod
    def of_box(
        cls, span: Span, head: Any, query: Any, key: Any, like: Any, by_keys: bool = False
    ) -> "Positions":
        """Return the positions of a fragment's elements, given those of its first."""
        queries, keys = like.indices()[:: -1 if by_keys else 1]
        return cls(span, i32(head), query + queries, key + keys, (query, key, by_keys))


def _each(function: Any, *operands: Any) -> Any:
    """Apply a function to numbers, or to the elements of fragments if there are any."""
    at = next((n for n, x in enumerate(operands) if isinstance(x, kaio.Fragment)), None)
    if at is None:
        return function(*operands)
    return operands[at].map(lambda _, *values: function(*values), *operands)


def _mixed(word: Any) -> Any:
    """Scramble 32 bits, such that each of the high ones depends on all of them."""
    word = (word ^ word >> 16) * _MIXERS[0]
    return (word ^ word >> 13) * _MIXERS[1]


class Scoring:
    """Its methods take fragments of scores, or single numbers."""

    def __init__(self, sequences: Sequences, scale: Any, inputs: Any) -> None:
        """`scale` is for powers of 2, and `inputs` is the type of the queries."""
        form, extras = sequences.form, sequences.extras
        self.sequences, self.form, self.extras = sequences, form, extras
        self.dtype = dtype = f64 if inputs is f64 else f32
        #: The hardware's approximations are as precise as the inputs.
        self.is_fast = inputs.itemsize == 2
        self._tanh = kaio.fast.tanh if self.is_fast else math.tanh
        self._is_general = form.score is not None or extras.bias is not None
        self.changes_scores = self._is_general or extras.softcap is not None
        #: The code for each score is short.
        self.is_cheap = not self._is_general and extras.dropout is None
        self.has_mask = has_mask(form, extras)
        #: Whether a key that is not past the end may be hidden from some query.
        self.hides_keys = sequences.has_upper_edge or sequences.has_lower_edge or self.has_mask
        # A changed score is `s * _inner`, or its tanh times `_cap`, and times `unit` an exponent.
        self._inner = dtype(scale) * dtype(math.log(2)) if self.changes_scores else dtype(scale)
        self._cap = None if extras.softcap is None else dtype(extras.softcap)
        if self._cap is not None:
            self._inner /= self._cap
        if self._is_general:
            self.unit = dtype(LOG2_E)
        elif self._cap is not None:
            self.unit = self._cap * dtype(LOG2_E)
        else:
            self.unit = dtype(scale if form.scales_late else 1)
        #: What the weights that dropout keeps are multiplied by.
        self.boost: Any = None
        if extras.dropout is not None:
            seed = extras.seed[0] if getattr(extras.seed, "ndim", 0) else extras.seed
            self._words = kaio.random.bits(seed, 0, size=3)
            self._threshold = u32(min(f64(extras.dropout) * 2**32, 2**32 - 1))
            self.boost = dtype(1 / (1 - f64(extras.dropout)) if extras.dropout < 1 else 0)

    def _inside(self, where: Positions) -> tuple[Any, Any, Any]:
        """Return the heads, queries and keys. Those past the ends are moved inside the sequence."""
        span = where.span
        queries = _each(lambda n: max(min(n, span.queries - 1), 0), where.queries)
        return where.heads, queries, _each(lambda n: max(min(n, span.keys - 1), 0), where.keys)

    def _elements(self, array: Any, like: Any, where: Positions) -> Any:
        """Return what a bias or a mask holds for some scores."""
        span = where.span
        if where.corner is None:
            return _each(partial(_element, array, span), *self._inside(where))
        (query, key, by_keys), matrix = where.corner, array[span.batch, where.heads]
        at = span.first_query + query, span.first_key + key
        return like.load_like(matrix.T, at[::-1]) if by_keys else like.load_like(matrix, at)

    def _exists(self, span: Span) -> Any:
        """An empty sequence has no position that a function or an array could be asked about."""
        return not self.extras.has_device_lengths or (span.queries > 0 and span.keys > 0)

    def _capped(self, score: Any) -> tuple[Any, Any]:
        """Return a score with the scale and the soft cap applied, and the soft cap's slope."""
        if self._cap is None:
            return score * self._inner, self.dtype(1)
        score = self._tanh(score * self._inner)
        return score * self._cap if self._is_general else score, 1 - score * score

    def _biased(self, scores: Any, where: Positions) -> Any:
        if self.extras.bias is None:
            return scores
        return scores + self.dtype(self._elements(self.extras.bias, scores, where))

    def _by_user(self, span: Span, score: Any, *position: Any) -> Any:
        at = At(*map(int, (span.sequence, *position)))
        assert self.form.score is not None
        score = self.form.score(score, at, *self.extras.operands)
        require_kind(score, "iuf", "the score function must return a number, and no boolean")
        return self.dtype(score)

    def changed(self, scores: Any, where: Positions) -> Any:
        """Apply the soft cap, the bias and the user's function. The results count in `unit`."""
        if not self.changes_scores:
            return scores if self.form.scales_late else _each(operator.mul, scores, self._inner)

        scores = _each(lambda score: self._capped(score)[0], scores)
        if self._is_general and self._exists(where.span):
            scores = self._biased(scores, where)
            if self.form.score is not None:
                scores = _each(partial(self._by_user, where.span), scores, *self._inside(where))
        return scores

    def weights(
        self, scores: Any, shifts: Any, where: Positions, of_bias: bool = False
    ) -> tuple[Any, Any]:
        """For a backward, return the weights, and those times the slopes of the changed scores.

        The slopes are by the scaled scores, or by the bias.
        """
        exp2 = math.exp2 if self.dtype is f64 else kaio.fast.exp2
        if not self.changes_scores:
            weights = scores.map(lambda score, shift: exp2(score * self._inner - shift), shifts)
            return weights, weights

        def by_user(score: Any, slope: Any, *at: Any) -> tuple[Any, Any]:
            score, pull_back = kaio.vjp(lambda s: self._by_user(where.span, s, *at), score)
            return score, pull_back(slope)[0]

        scores, slopes = scores.map(self._capped)
        slopes = np.ones_like(slopes) if of_bias else slopes
        if self._is_general and self._exists(where.span):
            scores = self._biased(scores, where)
            if self.form.score is not None:
                scores, slopes = scores.map(by_user, slopes, *self._inside(where))
        exponents = scores.map(lambda score, shift: score * self.unit - shift, shifts)
        # Beside a huge bias, the shift's rounding error could make a weight overflow.
        weights = (np.minimum(exponents, 0) if self._is_general else exponents).map(exp2)
        sloped = weights * slopes
        return weights, sloped if self.form.score is None else np.where(weights == 0, 0, sloped)

    def allows(self, span: Span, at: Any) -> Any:
        """Whether the mask lets a query see a key. Both must exist."""
        if self.form.mask is None:
            return _element(self.extras.mask, span, at.head, at.query, at.key)
        is_shown = self.form.mask(at, *self.extras.operands)
        require_kind(is_shown, "biu", "the mask function must return True or False, and no float")
        return bool(is_shown)

    def masked(self, values: Any, where: Positions, fill: float) -> Any:
        """Replace the values that the user's mask hides."""
        if not self.has_mask or not self._exists(where.span):
            return values

        def is_shown(*position: Any) -> Any:
            return self.allows(where.span, At(*map(int, (where.span.sequence, *position))))

        if self.form.mask is None:
            shown = self._elements(self.extras.mask, values, where)
        else:
            shown = _each(is_shown, *self._inside(where))
        return values.dtype(np.where(shown, values, fill))

    def only_seen(self, weights: Any, where: Positions) -> Any:
        """For a backward, zero all that is hidden or past an end."""
        sequences, (span, _, queries, keys, _) = self.sequences, where
        # Keys past the end have a score of 0, whose weight can overflow.
        uppers = sequences.upper(span, queries)
        is_seen = keys < (uppers if self.extras.right is None else np.minimum(uppers, span.keys))
        if sequences.has_lower_edge:
            is_seen &= keys >= sequences.lower(span, queries)
        if self.changes_scores or self.extras.has_device_lengths:
            is_seen &= queries < span.queries
        return self.masked(np.where(is_seen, weights, 0), where, 0)

    def dropped(self, values: Any, where: Positions) -> Any:
        """Zero the values that dropout drops. That depends only on the seed and the positions."""
        if self.boost is None:
            return values

        def of_row(head: Any, query: Any) -> Any:
            word = u32(0)
            for part, salt in zip((where.span.sequence, head, query), self._words, strict=True):
                word = _mixed(word + u32(part) ^ salt)
                word ^= word >> 16
            return word

        def choose(value: Any, row: Any, column: Any) -> Any:
            return value if _mixed(row + column) >= self._threshold else value.dtype(0)

        columns = _each(lambda key: u32(key) * _GOLDEN, where.keys)
        return _each(choose, values, _each(of_row, where.heads, where.queries), columns)

    def boosted(self, values: Any, where: Positions) -> Any:
        """Apply all of dropout: `dropped`, and then the factor that keeps the mean."""
        return values if self.boost is None else self.dropped(values * self.boost, where)

    def with_sink(self, shift: Any, total: Any, head: Any) -> tuple[Any, Any, Any]:
        """Add a head's sink to a row. Return its shift, its total, and the factor of its sums."""
        sink = self.dtype(self.extras.sinks[head]) * self.dtype(LOG2_E)
        new = kaio.math.fmax(shift, sink)
        new = self.dtype(0) if new == -math.inf else new
        factor = math.exp2(shift - new)
        return new, total * factor + math.exp2(sink - new), factor


def _element(array: Any, span: Span, head: Any, query: Any, key: Any) -> Any:
    return array[span.batch, head, span.first_query + query, span.first_key + key]
