"""Ready kernels, each written only in the public language."""

from kaio.ops._activations import gelu, silu_gate
from kaio.ops._attention import attention
from kaio.ops._cumsum import cumsum
from kaio.ops._matmul import matmul
from kaio.ops._reduce import max, sum
from kaio.ops._rows import layer_norm, rms_norm, softmax

__all__ = [
    "attention",
    "cumsum",
    "gelu",
    "layer_norm",
    "matmul",
    "max",
    "rms_norm",
    "silu_gate",
    "softmax",
    "sum",
]
