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

#: The K of one `mma.sync`, in elements.
_SLICE = 16


class Config(NamedTuple):
    rows: int
    keys: int
    #: The head sizes of the keys and of the values, rounded up to multiples of 32.
    dims: tuple[int, int]
    warps: int = 4
    #: With two tiles each for keys and values, copies run a whole step ahead, and not half of one.
    stages: int = 1
    #: The queries stay in registers.
    holds_queries: bool = False


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, keys, (dim, value_dim), warps, stages, holds_queries = config
    own_rows, threads = rows // warps, warps * kaio.warp.size

    @kaio.kernel(block=threads, any_size=True)
    def attention_ampere(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f32, queries: i32, extras: Any
    ) -> None:
        tiles = Tiles(form, (q, k, out, scale, queries, extras), rows, keys)
        place, top = tiles.of_block(), kaio.warp.index() * own_rows
        q_tile = kaio.tile(q.dtype, (rows, dim))
        k_tiles = kaio.tile(q.dtype, (stages, keys, dim))
        v_tiles = kaio.tile(q.dtype, (stages, keys, value_dim))

        def fetch(tile: Any, array: Any, step: Any) -> None:
            tiles.cache(place, array).start_copy(tile, tiles.first_key(place, step), threads)
            kaio.cp_async.commit()

        def await_tile() -> None:
            """Wait for the tile being copied. The barrier also frees the other tile for a copy."""
            kaio.cp_async.wait()
            kaio.barrier()

        span = place.span
        kaio.cp_async.load(q_tile, q, (span.batch, place.head, span.first_query + place.row, 0))
        fetch(k_tiles[0], k, place.last)
        if stages == 2:
            fetch(v_tiles[0], v, place.last)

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
            stage = (place.last - step) % stages
            k_tile, v_tile = k_tiles[stage], v_tiles[stage]
            await_tile()
            if stages == 1:
                fetch(v_tile, v, step)
            elif step > place.first:
                fetch(k_tiles[1 - stage], k, step - 1)
                fetch(v_tiles[1 - stage], v, step - 1)
            scores = kaio.mma.fragment(f32, (own_rows, keys))
            for at in kaio.unroll(range(0, dim, _SLICE)):
                left = held[at] if holds_queries else load_queries(at)
                right = kaio.mma.load_b(k_tile[:, at : at + _SLICE].T)
                scores = kaio.mma.multiply(left, right, scores)
            if stages == 1:
                await_tile()
                if step > place.first:
                    fetch(k_tile, k, step - 1)
            is_masked = tiles.is_masked(own, step, own_rows)
            weights, factors = softmax.weigh(own, tiles.first_key(own, step), scores, is_masked)
            weights, sums = weights.astype(q.dtype), sums.map(operator.mul, factors)
            for at in kaio.unroll(range(0, keys, _SLICE)):
                right = kaio.mma.load_b(v_tile[at : at + _SLICE])
                sums = kaio.mma.multiply(weights[:, at : at + _SLICE], right, sums)
        result = softmax.normalised(sums, logs, own)
        tiles.store(own, result, out)
        if tiles.scoring.hides_keys:
            watch = Watch(threads)
            watch.note(result)
            if watch.has_seen_any(1):
                kaio.warp.sync()
                # Every warp multiplied all of the tile's key blocks, even those that its own rows
                # don't see, so all those blocks must be searched.
                whole = tiles.of_block(afresh=True)
                remake_rows(tiles, whole, top, own_rows, (q, k, v, out), value_dim)

    return attention_ampere
