"""Kernels as PyTorch operators."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kaio.torch needs PyTorch: pip install 'kaio-ptx[torch]'", name=error.name
    ) from error

from kaio.torch._custom_op import custom_op

__all__ = ["custom_op"]
