"""What an op does with the device arrays of each library: tell them apart, view and make them."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kaio._operators._views import VECTOR_BYTES, Shape, View
from kaio.runtime import Buffer, Device
from kaio.runtime._arrays._describe import Restrided
from kaio.runtime._arrays._lent import Lent, LentLayout
from kaio.runtime._queue import _cupy, _torch

#: Gives all that a plan or its checks depend on, and the address.
Reader = Callable[[Any], tuple[Hashable, int]]
#: Makes something of an array: a view of it, or a new one like it.
Maker = Callable[[Any], Any]


def has_own_streams(array: Any) -> bool:
    return _torch.is_tensor(array) or _cupy.is_array(array)


def _read_buffer(x: Buffer) -> tuple[Hashable, int]:
    return (x._spec.dtype, x._shape, x._strides, x._device, x._address % VECTOR_BYTES), x._address


def _read_tensor(x: Any) -> tuple[Hashable, int]:
    address = x.data_ptr()
    learns = x.requires_grad and sys.modules["torch"].is_grad_enabled()
    offset = address % VECTOR_BYTES if address else None  # its storage may have been taken away
    return (x.dtype, x.shape, x.stride(), x.get_device(), offset, learns, x.is_neg()), address


def _read_cupy(x: Any) -> tuple[Hashable, int]:
    data = x.data
    return (x.dtype, x.shape, x.strides, data.device_id, data.ptr % VECTOR_BYTES), data.ptr


def _read_lent(x: Lent) -> tuple[Hashable, int]:
    layout, offset = x.layout, x.address % VECTOR_BYTES
    return (x.spec, layout.shape, layout.strides, x.device, offset, layout.read_only), x.address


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
    if tensors := [*filter(_torch.is_tensor, outs)]:
        _torch.raise_versions(tensors)


def allocator(model: Any, device: Any, dtype: Any, shape: Shape) -> Maker:
    """Return what makes a contiguous array of the library of `model`, or else a Buffer.

    It takes `model`, or a later call's array in its place.
    """
    if _torch.is_tensor(model):
        own = getattr(sys.modules["torch"], dtype.numpy_name)
        return lambda x: x.new_empty(shape, dtype=own)
    if _cupy.is_array(model):
        return functools.partial(_beside, sys.modules["cupy"].empty, shape, dtype.dtype)
    return lambda _: device.alloc_empty(shape, dtype)


def _beside(make: Any, shape: Shape, dtype: Any, model: Any) -> Any:
    with model.device:
        return make(shape, dtype)


def allocate(model: Any, device: Any, dtype: Any, shape: Shape) -> Any:
    return allocator(model, device, dtype, shape)(model)


def viewer(model: Any, device: Device, view: View, is_whole: bool) -> Maker:
    """Return what gives a kernel a view of an array like `model`, which has been checked."""
    _, dtype, shape, strides, _, offset = view
    moved = offset * dtype.itemsize
    if has_own_streams(model):
        layout = LentLayout(dtype, shape, False, strides)
        if _torch.is_tensor(model):
            gpu, stream = model.get_device(), _torch.stream_reader()
            return lambda x: Lent(layout, x.data_ptr() + moved, device, stream(gpu), x)
        gpu, current = model.data.device_id, _cupy.stream_reader()
        return lambda x: Lent(layout, x.data.ptr + moved, device, current(gpu).ptr, x)
    if is_whole:
        return lambda x: x
    if isinstance(model, Buffer):
        return lambda x: x._view(dtype, x._address + moved, shape, strides)
    if isinstance(model, Lent):
        layout = LentLayout(dtype, shape, model.layout.read_only, strides)
        return lambda x: Lent(layout, x.address + moved, device, x.stream, x.owner)
    return lambda x: Restrided(x, shape, strides, offset)
