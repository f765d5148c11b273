"""Reads the options that several ops take."""

import sys
from typing import Any

from kaio._dtypes import SCALAR_TYPES, bf16, f16, f32, scalar_type
from kaio._errors import ArgumentError


def float_type(dtype: Any) -> Any:
    """Return f16, bf16 or f32, given a dtype of kaio, NumPy or torch."""
    found = dtype
    if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        name = str(dtype).removeprefix("torch.")
        found = next((each for each in SCALAR_TYPES if each.numpy_name == name), None)
    try:
        found = scalar_type(found)
    except ArgumentError:
        found = None
    if found not in (f16, bf16, f32):
        raise ArgumentError(f"dtype must be f16, bf16 or f32, not {dtype!r}")
    return found
