"""Any other array that offers DLPack or `__cuda_array_interface__`, such as JAX's or numba's."""

import operator
from typing import Any

import numpy as np

from kaio._errors import ArgumentError, KaioError, type_name
from kaio.runtime._arrays._adapters._base import Adapter, aligned, device_layout
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM
from kaio.runtime._queue._device_state import DeviceState

#: Libraries whose arrays are immutable, though their DLPack capsules don't say so.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")


class ProtocolAdapter(Adapter):
    def accepts(self, value: object) -> bool:
        return _offers(value, "__dlpack__") or _offers(value, "__cuda_array_interface__")

    def describe(self, value: Any, what: str) -> ArrayDescriptor:
        read = _by_dlpack if _offers(value, "__dlpack__") else _by_interface
        try:
            return aligned(read(value, what), what)
        except KaioError:
            raise
        except Exception as error:  # each library raises its own classes of error
            raise ArgumentError(
                f"{what} is a {type_name(value)} whose memory can't be had "
                f"({type(error).__name__}: {error}): pass a kaio.Buffer or a NumPy array"
            ) from error

    def precedence(self, value: Any) -> int:
        return 1 if _is_committed(value) else 2

    def convert(self, buffer: Any, model: ArrayDescriptor) -> Any:
        if not hasattr(model.value, "__array_namespace__"):
            return buffer if model.device else buffer.to_host()
        library = model.value.__array_namespace__()
        if model.device:
            return library.from_dlpack(buffer)
        place = model.value.device if _is_committed(model.value) else None
        return library.asarray(buffer.to_host(), device=place)


def _is_committed(value: Any) -> bool:
    """Whether an array is fixed to its device. JAX may move one that was never placed on any."""
    return bool(getattr(value, "committed", True))


def _offers(value: Any, name: str) -> bool:
    """Whether the value has an attribute, found without running any of its code."""
    if isinstance(value, type):
        return False
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def _by_dlpack(value: Any, what: str) -> ArrayDescriptor:
    from kaio.runtime._arrays import _dlpack

    kind, ordinal = map(int, value.__dlpack_device__())
    if kind not in (_dlpack.CPU, _dlpack.CUDA_HOST, _dlpack.CUDA, _dlpack.CUDA_MANAGED):
        raise ArgumentError(f"{what} is neither on the host nor on a CUDA GPU: move it first")
    on_host = kind in (_dlpack.CPU, _dlpack.CUDA_HOST)
    array = _dlpack.borrow(value, what, None if on_host else LEGACY_STREAM)
    array.read_only |= type(value).__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES
    if on_host:
        bits = _dlpack.bits_at(array.keep, array.layout, array.address, array.read_only)
        return ArrayDescriptor.on_host(bits.view(array.dtype.dtype), what)
    array.device, array.stream, array.owner = DeviceState(ordinal), DEFAULT_STREAM, value
    if not array.read_only and _offers(value, "__cuda_array_interface__"):
        # DLPack gives no way to make the library's later work wait for this write. The CUDA array
        # interface may name the library's stream, which can then be made to wait.
        interface = getattr(value, "__cuda_array_interface__", {})
        array.stream = interface.get("stream") or DEFAULT_STREAM
    return array


def _by_interface(value: Any, what: str) -> ArrayDescriptor:
    from kaio.runtime._backends._cuda._context import find_pointer

    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError(f"{what} has a mask, which would be lost: pass its values alone")
    shape = tuple(map(operator.index, interface["shape"]))
    layout = device_layout(np.dtype(interface["typestr"]), shape, interface.get("strides"), what)
    pointer, read_only = interface["data"]
    array = ArrayDescriptor(layout, 0 if 0 in shape else int(pointer or 0), owner=value)
    array.read_only, array.keep = bool(read_only), value
    if 0 not in shape:
        if (ordinal := find_pointer(array.address)) is None:
            raise ArgumentError(f"{what} points to {array.address:#x}, which is on no GPU")
        array.device = DeviceState(ordinal)
        array.stream = int(interface.get("stream") or DEFAULT_STREAM)
    return array
