"""The kernel without tensor cores: for f32 and f64, and for everything before sm_80."""

import functools
from typing import Any, NamedTuple

import kaio
from kaio import f32, f64, i32, i64
from kaio.ops._matmul._work import Form, Tiles, finish_element

#: Elements that travel together. A thread's rows and columns come in runs of as many.
RUN = 4


class Config(NamedTuple):
    rows: int
    columns: int
    depth: int
    #: The rows and columns whose sums one thread keeps.
    own: tuple[int, int]
    min_blocks: int = 1

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own[0] * self.own[1])


class Operand:
    """Carries `size` rows of an operand to shared memory, step by step and through registers."""

    def __init__(
        self, matrix: Any, k_last: bool, start: Any, size: int, config: Config, dtype: Any
    ) -> None:
        self.matrix, self.k_last, self.start, self.depth = matrix, k_last, start, config.depth
        # The padding spreads a warp's transposing stores over the banks.
        stages = kaio.shared(dtype, (2, config.depth, size + RUN * k_last))
        self.stages, self.size = stages, size
        per_row = (config.depth if k_last else size) // RUN
        numbers = range(0, size * config.depth // RUN, config.threads)
        #: The row and the first column of each of this thread's runs, in the order of the matrix.
        self.runs = [divmod(kaio.thread_idx.x + number, per_row) for number in numbers]
        self.runs = [(row, run * RUN) for row, run in self.runs]

    def is_inside(self) -> Any:
        return self.start + self.size <= self.matrix.shape[0 if self.k_last else 1]

    def fetch(self, k: Any, is_inside: bool) -> list[Any]:
        matrix, zero = self.matrix, self.matrix.dtype(0)
        top, left = (self.start, k) if self.k_last else (k, self.start)
        places = [(top + row, left + column) for row, column in self.runs]
        if is_inside:
            return [matrix.load(at, RUN) for at in places]
        rows, columns = matrix.shape
        return [
            tuple(
                [matrix[i, j + n] if (i < rows) & (j + n < columns) else zero for n in range(RUN)]
            )
            for i, j in places
        ]

    def keep(self, stage: Any, fetched: list[Any]) -> None:
        for (row, column), values in zip(self.runs, fetched, strict=True):
            if self.k_last:
                for n, value in enumerate(values):
                    self.stages[stage, column + n, row] = value
            else:
                self.stages.store((stage, row, column), values)

    def read(self, stage: Any, k: int, starts: list[Any]) -> list[Any]:
        return [value for at in starts for value in self.stages.load((stage, k, at), RUN)]


@functools.lru_cache(256)
def kernel(config: Config, form: Form) -> Any:
    rows, columns, depth, (high, wide), min_blocks = config
    # A warp's lanes make a small block, so that together they read few different operands.
    lanes_down = min(4, rows // high)
    lanes_across = kaio.warp.size // lanes_down

    @kaio.kernel(block=config.threads, min_blocks=min_blocks)
    def matmul_plain(a: Any, b: Any, out: Any, extras: Any) -> None:
        dtype = f64 if a.dtype is f64 else f32
        place = Tiles(form, a, out, (rows, columns, depth), band=8)[kaio.block_idx.x]
        a, b = (each[place.batch] if place.batch else each for each in (a, b))
        left = Operand(a, form.k_last[0], place.row, rows, config, dtype)
        right = Operand(b, form.k_last[1], place.column, columns, config, dtype)
        warp, lane = divmod(kaio.thread_idx.x, kaio.warp.size)
        warp_down, warp_across = divmod(warp, columns // (lanes_across * wide))
        top = warp_down * (lanes_down * high) + lane // 2 % lanes_down * RUN
        first = (
            warp_across * (lanes_across * wide) + (lane // (2 * lanes_down) * 2 + lane % 2) * RUN
        )
        own_rows = [top + n * lanes_down for n in range(0, high, RUN)]
        own_columns = [first + n * lanes_across for n in range(0, wide, RUN)]

        def fetch(step: Any, is_inside: bool) -> Any:
            k = i64(place.first_step + step) * depth
            return left.fetch(k, is_inside), right.fetch(k, is_inside)

        def keep(stage: Any, fetched: Any) -> None:
            left.keep(stage, fetched[0])
            right.keep(stage, fetched[1])
            kaio.barrier()

        def operands(stage: Any, k: int) -> Any:
            return left.read(stage, k, own_rows), right.read(stage, k, own_columns)

        def multiply(steps: Any, now: Any, is_inside: bool) -> Any:
            """What each step needs is fetched, and each k's operands are read, one ahead."""
            for step in steps:
                fetched, stage = fetch(step + 1, is_inside), step % 2
                for k in range(1, depth + 1):
                    if k == depth:
                        keep(stage := 1 - stage, fetched)
                    (x, y), now = now, operands(stage, k % depth)
                    for i in range(high):
                        for j in range(wide)[:: -1 if i % 2 else 1]:
                            sums[i][j] += x[i] * y[j]
            return now

        sums = [[dtype(0)] * wide for _ in range(high)]
        keep(0, fetch(0, False))
        # Only tiles at an edge, and the last steps, need to test what they fetch.
        whole_steps = i32(a.shape[1 if form.k_last[0] else 0] // depth) - place.first_step
        quick = (
            max(min(place.steps, whole_steps - 1), 0) if left.is_inside() & right.is_inside() else 0
        )
        now = multiply(kaio.range(quick, unroll=False), operands(0, 0), True)
        multiply(kaio.range(quick, place.steps, unroll=False), now, False)

        result = out[place.matrix] if place.matrix else out
        for i in range(high):
            row = place.row + own_rows[i // RUN] + i % RUN
            for j in range(0, wide, RUN):
                column = place.column + own_columns[j // RUN]
                _write(form, result, extras, place.batch, row, column, sums[i][j : j + RUN])

    return matmul_plain


def _write(form: Form, out: Any, extras: Any, batch: Any, row: Any, column: Any, run: Any) -> None:
    if row >= out.shape[0]:
        return
    if form.epilogue is None and column + RUN <= out.shape[1]:
        out.store((row, column), run)
        return
    for n, total in enumerate(run):
        if column + n < out.shape[1]:
            out[row, column + n] = finish_element(form, total, extras, batch, row, column + n)
