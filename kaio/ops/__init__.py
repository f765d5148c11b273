"""Ready kernels, each written only in the public language."""

from kaio.ops._attention import attention
from kaio.ops._matmul import matmul
from kaio.ops._rows import layer_norm, rms_norm, softmax

__all__ = ["attention", "layer_norm", "matmul", "rms_norm", "softmax"]
