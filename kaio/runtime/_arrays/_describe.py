"""One description for every kind of array that a launch accepts."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError, KaioError
from kaio._types._dtypes import ScalarType
from kaio._types._layout import Shape, byte_range, classify, contiguous_strides, ranges_overlap
from kaio._types._signature import ArraySpec
from kaio.runtime._arrays import _dlpack
from kaio.runtime._arrays._buffer import Buffer
from kaio.runtime._arrays._lent import Lent
from kaio.runtime._backends import _host
from kaio.runtime._backends._backend import DEFAULT_STREAM, LEGACY_STREAM
from kaio.runtime._device import Device
from kaio.runtime._queue import _cupy, _torch
from kaio.runtime._queue._dispatch import Access, Foreign

#: Their arrays are immutable, which the capsules that they give can't say.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")


class ArrayArgument:
    """An array as the kernel will see it.

    A host array starts out described as its contiguous copy, at address 0. Staging moves it.
    """

    read_only = False
    #: What must be kept until the device is done with it, for a library with no known stream.
    keep: object = None

    def __init__(
        self,
        path: str,
        value: Any,
        dtype: ScalarType,
        shape: Shape,
        strides: Shape,
        address: int = 0,
        device: Device | None = None,
    ) -> None:
        self.path = path
        self.value = value
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.address = address
        #: None for a host array, and for an empty one that does not say.
        self.device = device
        #: A host array's memory.
        self.host: NDArray[Any] | None = None
        #: What the address is relative to. Arrays in different regions can't overlap.
        self.region: object = None
        #: The current stream of the library that owns it, if that is not kaio.
        self.stream: int | None = None

    @classmethod
    def on_host(cls, path: str, value: Any, array: NDArray[Any]) -> "ArrayArgument":
        dtype = _host.element_type(array, f"argument {path!r}")
        argument = cls(path, value, dtype, array.shape, contiguous_strides(array.shape))
        argument.host, argument.read_only = array, not array.flags.writeable
        return argument

    @property
    def spec(self) -> ArraySpec:
        return classify(self.dtype, self.address, self.shape, self.strides)

    @property
    def byte_range(self) -> tuple[int, int]:
        return byte_range(self.dtype.itemsize, self.address, self.shape, self.strides)

    def overlaps(self, other: "ArrayArgument") -> bool:
        return self.region is other.region and ranges_overlap(self.byte_range, other.byte_range)

    def refuse_writing(self) -> ArgumentError:
        copy = "such as its .copy()" if isinstance(self.value, np.ndarray) else "such as a Buffer"
        return ArgumentError(
            f"argument {self.path!r} is read-only, but the kernel writes to it: "
            f"pass a writable array, {copy}"
        )


class Restrided:
    """Another view of a device array whose library kaio can't ask for one."""

    def __init__(self, array: Any, shape: Shape, strides: Shape, offset: int) -> None:
        self.array, self.shape, self.strides, self.offset = array, shape, strides, offset


def dependencies(
    arrays: Iterable[tuple[ArrayArgument, bool]],
) -> tuple[list[Access], list[Foreign]]:
    """Sort device arrays, each with whether it is written, into kaio's own and the others."""
    accesses, foreign = [], []
    for array, writes in arrays:
        if isinstance(array.value, Buffer):
            accesses.append(array.value._access(writes))
        elif isinstance(array.value, Lent):
            foreign.append(Foreign(array.value.lender, array.stream, None, writes))
        elif array.stream is not None:
            foreign.append(Foreign(array.value, array.stream, array.keep, writes))
    return accesses, foreign


def announce_writes(arrays: Iterable[ArrayArgument]) -> None:
    """Raise the version of each tensor among these, unless one of them must not be written."""
    tensors = [array for array in arrays if _torch.is_tensor(array.value)]
    for array in tensors:
        _torch.refuse_followed([array.value], f"argument {array.path!r}")
    if tensors:
        _torch.raise_versions([array.value for array in tensors])


def describe_array(path: str, value: Any, what: str = "") -> ArrayArgument | None:
    """Describe an array, which errors call `what`. Return None if the value is not one."""
    what = what or f"argument {path!r}"
    if isinstance(value, Buffer):
        value._lease.check(what)
        layout = value._spec.dtype, value._shape, value._strides, value._address
        return ArrayArgument(path, value, *layout, value._device)
    if isinstance(value, Restrided):
        array: ArrayArgument | None = describe_array(path, value.array, what)
        assert array is not None
        array.value, array.shape, array.strides = value, value.shape, value.strides
        array.address += value.offset * array.dtype.itemsize
        return array
    if isinstance(value, Lent):
        layout = value.spec.dtype, value.shape, value.layout.strides, value.address
        array = ArrayArgument(path, value, *layout, value.device)
        array.stream, array.read_only = value.stream, value.layout.read_only
        return array
    if isinstance(value, np.ndarray):
        return ArrayArgument.on_host(path, value, _host.plain_array(value, what))
    if _torch.is_tensor(value):
        if not value.is_cuda:
            return ArrayArgument.on_host(path, value, _torch.host_view(value, what))
        array = _describe_tensor(path, value, what)
    elif _cupy.is_array(value):
        array = _describe_cupy(path, value, what)
    elif _offers(value, "__dlpack__") or _offers(value, "__cuda_array_interface__"):
        array = _describe_by_protocol(path, value, what)
    else:
        return None
    if array.address % array.dtype.itemsize:
        raise ArgumentError(f"{what} is not aligned to its {array.dtype} elements: pass a copy")
    return array


def _offers(value: Any, name: str) -> bool:
    """Whether it has an attribute, found without running any of its code."""
    if isinstance(value, type):
        return False
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def _describe_tensor(path: str, tensor: Any, what: str) -> ArrayArgument:
    dtype, address = _torch.element_type(tensor, what), _torch.address(tensor, what)
    ordinal = tensor.get_device()
    shape = tuple(tensor.shape)
    argument = ArrayArgument(path, tensor, dtype, shape, tensor.stride(), address, Device(ordinal))
    argument.stream = _torch.stream_reader()(ordinal)
    return argument


def _describe_cupy(path: str, array: Any, what: str) -> ArrayArgument:
    dtype, ordinal = _device_element_type(array.dtype, what), array.data.device_id
    strides = _in_elements(array.shape, array.strides, dtype, what)
    device = Device(ordinal)
    argument = ArrayArgument(path, array, dtype, array.shape, strides, array.data.ptr, device)
    argument.stream = _cupy.stream_reader()(ordinal).ptr
    return argument


def _describe_by_protocol(path: str, value: Any, what: str) -> ArrayArgument:
    try:
        if _offers(value, "__dlpack__"):
            return _describe_dlpack(path, value, what)
        return _describe_interface(path, value, what)
    except KaioError:
        raise
    except Exception as error:  # the library's own, of any class
        raise ArgumentError(
            f"{what} is a {type_name(value)} whose memory can't be had "
            f"({type(error).__name__}: {error}): pass a kaio.Buffer or a NumPy array"
        ) from error


def _describe_dlpack(path: str, value: Any, what: str) -> ArrayArgument:
    kind, ordinal = map(int, value.__dlpack_device__())
    if kind not in (_dlpack.CPU, _dlpack.CUDA_HOST, _dlpack.CUDA, _dlpack.CUDA_MANAGED):
        raise ArgumentError(f"{what} is neither on the host nor on a CUDA GPU: move it first")
    on_host = kind in (_dlpack.CPU, _dlpack.CUDA_HOST)
    lent = _dlpack.borrow(value, what, None if on_host else LEGACY_STREAM)
    _, dtype, address, shape, strides, read_only = lent
    read_only |= type(value).__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES
    if on_host:
        bits = _dlpack.bits_at(lent, dtype.itemsize, address, shape, strides, read_only)
        return ArrayArgument.on_host(path, value, bits.view(dtype.dtype))
    argument = ArrayArgument(path, value, dtype, shape, strides, address, Device(ordinal))
    argument.read_only, argument.keep, argument.stream = read_only, lent, DEFAULT_STREAM
    if not read_only and _offers(value, "__cuda_array_interface__"):
        # DLPack can't make the library's later work wait, but this may name its stream.
        interface = getattr(value, "__cuda_array_interface__", {})
        argument.stream = interface.get("stream") or DEFAULT_STREAM
    return argument


def _describe_interface(path: str, value: Any, what: str) -> ArrayArgument:
    from kaio.runtime._backends._cuda._context import find_pointer

    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ArgumentError(f"{what} has a mask, which would be lost: pass its values alone")
    dtype = _device_element_type(np.dtype(interface["typestr"]), what)
    shape = tuple(map(operator.index, interface["shape"]))
    strides = _in_elements(shape, interface.get("strides"), dtype, what)
    pointer, read_only = interface["data"]
    argument = ArrayArgument(path, value, dtype, shape, strides)
    argument.read_only = bool(read_only)
    if 0 not in shape:
        argument.address = int(pointer or 0)
        if (ordinal := find_pointer(argument.address)) is None:
            raise ArgumentError(f"{what} points to {argument.address:#x}, which is on no GPU")
        argument.device, argument.keep = Device(ordinal), value
        argument.stream = int(interface.get("stream") or DEFAULT_STREAM)
    return argument


def _device_element_type(dtype: np.dtype[Any], what: str) -> ScalarType:
    if not dtype.isnative:
        raise ArgumentError(f"{what} is byte-swapped, and a GPU can't read it: convert it first")
    return _host.native_element_type(dtype, what)


def _in_elements(shape: Shape, byte_strides: Any, dtype: ScalarType, what: str) -> Shape:
    if byte_strides is None:
        return contiguous_strides(shape)
    pairs = list(zip(shape, map(operator.index, byte_strides), strict=True))
    if any(stride % dtype.itemsize and size > 1 for size, stride in pairs):
        raise ArgumentError(f"{what} has strides that split its {dtype} elements: pass a copy")
    return tuple(stride // dtype.itemsize for _, stride in pairs)


def type_name(value: object) -> str:
    kind = type(value)
    package = f"{kind.__module__}".partition(".")[0]  # torch.compile needs the formatting
    return kind.__name__ if package in ("builtins", "__main__") else f"{package}.{kind.__name__}"
