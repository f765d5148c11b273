"""Attention by `mma.sync`. A block takes a tile of queries, and its warps divide the rows."""

import functools
import operator
from typing import Any, NamedTuple

import kaio
from kaio import f32, i32
from kaio.ops._attention._masked_values import Watch, remake_rows
from kaio.ops._attention._softmax import Softmax
from kaio.ops._attention._work import Form, Tiles

WARPS = 4
#: The K of one `mma.sync`, in elements.
_SLICE = 16


class Config(NamedTuple):
    rows: int
    keys: int
    #: The head sizes of the keys and of the values, rounded up to multiples of 32.
    dims: tuple[int, int]


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, keys, (dim, value_dim) = config
    own_rows = rows // WARPS

    @kaio.kernel(block=WARPS * kaio.warp.size, any_size=True)
    def attention_ampere(
        q: Any, k: Any, v: Any, out: Any, logs: Any, scale: f32, queries: i32
    ) -> None:
        tiles = Tiles(form, q, k, out, queries, rows, keys)
        place, top = tiles.of_block(), kaio.warp.index() * own_rows
        q_tile = kaio.tile(q.dtype, (rows, dim))
        k_tile = kaio.tile(q.dtype, (keys, dim))
        v_tile = kaio.tile(q.dtype, (keys, value_dim))

        def fetch(tile: Any, array: Any, block: Any) -> None:
            kaio.cp_async.load(tile, array, (place.batch, place.key_head, block * keys, 0))
            kaio.cp_async.commit()

        def await_tile() -> None:
            """Wait for the tile being copied. The barrier also frees the other tile for a copy."""
            kaio.cp_async.wait()
            kaio.barrier()

        kaio.cp_async.load(q_tile, q, (place.batch, place.head, place.row, 0))
        fetch(k_tile, k, place.last)
        own, softmax = tiles.part_of(place, top, own_rows), Softmax(form, scale, own_rows, 1)
        sums = kaio.mma.fragment(f32, (own_rows, value_dim))
        limits = sums.indices()[0].map(lambda i: tiles.limit(own, i))
        # Copies overlap the products: the values load while the keys are in use, and the next keys
        # load while the values are in use.
        for block in kaio.range(place.last, place.first - 1, -1, unroll=False):
            await_tile()
            fetch(v_tile, v, block)
            scores = kaio.mma.fragment(f32, (own_rows, keys))
            for at in kaio.unroll(range(0, dim, _SLICE)):
                left = kaio.mma.load_a(q_tile[top : top + own_rows, at : at + _SLICE])
                right = kaio.mma.load_b(k_tile[:, at : at + _SLICE].T)
                scores = kaio.mma.multiply(left, right, scores)
            await_tile()
            if block > place.first:
                fetch(k_tile, k, block - 1)
            if block >= own.masked:
                weights, factors = softmax.weigh(scores, limits.map(operator.sub, block * keys))
            else:
                weights, factors = softmax.weigh(scores)
            weights, sums = weights.astype(q.dtype), sums.map(operator.mul, factors)
            for at in kaio.unroll(range(0, keys, _SLICE)):
                right = kaio.mma.load_b(v_tile[at : at + _SLICE])
                sums = kaio.mma.multiply(weights[:, at : at + _SLICE], right, sums)
        result = softmax.normalised(sums, logs, own)
        result.store(out, (*own.matrix, own.row, 0))
        if form.causal:
            watch = Watch(WARPS * kaio.warp.size)
            watch.note(result)
            if watch.has_seen_any(1):
                kaio.warp.sync()
                # Every warp multiplied all of the tile's key blocks, even those that its own rows
                # don't see, so all those blocks must be searched.
                remake_rows(
                    tiles,
                    tiles.of_block(afresh=True),
                    top,
                    own_rows,
                    (q, k, v, out),
                    scale,
                    value_dim,
                )

    return attention_ampere
