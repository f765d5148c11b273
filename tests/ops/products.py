"""Arrays in chosen layouts, and products whose right answer is known to the last bit.

Elements are small integers, so every sum is exact in f32 and in any order. A result must then be
the f64 reference rounded once: a dropped term or a second rounding changes it.
"""

from typing import NamedTuple

import numpy as np

import kaio
from kaio.ops import matmul

GUARD = 64
UNTOUCHED = -77


class Layout(NamedTuple):
    #: The last two axes are stored the other way round.
    transposed: bool = False
    #: For the stored axes, from the last: how many elements apart, and in which direction.
    steps: tuple[int, ...] = ()
    #: Stored rows are padded to a multiple of this many elements, by at least one if it is above 1.
    row_unit: int = 1
    #: Elements between an aligned address and the array's memory.
    offset: int = 0


DENSE = Layout()
PADDED = Layout(row_unit=8)
TRANSPOSED = Layout(transposed=True, row_unit=8)
LAYOUTS = {
    "transposed": TRANSPOSED,
    "strided": Layout(steps=(2, 3)),
    "reversed": Layout(steps=(-1, -1, -1)),
    "upside down": Layout(steps=(1, -1), row_unit=8),
    "misaligned": Layout(row_unit=8, offset=1),
    "transposed and misaligned": Layout(transposed=True, offset=3),
}


def integers(shape, seed=0):
    values = np.random.default_rng(seed).integers(-9, 9, shape)
    return np.asarray(values + (values >= 0), np.float64)  # no zeros, so that each term counts


def rounded(values, dtype):
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype.dtype).astype(np.float64)


def to_f64(array):
    return (array.to_host() if isinstance(array, kaio.Buffer) else array).astype(np.float64)


def assert_same(actual, expected, note=""):
    np.testing.assert_array_equal(to_f64(actual), expected, err_msg=str(note), strict=True)


def restrided(buffer, shape, strides, start=0):
    """A Buffer has no transposing or broadcasting view of its own, as torch and CuPy do."""
    return buffer._view(buffer._array.dtype, tuple(shape), tuple(strides), start * buffer.itemsize)


def broadcast(buffer, shape):
    own = zip(buffer.shape, buffer._array.strides, strict=True)
    strides = [0] * (len(shape) - buffer.ndim) + [stride * (size > 1) for size, stride in own]
    return restrided(buffer, shape, strides)


class Placed:
    """`buffer` holds the values, in the midst of memory that is full of `around`."""

    def __init__(self, device, values, dtype, layout=DENSE, around=np.nan):
        axes = list(range(values.ndim))[::-1]
        if layout.transposed:
            axes[:2] = axes[:2][::-1]
        strides, start, extent = [0] * values.ndim, GUARD + layout.offset, 1
        for axis, step in zip(axes, (*layout.steps, *[1] * values.ndim), strict=False):
            size = max(values.shape[axis], 1)
            strides[axis] = extent * step
            start += max(-strides[axis], 0) * (size - 1)
            extent *= abs(step) * size
            if axis == axes[0] and layout.row_unit > 1:
                extent += layout.row_unit - extent % layout.row_unit
        indices = np.indices(values.shape, sparse=True)
        self._places = start + sum(i * stride for i, stride in zip(indices, strides, strict=True))
        memory = np.full(extent + 2 * GUARD + layout.offset, around, np.float64)
        memory[self._places] = values
        self._around, self._memory = around, device.alloc_from(memory.astype(dtype.dtype))
        self.buffer = restrided(self._memory, values.shape, strides, start)

    def values(self):
        return np.asarray(to_f64(self._memory)[self._places])

    def assert_holds(self, expected, note=""):
        memory = to_f64(self._memory)
        assert_same(np.asarray(memory[self._places]), expected, note)
        memory[self._places] = self._around
        assert_same(memory, np.full_like(memory, self._around), f"written outside out: {note}")


def new_out(device, shape, dtype, layout=DENSE):
    return Placed(device, np.full(shape, np.nan), dtype, layout, UNTOUCHED)


def check_product(device, dtype, a_shape, b_shape, layouts=(DENSE,) * 3, **options):
    a, b = integers(a_shape, 1), integers(b_shape, 2)
    expected = rounded(a @ b, dtype)
    out = new_out(device, expected.shape, dtype, layouts[2])
    left, right = Placed(device, a, dtype, layouts[0]), Placed(device, b, dtype, layouts[1])
    assert matmul(left.buffer, right.buffer, out=out.buffer, **options) is out.buffer
    out.assert_holds(expected, (dtype, a_shape, b_shape, layouts, options))
