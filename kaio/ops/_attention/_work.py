"""Which queries and keys each tile of attention has, and which keys each query sees."""

import math
from typing import Any, NamedTuple

import kaio
from kaio import i32, u32


def default_scale(q: Any) -> float:
    """Return `1 / sqrt(dim)` as the kernels take a scale: for powers of 2, and not of e."""
    return math.log2(math.e) / math.sqrt(q.shape[3] or 1)


class Form(NamedTuple):
    """What a kernel is compiled for, besides its configuration and the types of its arrays."""

    causal: bool
    #: The heads that share keys are stacked in the rows of `q` and `out`.
    packed: bool
    #: The keys are split into parts, which index the first axis of `out`. Another kernel combines
    #: them.
    split: bool
    #: The scale is positive and moderate, so it can be applied after the mask and the maximum.
    scales_late: bool


class Place(NamedTuple):
    """A tile of queries, and the blocks of keys that it takes, from the last to the first."""

    batch: Any
    head: Any
    key_head: Any
    #: The leading indices of `out`.
    matrix: tuple[Any, ...]
    row: Any
    #: The range of key blocks, inclusive. It is never empty, though all of it may be masked.
    first: Any
    last: Any
    #: The first key block that needs a mask. The last block is always masked.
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
        self,
        form: Form,
        q: Any,
        k: Any,
        out: Any,
        queries: Any,
        rows: int,
        keys: int,
        step: int = 0,
    ) -> None:
        self.form, self.rows, self.keys = form, rows, keys
        self.is_sloped = form.causal and not form.packed
        self.lead = i32(-q.shape[2] % rows // step * step) if step and self.is_sloped else 0
        self.queries, self.length = queries, i32(k.shape[2])
        self.heads, self.group = u32(q.shape[1]), u32(q.shape[1]) // u32(k.shape[1])
        self.parts = u32(out.shape[0]) if form.split else 1
        #: `down` is the tiles in each head. `matrices` is batches times heads times parts.
        self.down = u32(kaio.cdiv(q.shape[2], rows))
        self.matrices = u32(q.shape[0]) * self.heads * self.parts

    def seen_by(self, row: Any) -> Any:
        """Return how many keys a row sees. It is negative for some rows that see none."""
        if not self.form.causal:
            return self.length
        query = i32(u32(row) % u32(self.queries)) if self.form.packed else row
        return self.length - self.queries + query + 1

    def place(self, matrix: Any, down: Any) -> Place:
        rest, part = divmod(u32(matrix), self.parts)
        batch, head = divmod(rest, self.heads)
        row = i32(down) * self.rows - self.lead
        end, first = max(min(self._most(row, self.rows), self.length), 0), 0
        if self.form.split:
            share = i32(kaio.cdiv(u32(kaio.cdiv(end, self.keys)), self.parts))
            first = i32(part) * share
            end = min(end, (first + share) * self.keys)
        leading = (part, batch, head) if self.form.split else (batch, head)
        blocks = self._blocks(row, first, end)
        return Place(batch, head, head // self.group, leading, row, first, *blocks, end)

    def part_of(self, place: Place, top: Any, rows: int) -> Place:
        """Return the `Place` of some of a tile's rows, which may need fewer key blocks."""
        row = place.row + top
        end = max(min(self._most(row, rows), place.end), 0)
        return Place(*place[:4], row, place.first, *self._blocks(row, place.first, end), end)

    def _most(self, row: Any, rows: int) -> Any:
        return self.seen_by(row + rows - 1) if self.is_sloped else self.length

    def _blocks(self, row: Any, first: Any, end: Any) -> tuple[Any, Any]:
        last = max(kaio.cdiv(end, self.keys) - 1, first)
        least = self.seen_by(row if self.is_sloped else 0)
        return last, min(max(least // self.keys, first), last)

    def of_block(self, afresh: bool = False) -> Place:
        """Return this block's tile, in a grid with one block per tile. Long tiles start first.

        With `afresh`, a shuffle hides the block index from ptxas, which would otherwise keep an
        earlier call's results in registers through the main loop.
        """
        number = kaio.warp.shuffle(kaio.block_idx.x, 0) if afresh else kaio.block_idx.x
        matrix, up = divmod(u32(number), self.down)
        return self.place(matrix, self.down - 1 - up)

    def limit(self, place: Place, row: Any) -> Any:
        """Return the first key that a row of a tile does not see."""
        return min(self.seen_by(place.row + row), place.end)
