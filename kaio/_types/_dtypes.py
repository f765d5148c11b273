"""The scalar types, which serve as annotations, as dtypes and as conversions."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from kaio._errors import ArgumentError

Kind = Literal["bool", "signed", "unsigned", "float"]

#: Set while a kernel is traced, so that `f32(v)` converts on the device there.
device_conversion: ContextVar[Callable[[Any, "ScalarType"], Any] | None] = ContextVar(
    "device_conversion", default=None
)


class ScalarType:
    """The class of `kaio.f32`, `kaio.i32` and the other scalar types.

    A scalar type annotates a parameter, serves as a dtype for kaio and for NumPy, and converts a
    value when it is called. Type checkers see it as `int`, `float` or `bool`.

    Attributes:
        name: kaio's name for it, such as `"f32"`.
        numpy_name: NumPy's name for it, such as `"float32"`.
        kind: NumPy's letter for its kind: `"b"`, `"i"`, `"u"` or `"f"`.
        itemsize: Its size in bytes.
        bits: Its size in bits.
        is_float: Whether it is a floating-point type.
        is_integer: Whether it is a signed or unsigned integer type.
        is_signed: Whether it is a signed integer type.
        min: Its lowest finite value, which for a float type is `-max`.
        max: Its highest finite value.
    """

    def __init__(self, name: str, kind: Kind, numpy_name: str, bits: int, largest: Any = 0) -> None:
        self.name = name
        self.kind = {"bool": "b", "signed": "i", "unsigned": "u", "float": "f"}[kind]
        self.numpy_name = numpy_name
        self.itemsize = bits // 8
        self.bits = bits
        self.is_float = kind == "float"
        self.is_signed = kind == "signed"
        self.is_integer = kind in ("signed", "unsigned")
        self.min = -(1 << bits - 1) if self.is_signed else 0
        self.max = 1 if kind == "bool" else (1 << bits - self.is_signed) - 1
        if self.is_float:  # kaio itself reads only the integers' limits, so they are typed as int
            self.min, self.max = -largest, largest

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype. Those of `bf16` and the fp8 types come from ml_dtypes."""
        # ml_dtypes is imported on first use, since its import takes ten times as long as NumPy's.
        home = np if hasattr(np, self.numpy_name) else importlib.import_module("ml_dtypes")
        dtype: np.dtype[Any] = np.dtype(getattr(home, self.numpy_name))
        return dtype

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if type(other) is ScalarType:
            return self is other
        if isinstance(other, np.dtype) or (
            isinstance(other, type) and issubclass(other, np.generic)
        ):
            return bool(self.dtype == other)
        return NotImplemented

    __hash__ = object.__hash__

    def __call__(self, value: Any = 0) -> Any:
        """Convert a number to this type, with the same result in a kernel and on the host.

        An integer wraps into a narrower integer type. A float is truncated and saturates, and NaN
        gives 0. A conversion to a float rounds once, to nearest even.

        Args:
            value: A Python or NumPy number, or a run-time value in a kernel.

        Returns:
            A value of this type. On the host it is a NumPy scalar.

        Raises:
            ArgumentError: On the host, if `value` is not a real number.
        """
        convert = device_conversion.get()
        if convert is not None:
            return convert(value, self)
        return self.dtype.type(self.cast(value))

    def cast(self, value: Any) -> int | float:
        """Convert a number on the host, as calling the type does, but to a Python number.

        Args:
            value: A Python or NumPy number.

        Returns:
            The `int`, `float` or `bool` that equals the converted value.

        Raises:
            ArgumentError: If `value` is not a real number.
        """
        if isinstance(value, np.generic):
            value = value.item()
        if not isinstance(value, int | float):
            raise ArgumentError(f"{self}() takes a number, not {type(value).__name__}")
        if self.is_float:
            return self._round(value)
        if self.kind == "b":
            return bool(value)
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, self.min), self.max))
        return int((value - self.min) % (1 << self.bits) + self.min)

    def _round(self, value: int | float) -> float:
        """Round once, to nearest even. NumPy's casts can round twice on the way."""
        if value == 0 or (isinstance(value, float) and math.isnan(value)):
            return float(value)
        precision, least_exponent, largest = _FLOAT_FORMATS[self.name]
        magnitude = math.inf
        if abs(value) < 1 << 1024:
            numerator, denominator = abs(value).as_integer_ratio()
            exponent = 1 - denominator.bit_length()
            excess = max(numerator.bit_length() - precision, least_exponent - exponent)
            if excess > 0:
                odd = numerator >> excess & 1
                numerator = numerator + (1 << excess - 1) - 1 + odd >> excess
                exponent += excess
            if numerator.bit_length() + exponent <= 1024:
                magnitude = math.ldexp(numerator, exponent)
        if magnitude > largest:
            magnitude = math.nan if self is f8e4m3 else math.inf  # e4m3 has no infinity
        return -magnitude if value < 0 else magnitude


# Significant bits, the exponent of the smallest subnormal, and the largest finite value.
_FLOAT_FORMATS = {
    "f8e4m3": (4, -9, 448.0),
    "f8e5m2": (3, -16, 57344.0),
    "f16": (11, -24, 65504.0),
    "bf16": (8, -133, float.fromhex("0x1.fep127")),
    "f32": (24, -149, float.fromhex("0x1.fffffep127")),
    "f64": (53, -1074, float.fromhex("0x1.fffffffffffffp1023")),
}

boolean = ScalarType("boolean", "bool", "bool", 8)
i8 = ScalarType("i8", "signed", "int8", 8)
i16 = ScalarType("i16", "signed", "int16", 16)
i32 = ScalarType("i32", "signed", "int32", 32)
i64 = ScalarType("i64", "signed", "int64", 64)
u8 = ScalarType("u8", "unsigned", "uint8", 8)
u16 = ScalarType("u16", "unsigned", "uint16", 16)
u32 = ScalarType("u32", "unsigned", "uint32", 32)
u64 = ScalarType("u64", "unsigned", "uint64", 64)
f16 = ScalarType("f16", "float", "float16", 16, 65504.0)
bf16 = ScalarType("bf16", "float", "bfloat16", 16, (2 - 2**-7) * 2.0**127)
f32 = ScalarType("f32", "float", "float32", 32, (2 - 2**-23) * 2.0**127)
f64 = ScalarType("f64", "float", "float64", 64, (2 - 2**-52) * 2.0**1023)
f8e4m3 = ScalarType("f8e4m3", "float", "float8_e4m3fn", 8, 448.0)
f8e5m2 = ScalarType("f8e5m2", "float", "float8_e5m2", 8, 57344.0)

SCALAR_TYPES = (boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2)
#: The types that NumPy has without ml_dtypes.
NUMPY_OWN_TYPES = {s.dtype: s for s in SCALAR_TYPES if hasattr(np, s.numpy_name)}
_BY_NAME = {scalar.name: scalar for scalar in SCALAR_TYPES}
_BY_NUMPY_NAME = {scalar.numpy_name: scalar for scalar in SCALAR_TYPES}


class _ByNumpyDtype(Mapping[np.dtype[Any], ScalarType]):
    """The scalar type of each dtype. Looking one up never imports ml_dtypes; iterating does."""

    def __getitem__(self, dtype: np.dtype[Any]) -> ScalarType:
        scalar = NUMPY_OWN_TYPES.get(dtype) or _BY_NUMPY_NAME.get(getattr(dtype, "name", ""))
        if scalar is None or scalar.dtype != dtype:
            raise KeyError(dtype)
        return scalar

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (scalar.dtype for scalar in SCALAR_TYPES)

    def __len__(self) -> int:
        return len(SCALAR_TYPES)


BY_NUMPY_DTYPE = _ByNumpyDtype()


def scalar_type(dtype: Any) -> ScalarType:
    """Return the scalar type that a kaio or NumPy dtype stands for, or raise ArgumentError."""
    if isinstance(dtype, ScalarType):
        return dtype
    if isinstance(dtype, str) and dtype in _BY_NAME:
        named = _BY_NAME[dtype]
        if dtype in ("i8", "u8", "f16"):
            raise ArgumentError(
                f"the dtype string {dtype!r} is ambiguous, because NumPy counts bytes and kaio "
                f"counts bits: write kaio.{dtype} or {named.dtype.name!r}"
            )
        return named
    if isinstance(dtype, str) and dtype in _BY_NUMPY_NAME:
        return _BY_NUMPY_NAME[dtype]
    try:
        return BY_NUMPY_DTYPE[np.dtype(dtype if dtype is not None else "no dtype")]
    except (TypeError, ValueError, KeyError):
        raise ArgumentError(
            f"{dtype!r} is not a dtype that kaio supports: use one of {', '.join(_BY_NAME)}"
        ) from None
