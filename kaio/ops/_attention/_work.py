"""Which queries and keys each tile of attention has, and which keys each query sees."""

from typing import Any, NamedTuple

import kaio
from kaio import i32, u32


class Form(NamedTuple):
    """What a kernel is compiled for, besides its configuration and the types of its arrays."""

    causal: bool
    #: The heads that share keys lie one below the other in the rows of `q` and `out`.
    packed: bool
    #: The first axis of `out` counts parts of the keys, which another kernel combines.
    split: bool
    #: The scale is positive and moderate, so it can be applied after the mask and the maximum.
    scales_late: bool


class Place(NamedTuple):
    """A tile of queries, and the blocks of keys that it takes, from the last to the first."""

    batch: Any
    head: Any
    key_head: Any
    row: Any
    #: The leading indices of `out`.
    matrix: tuple[Any, ...]
    #: There is always a block, though all of it may be masked.
    first: Any
    last: Any
    #: The blocks before this need no mask.
    masked: Any
    #: No key from this one on is seen.
    end: Any


class Tiles:
    """Numbers the tiles head by head, so that those at work together share their keys in L2."""

    def __init__(self, form: Form, q: Any, k: Any, out: Any, queries: Any, rows: int, keys: int):
        self.form, self.rows, self.keys = form, rows, keys
        self.queries, self.length = queries, i32(k.shape[2])
        self.heads, self.group = u32(q.shape[1]), u32(q.shape[1]) // u32(k.shape[1])
        self.parts = u32(out.shape[0]) if form.split else 1
        #: The tiles down each head, and how many heads and parts there are in all.
        self.down = u32(kaio.cdiv(q.shape[2], rows))
        self.matrices = u32(q.shape[0]) * self.heads * self.parts

    def seen_by(self, row: Any) -> Any:
        """Return how many keys a row sees, which may be less than none."""
        if not self.form.causal:
            return self.length
        query = i32(u32(row) % u32(self.queries)) if self.form.packed else row
        return self.length - self.queries + query + 1

    def place(self, matrix: Any, down: Any) -> Place:
        rest, part = divmod(u32(matrix), self.parts)
        batch, head = divmod(rest, self.heads)
        row, keys = i32(down) * self.rows, self.keys
        least = max(self.seen_by(0 if self.form.packed else row), 0)
        most = self.length if self.form.packed else self.seen_by(row + self.rows - 1)
        end, first = min(max(most, 0), self.length), 0
        if self.form.split:
            share = i32(kaio.cdiv(u32(kaio.cdiv(end, keys)), self.parts))
            first = i32(part) * share
            end = min(end, (first + share) * keys)
        last = max(kaio.cdiv(end, keys) - 1, first)
        leading = (part, batch, head) if self.form.split else (batch, head)
        masked = max(least // keys, first)
        return Place(batch, head, head // self.group, row, leading, first, last, masked, end)

    def of_block(self) -> Place:
        """For a grid with a block for each tile. In each head, the longest go first."""
        matrix, up = divmod(u32(kaio.block_idx.x), self.down)
        return self.place(matrix, self.down - 1 - up)

    def limit(self, place: Place, row: Any) -> Any:
        """Return the first key that a row of a tile does not see."""
        return min(self.seen_by(place.row + row), place.end)
