"""Matmul by `cp.async` and `mma.sync`, one block per tile, for sm_80 and later except sm_90a."""

import functools
import operator
from typing import Any, NamedTuple

import kaio
from kaio import f32, i64
from kaio.ops._matmul._groups import tiles_for
from kaio.ops._matmul._work import Form, finish_fragment, sum_type

#: The K of one `mma.sync`, in bytes.
_SLICE_BYTES = 32


class Config(NamedTuple):
    rows: int
    columns: int
    #: The K of one pipeline stage, in bytes.
    row_bytes: int
    stages: int
    #: The warps down and across a tile.
    warps: tuple[int, int]
    min_blocks: int
    #: Store the result straight from registers, because the rows of `out` are not contiguous.
    direct: bool = False


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, columns, row_bytes, stages, (down, across), min_blocks, direct = config
    high, wide = rows // down, columns // across

    @kaio.kernel(block=down * across * kaio.warp.size, min_blocks=min_blocks, any_size=True)
    def matmul_ampere(a: Any, b: Any, out: Any, extras: Any) -> None:
        depth, thin = row_bytes // a.itemsize, _SLICE_BYTES // a.itemsize
        work, extras = tiles_for(form, a, out, extras, (rows, columns, depth), band=8)
        if form.grouped == "rows" and kaio.block_idx.x >= work.count:
            return
        place = work[kaio.block_idx.x]
        a, b, out = work.arrays(place, a, b, out)
        a_tiles = kaio.tile(a.dtype, (stages, *form.stored(0, rows, depth)))
        b_tiles = kaio.tile(b.dtype, (stages, *form.stored(1, columns, depth)))
        top, left = kaio.warp.index() // across * high, kaio.warp.index() % across * wide

        def fetch(step: Any, stage: Any) -> None:
            if step < place.steps:
                k = i64(place.first_step + step) * depth
                kaio.cp_async.load(a_tiles[stage], a, (*place.batch, *form.stored(0, place.row, k)))
                kaio.cp_async.load(
                    b_tiles[stage], b, (*place.batch, *form.stored(1, place.column, k))
                )
            kaio.cp_async.commit()

        def operands(stage: Any, k: int) -> tuple[Any, Any]:
            a_part = form.k_last_view(0, a_tiles[stage])[top : top + high, k : k + thin]
            b_part = form.k_last_view(1, b_tiles[stage])[left : left + wide, k : k + thin]
            return kaio.mma.load_a(a_part), kaio.mma.load_b(b_part.T)

        for step in kaio.unroll(range(stages - 1)):
            fetch(step, step)
        kaio.cp_async.wait(stages - 2)
        kaio.barrier()
        sums, tf32 = kaio.mma.fragment(sum_type(a.dtype), (high, wide)), a.dtype is f32
        now, stage, free = operands(0, 0), 0, stages - 1
        # The operands of each slice are loaded while the slice before is multiplied.
        for step in kaio.range(place.steps, unroll=False):
            if form.promotes:
                earlier, sums = sums, kaio.mma.fragment(f32, sums.shape)
            for k in kaio.unroll(range(thin, depth, thin)):
                following = operands(stage, k)
                sums, now = kaio.mma.multiply(*now, sums, tf32=tf32), following
                if k == thin:  # start the copy while the tensor cores are busy
                    fetch(step + stages - 1, free)
            kaio.cp_async.wait(stages - 2)
            kaio.barrier()
            free = stage
            if step + 1 < place.steps:
                stage = 0 if stage == stages - 1 else stage + 1
            following = operands(stage, 0)
            sums, now = kaio.mma.multiply(*now, sums, tf32=tf32), following
            if form.promotes:
                sums = earlier.map(operator.add, sums)

        at = place.row + top, place.column + left
        result = finish_fragment(form, sums, extras, place, *at).astype(out.dtype)
        room = max(a_tiles, b_tiles, key=lambda tiles: tiles.nbytes)
        if direct or rows * columns * out.itemsize > room.nbytes:
            result.store(out, (*place.matrix, *at))
        else:
            buffer = kaio.tile(out.dtype, (rows, columns), over=room)
            kaio.barrier()
            result.store(buffer[top : top + high, left : left + wide])
            kaio.barrier()
            buffer.copy_to(out, (*place.matrix, place.row, place.column))

    return matmul_ampere
