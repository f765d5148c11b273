"""Which parts of a buffer count as written, and how reports name its elements."""

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, RaceError, UninitializedReadError, f32, i32

pytestmark = pytest.mark.sim


@kaio.kernel
def copy(source: Array[f32], target: Array[f32]):
    target[kaio.thread_idx.x] = source[kaio.thread_idx.x]


def read(buffer):
    copy[1, len(buffer)](buffer, np.zeros(len(buffer), np.float32))


def test_a_kernel_or_the_host_can_write_part_of_a_buffer(device):
    buffer = device.alloc_empty(12, f32)
    buffer[:3].copy_from(np.ones(3, np.float32))
    copy[1, 4](np.ones(4, np.float32), buffer[3:7])
    read(buffer[:7])
    with pytest.raises(UninitializedReadError, match=r"source\[5\]"):
        read(buffer[2:])


def test_a_copy_on_the_device_passes_on_what_is_unwritten(device):
    source, target = device.alloc_empty(8, f32), device.alloc_zeros(8, f32)
    source[:5].copy_from(np.ones(5, np.float32))
    target.copy_from(source)
    with pytest.raises(UninitializedReadError, match=r"source\[5\]"):
        read(target)


def test_the_host_may_read_an_unwritten_view(device):
    assert np.isnan(device.alloc_empty((4, 6), f32)[:, ::2].to_host()).all()


def test_a_race_in_a_view_has_the_views_index(device):
    @kaio.kernel
    def clash(grid: Array2D[i32]):
        grid[2, 1] = kaio.thread_idx.x

    with pytest.raises(RaceError, match=r"grid\[2, 1\]"):
        clash[1, 2](device.alloc_zeros((9, 9), i32)[7:0:-2, 2::3])


@pytest.mark.parametrize("rows", [4, 4000])
def test_shared_arrays_keep_their_names_wherever_they_are_put(rows):
    @kaio.kernel
    def clash(which: i32):
        first, second = kaio.shared(i32, (rows, 2)), kaio.shared(i32, (rows, 2))
        spare = kaio.dynamic_shared(i32)
        if which == 0:
            first[3, 1] = kaio.thread_idx.x
        elif which == 1:
            second[2, 0] = kaio.thread_idx.x
        else:
            spare[5] = kaio.thread_idx.x

    for which, name in enumerate((r"first\[3, 1\]", r"second\[2, 0\]", r"spare\[5\]")):
        with pytest.raises(RaceError, match=name):
            clash.configure(grid=1, block=2, shared_bytes=64)(which)
