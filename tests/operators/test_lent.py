"""The arrays that stand for other libraries' on a GPU. This needs neither those nor a GPU."""

import numpy as np
import pytest

import kaio
from kaio.runtime._arrays._descriptor import ArrayDescriptor, ArrayHandle
from tests.operators import kernels


def lend(buffer, read_only):
    array = ArrayDescriptor(buffer._array.layout, buffer._array.address, buffer.device, stream=0)
    array.read_only = read_only
    return ArrayHandle(array)


def test_launches_follow_alignment_overlap_and_permission(device):
    values = np.arange(24, dtype=np.float32)
    for start in 0, 0, 1, 1, 0:
        x, y = device.alloc_from(values)[start:], device.alloc_zeros(24 - start, kaio.f32)
        kernels.scale.over(24)(lend(x, True), lend(y, False), 2.0)
        kernels.scale.over(24)(lend(y, True), lend(y, False), 3.0)
        np.testing.assert_array_equal(y.to_host(), 6 * values[start:])
    with pytest.raises(kaio.ArgumentError, match="read-only"):
        kernels.scale.over(24)(lend(x, True), lend(y, True), 2.0)


def test_ops_take_views_of_them(device):
    values = np.arange(96, dtype=np.float32).reshape(8, 12)
    whole, out = device.alloc_from(values), device.alloc_zeros((8, 8), kaio.f32)
    for columns in [slice(0, 4), slice(4, 8), slice(1, 5), slice(11, 3, -2)] * 3:
        a, b = whole[:, columns], whole[:4, 4:]
        kaio.ops.matmul(lend(a, True), lend(b, True), out=lend(out[::-1], False))
        np.testing.assert_array_equal(out.to_host()[::-1], values[:, columns] @ values[:4, 4:])
    with pytest.raises(kaio.ArgumentError, match="read-only"):
        kaio.ops.matmul(lend(a, True), lend(b, True), out=lend(out[::-1], True))


def test_it_has_the_attributes_that_a_grid_may_use(device):
    array = np.zeros((3, 5), np.float16)
    lent = lend(device.alloc_from(array), True)
    for name in "shape", "ndim", "size", "nbytes", "itemsize", "dtype":
        assert getattr(lent, name) == getattr(array, name)
    assert len(lent) == 3
