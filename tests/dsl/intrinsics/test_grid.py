"""kaio.grid.barrier."""

import numpy as np
import pytest

import kaio
import kaio.grid
from kaio import Array, i32


@kaio.kernel
def rotate(x: Array[i32], steps: i32, faulty: i32):
    i = kaio.global_idx.y * kaio.global_dim.x + kaio.global_idx.x
    for step in range(steps):
        value = x[(i + 37) % len(x)]
        kaio.grid.barrier()
        assert i != faulty, "as planned"
        x[i] = value + step
        kaio.grid.barrier()


def check_rotation(grid, block, steps):
    x = np.arange(np.prod(grid) * np.prod(block), dtype=np.int32)
    expected = np.roll(x, -37 * steps) + sum(range(steps))
    rotate[grid, block](x, steps, -1)
    assert (x == expected).all()


def test_launches_of_different_sizes():
    for grid, block, steps in [(5, 64, 3), (1, 50, 2), ((3, 2), (5, 9), 4), (7, 1, 1)]:
        check_rotation(grid, block, steps)


def test_an_odd_number_of_barriers():
    @kaio.kernel(block=32)
    def reverse(x: Array[i32], out: Array[i32]):
        i = kaio.global_idx.x
        x[i] = i
        kaio.grid.barrier()
        out[i] = x[len(x) - 1 - i]

    for blocks in (3, 6, 2):
        x, out = np.zeros((2, 32 * blocks), np.int32)
        reverse[blocks, 32](x, out)
        assert out.tolist() == list(range(32 * blocks))[::-1]


@pytest.mark.sim
def test_a_fault_does_not_leave_the_others_waiting():
    with pytest.raises(kaio.KernelError, match="as planned"):
        rotate[4, 32](np.zeros(128, np.int32), 3, 70)
    check_rotation(4, 32, 2)


@pytest.mark.sim
@pytest.mark.parametrize(("count", "message"), [(60, "needs all 32"), (32, "deadlock")])
def test_threads_that_returned_are_reported(count, message):
    @kaio.kernel
    def early(count: i32):
        if kaio.global_idx.x >= count:
            return
        kaio.grid.barrier()

    with pytest.raises(kaio.KernelError, match=message):
        early[2, 32](count)
    check_rotation(2, 32, 1)


def test_a_grid_that_cannot_be_resident_is_refused():
    with pytest.raises(kaio.InvalidConfigError, match="cooperative"):
        rotate[100_000, 256](np.zeros(1, np.int32), 0, -1)
