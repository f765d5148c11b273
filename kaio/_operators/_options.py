"""Checks and converts the options that several ops take."""

import numbers
from typing import Any

import numpy as np

from kaio._errors import ArgumentError, type_name
from kaio._torch_hooks import imported, is_imported
from kaio._types._dtypes import bf16, f16, f32, scalar_type


def named_type(dtype: Any) -> Any:
    """Return kaio's type for a dtype of kaio, NumPy or torch, or None if it has none."""
    is_torchs = is_imported("torch") and isinstance(dtype, imported.torch.dtype)
    try:
        return scalar_type(str(dtype).removeprefix("torch.") if is_torchs else dtype)
    except ArgumentError:
        return None


def float_type(dtype: Any) -> Any:
    """Return f16, bf16 or f32, given a dtype of kaio, NumPy or torch."""
    if (found := named_type(dtype)) not in (f16, bf16, f32):
        raise ArgumentError(f"dtype must be f16, bf16 or f32, not {dtype!r}")
    return found


def plain(value: Any) -> Any:
    """Return the Python value of a NumPy scalar, or of a NumPy array with no axes."""
    # A tuple of types, since torch.compile can't trace a union of these.
    is_single = isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0
    return value.item() if is_single else value


def as_flag(op: str, name: str, value: Any) -> bool:
    if type(value) is not bool and value is not None and not isinstance(plain(value), int):
        raise ArgumentError(f"{op}: {name} must be True or False, not {value!r}")
    return bool(value)


def as_float(op: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(number := plain(value), numbers.Real):
        raise ArgumentError(
            f"{op}: argument {name!r} must be a real number, but is of type {type_name(value)}"
        )
    try:
        return float(number)
    except OverflowError:
        raise ArgumentError(f"{op}: argument {name!r} is too large for a float") from None


def require_kind(result: Any, kinds: str, problem: str) -> None:
    """While a kernel is traced, refuse a value unless its dtype has one of NumPy's `kinds`.

    Unlike a kernel's own `assert`, this is an error at compile time in a run-time loop too.
    """
    dtype = result.dtype if hasattr(result, "dtype") else np.asarray(result).dtype
    dtype = f32 if getattr(dtype, "is_float", False) else dtype  # NumPy has no kind for bf16
    if np.dtype(getattr(dtype, "dtype", dtype)).kind not in kinds:
        raise TypeError(problem)
