"""Floating-point formats: from register values to float64 and, correctly rounded, back."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kaio.sim._values import DTYPES, UNSIGNED, DType, Value, anywhere, bits_of, where

#: Rounding to an integer, by the letter that follows "r" in a rounding modifier.
TO_INTEGRAL = {"n": np.rint, "z": np.trunc, "m": np.floor, "p": np.ceil}


class Format(NamedTuple):
    """A floating-point format. `precision` counts the significand's bits, with the hidden one."""

    dtype: DType
    #: The dtype of a register value in this format. For the narrow formats it is plain bits.
    held: DType
    precision: int
    smallest_normal: float
    largest: float
    #: The NaN that arithmetic gives.
    nan: Value

    def widen(self, value: Value) -> Value:
        """Return a register value as float64."""
        return (value if value.dtype is self.dtype else value.view(self.dtype)).astype(np.float64)

    def narrow(self, x: Value, rounding: str = "rn") -> Value:
        """Round a float64 to this format, and return it as a register value."""
        if self.dtype.itemsize == 8:
            return x
        if rounding != "rn" or self.dtype not in _ROUNDED_BY_NUMPY:
            x = self.round(x, rounding)
        return x.astype(self.dtype).view(self.held)

    def round(self, x: Value, rounding: str) -> Value:
        """Round a float64 to one that this format holds exactly."""
        exponent = np.frexp(np.maximum(np.abs(x), self.smallest_normal))[1] - self.precision
        rounded = np.ldexp(TO_INTEGRAL[rounding[1]](np.ldexp(x, -exponent)), exponent)
        overflows = (np.abs(rounded) > self.largest) & np.isfinite(x)
        if anywhere(overflows):
            above = np.inf if rounding in ("rn", "rp") else self.largest
            below = -np.inf if rounding in ("rn", "rm") else -self.largest
            return np.where(overflows, np.where(x > 0, above, below), rounded)[()]
        return rounded

    def canonical(self, value: Value) -> Value:
        """Give every NaN the bits that a GPU does. f64 keeps payloads: see `with_nan_of`."""
        if self.nan is None:
            return value
        x = value if value.dtype is self.dtype else value.view(self.dtype)
        is_nan = x != x
        return where(is_nan, self.nan, value) if anywhere(is_nan) else value

    def flush(self, x: Value) -> Value:
        """Replace the float64 values that are subnormal in this format by zeros of their sign."""
        return where(np.abs(x) < self.smallest_normal, x * 0.0, x)

    def flush_result(self, x: Value, rounding: str) -> Value:
        """As `flush`, for a result. It is flushed only if it is still tiny after rounding."""
        rounded = self._replace(smallest_normal=self.smallest_normal / 2).round(x, rounding)
        return where(np.abs(rounded) < self.smallest_normal, x * 0.0, x)


# ml_dtypes goes through float32 on its way down from float64, and so rounds twice.
_ROUNDED_BY_NUMPY = (np.dtype(np.float32), np.dtype(np.float16))

#: NumPy's or ml_dtypes' name for each format.
FORMATS = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}


@functools.cache
def format_of(type_name: str) -> Format:
    """Return the format of a type, or of each half of a packed one."""
    if type_name.endswith("x2"):
        return format_of(type_name.removesuffix("x2"))
    # ml_dtypes is slow to import, so only a kernel that uses its formats waits for it.
    home = np if hasattr(np, FORMATS[type_name]) else importlib.import_module("ml_dtypes")
    dtype = np.dtype(getattr(home, FORMATS[type_name]))
    info, bits = home.finfo(dtype), 8 * dtype.itemsize
    held = DTYPES[type_name] if bits >= 32 else UNSIGNED[bits]
    nan = None if bits == 64 else UNSIGNED[bits].type((1 << bits - 1) - 1).view(held)
    return Format(dtype, held, info.nmant + 1, float(info.smallest_normal), float(info.max), nan)


F32, F64 = format_of("f32"), format_of("f64")

#: The bits of an f32 that tf32 keeps.
TF32_BITS = np.uint32(0xFFFFE000)
_QUIET = np.uint64(1 << 51)
_INVALID = np.uint64(0xFFF8 << 48)


def with_nan_of(result: Value, *operands: Value, quiet: bool = True) -> Value:
    """Give a float64 NaN the bits of the first operand that is one, whatever the host does."""
    is_nan = result != result
    if not anywhere(is_nan):
        return result
    bits = _INVALID
    for operand in reversed(operands):
        bits = where(operand != operand, bits_of(operand), bits)
    return where(is_nan, (bits | _QUIET if quiet else bits).view(np.float64), result)


def unpack(value: Value, parts: int) -> list[Value]:
    """Cut unsigned values into equal parts, lowest first."""
    bits = 8 * value.itemsize // parts
    return [(value >> bits * part).astype(UNSIGNED[bits]) for part in range(parts)]


def pack(*parts: Value) -> Value:
    """Join unsigned values, lowest first."""
    bits = 8 * parts[0].itemsize
    wide = UNSIGNED[bits * len(parts)]
    result = parts[0].astype(wide)
    for position, part in enumerate(parts[1:], 1):
        result = result | part.astype(wide) << bits * position
    return result


def on_halves(function: Callable[..., Value]) -> Callable[..., Value]:
    """Return a function of packed pairs, given one of their unsigned halves."""
    return lambda *values: pack(*map(function, *(unpack(value, 2) for value in values)))


def saturate(x: Value) -> Value:
    """`.sat`: clamp to [0, 1], with NaN going to 0."""
    return where(x > 0, np.minimum(x, 1.0), np.float64(0))


def rectify(x: Value) -> Value:
    """`.relu`: replace what is negative by 0."""
    return where(x <= 0, np.float64(0), x)
