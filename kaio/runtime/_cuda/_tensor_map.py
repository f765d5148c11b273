"""Has the driver encode a tensor map."""

import ctypes

from kaio._signature import TENSOR_MAP_BYTES
from kaio.runtime._backend import Tensor
from kaio.runtime._cuda._context import Context

#: In the order of CUtensorMapDataType.
_ELEMENTS = "u8 u16 u32 s32 u64 s64 f16 f32 f64 bf16 f32.ftz tf32"
#: A miss in L2 fetches a line of 128 bytes. Fetching 256 is slow for rows that straddle lines.
_L2_PROMOTION = 2


def encode(context: Context, tensor: Tensor) -> bytes:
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
    return ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES)
