"""Kernels as JAX functions."""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kaio.jax needs JAX: pip install 'kaio-ptx[jax]'", name=error.name
    ) from error

from kaio.jax._custom_op import custom_op

__all__ = ["custom_op"]
