"""The simplest form of a product means what NumPy does. With no kernel to run, cases are cheap."""

import random

import numpy as np

from kaio import f64
from kaio._operators._views import View
from kaio.ops._matmul._shapes import as_product, result_shape
from tests.ops.products import integers


def random_view(rng, slot, shape, may_repeat=True):
    strides, step = [], 1
    for size in shape[::-1]:
        step *= rng.choice([1, 1, 1, 2])
        strides.insert(0, 0 if may_repeat and rng.random() < 0.15 else step)
        step *= size
    return View(slot, f64, tuple(shape), tuple(strides))


def test_merging_axes_keeps_the_meaning():
    rng, memory = random.Random(0), [integers(8000, slot) for slot in range(4)]

    def array(view):
        strides = [8 * stride for stride in view.strides]
        return np.ndarray(view.shape, np.float64, memory[view.slot], strides=strides)

    def part_of(shape):
        return [rng.choice([1, size, size]) for size in shape][rng.choice([0, 0, 1, 2]) :]

    for _ in range(1500):
        *batch, m, n, k = (rng.randint(1, 3) for _ in range(rng.randint(3, 6)))
        a, b = (
            random_view(rng, slot, [k] if rng.random() < 0.15 else [*part_of(batch), *matrix])
            for slot, matrix in enumerate([(m, k), (k, n)])
        )
        expected = array(a) @ array(b)
        extra = random_view(rng, 2, part_of(expected.shape))
        assert result_shape(a, b, extra) == expected.shape

        out = random_view(rng, 3, expected.shape, may_repeat=False)
        array(out)[...] = np.nan
        simple = as_product(a, b, out, (None, extra))
        assert simple.a.shape[:-2] == simple.b.shape[:-2] == simple.out.shape[:-2]
        total = array(simple.a) @ array(simple.b.T)
        array(simple.out)[...] = total + array(simple.extras[1])
        assert np.array_equal(array(out), expected + array(extra)), (a, b, out, extra)
