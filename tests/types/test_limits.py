"""The lowest and highest values of the scalar types."""

import ml_dtypes
import numpy as np
import pytest

import kaio
from kaio._types._dtypes import SCALAR_TYPES


@pytest.mark.parametrize("dtype", [each for each in SCALAR_TYPES if each.kind != "b"], ids=str)
def test_they_are_numpys(dtype):
    info = (ml_dtypes.finfo if dtype.is_float else np.iinfo)(dtype.dtype)
    number = float if dtype.is_float else int
    assert (dtype.min, dtype.max) == (number(info.min), number(info.max))


def test_the_lowest_float_can_start_a_maximum():
    @kaio.kernel
    def largest(x, out):
        out[0] = x.dtype.min
        for each in x:
            out[0] = max(out[0], each)

    largest[1, 1](np.float32([-3, -1e30, -2]), out := np.zeros(1, np.float32))
    assert out.tolist() == [-2]
