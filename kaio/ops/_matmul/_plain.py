"""The kernel without tensor cores: for f32 and f64, and for everything before sm_80."""

import functools
from typing import Any, NamedTuple

import kaio
from kaio import i32, i64, u64
from kaio.ops._matmul._groups import tiles_for
from kaio.ops._matmul._work import Form, finish_element, sum_type

#: The elements in one vector load. A thread's rows and columns come in groups of this many.
RUN = 4


class Config(NamedTuple):
    rows: int
    columns: int
    depth: int
    #: The rows and columns whose sums one thread keeps.
    own: tuple[int, int]
    min_blocks: int = 1
    stages: int = 3
    #: The target has `cp.async`, and the operands need no converting.
    is_asynchronous: bool = True
    #: How many steps along K are unrolled. More would overflow the instruction cache.
    unrolled: int = 16

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own[0] * self.own[1])


def _copy(target: Any, matrix: Any, top: Any, left: Any, threads: int) -> None:
    """Copy a tile synchronously, where `kaio.cp_async.load` can't be used."""
    rows, columns = matrix.shape
    numbers = range(0, target.size, threads)
    places = [divmod(kaio.thread_idx.x + number, target.shape[1]) for number in numbers]
    zero = matrix.dtype(0)
    values = [
        matrix[u64(top + i), u64(left + j)] if (top + i < rows) & (left + j < columns) else zero
        for i, j in places
    ]
    for place, value in zip(places, values, strict=True):
        target[place] = value


def _write(form: Form, out: Any, extras: Any, batch: Any, row: Any, column: Any, run: Any) -> None:
    if row >= out.shape[0]:
        return
    if form.epilogue is None and column + RUN <= out.shape[1]:
        out.store((row, column), run)
        return
    for n, total in enumerate(run):
        if column + n < out.shape[1]:
            out[row, column + n] = finish_element(form, total, extras, batch, row, column + n)


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, columns, depth, (high, wide), min_blocks, stages, is_asynchronous, unrolled = config
    # A warp's lanes cover a compact rectangle of the tile, so that they share most of their loads.
    lanes_down = min(4, rows // high)
    lanes_across = kaio.warp.size // lanes_down

    @kaio.kernel(block=config.threads, min_blocks=min_blocks, any_size=True)
    def matmul_plain(a: Any, b: Any, out: Any, extras: Any) -> None:
        dtype = sum_type(a.dtype)
        work, extras = tiles_for(form, a, out, extras, (rows, columns, depth), band=8)
        if form.grouped == "rows" and kaio.block_idx.x >= work.count:
            return
        place = work[kaio.block_idx.x]
        a, b, out = work.arrays(place, a, b, out)
        a, b = (each[place.batch] if place.batch else each for each in (a, b))
        # The padding avoids bank conflicts when an operand is transposed on its way in.
        a_stages = kaio.shared(dtype, (stages, depth, rows + RUN * form.k_last[0]))
        b_stages = kaio.shared(dtype, (stages, depth, columns + RUN * form.k_last[1]))
        sides = (a, a_stages, place.row, rows), (b, b_stages, place.column, columns)
        warp, lane = divmod(kaio.thread_idx.x, kaio.warp.size)
        warp_down, warp_across = divmod(warp, columns // (lanes_across * wide))
        lane_down, lane_across = lane // 2 % lanes_down, lane // (2 * lanes_down) * 2 + lane % 2
        top = warp_down * (lanes_down * high) + lane_down * RUN
        left = warp_across * (lanes_across * wide) + lane_across * RUN
        own_rows = [top + n * lanes_down for n in range(0, high, RUN)]
        own_columns = [left + n * lanes_across for n in range(0, wide, RUN)]

        def fetch(step: Any, stage: Any) -> None:
            if step < place.steps:
                for side, (matrix, tiles, start, size) in enumerate(sides):
                    target = tiles[stage, :, :size].T if form.k_last[side] else tiles[stage]
                    at = form.stored(side, start, i64(place.first_step + step) * depth)
                    if is_asynchronous:
                        kaio.cp_async.load(target, matrix, at)
                    else:
                        _copy(target, matrix, *at, config.threads)
            if is_asynchronous:
                kaio.cp_async.commit()

        def await_next_stage() -> None:
            if is_asynchronous:
                kaio.cp_async.wait(stages - 2)
            kaio.barrier()

        def operands(stage: Any, k: int) -> Any:
            x = [value for at in own_rows for value in a_stages.load((stage, k, at), RUN)]
            return x, [value for at in own_columns for value in b_stages.load((stage, k, at), RUN)]

        for step in kaio.unroll(range(stages - 1)):
            fetch(step, step)
        await_next_stage()
        sums = [[dtype(0)] * wide for _ in range(high)]
        now, stage, free = operands(0, 0), i32(0), i32(stages - 1)
        # The operands of each k are read while those of the one before are multiplied.
        for step in kaio.range(place.steps, unroll=False):
            fetch(i32(step) + stages - 1, free)
            for start in kaio.range(0, depth, unrolled, unroll=False) if unrolled < depth else [0]:
                for k in kaio.unroll(range(1, unrolled + 1)):
                    at = start + k
                    if k == unrolled and start == depth - unrolled:
                        await_next_stage()
                        free, at = stage, 0
                        if i32(step) + 1 < place.steps:
                            stage = 0 if stage == stages - 1 else stage + 1
                    (x, y), now = now, operands(stage, at)
                    for i in kaio.unroll(range(high)):
                        for j in range(wide)[:: -1 if i % 2 else 1]:
                            sums[i][j] += x[i] * y[j]

        result = out[place.matrix] if place.matrix else out
        for i in kaio.unroll(range(high)):
            row = place.row + own_rows[i // RUN] + i % RUN
            for j in kaio.unroll(range(0, wide, RUN)):
                column = place.column + own_columns[j // RUN]
                _write(form, result, extras, place.batch, row, column, sums[i][j : j + RUN])

    return matmul_plain
