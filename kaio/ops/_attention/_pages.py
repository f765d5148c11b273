"""Reads keys or values that lie in one piece, or in the pages of a cache."""

import math
from typing import Any

import numpy as np

import kaio
from kaio import i32, u32
from kaio._operators._views import VECTOR_BYTES
from kaio.ops._attention._sequences import Sequences, Span

#: A copy into a tile starts at a multiple of this many rows.
LEAST_PIECE = 8


class Cache:
    """The keys or the values of one head of one sequence."""

    def __init__(self, sequences: Sequences, array: Any, span: Span, head: Any) -> None:
        self._sequences, self.array, self.span, self.head = sequences, array, span, head
        self._pages, self._size = sequences.extras.pages, sequences.form.page_size

    def piece(self, keys: int) -> int:
        """Return how many consecutive keys of a block of `keys` always lie together."""
        return math.gcd(keys, self._size)

    def find(self, key: Any) -> tuple[Any, Any]:
        """Return a key's index on the first axis and on the third.

        A page past the sequence's end is not looked up, and is outside the array.
        """
        if self._pages is None:
            return self.span.batch, self.span.first_key + key
        number, slot = map(i32, divmod(u32(key), self._size))
        page, count = i32(len(self.array)), len(self.array)
        if key < self.span.keys:
            found = self._pages[self.span.sequence, number]
            if kaio.is_checked():
                assert 0 <= found < count, (
                    f"pages[{self.span.sequence}, {number}] is {found}, and there are {count} pages"
                )
            page = i32(min(max(found, 0), count - 1))
        return page, slot

    def row(self, key: Any) -> Any:
        """Return a key that exists."""
        first, third = self.find(key)
        return self.array[first, self.head, third]

    def _whole(self) -> tuple[Any, Any]:
        span = self.span
        return self._sequences.rows(self.array, (span.batch, self.head), span.first_key, span.keys)

    def load(self, key: Any, column: Any, shape: tuple[int, int]) -> Any:
        """Return a block's fragment, with zeros past the ends."""
        if self._pages is None:
            array, at = self._whole()
            return kaio.block.load(array, (*at, key, column), shape)
        keys = key + kaio.block.arange(shape[0], dtype=i32)[:, None]
        columns = i32(column) + kaio.block.arange(shape[1], dtype=i32)
        pages, slots = keys.map(self.find)
        exists = np.logical_and(keys < self.span.keys, columns < self.array.shape[3])
        return kaio.block.gather(self.array, (pages, self.head, slots, columns), mask=exists)

    def start_copy(self, tile: Any, key: Any, threads: int) -> None:
        """Have a block's threads start to fill a tile by `cp_async`, with zeros past the ends."""
        if self._pages is None:
            array, at = self._whole()
            return kaio.cp_async.load(tile, array, (*at, key, 0))
        if (piece := self.piece(tile.shape[0])) < LEAST_PIECE:
            return self._copy_by_rows(tile, key, threads)
        for n in kaio.range(tile.shape[0] // piece, unroll=False):
            page, slot = self.find(key + n * piece)
            stop = slot + max(min(self.span.keys - key - n * piece, piece), 0)
            rows = self.array[min(page, len(self.array) - 1), self.head, slot:stop]
            kaio.cp_async.load(tile[n * piece : n * piece + piece], rows, (0, 0))

    def _copy_by_rows(self, tile: Any, key: Any, threads: int) -> None:
        count = VECTOR_BYTES // tile.dtype.itemsize
        across = tile.shape[1] // count
        for number in kaio.range(kaio.thread_idx.x, tile.shape[0] * across, threads):
            row, vector = divmod(number, across)
            values = (tile.dtype(0),) * count
            if key + row < self.span.keys:
                values = tuple(self.row(key + row).load(vector * count, count, fill=0))
            tile.store((row, vector * count), values)
