"""DLPack's capsules: reading those of other libraries, and making kaio's."""

import ctypes
from typing import Any

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import SCALAR_TYPES
from kaio._types._layout import Layout, layout_of
from kaio.runtime._arrays._descriptor import ArrayDescriptor

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_VERSION = (1, 1)
_READ_ONLY, _COPIED = 1, 2
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_NAME_CODES = {"bf16": 4, "f8e4m3": 10, "f8e5m2": 12}
_CODES = {dtype: _NAME_CODES.get(dtype.name, _KIND_CODES[dtype.kind]) for dtype in SCALAR_TYPES}
_TYPES = {(code, dtype.bits, 1): dtype for dtype, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Return a capsule's tensor and flags. A producer may give either kind, so go by its name."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_contents(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError("it gave no unused DLPack capsule")
    managed = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it gave DLPack {managed.major}.{managed.minor}, and kaio reads 1.x")
    return managed.tensor, managed.flags


def _ask(array: Any, max_version: tuple[int, int] | None, **options: Any) -> Any:
    if max_version is not None:
        try:
            return array.__dlpack__(max_version=max_version, **options)
        except TypeError:  # a producer older than DLPack 1.0
            pass
    return array.__dlpack__(**options)


def borrow(array: Any, what: str, stream: int | None) -> ArrayDescriptor:
    """Import an array through DLPack, with its pending work ordered before `stream`.

    The descriptor keeps the capsule. The capsule is never marked as consumed, so its own destructor
    releases the memory.
    """
    capsule = _ask(array, _VERSION, **({} if stream is None else {"stream": stream}))
    tensor, flags = _open(capsule)
    dtype = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        kind = "complex" if tensor.code == 5 else f"of the DLPack type {tensor.code}"
        raise ArgumentError(
            f"{what} is {kind}, with {tensor.bits * tensor.lanes} bits, which kaio does not "
            "support: convert it to a boolean, integer or real floating-point type"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    found = ArrayDescriptor(layout_of(dtype, shape, strides), tensor.data + tensor.byte_offset)
    # A copy counts as read-only, since writes to it would be lost.
    found.keep, found.read_only = capsule, bool(flags & (_READ_ONLY | _COPIED))
    return found


class _Carrier:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self._owner = owner
        self.__array_interface__ = interface


def bits_at(owner: object, layout: Layout, address: int, read_only: bool) -> np.ndarray[Any, Any]:
    """Return a NumPy array of unsigned integers at an address. It keeps `owner` alive."""
    itemsize = layout.dtype.itemsize
    interface = {
        "version": 3,
        "typestr": f"<u{itemsize}",
        "data": (address or itemsize, read_only),  # NumPy refuses a null pointer, even if empty
        "shape": layout.shape,
        "strides": tuple(stride * itemsize for stride in layout.strides),
    }
    return np.asarray(_Carrier(owner, interface))


def lend(
    owner: object,
    device: tuple[int, int],
    layout: Layout,
    address: int,
    max_version: tuple[int, int] | None,
) -> object:
    """Export memory as a DLPack capsule that keeps `owner` alive.

    NumPy makes the capsule without reading the memory, and the device, dtype and address are then
    patched. This reuses NumPy's C deleter: one written in Python would be unsafe on another
    library's thread, during an exception or at exit.
    """
    capsule = _ask(bits_at(owner, layout, address, read_only=False), max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _CODES[layout.dtype]
    tensor.data, tensor.byte_offset = address, 0
    return capsule
