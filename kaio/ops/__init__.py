"""Ready kernels, each written only in the public language."""

from kaio.ops._activations import gelu, silu_gate
from kaio.ops._attention import attention
from kaio.ops._cumsum import cumsum
from kaio.ops._matmul import matmul
from kaio.ops._matmul._scaled import scaled_matmul
from kaio.ops._quantized import quantized_matmul, quantized_qkv
from kaio.ops._quantized._packing import dequantize, pack_weight, quantize, unpack_weight
from kaio.ops._quantized._weight import QuantizedWeight
from kaio.ops._reduce import max, sum
from kaio.ops._rows import layer_norm, rms_norm, softmax

__all__ = [
    "QuantizedWeight",
    "attention",
    "cumsum",
    "dequantize",
    "gelu",
    "layer_norm",
    "matmul",
    "max",
    "pack_weight",
    "quantize",
    "quantized_matmul",
    "quantized_qkv",
    "rms_norm",
    "scaled_matmul",
    "silu_gate",
    "softmax",
    "sum",
    "unpack_weight",
]
