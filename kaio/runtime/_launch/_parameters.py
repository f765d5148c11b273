"""Packs an argument into a parameter of foreign code: a kernel that kaio did not trace."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from kaio import ir
from kaio._errors import ArgumentError, type_name
from kaio._types._dtypes import f16, f32, f64
from kaio._types._signature import field_path
from kaio._types._structs import field_names
from kaio.runtime._arrays._adapters import describe_array
from kaio.runtime._arrays._descriptor import ArrayDescriptor
from kaio.runtime._launch import _scalars
from kaio.runtime._launch._arguments import check_depth

FLOATS = {ir.Type.f16: f16, ir.Type.f32: f32, ir.Type.f64: f64}

_POINTER_BYTES = 8
_CTYPES = (ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._SimpleCData)
_SAY_THE_TYPE = "say which type is meant, as in np.int32(...) or np.float32(...)"


class Packed(NamedTuple):
    """A parameter's bytes, and the arrays whose addresses go at offsets in them."""

    data: bytes
    pointers: tuple[tuple[int, ArrayDescriptor], ...] = ()
    alignment: int = 1

    def resolved(self) -> bytes:
        data = bytearray(self.data)
        for offset, array in self.pointers:
            data[offset : offset + _POINTER_BYTES] = array.address.to_bytes(8, "little")
        return bytes(data)


def pack_parameter(name: str, param: ir.Param, value: Any) -> Packed:
    declared = f"declared .{param.type}" if param.count is None else f"{param.nbytes} bytes long"

    def refuse(problem: str) -> ArgumentError:
        return ArgumentError(f"argument {name!r} is {declared}, but {problem}")

    is_integer = param.count is None and param.type.is_integer
    if (pointer := _pointer(name, value)) is not None:
        if param.nbytes != _POINTER_BYTES or not (is_integer or param.count):
            hint = "one element is a struct" if _has_fields(value) else "check the arguments' order"
            kind = "None" if value is None else "an array"
            raise refuse(f"is {kind}, which needs a 64-bit pointer: {hint}")
        return pointer
    if isinstance(value, np.generic) and _scalars.is_number(value):
        if param.count is None and param.type in FLOATS and isinstance(value, float):
            return Packed(_scalars.encode(name, FLOATS[param.type], value))
        dtype = _scalars.own_type(value) or f64
        if dtype.itemsize != param.nbytes:
            raise refuse(f"is {dtype}, which has {dtype.itemsize} bytes and not {param.nbytes}")
        # Compilers declare half-precision and 8-bit float parameters as integers, so accept any
        # type of the right size for those.
        untyped = param.type.kind == "bits" or (is_integer and param.nbytes <= 2)
        if not untyped and FLOATS.get(param.type) is not (dtype if dtype.is_float else None):
            raise refuse(f"is {dtype}: convert it first")
        return Packed(value.tobytes())
    if isinstance(value, int | float):
        if param.count is None and param.type in FLOATS:
            return Packed(_scalars.encode(name, FLOATS[param.type], value))
        if is_integer and isinstance(value, int):
            if not -(1 << param.type.bits - 1) <= value < 1 << param.type.bits:
                raise refuse(f"{_scalars.show(value)} is out of its range")
            return Packed((value % (1 << param.type.bits)).to_bytes(param.nbytes, "little"))
        if param.count or param.type.kind == "bits":
            raise refuse(f"is a Python {type(value).__name__}: {_SAY_THE_TYPE}")
    elif param.count or isinstance(value, ctypes._SimpleCData):
        packed = _aggregate(name, value, 0)
        if len(packed.data) != param.nbytes:
            hint = ": a NumPy dtype is padded like C's with align=True" * _has_fields(value)
            raise refuse(f"this {type_name(value)} has {len(packed.data)} bytes{hint}")
        return packed
    raise refuse(f"is of type {type_name(value)}")


def _has_fields(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.void) and value.dtype.names is not None


def _pointer(path: str, value: Any) -> Packed | None:
    if value is None:
        return Packed(bytes(_POINTER_BYTES), (), _POINTER_BYTES)
    if isinstance(value, np.ndarray) and (value.dtype.kind == "c" or _has_fields(value)):
        if value.ndim == 0 and _has_fields(value):
            return None
        value = _as_bytes(path, value)
    if (array := describe_array(path, value)) is None:
        return None
    host = array.host
    if array.spec.layout != "contiguous" or not (host is None or host.flags.c_contiguous):
        raise _not_contiguous(path)
    return Packed(bytes(_POINTER_BYTES), ((0, array),), _POINTER_BYTES)


def _not_contiguous(path: str) -> ArgumentError:
    return ArgumentError(
        f"argument {path!r} is not contiguous, and only its pointer is passed: pass a copy"
    )


def _as_bytes(path: str, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """View an array of structs or complex numbers as bytes. Only its pointer is passed."""
    _check_plain_data(path, array.dtype)
    if not array.flags.c_contiguous:
        raise _not_contiguous(path)
    return array.reshape(-1).view(np.uint8)


def _check_plain_data(path: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or not dtype.isnative:
        raise ArgumentError(f"argument {path!r} holds objects or byte-swapped numbers: convert it")


def _aggregate(path: str, value: Any, depth: int) -> Packed:
    """Lay a value out as a C compiler would."""
    if isinstance(value, bytes | bytearray) and not isinstance(value, np.generic):
        return Packed(bytes(value))
    if isinstance(value, _CTYPES):
        return Packed(bytes(value), (), ctypes.alignment(value))
    if (pointer := _pointer(path, value)) is not None:
        return pointer
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind not in "US":
        _check_plain_data(path, value.dtype)
        # CUDA aligns a complex number to its whole size, like float2.
        alignment = value.dtype.alignment if _has_fields(value) else value.dtype.itemsize
        return Packed(value.tobytes(), (), alignment)
    if isinstance(value, bool):
        return Packed(bytes([value]))
    names = field_names(type(value))
    if names is None and not isinstance(value, tuple):
        hint = (
            _SAY_THE_TYPE
            if isinstance(value, int | float)
            else "a struct is a tuple or a dataclass"
        )
        raise ArgumentError(f"argument {path!r} is of type {type_name(value)}: {hint}")
    check_depth(path, depth)
    items = enumerate(value) if names is None else ((n, getattr(value, n)) for n in names)
    data, pointers, alignment = b"", [], 1
    for name, item in items:
        field = _aggregate(field_path(path, str(name)), item, depth + 1)
        data += bytes(-len(data) % field.alignment)
        pointers += [(len(data) + offset, array) for offset, array in field.pointers]
        data, alignment = data + field.data, max(alignment, field.alignment)
    return Packed(data + bytes(-len(data) % alignment), tuple(pointers), alignment)
