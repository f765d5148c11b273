"""Small functions that work the same on the host and in a kernel."""

import operator
from typing import Any

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType, f64, scalar_type
from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._value import Value
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._scalar import _casts
from kaio.dsl._scalar._integers import add
from kaio.dsl._scalar._operators import divide_with_remainder
from kaio.dsl._scalar._promote import Joint, is_float, number, typed, weakness, with_own_width


def cdiv(a: Any, b: Any) -> Any:
    """Return `a / b` rounded up, for integers of any sign."""
    if Value not in (type(a), type(b)):
        return -(-operator.index(a) // operator.index(b))
    for each in (a, b):
        as_index(each, "an argument of cdiv")
    quotient, remainder = divide_with_remainder(number(a), number(b))
    total = add(quotient, typed(remainder != 0, quotient.dtype)).but(origin=None, wraps=False)
    return Joint(quotient.dtype, quotient.weak).finish(total)


def _bits_of(item: Any, target: ScalarType) -> Value:
    value = number(item)
    if is_float(value) and weakness(value) and target.bits == 64:
        return typed(value, f64)
    return with_own_width(value, "kaio.bitcast")


def bitcast(value: Any, dtype: Any) -> Any:
    """Return the bits of `value` read as another type of the same size."""
    target = scalar_type(dtype)
    if active_builder.get() is not None:
        return _casts.bitcast(_bits_of(value, target), target)
    if not isinstance(value, np.generic) or value.itemsize != target.itemsize:
        raise ArgumentError(f"outside a kernel, bitcast to {target} needs a scalar of its size")
    return value.view(target.dtype)
