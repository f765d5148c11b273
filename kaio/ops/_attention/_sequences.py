"""Where each sequence's queries and keys lie, and which of its keys a query may see.

Lengths and offsets on the device are clamped, so bad ones never cause a stray access.
"""

from typing import Any, NamedTuple

import kaio
from kaio import i32, u32
from kaio.ops._attention._form import Extras, Form

#: Packed sequences have two more spans, for the rows before the first and after the last.
_SPARE_SPANS = 2


class Span(NamedTuple):
    """One sequence. Its queries and keys are counted from its own first."""

    #: Its place among the spans, and the number of its sequence, which users see as the batch.
    number: Any
    sequence: Any
    #: Its index on the first axis of the arrays.
    batch: Any
    first_query: Any
    queries: Any
    first_key: Any
    keys: Any
    #: The rows of `k` that belong to it, of which `key_lengths` may leave some unused.
    key_rows: Any


def tile_slots(extras: Extras, length: Any, size: int) -> Any:
    """Return how many numbers the tiles of one head take, on the host or in a kernel.

    The tiles of packed span `n` are numbered from `start // size + n`, which takes no search
    through the earlier lengths. A few numbers stay unused.
    """
    if extras.starts is None:
        return (length + size - 1) // size  # `cdiv` would fix a symbolic size of torch's
    return length // size + extras.starts.shape[0] - 1 + _SPARE_SPANS


def _within(value: Any, most: Any) -> Any:
    return i32(min(max(value, 0), most))


class Sequences:
    def __init__(self, form: Form, extras: Extras, queries: Any, keys: Any) -> None:
        """`queries` and `keys` are the sizes of the arrays' third axes."""
        self.form, self.extras, self.queries = form, extras, i32(queries)
        self.keys = i32(keys if extras.pages is None else extras.pages.shape[1] * form.page_size)
        self.is_packed = extras.starts is not None
        self.has_upper_edge = form.causal or extras.right is not None
        self.has_lower_edge = extras.left is not None
        self._left = _within(extras.left, self.keys) if self.has_lower_edge else None
        self._right = 0 if extras.right is None else _within(extras.right, self.queries)

    def locate(self, batch: Any, slot: Any, size: int, of_keys: bool = False) -> tuple[Span, Any]:
        """Return the span of a tile of queries or of keys, and the tile's first row in it."""
        if not self.is_packed:
            keys = self._length(batch, self.keys)
            return Span(batch, batch, batch, 0, self.queries, 0, keys, self.keys), i32(slot) * size
        starts = self.extras.key_starts if of_keys else self.extras.starts
        total = self.keys if of_keys else self.queries
        number, after = i32(0), i32(len(starts)) + 1
        while after - number > 1:
            middle = (number + after) >> 1
            if _within(starts[middle - 1], total) // size + middle <= i32(slot):
                number = middle
            else:
                after = middle
        span = self._packed(number, of_keys)
        return span, max(i32(slot) - self.first_slot(span, size, of_keys), 0) * size

    def first_slot(self, span: Span, size: int, of_keys: bool = False) -> Any:
        start = span.first_key if of_keys else span.first_query
        return start // size + span.number if self.is_packed else 0

    def _packed(self, number: Any, of_keys: bool) -> Span:
        """The spare spans have rows on one side and none on the other, so their results are 0."""
        extras = self.extras
        is_real = 0 < number < len(extras.starts)
        first_query, queries = _extent(extras.starts, "starts", number, self.queries)
        first_key, rows = 0, self.keys
        if extras.key_starts is not None:
            first_key, rows = _extent(extras.key_starts, "key_starts", number, self.keys)
        keys = self._length(number - 1, rows) if is_real else i32(0)
        queries = queries if is_real or not of_keys else i32(0)
        return Span(number, max(number - 1, 0), 0, first_query, queries, first_key, keys, rows)

    def _length(self, sequence: Any, most: Any) -> Any:
        if self.extras.key_lengths is None:
            return most
        length = self.extras.key_lengths[sequence]
        if kaio.is_checked():
            assert 0 <= length <= most, (
                f"key_lengths[{sequence}] is {length}, and there is room for {most} keys"
            )
        return _within(length, most)

    def upper(self, span: Span, query: Any) -> Any:
        """Return the first key that is too late for a query. It may be out of range either way."""
        if not self.has_upper_edge:
            return span.keys
        return span.keys - span.queries + query + 1 + self._right

    def lower(self, span: Span, query: Any) -> Any:
        """Return the first key that is not too early for a query. It may be negative."""
        return span.keys - span.queries + query - self._left if self.has_lower_edge else 0

    def keys_of(self, span: Span, query: Any, count: int) -> tuple[Any, Any]:
        """Return the range of keys that any of `count` queries may see, from this one on."""
        stop = max(min(self.upper(span, query + count - 1), span.keys), 0)
        return max(self.lower(span, query), 0), stop if query < span.queries else i32(0)

    def queries_of(self, span: Span, key: Any, count: int) -> tuple[Any, Any]:
        """Return the range of queries that may see any of `count` keys, from this one on."""
        start, stop = 0, span.queries
        if self.has_upper_edge:
            start = max(key + 1 - self.upper(span, 0), 0)
        if self.has_lower_edge:
            stop = max(min(key + count - self.lower(span, 0), stop), 0)
        return start, stop if key < span.keys else i32(0)

    def rows(self, array: Any, at: tuple[Any, ...], first: Any, count: Any) -> tuple[Any, Any]:
        """Return an array that ends where some rows of a head do, and the head's index in it.

        Loads past those rows then give zeros, and stores there do nothing.
        """
        if not self.extras.has_device_lengths:
            return array, at
        return array[at][first : first + count], ()


def _extent(starts: Any, name: str, number: Any, total: Any) -> tuple[Any, Any]:
    """Return the first row of a span, and its number of rows."""
    first = starts[number - 1] if number > 0 else 0
    stop = starts[number] if number < len(starts) else total
    if kaio.is_checked():
        assert 0 <= first <= stop <= total, (
            f"{name} must rise from 0 or more to at most {total}, and goes from {first} to {stop}"
        )
    first = _within(first, total)
    return first, max(_within(stop, total) - first, 0)


def block_tile(array: Any, slots: Any) -> tuple[Any, Any, Any]:
    """Return this block's batch, head and slot, in a grid with a block for each slot of a head."""
    rest, slot = divmod(u32(kaio.block_idx.x), u32(slots))
    return *divmod(rest, u32(array.shape[1])), i32(slot)
