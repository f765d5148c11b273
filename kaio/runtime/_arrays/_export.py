"""Exports a Buffer to other libraries, through DLPack and `__cuda_array_interface__`."""

import sys
import traceback
from typing import Any

from kaio._types._layout import Shape, layout_of
from kaio.runtime._arrays import _dlpack, _transfer
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM
from kaio.runtime._queue._device_state import DeviceState
from kaio.runtime._queue._dispatch import Tracked

_NO_ORDERING = -1


def dlpack_device(device: DeviceState) -> tuple[int, int]:
    ordinal = device._backend.ordinal
    return (_dlpack.CPU, 0) if ordinal is None else (_dlpack.CUDA, ordinal)


def dlpack(
    array: ArrayDescriptor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    device, buffer = dlpack_device(array.known_device), array.value
    wanted = device if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if wanted != device:
        if wanted != (_dlpack.CPU, 0) or copy is False:
            raise BufferError(f"{buffer!r} can't be lent to the DLPack device {wanted}")
        host = _transfer.download(array, array.dtype)
        layout = layout_of(array.dtype, array.shape)
        return _dlpack.lend(host, wanted, layout, host.ctypes.data, max_version)
    if device[0] == _dlpack.CPU and stream not in (None, _NO_ORDERING):
        raise BufferError(f"{buffer!r} is in the host's memory, which takes no stream")
    if copy:
        array = _transfer.gathered(array)
    # The consumer may be torch if torch is the caller, or if the capsule was requested with no
    # arguments, since users pass such capsules to torch.
    strides = _strides(array, for_torch=max_version is None or _calling_package() == "torch")
    memory = _lend(array, DEFAULT_STREAM if stream in (None, LEGACY_STREAM) else stream)
    layout = layout_of(array.dtype, array.shape, strides)
    return _dlpack.lend(memory, device, layout, _address(array), max_version)


def cuda_array_interface(array: ArrayDescriptor) -> dict[str, Any]:
    backend = array.known_device._backend
    dtype = array.dtype.dtype
    strides = tuple(stride * dtype.itemsize for stride in _strides(array, for_torch=True))
    assert array.lease is not None
    array.lease.held_for_export = _lend(array, DEFAULT_STREAM)
    # A consumer synchronises with the stream named here, which would break a graph capture.
    is_ready = array.known_device._dispatcher.foreign_capture() or backend.is_done(DEFAULT_STREAM)
    return {
        "version": 3,
        "shape": array.shape,
        # The protocol can't name the types of ml_dtypes, so they are exported as raw bytes.
        "typestr": dtype.str if dtype.isbuiltin == 1 else f"<V{dtype.itemsize}",
        "data": (_address(array), False),
        "strides": None if array.is_contiguous else strides,
        "stream": None if is_ready else LEGACY_STREAM,
    }


def _calling_package() -> str:
    """Return the package whose code called kaio."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    return next((package for package in packages if package != "kaio"), "")


def _strides(array: ArrayDescriptor, for_torch: bool) -> Shape:
    """Return the strides to export. Refuse negative ones for torch, which aborts on them."""
    pairs = zip(array.shape, array.strides, strict=True)
    strides = tuple(
        step if size > 1 and 0 not in array.shape else abs(step) for size, step in pairs
    )
    if for_torch and "torch" in sys.modules and min(strides, default=0) < 0:
        raise BufferError(
            f"{array.value!r} is reversed, which torch can't take: lend its .copy(), or lend the "
            "forward view and reverse it there"
        )
    return strides


def _lend(array: ArrayDescriptor, stream: Any) -> Tracked:
    """Order the Buffer's pending work before the consumer's stream, and mark it as exported."""
    access, dispatcher = array.access(writes=True), array.known_device._dispatcher
    if stream != _NO_ORDERING:
        dispatcher.submit(lambda _: None, int(stream), [access])
    access.memory.used_externally = True
    access.memory.exported = dispatcher.backend.ordinal is not None
    if stream != DEFAULT_STREAM and not dispatcher.backend.synchronous:
        access.memory.exported_to_other_stream = True
    return access.memory


def _address(array: ArrayDescriptor) -> int:
    low, high = array.byte_range
    return array.known_device._backend.expose(low, high - low) + array.address - low if high else 0
