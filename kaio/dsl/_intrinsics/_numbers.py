"""Small functions that work the same on the host and in a kernel."""

import operator
from typing import Any, SupportsIndex, cast

import numpy as np

from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType, f64, scalar_type
from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._value import Value
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._scalar import _casts
from kaio.dsl._scalar._integers import add
from kaio.dsl._scalar._operators import divide_with_remainder
from kaio.dsl._scalar._promote import Promoted, fixed_width, is_float, number, typed, weakness


def cdiv(a: SupportsIndex, b: SupportsIndex) -> int:
    """Divide and round up, in a kernel or on the host.

    Args:
        a: The dividend, an integer of any sign.
        b: The divisor, an integer other than zero.

    Returns:
        The least integer that is no less than `a / b`.

    Raises:
        CompileError: In a kernel, if an argument is not an integer.
        TypeError: The same, on the host.
        ZeroDivisionError: On the host, if `b` is zero.
    """
    if Value not in (type(a), type(b)):
        return -(-operator.index(a) // operator.index(b))
    for each in (a, b):
        as_index(each, "an argument of cdiv")
    quotient, remainder = divide_with_remainder(number(a), number(b))
    total = add(quotient, typed(remainder != 0, quotient.dtype)).but(origin=None, wraps=False)
    return cast(int, Promoted(quotient.dtype, quotient.weak).finish(total))


def is_checked() -> bool:
    """Tell whether the kernel is compiled with checks, as on the simulator and in checked mode.

    Under `if kaio.is_checked():`, an `assert` or any other test costs an ordinary launch nothing.

    Returns:
        A compile-time boolean. It is False outside a kernel.
    """
    code = active_builder.get()
    return code is not None and code.options.checked


def _bits_of(item: Any, target: ScalarType) -> Value:
    value = number(item)
    if is_float(value) and weakness(value) and target.bits == 64:
        return typed(value, f64)
    return fixed_width(value, "kaio.bitcast")


def bitcast(value: Any, dtype: Any) -> Any:
    """Read the bits of a number as another type of the same size.

    Args:
        value: A scalar with a type of its own. On the host, that is a NumPy scalar. Convert a
            Python integer first, as in `u32(k)`.
        dtype: The type of the result.

    Returns:
        A scalar of `dtype` with the same bits.

    Raises:
        CompileError: In a kernel, if the sizes differ, either type is `boolean`, or `value` is a
            Python integer.
        ArgumentError: On the host, unless `value` is a NumPy scalar of that size.
    """
    target = scalar_type(dtype)
    if active_builder.get() is not None:
        return _casts.bitcast(_bits_of(value, target), target)
    if not isinstance(value, np.generic) or value.itemsize != target.itemsize:
        raise ArgumentError(f"outside a kernel, bitcast to {target} needs a scalar of its size")
    return value.view(target.dtype)
