"""Checks and converts host data that is copied to or from a device."""

import ctypes
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaio._errors import ArgumentError
from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, f32, scalar_type
from kaio.runtime._backends._backend import Bytes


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
        array = np.asarray(data)
        is_loose = array.dtype.kind in "fO" and isinstance(data, int | list | tuple)
        if wanted is not None and wanted.is_integer and is_loose:
            # NumPy may have rounded large ints to floats, so whole numbers are read again.
            items = np.array(data, object)
            if all(isinstance(item, numbers.Real) and item % 1 == 0 for item in items.flat):
                array = np.array([*map(int, items.flat)], wanted.dtype).reshape(items.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"the data can't be made into an array: {error}") from None
    own = element_type(array, "the data")
    return convert_checked(array, wanted or own)


def convert_checked(array: NDArray[Any], dtype: ScalarType) -> NDArray[Any]:
    """Convert an array. Raise if a value would change in any way but rounding to a float."""
    given = element_type(array, "the data")
    if given is dtype or not array.size:
        return convert(array, dtype)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            result = convert(array, dtype)
        finite = np.isfinite(result)
        if not finite.all() and (lost := array[_is_lost(array, result) & ~finite]).size:
            raise ArgumentError(f"{lost[0]} doesn't fit in an array of {dtype}: clip it first")
        return result
    if given.is_float:
        array = convert(array, f32) if given.bits < 32 else array
        if (broken := array[~np.isfinite(array) | (np.trunc(array) != array)]).size:
            raise ArgumentError(f"{broken[0]} doesn't fit in an array of {dtype}: round it first")
    least, most = int(array.min()), int(array.max())
    if least < dtype.min or most > dtype.max:
        raise ArgumentError(f"values from {least} to {most} don't fit in an array of {dtype}")
    return convert(array, dtype)


def _is_lost(array: NDArray[Any], result: NDArray[Any]) -> Any:
    """For values that are not finite in `result`: which were finite, or are newly NaN."""
    return np.isfinite(array) | (np.isnan(result) & ~np.isnan(array))


def convert(array: NDArray[Any], dtype: ScalarType) -> NDArray[Any]:
    """Return a contiguous array of that type, which is the same array if it already is one."""
    if array.dtype.kind == "V" and array.dtype != dtype.dtype:
        array = array.astype(np.float32)  # exact; ml_dtypes lacks some casts among its own types
    return np.asarray(array, dtype.dtype, order="C")


def as_bytes(array: NDArray[Any]) -> Bytes:
    """Return the memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def bytes_at(address: int, nbytes: int) -> Bytes:
    """Return a view of host memory that something else owns."""
    return np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(address)), np.uint8)
