"""Ready-made operations on arrays.

Their kernels use only the public kernel language, so they also serve as examples. The host code
that checks arguments and plans launches uses kaio's internals.

All ops follow the same rules:

- They take Buffers, NumPy arrays, and arrays of torch, CuPy, JAX and numba, with any strides. Host
  arrays are copied to the device and back.
- The result is an array of the library that was given: torch or CuPy if any argument on the device
  is from one, and otherwise that of the first device array.
  numba's arrays give a Buffer.
- With `out=`, the result is written there and `out` is returned. It must be writable, and have the
  result's shape and dtype.
- Work is queued on the arrays' current stream. The first call that needs a kernel compiles it.
- torch and JAX can differentiate them, except through `out=` or the packing of a weight.
- Besides the cases that each op lists, `ArgumentError` is raised for an argument that is not an
  array, for arrays on different devices, and for a gradient that the op can't give.
"""

from kaio.ops._activations import gelu, silu_gate
from kaio.ops._attention import attention
from kaio.ops._attention._blocks import attention_blocks
from kaio.ops._cumsum import cumsum
from kaio.ops._grouped import grouped_matmul
from kaio.ops._losses import cross_entropy, linear_cross_entropy
from kaio.ops._matmul import matmul
from kaio.ops._matmul._scaled import scaled_matmul
from kaio.ops._quantized import quantized_matmul, quantized_qkv
from kaio.ops._quantized._packing import dequantize, pack_weight, quantize, unpack_weight
from kaio.ops._quantized._weight import QuantizedWeight
from kaio.ops._reduce import max, sum
from kaio.ops._rope import rope
from kaio.ops._rows import layer_norm, rms_norm, softmax
from kaio.ops._sample import sample

__all__ = [
    "QuantizedWeight",
    "attention",
    "attention_blocks",
    "cross_entropy",
    "cumsum",
    "dequantize",
    "gelu",
    "grouped_matmul",
    "layer_norm",
    "linear_cross_entropy",
    "matmul",
    "max",
    "pack_weight",
    "quantize",
    "quantized_matmul",
    "quantized_qkv",
    "rms_norm",
    "rope",
    "sample",
    "scaled_matmul",
    "silu_gate",
    "softmax",
    "sum",
    "unpack_weight",
]
