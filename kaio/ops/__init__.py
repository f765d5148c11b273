"""Ready kernels, each written only in the public language."""

from kaio.ops._attention import attention
from kaio.ops._matmul import matmul

__all__ = ["attention", "matmul"]
