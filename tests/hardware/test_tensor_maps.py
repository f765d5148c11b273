"""The simulator's layout of a tensor map is the driver's."""

import ctypes

import numpy as np
import pytest

import kaio
from kaio.runtime._backends._backend import Tensor
from tests.hardware.suites.images import COPIES


@pytest.mark.gpu
@pytest.mark.parametrize("tensor", [tensor for tensor, _, _ in COPIES])
def test_the_driver_writes_the_same_fields(device, tensor):
    from cuda.bindings import driver

    def numbers(kind, values):
        return [kind(value) for value in values]

    rank, buffer = len(tensor.shape), device.alloc_zeros(tensor.strides[-1], np.uint8)
    address = buffer.__cuda_array_interface__["data"][0]
    first = [driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, address]
    first += [numbers(driver.cuuint64_t, each) for each in (tensor.shape, tensor.strides[:-1])]
    last = [
        numbers(driver.cuuint32_t, tensor.steps[:rank]),
        driver.CUtensorMapInterleave(tensor.interleave),
        driver.CUtensorMapSwizzle(tensor.swizzle),
        driver.CUtensorMapL2promotion(0),
        driver.CUtensorMapFloatOOBfill(0),
    ]
    card = driver.cuDeviceGet(device._backend.ordinal)[1]
    driver.cuCtxPushCurrent(driver.cuDevicePrimaryCtxRetain(card)[1])
    try:
        if tensor.lower:
            corners = list(tensor.lower), list(tensor.upper)
            error, made = driver.cuTensorMapEncodeIm2col(*first, *corners, *tensor.box, *last)
        else:
            box = numbers(driver.cuuint32_t, tensor.box)
            error, made = driver.cuTensorMapEncodeTiled(*first, box, *last)
    finally:
        driver.cuCtxPopCurrent()
        driver.cuDevicePrimaryCtxRelease(card)
    assert error == driver.CUresult.CUDA_SUCCESS
    words = np.frombuffer(ctypes.string_at(made.getPtr(), 64), np.uint32)
    assert words[:2].view(np.uint64)[0] == address
    assert words[2:].tolist() == tensor.words()[2:16].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "strides", "box", "element", "swizzle"),
    [
        ((40, 3), (48,), (32, 8), "u8", 32),
        ((1, 1), (0,), (32, 256), "u16", 64),
        ((64, 100), (128,), (64, 64), "f16", 128),
        ((70, 9, 2), (160, 1600), (64, 16, 1), "bf16", 128),
        ((8, 5, 4, 3), (32, 0, 160), (8, 8, 1, 1), "f32", 32),
        ((16, 2, 3, 4, 5), (64, 128, 384, 1536), (16, 24, 1, 1, 1), "tf32", 64),
        ((2**31 - 1, 2**31 - 1), (2**40 - 16,), (32, 8), "u32", 128),
        *(((16, 8), (128,), (16, 8), each, 128) for each in ("u64", "s64", "f64")),
        ((16, 8), (64,), (16, 8), "s32", 64),
    ],
)
def test_the_backends_encode_alike(device, shape, strides, box, element, swizzle):
    from kaio.sim._semantics._async_copies._tensor_map import FIELDS

    buffer = device.alloc_zeros(256, np.uint8)
    tensor = Tensor(
        buffer.__cuda_array_interface__["data"][0], shape, strides, box, element, swizzle
    )

    def fields(owner):
        bits = int.from_bytes(owner._backend.tensor_map(tensor), "little")
        return {name: [field.read(bits) for field in axes] for name, axes in FIELDS.items()}

    assert fields(device) == fields(kaio.Device("sim"))
