"""The part of XLA's foreign function interface that kaio uses, after jaxlib's c_api.h."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

#: The oldest version that XLA accepts. This file uses nothing newer.
VERSION = 0, 1
METADATA_EXTENSION = 1
UNKNOWN_ERROR = 2

Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
# XLA's API functions return quickly, so they are called without releasing the GIL.
_ApiFunction = ctypes.PYFUNCTYPE(c_void_p, c_void_p)


def _struct(name: str, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": [*fields.items()]})


def _extensible(name: str, **fields: Any) -> Any:
    return _struct(name, struct_size=c_size_t, extension=c_void_p, **fields)


Version = _extensible("Version", major=c_int, minor=c_int)
Metadata = _struct("Metadata", struct_size=c_size_t, version=Version, traits=ctypes.c_uint32)
Extension = _struct(
    "Extension", struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(Metadata)
)
Buffer = _extensible("Buffer", dtype=c_int, data=c_void_p)
Buffers = _extensible("Buffers", size=c_int64, types=c_void_p, items=POINTER(POINTER(Buffer)))
Scalar = _struct("Scalar", dtype=c_int, value=POINTER(c_int64))
Attributes = _extensible(
    "Attributes", size=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(Scalar))
)
Api = _extensible(
    "Api",
    version=Version,
    internal=c_void_p,
    create_error=_ApiFunction,
    before_stream=c_void_p * 3,
    get_stream=_ApiFunction,
    before_ordinal=c_void_p * 12,
    get_ordinal=_ApiFunction,
)
CallFrame = _extensible(
    "CallFrame",
    api=POINTER(Api),
    context=c_void_p,
    stage=c_int,
    arguments=Buffers,
    results=Buffers,
    attributes=Attributes,
)
_Error = _extensible("Error", message=c_char_p, code=c_int)
_Stream = _extensible("Stream", context=c_void_p, value=c_void_p)
_Ordinal = _extensible("Ordinal", context=c_void_p, value=c_int32)


def addresses(buffers: Any) -> list[int]:
    return [each[0].data or 0 for each in buffers.items[: buffers.size]]


def create_error(frame: Any, message: str) -> int:
    text = message.encode(errors="replace")
    error = _Error(ctypes.sizeof(_Error), None, text, UNKNOWN_ERROR)
    return int(frame.api[0].create_error(ctypes.addressof(error)))


def gpu_and_stream(frame: Any) -> tuple[int, int]:
    api, context = frame.api[0], frame.context
    ordinal = _Ordinal(ctypes.sizeof(_Ordinal), None, context)
    stream = _Stream(ctypes.sizeof(_Stream), None, context)
    if api.get_ordinal(ctypes.addressof(ordinal)) or api.get_stream(ctypes.addressof(stream)):
        raise RuntimeError("XLA did not say which GPU and stream the call is for")
    return ordinal.value, stream.value or 0
