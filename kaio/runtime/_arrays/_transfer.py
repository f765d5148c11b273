"""Copies between Buffers, the host and other libraries' device arrays, on the current stream."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType, scalar_type
from kaio._types._layout import may_overlap_itself, ranges_overlap
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._arrays._describe import (
    ArrayArgument,
    announce_writes,
    dependencies,
    describe_array,
    type_name,
)
from kaio.runtime._arrays._lent import Lent
from kaio.runtime._arrays._strided_copy import strided_copy
from kaio.runtime._backends._backend import Bytes
from kaio.runtime._backends._host import as_bytes, convert_checked, element_type, host_data
from kaio.runtime._device import Device
from kaio.runtime._queue import _torch
from kaio.runtime._queue._dispatch import Foreign

#: Up to this many bytes, reading a strided view's gaps too is quicker than gathering it first.
_SMALL_SPAN = 1 << 22

#: Data on a device, or on the host.
Data = ArrayArgument | NDArray[Any]


def alloc_from(device: Device, data: Any, dtype: Any) -> Buffer:
    source = _data(device, data, dtype)
    if isinstance(source, ArrayArgument) and dtype is not None:
        wanted = scalar_type(dtype)
        source = source if wanted is source.dtype else _download(source, wanted)
    buffer = device.alloc_empty(source.shape, source.dtype)
    _assign(_own(buffer), source, wait=True)
    return buffer


def to_host(buffer: Buffer, dtype: ScalarType) -> NDArray[Any]:
    return _download(_own(buffer), dtype)


def copy_from(buffer: Buffer, data: Any, wait: bool) -> None:
    target, source = _own(buffer), _data(buffer.device, data)
    if source.shape != target.shape:
        raise ArgumentError(f"can't copy data of shape {source.shape} into {buffer!r}")
    _assign(target, source, wait)


def copy_to(buffer: Buffer, out: Any, wait: bool) -> None:
    source, target = _own(buffer), describe_array("out", out)
    if target is None:
        raise ArgumentError(f"out must be an array, but is of type {type_name(out)}")
    if target.shape != source.shape:
        raise ArgumentError(f"can't copy {buffer!r} into an array of shape {target.shape}")
    if target.read_only:
        raise ArgumentError("out is read-only: pass a writable array")
    host = target.host
    if host is None and may_overlap_itself(1, target.shape, target.strides):
        raise ArgumentError("out overlaps itself, as a broadcast does: pass a plain array")
    announce_writes([target])
    if host is None:
        _assign(target, source, wait)
    elif host.flags.c_contiguous and host.dtype == source.dtype.dtype and _is_contiguous(source):
        _move(source, source.address, as_bytes(host), to_device=False, wait=wait, owner=out)
    else:
        host[...] = _checked(_download(source, source.dtype), target.dtype)


def zero(device: Device, value: Any) -> None:
    """Fill a contiguous array on the device with zeros."""
    if type(value) is Lent and not value.stream and device._dispatcher.is_undisturbed():
        # The general path would add half to the host's time for an op.
        return device._backend.zero(value.address, value.nbytes, value.stream)
    array = describe_array("array", value)
    assert array is not None
    low, high = array.byte_range
    if high:
        work = functools.partial(device._backend.zero, low, high - low)
        device._dispatcher.submit(work, None, *dependencies([(array, True)]))


def _own(buffer: Buffer) -> ArrayArgument:
    array = describe_array("buffer", buffer, "this Buffer")
    assert array is not None
    return array


def _data(device: Device, data: Any, dtype: Any = None) -> Data:
    # A graph would not repeat torch's negation, so there such a tensor is left to be refused.
    if _torch.is_tensor(data) and data.is_neg() and not device._dispatcher.is_capturing():
        data = data.resolve_neg()
    array = None if isinstance(data, np.ndarray) else describe_array("data", data, "the data")
    if array is None or array.host is not None:
        return host_data(data if array is None else array.host, dtype)
    return array if array.device else np.empty(array.shape, dtype or array.dtype.dtype)


def _is_contiguous(array: ArrayArgument) -> bool:
    return array.spec.layout == "contiguous"


def _assign(target: ArrayArgument, source: Data, wait: bool) -> None:
    device = target.device
    if device is None or 0 in target.shape:
        return
    if isinstance(source, ArrayArgument):
        if source.device is device and source.dtype is target.dtype:
            overlaps = ranges_overlap(target.byte_range, source.byte_range)
            _copy_on_device(device, target, _gathered(source) if overlaps else source)
            return
        source = _download(source, source.dtype)
    data = as_bytes(_checked(source, target.dtype))
    if _is_contiguous(target):
        _move(target, target.address, data, to_device=True, wait=wait)
    else:
        staged = _own(device.alloc_empty(target.shape, target.dtype))
        _move(staged, staged.address, data, to_device=True, wait=wait)
        _copy_on_device(device, target, staged)


def _gathered(array: ArrayArgument) -> ArrayArgument:
    assert array.device is not None
    result = _own(array.device.alloc_empty(array.shape, array.dtype))
    _copy_on_device(array.device, result, array)
    return result


def _copy_on_device(device: Device, target: ArrayArgument, source: ArrayArgument) -> None:
    def copy(stream: int) -> None:
        low, high = source.byte_range
        device._backend.copy(target.address, source.address, high - low, stream)

    plain = _is_contiguous(target) and _is_contiguous(source)
    work = copy if plain else strided_copy(device, target, source)
    accesses, foreign = dependencies([(target, True), (source, False)])
    code = [] if plain else [Foreign(work, None)]
    device._dispatcher.submit(work, None, accesses, foreign + code)


def _download(array: ArrayArgument, dtype: ScalarType) -> NDArray[Any]:
    assert array.device is not None
    array.device._dispatcher.refuse_in_capture("read a device array")
    low, high = array.byte_range
    if not _is_contiguous(array) and high - low > _SMALL_SPAN:
        return _download(_gathered(array), dtype)
    span = np.empty((high - low) // array.dtype.itemsize, array.dtype.dtype)
    _move(array, low, as_bytes(span), to_device=False, wait=True)
    if _is_contiguous(array):
        return convert_checked(span.reshape(array.shape), dtype)
    strides = [stride * span.itemsize for stride in array.strides]
    view = np.ndarray(array.shape, span.dtype, span, array.address - low, strides)
    return convert_checked(view, dtype)


def _move(
    array: ArrayArgument,
    address: int,
    data: Bytes,
    *,
    to_device: bool,
    wait: bool,
    owner: Any = None,
) -> None:
    """Copy between the host's bytes, which may be `owner`'s, and those of a device array."""
    if array.device is None or not data.nbytes:
        return
    dispatcher, backend = array.device._dispatcher, array.device._backend
    accesses, foreign = dependencies([(array, to_device)])
    captured = backend.is_capturing(dispatcher.choose(None, foreign))
    wait = (wait and not captured) or not backend.is_pinned(data)
    if wait and captured:
        raise ArgumentError(
            "a graph can copy only from and to pinned memory, contiguous and of the Buffer's "
            "dtype: use device.alloc_pinned"
        )
    if not wait:
        foreign.append(Foreign(owner, None, data, not to_device))
    elif any(access.memory.lent_aside for access in accesses):
        dispatcher.synchronize()  # the borrower's stream may be gone, so it can't be named
    copy = backend.write if to_device else backend.read
    dispatcher.submit(lambda stream: copy(address, data, stream, wait), None, accesses, foreign)


def _checked(data: NDArray[Any], dtype: ScalarType) -> NDArray[Any]:
    """Convert for a copy that named no dtype, where floats for integers are likely a mistake."""
    given = element_type(data, "the data")
    if given.is_float and not dtype.is_float and data.size:
        raise ArgumentError(f"can't copy {given} into an array of {dtype}: convert it first")
    return convert_checked(data, dtype)
