"""What a backward needs of an array where torch and JAX spell it differently.

Each function uses the framework's own operations, which it can differentiate and fuse.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kaio._torch_hooks import hidden_from_checkpoint, imported, is_imported
from kaio.runtime._queue._libraries import is_tensor


class Outline:
    """Stands in for an array whose values a backward doesn't read, so that they can be freed."""

    def __init__(self, array: Any, dtype: Any = None) -> None:
        self.shape, self.ndim = tuple(array.shape), len(array.shape)
        self.dtype = array.dtype if dtype is None else dtype
        self.is_transposed = is_transposed(array)


def is_transposed(array: Any) -> bool:
    """Whether matrices are stored by columns. JAX's arrays never are."""
    if type(array) is Outline:
        return array.is_transposed
    if not is_tensor(array) or array.ndim < 2:
        return False
    return bool(array.stride(-2) == 1 and array.stride(-1) > 1)


def astype(array: Any, dtype: Any) -> Any:
    """Convert to a dtype of the array's own framework. It is not copied if it has that dtype."""
    return array.to(dtype) if is_tensor(array) else array.astype(dtype)


def widened(array: Any) -> Any:
    """Convert floats of fewer than 32 bits to `f32`."""
    if array.dtype.itemsize >= 4:
        return array
    return array.float() if is_tensor(array) else array.astype("float32")


def broadcast_to(array: Any, shape: tuple[int, ...]) -> Any:
    return array.expand(shape) if is_tensor(array) else namespace(array).broadcast_to(array, shape)


def namespace(array: Any) -> Any:
    """Return `torch` or `jax.numpy`, for the functions that they share, such as `where`."""
    is_torchs = is_tensor(array) or not is_imported("jax")
    return imported.torch if is_torchs else imported.jax.numpy


def is_float(array: Any) -> bool:
    """JAX's gradient of an integer has a dtype of its own, which is no float."""
    name = str(getattr(array, "dtype", ""))
    return "float" in name and "float0" not in name


def contiguous(array: Any) -> Any:
    return array.contiguous() if is_tensor(array) else array


def wide_zeros(array: Any) -> Any:
    """Return contiguous zeros like a contiguous array of floats, in at least `f32`."""
    library = namespace(array)
    return library.zeros_like(
        array, dtype=array.dtype if array.dtype.itemsize >= 4 else library.float32
    )


def depends_on(function: Callable[[dict[str, Any]], Any], arrays: dict[str, Any]) -> bool:
    """Whether a gradient would flow from a function's result to these arrays, which need one."""
    if any(map(is_tensor, arrays.values())):
        import torch

        with torch.enable_grad(), hidden_from_checkpoint():
            return bool(function(arrays).requires_grad)
    import jax

    reached, watched = [], jax.custom_vjp(lambda x: x)

    def note(_: None, gradient: Any) -> tuple[Any]:
        reached.append(type(gradient) is not jax.custom_derivatives.SymbolicZero)
        return (gradient,)

    def total(given: dict[str, Any]) -> Any:
        made = function(jax.tree.map(watched, given))
        return 0.0 if isinstance(made, jax.ShapeDtypeStruct) else made.sum()

    watched.defvjp(lambda x: (x.value, None), note, symbolic_zeros=True)
    jax.eval_shape(jax.grad(total), arrays)
    return any(reached)


def copied(array: Any) -> Any:
    """JAX copies an array by itself if a kernel writes one that is still needed."""
    return array.clone() if is_tensor(array) else array


def positions_along(array: Any) -> Any:
    """Return `arange(len(array))`, on the array's device."""
    place = {"device": array.device} if is_tensor(array) else {}
    return namespace(array).arange(array.shape[0], **place)


def without_gradient(value: Any) -> Any:
    """Hide an array from autograd and from JAX's gradients. Anything else is returned as it is."""
    if is_tensor(value):
        return value.detach()
    is_traced = is_imported("jax") and isinstance(value, imported.jax.core.Tracer)
    return imported.jax.lax.stop_gradient(value) if is_traced else value


def kept(value: Any) -> Any:
    """Copy a NumPy array for later use, since no framework would notice a write to it."""
    return value.copy() if isinstance(value, np.ndarray) else value


def is_f16(array: Any) -> bool:
    return str(array.dtype).removeprefix("torch.") == "float16"
