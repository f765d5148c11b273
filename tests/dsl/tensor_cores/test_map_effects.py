"""What a mapped function writes or prints happens once for each element."""

import operator

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f16, f32, i32, i64
from tests.dsl.tensor_cores.support import same


def ones(shape, warps):
    return kaio.mma.fragment(f32, shape, 1.0, warps=warps)


#: Each makes a fragment from a full one, and from an array of ones.
FRAGMENTS = {
    "full": lambda full, x, warps: full,
    "row sums": lambda full, x, warps: full.reduce_rows(operator.add),
    "partial sums": lambda full, x, warps: full.reduce_rows(operator.add, partly=True),
    "turned sums": lambda full, x, warps: full.reduce_rows(operator.add).T,
    "column numbers": lambda full, x, warps: full.indices()[1],
    "a bias": lambda full, x, warps: full.load_like(x[None], (0, 0)),
    "one row": lambda full, x, warps: ones((1, 16), warps),
    "one element": lambda full, x, warps: ones((1, 1), warps),
}


@pytest.mark.parametrize("warps", [1, 4])
@pytest.mark.parametrize("kind", FRAGMENTS)
def test_an_atomic_runs_once_and_every_holder_gets_its_result(device, kind, warps):
    @kaio.kernel(block=256)
    def count(x: Array[f16], counts, found, shape: Array[i32]):
        team = kaio.warp.index() // warps
        part = FRAGMENTS[kind](ones((64, 16), warps), x, warps)
        shape[0], shape[1] = part.shape
        for _ in kaio.range(2):
            old = part.map(
                lambda _, i, j: kaio.atomic.add(counts[team], (i, j), 1), *part.indices()
            )
            # Holders that disagreed would race here.
            old.store(found, (team, 0, 0))
            kaio.barrier()

    start = np.arange(8 // warps * 64 * 64).reshape(-1, 64, 64)
    counts, found, shape = start.copy(), start.copy(), np.zeros(2, np.int32)
    count[1, 256](np.ones(16, np.float16), counts, found, shape)
    inside = np.zeros_like(start)
    inside[:, : shape[0], : shape[1]] = 1
    same(counts, start + 2 * inside)
    same(found, start + inside)


@pytest.mark.parametrize("shape", [(8, 8), (16, 1), (1, 8)], ids=str)
def test_a_function_may_only_update_print_or_assert(device, shape, capsys):
    @kaio.kernel(block=32)
    def visit(out: Array2D[f32], most: i64):
        def add(value, i, j):
            out[i, j] += value

        def check(i):
            assert i < most, f"row {i}"

        part = ones(shape, 1)
        assert part.map(add, *part.indices()) is None
        part.map(lambda _, i, j: print(i, j), *part.indices())
        part.indices()[0].map(check)

    visit[1, 32](out := np.zeros(shape, np.float32), 16)
    same(out, np.ones(shape))
    printed = capsys.readouterr().out.splitlines()
    assert sorted(printed) == sorted(f"{i} {j}" for i, j in np.ndindex(shape))
    with pytest.raises(kaio.KernelError, match=f"row {shape[0] - 1}"):
        visit[1, 32](out, shape[0] - 1)


def test_a_function_that_only_computes_runs_in_every_holder(device):
    @kaio.kernel(block=64)
    def greatest(x: Array2D[f32], out: Array2D[f32]):
        rows = ones((8, 1), 1).load_like(x, (8 * kaio.warp.index(), 0))
        rows.map(kaio.block.max).store(out, (0, 0))

    @kaio.kernel(block=32)
    def doubled(x: Array2D[f32]):
        ones((8, 1), 1).load_like(x, (0, 0)).map(lambda v: 2 * v).store(x, (8, 0))

    greatest[1, 64](np.arange(16, dtype=np.float32)[:, None], out := np.zeros((8, 1), np.float32))
    assert (out == 15).all()
    assert "shfl" not in doubled.ptx("sm_90")


def test_a_function_that_writes_and_needs_its_warp_is_refused():
    @kaio.kernel(block=32)
    def both(out: Array[f32]):
        ones((8, 1), 1).map(lambda v: kaio.atomic.add(out, 0, kaio.warp.max(v)))

    with pytest.raises(kaio.CompileError, match="two calls of map"):
        both.ptx("sm_90")
