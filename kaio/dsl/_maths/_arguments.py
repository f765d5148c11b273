"""Brings a function's arguments to the type that it computes in, and its results back."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from kaio._types._dtypes import ScalarType, f32
from kaio.dsl._core._value import Value
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._promote import (
    Number,
    computable,
    is_float,
    number,
    promote_all,
    typed,
    weakness,
)


@functools.cache
def load(path: str) -> Callable[..., Any]:
    """Import the function that "module.name" means in this package."""
    module, _, name = path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]


def _without_typed_integers(numbers: list[Number]) -> list[Number]:
    """Integers need no common type here, but one of them asks for the default float."""
    integers = [n for n in numbers if not weakness(n) and not is_float(n)]
    return [n for n in numbers if weakness(n) or is_float(n)] + integers[:1]


def as_floats(*items: Any) -> list[Value]:
    """Convert scalars to the promoted type of the floats among them, or to the default float."""
    numbers = [number(item) for item in items]
    dtype = computable(promote_all([*_without_typed_integers(numbers), 1.0]).dtype)
    return [typed(each, dtype) for each in numbers]


def widened(x: Value) -> Value:
    return convert(x, f32) if x.dtype.bits < 32 else x


def narrowed(result: Any, dtype: ScalarType) -> Any:
    if type(result) is tuple:
        return tuple(narrowed(each, dtype) for each in result)
    return convert(result, dtype) if result.dtype.is_float else result


def apply(function: str | Callable[..., Any], *items: Any) -> Any:
    """Call a function of f32s or f64s. Half-precision floats go through f32."""
    values = as_floats(*items)
    function = load(function) if isinstance(function, str) else function
    return narrowed(function(*map(widened, values)), values[0].dtype)
