"""Lends a Buffer's memory to other libraries."""

import sys
import traceback
from typing import TYPE_CHECKING, Any

from kaio._types._layout import Shape
from kaio.runtime._arrays import _dlpack
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM
from kaio.runtime._queue._dispatch import Tracked

if TYPE_CHECKING:
    from kaio.runtime._arrays._buffer import Buffer

_NO_ORDERING = -1


def dlpack_device(buffer: "Buffer") -> tuple[int, int]:
    ordinal = buffer.device._backend.ordinal
    return (_dlpack.CPU, 0) if ordinal is None else (_dlpack.CUDA, ordinal)


def dlpack(
    buffer: "Buffer",
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    device, dtype = dlpack_device(buffer), buffer._spec.dtype
    wanted = device if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if wanted != device:
        if wanted != (_dlpack.CPU, 0) or copy is False:
            raise BufferError(f"{buffer!r} can't be lent to the DLPack device {wanted}")
        host = buffer.to_host()
        strides = tuple(stride // host.itemsize for stride in host.strides)
        return _dlpack.lend(
            host, wanted, dtype, (host.ctypes.data, host.shape, strides), max_version
        )
    if device[0] == _dlpack.CPU and stream not in (None, _NO_ORDERING):
        raise BufferError(f"{buffer!r} is in the host's memory, which takes no stream")
    if copy:
        buffer = buffer.copy()
    # torch asks from Python, or is given a capsule that was asked for with no arguments.
    strides = _strides(buffer, for_torch=max_version is None or _asker() == "torch")
    memory = _lend(buffer, DEFAULT_STREAM if stream in (None, LEGACY_STREAM) else stream)
    layout = _address(buffer), buffer._shape, strides
    return _dlpack.lend(memory, device, dtype, layout, max_version)


def cuda_array_interface(buffer: "Buffer") -> dict[str, Any]:
    backend = buffer.device._backend
    if backend.ordinal is None:
        raise AttributeError("a Buffer of the simulator is on no GPU: use DLPack or .to_host()")
    dtype = buffer.dtype
    strides = tuple(stride * dtype.itemsize for stride in _strides(buffer, for_torch=True))
    buffer._lease.pledged = _lend(buffer, DEFAULT_STREAM)
    # Borrowers make the host wait for a stream that is named, which would end a capture.
    is_ready = buffer.device._dispatcher.foreign_capture() or backend.is_done(DEFAULT_STREAM)
    return {
        "version": 3,
        "shape": buffer._shape,
        # The protocol has no name for the types of ml_dtypes, so they go as plain bytes.
        "typestr": dtype.str if dtype.isbuiltin == 1 else f"<V{dtype.itemsize}",
        "data": (_address(buffer), False),
        "strides": None if buffer._contiguous else strides,
        "stream": None if is_ready else LEGACY_STREAM,
    }


def _asker() -> str:
    """Return the package whose code called kaio."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    return next((package for package in packages if package != "kaio"), "")


def _strides(buffer: "Buffer", for_torch: bool) -> Shape:
    """Return the strides to lend. On a negative one, torch ends the process with no exception."""
    pairs = zip(buffer._shape, buffer._strides, strict=True)
    strides = tuple(step if size > 1 and buffer.size else abs(step) for size, step in pairs)
    if for_torch and "torch" in sys.modules and min(strides, default=0) < 0:
        raise BufferError(
            f"{buffer!r} is reversed, which torch can't take: lend its .copy(), or lend the "
            "forward view and reverse it there"
        )
    return strides


def _lend(buffer: "Buffer", stream: Any) -> Tracked:
    """Order the buffer's pending work before a stream of the borrower's."""
    access, dispatcher = buffer._access(writes=True), buffer.device._dispatcher
    if stream != _NO_ORDERING:
        dispatcher.submit(lambda _: None, int(stream), [access])
    access.memory.lent = True
    access.memory.exported = dispatcher.backend.ordinal is not None
    access.memory.lent_aside |= stream != DEFAULT_STREAM and not dispatcher.backend.synchronous
    return access.memory


def _address(buffer: "Buffer") -> int:
    low, high = buffer._range
    return buffer.device._backend.expose(low, high - low) + buffer._address - low if high else 0
