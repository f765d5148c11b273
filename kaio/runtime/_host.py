"""Host data on its way to and from a device."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._dtypes import BY_NUMPY_DTYPE, ScalarType, scalar_type
from kaio._errors import ArgumentError
from kaio.runtime._backend import Bytes


def element_type(array: NDArray[Any], what: str) -> ScalarType:
    """Return the type of an array's elements, whatever their byte order."""
    dtype = array.dtype
    return native_element_type(dtype if dtype.isnative else dtype.newbyteorder(), what)


def native_element_type(dtype: np.dtype[Any], what: str) -> ScalarType:
    if dtype not in BY_NUMPY_DTYPE:
        raise ArgumentError(
            f"{what} has the dtype {dtype}, which kaio does not support: "
            "convert it to a boolean, integer or real floating-point type"
        )
    return BY_NUMPY_DTYPE[dtype]


def plain_array(array: NDArray[Any], what: str) -> NDArray[Any]:
    """Return an array of any subclass as an ndarray over the same memory."""
    if type(array) is np.ndarray:
        return array
    if hasattr(array, "mask"):
        raise ArgumentError(f"{what} is a masked array, whose mask would be lost: use .filled()")
    return np.asarray(array)


def host_data(data: Any, dtype: Any = None) -> NDArray[Any]:
    """Return anything array-like as a contiguous array of a type that kaio supports."""
    wanted = None if dtype is None else scalar_type(dtype)
    if isinstance(data, np.ndarray):
        data = plain_array(data, "the data")
    try:
        if wanted is not None and wanted.is_integer and isinstance(data, int | list | tuple):
            data = np.array(data, wanted.dtype)  # exact, and an error for what does not fit
        array = np.asarray(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"the data can't be made into an array: {error}") from None
    own = element_type(array, "the data")
    return convert(array, wanted or own)


def convert(array: NDArray[Any], dtype: ScalarType) -> NDArray[Any]:
    """Return a contiguous array of that type, which is the same array if it already is one."""
    if array.dtype.kind == "V" and array.dtype != dtype.dtype:
        array = array.astype(np.float32)  # exact; ml_dtypes lacks some casts among its own types
    return np.asarray(array, dtype.dtype, order="C")


def as_bytes(array: NDArray[Any]) -> Bytes:
    """Return the memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def bytes_at(address: int, nbytes: int) -> Bytes:
    """Return host memory that something else owns."""
    return np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(address)), np.uint8)
