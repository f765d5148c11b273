"""Attention by `mma.sync`. A block takes a tile of queries, and its warps divide the rows."""

import functools
import operator
from typing import Any, NamedTuple

import kaio
from kaio import f32, i32
from kaio.ops._attention._form import Form
from kaio.ops._attention._masked_values import Watch, remake_rows
from kaio.ops._attention._softmax import Softmax
from kaio.ops._attention._work import Tiles

WARPS = 4
_THREADS = WARPS * kaio.warp.size
#: The K of one `mma.sync`, in elements.
_SLICE = 16


class Config(NamedTuple):
    rows: int
    keys: int
    #: The head sizes of the keys and of the values, rounded up to multiples of 32.
    dims: tuple[int, int]
    #: The queries stay in registers.
    holds_queries: bool = False


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, keys, (dim, value_dim), holds_queries = config
    own_rows = rows // WARPS

    @kaio.kernel(block=_THREADS, any_size=True)
    def attention_ampere(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f32, queries: i32, extras: Any
    ) -> None:
        tiles = Tiles(form, (q, k, out, scale, queries, extras), rows, keys)
        place, top = tiles.of_block(), kaio.warp.index() * own_rows
        q_tile = kaio.tile(q.dtype, (rows, dim))
        k_tile = kaio.tile(q.dtype, (keys, dim))
        v_tile = kaio.tile(q.dtype, (keys, value_dim))

        def fetch(tile: Any, array: Any, step: Any) -> None:
            tiles.cache(place, array).start_copy(tile, tiles.first_key(place, step), _THREADS)
            kaio.cp_async.commit()

        def await_tile() -> None:
            """Wait for the tile being copied. The barrier also frees the other tile for a copy."""
            kaio.cp_async.wait()
            kaio.barrier()

        span = place.span
        kaio.cp_async.load(q_tile, q, (span.batch, place.head, span.first_query + place.row, 0))
        fetch(k_tile, k, place.last)

        def load_queries(at: int) -> Any:
            return kaio.mma.load_a(q_tile[top : top + own_rows, at : at + _SLICE])

        if holds_queries:
            await_tile()
            held = {at: load_queries(at) for at in range(0, dim, _SLICE)}
        own, softmax = tiles.part_of(place, top, own_rows), Softmax(tiles, own_rows, 1)
        sums = kaio.mma.fragment(f32, (own_rows, value_dim))
        # Copies overlap the products: the values load while the keys are in use, and the next keys
        # load while the values are in use.
        for step in kaio.range(place.last, place.first - 1, -1, unroll=False):
            await_tile()
            fetch(v_tile, v, step)
            scores = kaio.mma.fragment(f32, (own_rows, keys))
            for at in kaio.unroll(range(0, dim, _SLICE)):
                left = held[at] if holds_queries else load_queries(at)
                right = kaio.mma.load_b(k_tile[:, at : at + _SLICE].T)
                scores = kaio.mma.multiply(left, right, scores)
            await_tile()
            if step > place.first:
                fetch(k_tile, k, step - 1)
            is_masked = tiles.is_masked(own, step, own_rows)
            scores = tiles.scores(own, first_key := tiles.first_key(own, step), scores, is_masked)
            factors = softmax.follow(scores)
            # Without the branch, ptxas would copy all the sums in every step.
            if (factors != 1).any():
                sums = sums.map(operator.mul, factors)
            weights = softmax.weigh(own, first_key, scores, factors).astype(q.dtype)
            for at in kaio.unroll(range(0, keys, _SLICE)):
                right = kaio.mma.load_b(v_tile[at : at + _SLICE])
                sums = kaio.mma.multiply(weights[:, at : at + _SLICE], right, sums)
        result = softmax.normalised(sums, logs, own)
        tiles.store(own, result, out)
        if tiles.scoring.hides_keys:
            watch = Watch(_THREADS)
            watch.note(result)
            if watch.has_seen_any(1):
                kaio.warp.sync()
                # Every warp multiplied all of the tile's key blocks, even those that its own rows
                # don't see, so all those blocks must be searched.
                whole = tiles.of_block(afresh=True)
                remake_rows(tiles, whole, top, own_rows, (q, k, v, out), value_dim)

    return attention_ampere
