"""Encodes a TMA tensor map through the driver."""

import ctypes

from kaio import ir
from kaio._types._signature import TENSOR_MAP_BYTES
from kaio.runtime._backends._backend import Tensor
from kaio.runtime._backends._cuda._context import Context

#: In the order of CUtensorMapDataType.
_ELEMENTS = "u8 u16 u32 s32 u64 s64 f16 f32 f64 bf16 f32.ftz tf32"
#: A miss in L2 fetches a line of 128 bytes. Fetching 256 is slow for rows that straddle lines.
_L2_PROMOTION = 2

#: On Blackwell, this bit of a map lets the GPU assume that this many bytes follow the tensor's
#: start.
_LARGE_BIT, _LARGE_BYTES = 85, 128 << 10
_BLACKWELL = range(100, 130)


def encode(context: Context, target: ir.Target, tensor: Tensor) -> bytes:
    driver, rank = context.driver, len(tensor.shape)
    made = context.call(
        "cuTensorMapEncodeTiled",
        driver.CUtensorMapDataType(_ELEMENTS.split().index(tensor.element)),
        rank,
        tensor.address,
        [driver.cuuint64_t(size) for size in tensor.shape],
        [driver.cuuint64_t(stride) for stride in tensor.strides],
        [driver.cuuint32_t(size) for size in tensor.box],
        [driver.cuuint32_t(1)] * rank,
        driver.CUtensorMapInterleave(0),
        driver.CUtensorMapSwizzle((tensor.swizzle // 32).bit_length()),
        driver.CUtensorMapL2promotion(_L2_PROMOTION),
        driver.CUtensorMapFloatOOBfill(0),
    )
    encoded = bytearray(ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES))
    # Drivers set the bit for some smaller tensors too, and kernels then fault now and then.
    # NVIDIA's notes for driver 595.71 say to clear it. CUTLASS does so up to CUDA 13.1, but the
    # drivers for CUDA 13.2 and 13.3 are reported to have the fault as well.
    if target.sm in _BLACKWELL and _span(tensor) < _LARGE_BYTES:
        encoded[_LARGE_BIT // 8] &= ~(1 << _LARGE_BIT % 8)
    return bytes(encoded)


def _span(tensor: Tensor) -> int:
    """Return the bytes from the start of a tensor's first element to the end of its last."""
    itemsize = int(tensor.element.lstrip("bfstu")) // 8
    row, *outer = tensor.shape
    return row * itemsize + sum(
        (size - 1) * stride for size, stride in zip(outer, tensor.strides, strict=True)
    )
