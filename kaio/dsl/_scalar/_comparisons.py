"""Compares numbers of any two types exactly."""

from typing import Any

import numpy as np

from kaio._types._dtypes import boolean
from kaio.dsl._core._value import Value, constant
from kaio.dsl._core._weak import FLOAT64
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._overflow import check_overflow
from kaio.dsl._scalar._promote import (
    common_type,
    computable,
    interval,
    is_float,
    number,
    typed,
    weakness,
)


def compare_numbers(op: str, left: Any, right: Any) -> Value:
    a, b = number(left), number(right)
    check_overflow(a, b)
    if not is_float(a) and not is_float(b):
        known = integers.decide(op, interval(a), interval(b))
        if known is not None:
            return constant(known, boolean)
        return integers.compare(op, typed(a), typed(b))
    if not is_float(a) or (is_float(b) and weakness(a) and not weakness(b)):
        op, a, b, right = floats.MIRRORED[op], b, a, left
    # Now `a` is a float, and has a type of its own if any float here has.
    if not is_float(b):
        if not isinstance(a, Value):
            return floats.compare_with_literal(op, a, typed(b))
        return floats.compare_exactly(op, a, b)
    if isinstance(a, Value) and not a.weak:
        computable(a.dtype if weakness(b) else common_type(a, b))
        if isinstance(right, np.float64) or weakness(b) & FLOAT64:
            return floats.compare_exactly(op, a, b)
    dtype = common_type(a, b)
    return floats.compare(op, typed(a, dtype), typed(b, dtype))
