"""DLPack and the CUDA array interface, with NumPy and with arrays made here."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, f32, i32
from kaio._types._dtypes import SCALAR_TYPES
from kaio.runtime._arrays import _dlpack
from tests.runtime.support import add, fill, stall, warm_up

#: Before 2.1, NumPy knows only the first form of DLPack, which has no flags and no options.
VERSIONED = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class Packed:
    """Another library's array, which has only DLPack. `edit` changes what it says of itself."""

    def __init__(self, array, edit=None):
        self.array, self.edit, self.asked = array, edit, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.asked.append(options)
        capsule = self.array.__dlpack__(**options)
        if self.edit:
            self.edit(_dlpack._open(capsule)[0])
        return capsule


class Interface:
    """Another library's array, which has only the CUDA array interface."""

    def __init__(self, buffer, **changes):
        self.buffer = buffer
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | changes


@pytest.fixture(params=["host", "gpu"])
def make(request):
    """Makes arrays that have DLPack, and gives their values as a list."""
    if request.param == "host":
        return lambda values: np.array(values, np.float32)
    gpu = request.getfixturevalue("gpu")
    return lambda values: gpu.alloc_from(values, f32)


def values(array):
    return (array.to_host() if isinstance(array, kaio.Buffer) else array).tolist()


@pytest.mark.usefixtures("early_wrapper")
def test_dlpack_arrays_are_read_and_written_with_their_strides(make):
    x, y = make([1, 2, 3, 4]), make([0] * 4)
    for _ in range(2):
        add[1, 2](Packed(x[::-2]), Packed(y[1:3]))
    assert values(y) == [0, 8, 4, 0]


def test_the_byte_offset(make):
    def shift(tensor):
        tensor.byte_offset = 8

    x, y = make(range(8)), make([0])
    add[1, 1](Packed(x[:1], shift), y)
    assert values(y) == [2]


def test_a_stream_is_named_only_to_a_gpus_array(make):
    x = Packed(make([1]))
    fill[1, 1](x, 2)
    assert x.asked[0].get("stream") == (1 if isinstance(x.array, kaio.Buffer) else None)


@pytest.mark.parametrize("age", ["ignores the version", "knows no versions"])
def test_an_old_producer(make, age):
    class Ignoring(Packed):
        def __dlpack__(self, stream=None, max_version=None):
            return self.array.__dlpack__(stream=stream)

    class Unknowing(Packed):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__(stream=stream)

    x = make([1])
    fill[1, 1]((Ignoring if age.startswith("ignores") else Unknowing)(x), 2)
    assert values(x) == [2]


@pytest.mark.usefixtures("early_wrapper")
def test_a_read_only_array_is_read_and_not_written(gpu):
    host = np.ones(2, np.float32)
    host.flags.writeable = False
    buffer = gpu.alloc_from(host)
    address = buffer.__cuda_array_interface__["data"][0]
    for x in [Packed(host)] * VERSIONED + [Interface(buffer, data=(address, True))]:
        y = gpu.alloc_zeros(2, f32)
        add[1, 2](Interface(buffer), Interface(y))
        add[1, 2](x, y)
        with pytest.raises(ArgumentError, match="'y' is read-only"):
            add[1, 2](Interface(y), x)
        assert values(y) == [2, 2]


@pytest.mark.parametrize("pointer", [0, None])
def test_an_empty_array_needs_no_pointer(gpu, pointer):
    empty = Interface(gpu.alloc_empty(0, f32), data=(pointer, False))
    add[1, 1](empty, empty)
    add[1, 1](Packed(empty.buffer), Packed(np.empty(0, np.float32)))
    assert gpu.alloc_from(empty).shape == (0,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (8, False)}, "on no GPU"),
        ({"typestr": ">f4"}, "byte-swapped"),
        ({"typestr": "<c8"}, "complex"),
        ({"strides": (6,)}, "split its f32 elements"),
        ({"strides": (4, 4)}, "can't be had"),
        ({"mask": True}, "mask"),
        ({"shape": None}, "can't be had"),
    ],
    ids=str,
)
def test_an_interface_that_can_not_be_used(gpu, changes, message):
    x = gpu.alloc_zeros(2, f32)
    fill[1, 1](Interface(x), 1)
    with pytest.raises(ArgumentError, match=f"'x'.*{message}"):
        fill[1, 1](Interface(x, **changes), 2)
    assert values(x) == [1, 0]


def test_dlpack_arrays_that_can_not_be_used():
    class Elsewhere(Packed):
        def __dlpack_device__(self):
            return 10, 0

    for bad, message in [
        (Packed(np.zeros(1, np.complex64)), "complex"),
        (Packed(np.zeros(1, ">f4")), "BufferError"),
        (Elsewhere(np.zeros(1)), "neither on the host nor on a CUDA GPU"),
    ]:
        with pytest.raises(ArgumentError, match=f"'x'.*{message}"):
            fill[1, 1](bad, 1)


def test_the_stream_of_an_interface_is_ordered_both_ways_without_waiting(gpu):
    theirs, ours = gpu.create_stream(), gpu.create_stream()
    x, y = gpu.alloc_zeros(4, i32), gpu.alloc_zeros(4, i32)
    foreign = Interface(x, stream=theirs.__cuda_stream__()[1])
    unseen = Interface(x, stream=theirs.__cuda_stream__()[1])
    warm_up(gpu)
    stall(theirs)
    fill[1, 4](unseen, 3)
    assert (theirs.is_done(), gpu.stream.is_done()) == (False, True)
    add.configure(1, 4, stream=ours)(foreign, y)
    fill[1, 4](unseen, 9)
    assert not ours.is_done()
    theirs.synchronize()
    assert values(y) == [3] * 4


def test_a_foreign_array_is_kept_until_its_launch_is_done(gpu):
    y, x = gpu.alloc_zeros(2, i32), Interface(gpu.alloc_from([1, 2], i32))
    alive = weakref.ref(x)
    warm_up(gpu)
    stall(gpu.stream)
    add[1, 2](x, y)
    del x
    gc.collect()
    assert alive()
    gpu.synchronize()
    gc.collect()
    assert (alive(), values(y)) == (None, [1, 2])


def test_repeated_launches_on_foreign_arrays_never_wait(driver):
    gpu = kaio.Device()
    x, y = Packed(gpu.alloc_from([1], i32)), Interface(gpu.alloc_zeros(1, i32))
    driver.calls.clear()
    for _ in range(1000):
        add[1, 1](x, y)
    assert not [name for name in driver.calls if "Synchronize" in name]
    assert values(y.buffer) == [1000]


@pytest.mark.sim
def test_numpy_shares_a_simulated_buffer_and_keeps_it(device):
    x = device.alloc_from(np.arange(12).reshape(3, 4), i32)
    view = np.from_dlpack(x[::-1, 1::2])
    fill[1, 4](x[0], 7)
    x.free()
    assert view.tolist() == [[9, 11], [5, 7], [7, 7]]
    assert not hasattr(x, "__cuda_array_interface__")


@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_describes_the_buffer(gpu, dtype, version):
    x = gpu.alloc_zeros((4, 6), dtype)[1:, ::2]
    capsule = x.__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version and VERSIONED)
    tensor, flags = _dlpack._open(capsule)
    code = {"bf16": 4, "f8e4m3": 10, "f8e5m2": 12}.get(dtype.name, "iuf...b".index(dtype.kind))
    assert (tensor.code, tensor.bits, tensor.lanes, flags) == (code, 8 * dtype.itemsize, 1, 0)
    assert (tensor.device_type, tensor.device_id) == x.__dlpack_device__() == (2, 0)
    assert (tensor.shape[:2], tensor.strides[:2]) == ([3, 3], [6, 2])
    interface = x.__cuda_array_interface__
    assert interface["data"] == (tensor.data + tensor.byte_offset, False)
    assert interface["strides"] == (6 * dtype.itemsize, 2 * dtype.itemsize)
    assert ctypes.sizeof(tensor) == 48


def test_an_export_keeps_the_memory_until_it_is_dropped(gpu):
    gc.collect()
    gpu.synchronize()
    before, x = gpu.memory().used, gpu.alloc_zeros(4, i32)
    capsule = x.__dlpack__()
    del x
    assert gpu.memory().used == before + 16
    del capsule
    gpu.synchronize()
    assert gpu.memory().used == before


def test_an_export_makes_the_borrowers_stream_wait(gpu):
    ours, theirs, x = gpu.create_stream(), gpu.create_stream(), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    stall(ours)
    fill.configure(1, 4, stream=ours)(x, 1)
    x.__dlpack__(stream=-1)
    assert theirs.is_done()
    x.__dlpack__(stream=theirs.__cuda_stream__()[1])
    assert not ours.is_done()
    theirs.synchronize()
    assert ours.is_done()


def test_the_interface_names_a_stream_only_while_there_is_work_to_wait_for(gpu):
    side, x = gpu.create_stream(), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    assert x.__cuda_array_interface__["stream"] is None
    stall(side)
    fill.configure(1, 4, stream=side)(x, 1)
    assert x.__cuda_array_interface__["stream"] == 1
    gpu.stream.synchronize()
    assert side.is_done()


def test_copies_on_request(gpu):
    x = gpu.alloc_from([1, 2], i32)

    class OnHost:
        def __dlpack__(self, **_):
            return x.__dlpack__(dl_device=(1, 0))

    assert np.from_dlpack(OnHost()).tolist() == [1, 2]
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    capsules = x.__dlpack__(), x.__dlpack__(copy=True)
    assert len({_dlpack._open(capsule)[0].data for capsule in capsules}) == 2
