"""The simulator's layout of a tensor map is the driver's."""

import ctypes

import numpy as np
import pytest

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
