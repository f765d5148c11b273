"""Ready kernels, each written only in the public language."""

from kaio.ops._matmul import matmul

__all__ = ["matmul"]
