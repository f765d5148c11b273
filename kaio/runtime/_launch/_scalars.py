"""Checks that a number fits a parameter, and gives its bytes."""

import math
from typing import Any

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, boolean, i64


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype in BY_NUMPY_DTYPE
    return isinstance(value, int | float)


def own_type(value: Any) -> ScalarType | None:
    """Return a number's type when nothing else decides. None stands for the default float."""
    if isinstance(value, float):  # np.float64 is a subclass of float, and is meant to match
        return None
    if isinstance(value, np.generic):
        return BY_NUMPY_DTYPE[value.dtype]
    return boolean if isinstance(value, bool) else i64


def encode(path: str, dtype: ScalarType, value: Any) -> bytes:
    """Return a number's bytes as `dtype`, or raise ArgumentError if it does not fit."""
    if isinstance(value, np.generic):
        if value.dtype == dtype.dtype:
            return value.tobytes()
        value = value.item()
    if dtype.is_float:
        rounded = dtype.cast(value)
        if not math.isfinite(rounded) and abs(value) < math.inf:
            raise ArgumentError(f"argument {path!r} is {show(value)}, too large for {dtype}")
        return bytes(dtype.dtype.type(rounded).tobytes())
    if isinstance(value, float):
        raise ArgumentError(
            f"argument {path!r} must be {dtype}, but is the float {value!r}: convert it first"
        )
    if not dtype.min <= value <= dtype.max:
        raise ArgumentError(
            f"argument {path!r} is {show(value)}, outside the range of {dtype}, "
            f"{dtype.min} to {dtype.max}"
        )
    return int(value).to_bytes(dtype.itemsize, "little", signed=dtype.is_signed)


def show(value: int | float) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return repr(value)
