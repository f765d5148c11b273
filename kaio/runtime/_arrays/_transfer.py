"""Copies between Buffers, the host and other libraries' device arrays, on the current stream."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError, type_name
from kaio._types._dtypes import ScalarType, scalar_type
from kaio._types._layout import may_overlap_itself
from kaio.runtime._arrays._adapters import describe_array, report_writes
from kaio.runtime._arrays._descriptor import ArrayDescriptor, dependencies
from kaio.runtime._arrays._strided_copy import strided_copy
from kaio.runtime._backends._backend import DEFAULT_STREAM, Bytes
from kaio.runtime._backends._host import as_bytes, convert_checked, element_type, host_data
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._dispatch import Foreign
from kaio.runtime._queue._libraries import is_tensor

#: A strided view that spans at most this many bytes is downloaded with its gaps. That is faster
#: than gathering its elements on the device first.
_SMALL_SPAN = 1 << 22

#: Data on a device, or on the host.
Data = ArrayDescriptor | NDArray[Any]


def alloc_from(device: DeviceState, data: Any, dtype: Any) -> ArrayDescriptor:
    source = _data(device, data, dtype)
    if isinstance(source, ArrayDescriptor) and dtype is not None:
        wanted = scalar_type(dtype)
        source = source if wanted is source.dtype else download(source, wanted)
    target = ArrayDescriptor.allocate(device, source.shape, scalar_type(source.dtype))
    _assign(target, source, wait=True)
    return target


def copy_from(target: ArrayDescriptor, data: Any, wait: bool) -> None:
    source = _data(target.known_device, data)
    if source.shape != target.shape:
        raise ArgumentError(f"can't copy data of shape {source.shape} into {target.value!r}")
    _assign(target, source, wait)


def copy_to(source: ArrayDescriptor, out: Any, wait: bool) -> None:
    target = describe_array("out", out)
    if target is None:
        raise ArgumentError(f"out must be an array, but is of type {type_name(out)}")
    if target.shape != source.shape:
        raise ArgumentError(f"can't copy {source.value!r} into an array of shape {target.shape}")
    if target.read_only:
        raise ArgumentError("out is read-only: pass a writable array")
    host = target.host
    if host is None and may_overlap_itself(1, target.shape, target.strides):
        raise ArgumentError("out overlaps itself, as a broadcast does: pass a plain array")
    report_writes([target])
    if host is None:
        _assign(target, source, wait)
    elif host.flags.c_contiguous and host.dtype == source.dtype.dtype and source.is_contiguous:
        _move(source, source.address, as_bytes(host), to_device=False, wait=wait, owner=out)
    else:
        host[...] = _checked(download(source, source.dtype), target.dtype)


def zero(array: ArrayDescriptor) -> None:
    """Fill a contiguous array on the device with zeros."""
    device, nbytes = array.known_device, array.layout.high
    backend, dispatcher = device._backend, device._dispatcher
    if not nbytes:
        return
    if array.stream == DEFAULT_STREAM and array.keep is None and dispatcher.all_on_default_stream():
        # Fast path: going through the dispatcher would add half to the host's time for an op.
        backend.zero(array.address, nbytes, DEFAULT_STREAM)
    else:
        work = functools.partial(backend.zero, array.address, nbytes)
        dispatcher.submit(work, None, *dependencies([(array, True)]))


def _data(device: DeviceState, data: Any, dtype: Any = None) -> Data:
    # A graph of kaio's would not replay torch's negation. So in a capture, leave a lazily negated
    # tensor as it is, for `describe_array` to refuse.
    if is_tensor(data) and data.is_neg() and not device._dispatcher.is_capturing():
        data = data.resolve_neg()
    array = None if isinstance(data, np.ndarray) else describe_array("data", data, "the data")
    if array is None or array.host is not None:
        return host_data(data if array is None else array.host, dtype)
    return array if array.device else np.empty(array.shape, dtype or array.dtype.dtype)


def _assign(target: ArrayDescriptor, source: Data, wait: bool) -> None:
    device = target.device
    if device is None or 0 in target.shape:
        return
    if isinstance(source, ArrayDescriptor):
        if source.device is device and source.dtype is target.dtype:
            overlaps = target.overlaps(source)
            _copy_on_device(device, target, gathered(source) if overlaps else source)
            return
        source = download(source, source.dtype)
    data = as_bytes(_checked(source, target.dtype))
    if target.is_contiguous:
        _move(target, target.address, data, to_device=True, wait=wait)
    else:
        staged = ArrayDescriptor.allocate(device, target.shape, target.dtype)
        _move(staged, staged.address, data, to_device=True, wait=wait)
        _copy_on_device(device, target, staged)


def gathered(array: ArrayDescriptor) -> ArrayDescriptor:
    """Return a contiguous copy on the same device."""
    result = ArrayDescriptor.allocate(array.known_device, array.shape, array.dtype)
    _assign(result, array, wait=True)
    return result


def _copy_on_device(device: DeviceState, target: ArrayDescriptor, source: ArrayDescriptor) -> None:
    def copy(stream: int) -> None:
        low, high = source.byte_range
        device._backend.copy(target.address, source.address, high - low, stream)

    plain = target.is_contiguous and source.is_contiguous
    work = copy if plain else strided_copy(device, target, source)
    accesses, foreign = dependencies([(target, True), (source, False)])
    code = [] if plain else [Foreign(work, None)]
    device._dispatcher.submit(work, None, accesses, foreign + code)


def download(array: ArrayDescriptor, dtype: ScalarType) -> NDArray[Any]:
    array.known_device._dispatcher.refuse_in_capture("read a device array")
    low, high = array.byte_range
    if not array.is_contiguous and high - low > _SMALL_SPAN:
        return download(gathered(array), dtype)
    span = np.empty((high - low) // array.dtype.itemsize, array.dtype.dtype)
    _move(array, low, as_bytes(span), to_device=False, wait=True)
    if array.is_contiguous:
        return convert_checked(span.reshape(array.shape), dtype)
    strides = [stride * span.itemsize for stride in array.strides]
    view = np.ndarray(array.shape, span.dtype, span, array.address - low, strides)
    return convert_checked(view, dtype)


def _move(
    array: ArrayDescriptor,
    address: int,
    data: Bytes,
    *,
    to_device: bool,
    wait: bool,
    owner: Any = None,
) -> None:
    """Copy between host bytes and a device array. `owner` is the array that holds the bytes."""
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
    elif any(access.memory.exported_to_other_stream for access in accesses):
        dispatcher.synchronize()  # the other library's stream may be destroyed, so wait for all
    copy = backend.write if to_device else backend.read
    dispatcher.submit(lambda stream: copy(address, data, stream, wait), None, accesses, foreign)


def _checked(data: NDArray[Any], dtype: ScalarType) -> NDArray[Any]:
    """Convert data for a copy. Floats for an integer array are likely a mistake, so refuse them."""
    given = element_type(data, "the data")
    if given.is_float and not dtype.is_float and data.size:
        raise ArgumentError(f"can't copy {given} into an array of {dtype}: convert it first")
    return convert_checked(data, dtype)
