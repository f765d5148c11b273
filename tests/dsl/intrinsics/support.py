"""Inputs and comparisons for the tests of the parallel operations."""

import numpy as np
import pytest

from kaio import bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

INTEGERS = [i8, i16, i32, i64, u8, u16, u32, u64]
FLOATS = [f16, bf16, f32, f64]
SCALARS = [boolean, *INTEGERS, *FLOATS]

#: The device under test, and a target that lacks the newer instructions.
with_oldest_target = pytest.mark.parametrize(
    "where", [None, pytest.param("sim:sm_70", marks=pytest.mark.sim)], ids=["default", "sm_70"]
)


def sample(dtype, shape, seed=0):
    """Integers over their whole range, and floats that add up exactly in f32 in any order."""
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return (rng.integers(-32, 33, shape) / 4).astype(dtype.dtype)
    return rng.integers(dtype.min, dtype.max, shape, dtype.dtype, endpoint=True)


def sum_type(dtype):
    return (i64 if dtype is i32 else dtype if dtype.is_float or dtype.bits >= 32 else i32).dtype


def cumsum(values, dtype):
    wide = np.float64 if dtype.is_float else sum_type(dtype)
    return np.cumsum(values.astype(wide), dtype=wide).astype(sum_type(dtype))


def bits_of(array):
    return array.view(f"u{array.itemsize}")
