import numpy as np
import pytest

import kaio
from kaio import ArgumentError, bf16, f16, f32, f64, i32, u8, u16
from kaio._types._dtypes import SCALAR_TYPES

CUBE = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
INDICES = [
    np.s_[1],
    np.s_[-1, 2, 3],
    np.s_[1:],
    np.s_[::-1],
    np.s_[:, 1:3],
    np.s_[..., ::2],
    np.s_[::-2, None, 1, 4:0:-3],
    np.s_[2:1],
    np.s_[:, :, 7:],
]


@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
def test_every_dtype_makes_the_round_trip(device, dtype):
    data = np.arange(6).reshape(2, 3).astype(dtype.dtype)
    buffer = device.alloc_from(data)
    assert (buffer.dtype, buffer.shape, buffer.size) == (data.dtype, (2, 3), 6)
    assert (buffer.nbytes, len(buffer)) == (data.nbytes, 2)
    assert buffer.to_host().tobytes() == data.tobytes()
    assert buffer[:, ::-2].copy().to_host().tobytes() == data[:, ::-2].tobytes()
    assert buffer.to_host(f64).tolist() == data.astype(float).tolist()
    assert device.alloc_zeros(3, dtype).to_host().tobytes() == bytes(3 * dtype.itemsize)


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_views_read_and_write_like_numpy(device, index):
    buffer, expected = device.alloc_from(CUBE), CUBE.copy()
    np.testing.assert_array_equal(buffer[index].to_host(), CUBE[index], strict=True)
    np.testing.assert_array_equal(buffer[index].copy().to_host(), CUBE[index], strict=True)
    buffer[index].copy_from(-CUBE[index])
    expected[index] *= -1
    np.testing.assert_array_equal(buffer.to_host(), expected)


def test_a_sparse_view_of_a_large_buffer(device):
    data = np.arange(2**21, dtype=np.int32)
    assert device.alloc_from(data)[:: 2**18].to_host().tolist() == data[:: 2**18].tolist()


def test_copying_between_overlapping_views(device):
    buffer = device.alloc_from(np.arange(1000))
    buffer[1:].copy_from(buffer[:-1])
    buffer.copy_from(buffer[::-1])
    assert buffer.to_host().tolist() == [*range(998, -1, -1), 0]


def test_host_data_of_any_layout_and_byte_order(device):
    assert device.alloc_from(CUBE.T[::-1]).to_host().tolist() == CUBE.T[::-1].tolist()
    assert device.alloc_from(CUBE.astype(">i4")).expect(i32).to_host().tolist() == CUBE.tolist()
    assert device.alloc_from([0.5, 2], bf16).to_host(f16).tolist() == [0.5, 2]
    assert device.alloc_from([2**64 - 1, 1], np.uint64).to_host().tolist() == [2**64 - 1, 1]


def test_a_copy_is_independent(device):
    buffer = device.alloc_from([1, 2])
    copies = [buffer.copy(), device.alloc_from(buffer), kaio.Device("sim:sm_75").alloc_from(buffer)]
    buffer.copy_from([3, 4])
    assert [copy.to_host().tolist() for copy in copies] == [[1, 2]] * 3


@pytest.mark.parametrize("axes", [(), (1, -1, 0), ((0, 2, 1),)])
def test_transposes_are_numpys(device, axes):
    buffer = device.alloc_from(CUBE)
    assert np.array_equal(buffer[::-1].transpose(*axes).to_host(), CUBE[::-1].transpose(*axes))
    buffer.T[1, 2].copy_from([7, 8, 9])
    assert buffer.to_host()[:, 2, 1].tolist() == [7, 8, 9]


def test_reshape_and_view_share_memory(device):
    buffer = device.alloc_zeros(6, f16)
    buffer.reshape(-1, 2)[1].copy_from([1, -2])
    assert buffer.view(u16).to_host().tolist() == [0, 0, 0x3C00, 0xC000, 0, 0]
    assert buffer.reshape((3, 2)).view(np.uint32).to_host().tolist() == [[0], [0xC0003C00], [0]]
    assert buffer[2:3].view(u8).to_host().tolist() == [0, 0x3C]


def test_conversions_keep_every_value_that_fits(device):
    assert device.alloc_from([1.0, -0.0, 255.0], u8).to_host(kaio.i16).tolist() == [1, 0, 255]
    assert device.alloc_from([2**62 + 1, 2.0], kaio.i64).to_host().tolist() == [2**62 + 1, 2]
    assert device.alloc_from(3.0, bf16).to_host(i32) == 3
    assert device.alloc_from([0, 1], kaio.boolean).to_host(f32).tolist() == [0, 1]
    special = [np.inf, -np.inf, np.nan, 65504]
    np.testing.assert_array_equal(device.alloc_from(special, f16).to_host(f32), special)


def test_one_element_compares_and_is_true_as_its_value_is(device):
    x = device.alloc_from([0, 2**60 + 1, 0])
    assert x[0] == 0 and x[1] != 0 and x[0] == x[2] and np.int32(0) == x[0]
    assert not (x[0] != 0 or x[1] == 0 or x[1] == 2.0**60 or x[0] == np.ones(1))
    assert x[0] < 1 and x[0] <= 0 and x[1] > x[0] and x[1] >= 1
    assert x[1:2] and not x[0] and 0 in x and 1 not in x
    nan = device.alloc_from([np.nan], bf16)
    assert nan != nan
    assert x not in (None, "x") and {x: 1}[x] == 1


def test_repr(device):
    assert repr(device.alloc_empty((2, 3), f32)) == f"Buffer(f32, shape=(2, 3), device={device})"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.expect(f32), "expected a Buffer of f32"),
        (lambda b: b.reshape(4, -1), "can't reshape"),
        (lambda b: b.transpose(0, 0), "can't transpose"),
        (lambda b: b[::2].reshape(3, 1), "copy"),
        (lambda b: b[1:5].view(f64), "multiple of 8"),
        (lambda b: b[::2].view(u8), "contiguous"),
        (lambda b: b[[0, 1]], "ints and slices"),
        (lambda b: b[True], "ints and slices"),
        (lambda b: b.copy_from([1, 2]), "shape"),
        (lambda b: b.copy_from(np.full(6, 0.5)), "convert it first"),
        (lambda b: b.copy_from(np.full(6, 2**40)), "don't fit"),
        (lambda b: b.device.alloc_from(np.array([2**40 + 5]), i32), "don't fit"),
        (lambda b: b.device.alloc_from([np.array([-1])], u8), "don't fit"),
        (lambda b: b.device.alloc_from([2**63, -1], kaio.u64), "-1"),
        (lambda b: b.device.alloc_from(b, kaio.boolean), "don't fit"),
        (lambda b: b.device.alloc_from([1, 2.5], i32), "2.5 doesn't fit"),
        (lambda b: b.device.alloc_from(np.float32(2**31), i32), "don't fit"),
        (lambda b: b.device.alloc_from([np.nan], bf16).to_host(i32), "nan doesn't fit"),
        (lambda b: b.device.alloc_from([1, 300])[::-1].to_host(u8), "don't fit"),
        (lambda b: b.device.alloc_from([70_000], f16), "70000 doesn't fit"),
        (lambda b: b.device.alloc_from([500.0], f16).to_host(kaio.f8e4m3), "500.0 doesn't fit"),
        (lambda b: b.view(f32).copy_from(np.full(6, 1e39)), "doesn't fit"),
        (lambda b: bool(b), "6 elements"),
        (lambda b: bool(b[:0]), "0 elements"),
        (lambda b: b == 0, "to_host"),
        (lambda b: b != b.copy(), "to_host"),
        (lambda b: b[:1] == [0], "tolist"),
        (lambda b: np.asarray(b), "to_host"),
        (lambda b: b.device.alloc_zeros(-1, f32), "negative"),
        (lambda b: b.device.alloc_zeros(2.0, f32), "shape"),
        (lambda b: b.device.alloc_zeros(2, "i8"), "ambiguous"),
        (lambda b: b.device.alloc_from([1j]), "complex"),
        (lambda b: b.device.alloc_from([300], u8), "300"),
        (lambda b: b.device.alloc_from([[1], [1, 2]]), "array"),
        (lambda b: b.device.alloc_from(np.ma.array([1], mask=[1])), "mask"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(device, misuse, message):
    buffer = device.alloc_from(np.arange(6, dtype=np.int32))
    with pytest.raises(ArgumentError, match=message):
        misuse(buffer)
    assert buffer.to_host().tolist() == [0, 1, 2, 3, 4, 5]


def test_an_index_past_the_end(device):
    with pytest.raises(IndexError):
        device.alloc_zeros(3, f32)[3]


def test_numpy_does_not_call_a_buffer_unequal(device):
    buffer = device.alloc_from([1, 2, 3], kaio.i32)
    with pytest.raises(kaio.ArgumentError, match="to_host"):
        np.array_equal(buffer, [1, 2, 3])
    assert np.shape(buffer) == (3,)


def test_an_infinity_does_not_become_nan_in_a_copy(device):
    with pytest.raises(kaio.ArgumentError, match="inf doesn't fit"):
        device.alloc_from([1, np.nan, np.inf], kaio.f8e4m3)
