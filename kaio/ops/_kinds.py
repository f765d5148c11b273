"""What an op does with the device arrays of each library: tell them apart, view and make them."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kaio.ops._views import VECTOR_BYTES, Shape, View
from kaio.runtime import Buffer, _cupy, _torch
from kaio.runtime._arrays import Restrided
from kaio.runtime._lent import Lent

#: Gives all that a plan depends on, and the address.
Reader = Callable[[Any], tuple[Hashable, int]]


def has_own_streams(array: Any) -> bool:
    return _torch.is_tensor(array) or _cupy.is_array(array)


def _read_buffer(x: Buffer) -> tuple[Hashable, int]:
    return (x._spec.dtype, x._shape, x._strides, x._device, x._address % VECTOR_BYTES), x._address


def _read_tensor(x: Any) -> tuple[Hashable, int]:
    address, learns = x.data_ptr(), x.requires_grad and sys.modules["torch"].is_grad_enabled()
    return (x.dtype, x.shape, x.stride(), x.get_device(), address % VECTOR_BYTES, learns), address


def _read_cupy(x: Any) -> tuple[Hashable, int]:
    data = x.data
    return (x.dtype, x.shape, x.strides, data.device_id, data.ptr % VECTOR_BYTES), data.ptr


def _read_lent(x: Lent) -> tuple[Hashable, int]:
    return (x.spec, x.shape, x.device, x.address % VECTOR_BYTES, x.read_only), x.address


def _read_number(x: Any) -> tuple[Any, int]:
    return type(x), 0


def reader_for(value: Any) -> Reader | None:
    """Return a quick way to read arguments of this one's type, if there is one."""
    if value is None or isinstance(value, int | float | np.generic):
        return _read_number
    if _torch.is_tensor(value):
        return _read_tensor
    if isinstance(value, Lent):
        return _read_lent
    return (
        _read_buffer if isinstance(value, Buffer) else _read_cupy if _cupy.is_array(value) else None
    )


def mark_written(outs: tuple[Any, ...]) -> None:
    """Tell autograd, so that it won't use values that it saved and that are now gone."""
    if (torch := sys.modules.get("torch")) and (
        tensors := [out for out in outs if isinstance(out, torch.Tensor)]
    ):
        torch._C._increment_version(tensors)


def allocate(model: Any, device: Any, dtype: Any, shape: Shape, zeroed: bool = False) -> Any:
    """Return a contiguous array of the library of `model`, or else a Buffer."""
    if _torch.is_tensor(model):
        make = model.new_zeros if zeroed else model.new_empty
        return make(shape, dtype=getattr(sys.modules["torch"], dtype.numpy_name))
    if _cupy.is_array(model):
        cupy = sys.modules["cupy"]
        with model.device:
            return (cupy.zeros if zeroed else cupy.empty)(shape, dtype.dtype)
    return (device.alloc_zeros if zeroed else device.alloc_empty)(shape, dtype)


def viewed(array: Any, view: View) -> Any:
    """Return a view of an array as something that a kernel takes."""
    _, dtype, shape, strides, _, offset = view
    if isinstance(array, Buffer):
        return array._view(dtype, array._address + offset * dtype.itemsize, shape, strides)
    if _torch.is_tensor(array):
        return array.as_strided(shape, strides, array.storage_offset() + offset)
    if _cupy.is_array(array):
        data, steps = array.data + offset * dtype.itemsize, [n * dtype.itemsize for n in strides]
        return sys.modules["cupy"].ndarray(shape, array.dtype, data, steps)
    return Restrided(array, shape, strides, offset)
