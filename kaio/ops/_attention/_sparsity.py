"""Finds the blocks of scores that a mask or a window leaves, so that kernels skip the others.

A table says of each *cell* of 64 queries and 64 keys whether the mask shows any of it, and whether
it hides any. From that and the window, each kernel gets lists for its own size of tile.
"""

import functools
import itertools
from typing import Any, NamedTuple

import kaio
from kaio import cdiv, f32, i32, u8, u32
from kaio._operators._plan import Plan
from kaio._operators._views import Shape, View
from kaio.ops._attention._form import Extras, Form, has_mask
from kaio.ops._attention._scoring import Scoring
from kaio.ops._attention._sequences import Sequences, Span, tile_slots

CELL = 64
#: The bits of a cell's state.
_SHOWS, _HIDES = 1, 2
_WARPS, _LANES = 4, kaio.warp.size
#: A lane tests squares of this side, so that it needs what it looks up several times.
_RUN = 8
#: With fewer keys, testing the mask in every block costs less than the launches that skip some.
_LEAST_KEYS = 1024


class Steps(NamedTuple):
    """The tiles of the other side that one tile needs, in ascending order. It is never empty."""

    #: The count, and then for each step twice its tile plus whether it is partial, and its turn.
    entries: Any

    @property
    def count(self) -> Any:
        return self.entries[0, 0]

    def tile(self, step: Any) -> Any:
        return self.entries[u32(step) + 1, 0] >> 1

    def is_partial(self, step: Any) -> Any:
        return self.entries[u32(step) + 1, 0] & 1 != 0

    def turn(self, step: Any) -> Any:
        """One more than the last earlier tile with this step, or 0. An empty step has -1."""
        return self.entries[u32(step) + 1, 1]


class Tiling(NamedTuple):
    """A kernel's tiles have `own` rows of one side, and take `step` rows of the other at a time."""

    own: int
    step: int
    of_keys: bool = False
    with_turns: bool = False


class _Watched:
    """A position that notes whether its head was read. If not, all heads have the same mask."""

    def __init__(self, batch: Any, head: Any, query: Any, key: Any) -> None:
        self.batch, self._head, self.query, self.key = map(int, (batch, head, query, key))
        self.head_was_read = False

    @property
    def head(self) -> Any:
        self.head_was_read = True
        return self._head


def _warps_item(shape: Any) -> tuple[Any, ...]:
    """Return this warp's index into an array of this shape. It may be past the first axis."""
    rest, index = u32(kaio.block_idx.x) * _WARPS + u32(kaio.warp.index()), []
    for size in shape[:0:-1]:
        rest, at = divmod(rest, u32(size))
        index.append(i32(at))
    return i32(rest), *index[::-1]


def _test_cell(scoring: Scoring, span: Span, head: Any, top: Any, left: Any) -> tuple[Any, Any]:
    """In one warp, return a cell's state, and whether that depended on the head."""
    down, across = divmod(kaio.warp.lane(), CELL // _RUN)
    keys = [min(left + across * _RUN + n, span.keys - 1) for n in range(_RUN)]
    shows, shows_all, depends = False, True, False
    for half in kaio.range(2, unroll=False):
        first = top + (i32(half) * _LANES // _RUN + down) * _RUN
        for query, key in kaio.unroll(itertools.product(range(_RUN), keys)):
            at = _Watched(span.sequence, head, min(first + query, span.queries - 1), key)
            is_shown = scoring.allows(span, at)
            shows, shows_all = shows | is_shown, shows_all & is_shown
            depends |= at.head_was_read
    state = _SHOWS * i32(kaio.warp.any(shows)) + _HIDES * i32(not kaio.warp.all(shows_all))
    return state, kaio.warp.any(depends)


@functools.lru_cache(256)
def _table_kernel(form: Form) -> Any:
    @kaio.kernel(block=_WARPS * _LANES, any_size=True)
    def attention_blocks(table: Any, queries: i32, keys: i32, extras: Any) -> None:
        """A warp tests one cell, for each head in turn."""
        batch, slot, column = _warps_item((len(table), *table.shape[2:]))
        if batch >= len(table):
            return
        sequences = Sequences(form, Extras.of(extras), queries, keys)
        span, top = sequences.locate(batch, slot, CELL)
        scoring, states = Scoring(sequences, 1, f32), table[batch, :, slot, column]
        start, stop = sequences.keys_of(span, top, CELL)
        for head in kaio.range(len(states), unroll=False):
            state, depends = i32(0), False
            if start < (column + 1) * CELL and column * CELL < stop:
                state, depends = _test_cell(scoring, span, head, top, column * CELL)
            for each in range(
                head + kaio.warp.lane(), head + 1 if depends else len(states), _LANES
            ):
                states[each] = state
            if not depends:
                break

    return attention_blocks


def _state(sequences: Sequences, is_masked: bool, span: Span, heads: Any, *box: Any) -> Any:
    """Return the state of a block of scores over some heads. Past an end counts as hidden."""
    top, rows, left, columns = box
    bottom, right = min(top + rows, span.queries) - 1, min(left + columns, span.keys) - 1
    if bottom < top or right < left:
        return i32(0)
    if left >= sequences.upper(span, bottom) or right < sequences.lower(span, top):
        return i32(0)
    is_cut = bottom < top + rows - 1 or right < left + columns - 1
    is_cut |= right >= sequences.upper(span, top) or left < sequences.lower(span, bottom)
    state, table = _HIDES * i32(is_cut), sequences.extras.blocks
    if table is None:
        return state | _SHOWS | _HIDES * is_masked
    cells = table[min(span.batch, len(table) - 1), :, sequences.first_slot(span, CELL) :]
    for head in kaio.range(*heads, unroll=False):
        for row in kaio.range(top // CELL, bottom // CELL + 1, unroll=False):
            for column in kaio.range(left // CELL, right // CELL + 1, unroll=False):
                state |= cells[head, row, column]
    return state


@functools.lru_cache(256)
def _list_kernel(form: Form, tiling: Tiling, is_masked: bool) -> Any:
    own, step, of_keys, with_turns = tiling

    @kaio.kernel(block=_WARPS * _LANES, any_size=True)
    def attention_steps(lists: Any, queries: i32, keys: i32, extras: Any) -> None:
        """A warp makes one list, of the steps that any head of a group needs."""
        batch, head, slot = _warps_item(lists.shape[:3])
        if batch >= len(lists):
            return
        sequences, lane = Sequences(form, Extras.of(extras), queries, keys), kaio.warp.lane()
        span, start = sequences.locate(batch, slot, own, of_keys)
        table, entries = sequences.extras.blocks, lists[batch, head, slot]
        group = 1 if table is None else table.shape[1] // lists.shape[1]
        heads = head * group, (head + 1) * group

        def state_of(start: Any, other: Any) -> Any:
            if of_keys:
                return _state(sequences, is_masked, span, heads, other * step, step, start, own)
            return _state(sequences, is_masked, span, heads, start, own, other * step, step)

        def turn_at(other: Any) -> Any:
            turn, least = start // own, max(sequences.lower(span, other * step), 0) // own
            while turn > least and not state_of((turn - 1) * own, other) & _SHOWS:
                turn -= 1
            return turn if turn > least else 0

        count = i32(0)
        for first in kaio.range(0, cdiv(span.queries if of_keys else span.keys, step), _LANES):
            other = i32(first) + lane
            state = state_of(start, other)
            wanted = kaio.warp.ballot(state & _SHOWS != 0)
            if state & _SHOWS:
                at = count + 1 + i32(kaio.bits.popcount(wanted & (u32(1) << lane) - 1))
                entries[at, 0] = 2 * other + i32(state & _HIDES != 0)
                if with_turns:
                    entries[at, 1] = turn_at(other)
            count += i32(kaio.bits.popcount(wanted))
        if lane == 0:
            entries[0, 0] = max(count, 1)
            if count == 0:
                entries[1, 0] = 1
                if with_turns:
                    entries[1, 1] = -1

    return attention_steps


def key_capacity(k: Any, extras: Extras) -> int:
    """Return the most keys that a sequence can have."""
    return k.shape[2] * (1 if extras.pages is None else extras.pages.shape[1])  # type: ignore[no-any-return]


def table_shape(q: View, k: View, extras: Extras) -> Shape:
    batch, heads = q.shape[:2]
    if extras.mask is not None:
        shared = (1, 1, 1, 1, *extras.mask.shape)[-4:]
        batch, heads = batch if extras.has_device_lengths else shared[0], shared[1]
    return batch, heads, tile_slots(extras, q.shape[2], CELL), -(-key_capacity(k, extras) // CELL)


def _launch_warps(plan: Plan, kernel: Any, warps: int, *arguments: Any) -> None:
    plan.launch(kernel, cdiv(warps, _WARPS), *arguments)


def add_table(plan: Plan, form: Form, q: View, k: View, extras: Extras, table: View) -> None:
    """`extras` is as the kernels get it. The cells outside any window are left out."""
    needed = extras._replace(softcap=None, bias=None, sinks=None, dropout=None, seed=None)
    kernel = _table_kernel(Form(form.causal, mask=form.mask, page_size=form.page_size))
    warps = table.shape[0] * table.shape[2] * table.shape[3]
    _launch_warps(plan, kernel, warps, table, q.shape[2], k.shape[2], needed.as_argument())


def with_table(plan: Plan, form: Form, q: View, k: View, extras: Extras, shape: Shape) -> Extras:
    """Make the table of a mask, unless the call has one or is too small to gain by it."""
    if extras.blocks is None and key_capacity(k, extras) >= _LEAST_KEYS:
        add_table(plan, form, q, k, extras, table := plan.temporary(u8, shape))
        return extras._replace(blocks=table)
    return extras


def with_steps(
    plan: Plan, form: Form, q: View, k: View, extras: Extras, tiling: Tiling, heads: int
) -> Extras:
    """Add the lists of a kernel that has `heads` heads, each for a group of those of `q`."""
    lengths = (q.shape[2], key_capacity(k, extras))[:: -1 if tiling.of_keys else 1]
    shared = (1, 1) if extras.blocks is None else extras.blocks.shape[:2]
    shape = (
        q.shape[0] if extras.has_device_lengths else shared[0],
        heads if shared[1] > 1 else 1,
        tile_slots(extras, lengths[0], tiling.own),
        1 + cdiv(lengths[1], tiling.step),
        1 + tiling.with_turns,
    )
    lists = plan.temporary(i32, shape)
    lengths_and_table = {name: getattr(extras, name) for name in _PLACING}
    kernel = _list_kernel(
        Form(form.causal, page_size=form.page_size), tiling, has_mask(form, extras)
    )
    arguments = lists, q.shape[2], k.shape[2], Extras(**lengths_and_table).as_argument()
    _launch_warps(plan, kernel, shape[0] * shape[1] * shape[2], *arguments)
    return extras._replace(steps=lists.broadcast_to((q.shape[0], heads, *shape[2:])))


_PLACING = "left", "right", "blocks", "starts", "key_starts", "key_lengths", "pages"
