"""Arrays of every layout and origin give the same results."""

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, Array2D, f32, i32


@kaio.kernel
def double_in_fours(x: Array2D[f32], y: Array2D[f32]):
    row, i = kaio.block_idx.x, 4 * kaio.thread_idx.x
    y[row].store(i, [2 * value for value in x[row].load(i, 4)])


@kaio.kernel
def running_sum(x: Array[i32], y: Array[i32]):
    """One thread reads what it has just written if the arrays overlap."""
    for i in range(len(y)):
        y[i] += x[i]


VIEWS = {
    "contiguous": lambda a: a.reshape(-1)[:24].reshape(3, 8),
    "misaligned": lambda a: a.reshape(-1)[1:25].reshape(3, 8),
    "odd width": lambda a: a.reshape(-1)[:27].reshape(3, 9),
    "rows": lambda a: a[:3, 4:12],
    "misaligned rows": lambda a: a[:3, 1:9],
    "odd pitch": lambda a: a.reshape(-1)[:27].reshape(3, 9)[:, :8],
    "stepped": lambda a: a[::2, ::2],
}
REVERSED = {"reversed": lambda a: a[2::-1, 7::-1], "reversed rows": lambda a: a[2::-1, :8]}


@pytest.fixture(params=["host", "buffer", "tensor"])
def origin(request, device):
    """A pair of functions, which move an array to where it is tested and back."""
    if request.param == "host":
        return np.copy, np.asarray
    if request.param == "buffer":
        return device.alloc_from, kaio.Buffer.to_host
    torch = pytest.importorskip("torch")
    where = "cpu" if str(device).startswith("sim") else str(device)
    return lambda array: torch.tensor(array, device=where), lambda tensor: tensor.cpu().numpy()


def test_one_kernel_takes_every_layout_in_turn(origin):
    there, back = origin
    data = np.arange(96, dtype=np.float32).reshape(6, 16)
    x = there(data)
    views = [*VIEWS.values(), *([] if hasattr(x, "is_cuda") else REVERSED.values())]
    for view in views * 2:
        for view_x, view_y in ((view, views[0]), (views[0], view)):
            y, expected = there(np.zeros_like(data)), np.zeros_like(data)
            double_in_fours[3, 2](view_x(x), view_y(y))
            view_y(expected)[:, :8] = 2 * view_x(data)[:, :8]
            np.testing.assert_array_equal(back(y), expected)


def test_overlapping_arguments_mean_what_they_do_in_python(origin):
    there, back = origin
    pairs = [np.s_[:4, 4:], np.s_[:-1, 1:], np.s_[:, :], np.s_[::2, 1::2], np.s_[:4, 1::2]]
    for first, second in pairs * 2:
        expected = np.arange(1, 9, dtype=np.int32)
        data = there(expected)
        running_sum[1, 1](data[first], data[second])
        running_sum.__wrapped__(expected[first], expected[second])
        np.testing.assert_array_equal(back(data), expected)


def test_host_arrays_that_are_reversed_broadcast_or_byte_swapped():
    data = np.arange(4, dtype=np.int32)
    running_sum[1, 1](data[::-1], data)
    assert data.tolist() == [3, 3, 5, 6]
    total = np.zeros(1, np.int32)
    running_sum[1, 1](data, np.lib.stride_tricks.as_strided(total, (4,), (0,)))
    assert total[0] == 17
    swapped = data.astype(">i4")
    running_sum[1, 1](np.broadcast_to(np.int32(1), 4), swapped)
    running_sum[1, 1](swapped, swapped)
    assert swapped.tolist() == [8, 8, 12, 14]
    with pytest.raises(ArgumentError, match=r"byte-swapped.*overlaps"):
        running_sum[1, 1](swapped[1:], swapped[:-1])


def test_a_field_of_packed_records():
    records = np.array([(9, 1), (9, 2)], [("tag", "u1"), ("value", "i4")])
    running_sum[1, 1](np.array([10, 20], np.int32), records["value"])
    assert records.tolist() == [(9, 11), (9, 22)]


def test_host_and_device_arrays_mix(device):
    buffer, host = device.alloc_from([1, 2], i32), np.array([10, 20], np.int32)
    running_sum[1, 1](buffer, host)
    running_sum[1, 1](host, buffer)
    assert buffer.to_host().tolist() == [12, 24]


def test_a_loaded_kernel_takes_its_own_arguments_and_refuses_what_it_did_not_assume(device):
    module = device.load_module(double_in_fours.ir(device.info().target))
    launcher = module.function("double_in_fours")[3, 2]
    data = np.arange(96, dtype=np.float32).reshape(6, 16)
    x, y = device.alloc_from(data), device.alloc_zeros((3, 8), f32)
    launcher(y=y, x=data[::2, ::2])
    np.testing.assert_array_equal(y.to_host(), 2 * data[::2, ::2])
    launcher(x, y)
    for bad, message in [
        (x[::2, ::2], "'x' is strided"),
        (VIEWS["misaligned"](x), "'x' is not aligned"),
        (x.view(i32), "'x' must be an array of f32"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            launcher(bad, y)
    np.testing.assert_array_equal(y.to_host(), 2 * data[:3, :8])
    module.close()
    with pytest.raises(kaio.PtxLoadError, match="closed"):
        launcher(x, y)


def test_a_loaded_kernel_that_caches_reads_refuses_overlap(device):
    assert ".nc" in running_sum.ptx()
    launcher = device.load_module(running_sum.ir("sm_70")).function("running_sum")[1, 1]
    for data in (np.ones(4, np.int32), device.alloc_zeros(4, i32)):
        launcher(data[:2], data[2:])
        with pytest.raises(ArgumentError, match="'x' overlaps 'y'"):
            launcher(data[:2], data[1:3])


def test_another_librarys_array_is_refused_and_not_taken_for_a_constant():
    class Foreign:
        def __dlpack__(self):
            raise NotImplementedError

    with pytest.raises(ArgumentError, match=r"'x'.*Foreign.*kaio\.Buffer"):
        kaio.kernel(lambda x: None)[1, 1](Foreign())
