"""Widens the Python numbers that accumulate, as `total` does in `total = 0; total += x[i]`."""

from typing import Any

from kaio._types._dtypes import f32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._core._weak import COUNTED, counted
from kaio.dsl._scalar._fusing import Product
from kaio.dsl._scalar._promote import common_type, number, typed, weakness


def as_counter(item: Any) -> Any:
    """Mark a Python integer as one that a loop counts, and leave anything else as it is."""
    if type(item) is Value and item.weak and item.dtype.is_integer:
        return item if item.weak & COUNTED else item.but(weak=item.weak | COUNTED)
    return counted(item)


def as_total(total: Any, term: Any) -> Any:
    """Widen a total that is still a Python number, before a typed `term` is added to it."""
    term = term.a if type(term) is Product else term
    if not (is_number(total) and is_number(term)) or builder().options.numpy_types:
        return total
    value, term = number(total), number(term)
    if not weakness(value) or not isinstance(term, Value):
        return total
    if term.dtype.is_float and term.dtype.bits < 32:
        return typed(value, common_type(constant(0, f32), value))
    return as_counter(value)
