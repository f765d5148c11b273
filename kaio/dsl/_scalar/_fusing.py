"""Fuses `a * b + c` into one rounding, for scalars and for traced numbers such as `f16x2`."""

from typing import Any, NamedTuple

from kaio._types._dtypes import f32, f64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._traced_object import TracedNumber, is_arithmetic
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._scalar import _floats as floats
from kaio.dsl._scalar._float_operators import would_overflow
from kaio.dsl._scalar._operators import operate
from kaio.dsl._scalar._promote import common_type, computable, is_float, number, promote_all, typed


class Product(NamedTuple):
    """A product that is an operand of + or -, and is not rounded yet. Its factors have one type."""

    a: Any
    b: Any


def rounded(item: Any) -> Any:
    """Multiply out a Product, and leave anything else as it is."""
    return item.a * item.b if type(item) is Product else item


def unrounded_product(a: Any, b: Any) -> Product | None:
    """Return `a * b` for `add_fused`, or None if this product is not to be fused."""
    if not (builder().options.fma and is_arithmetic(a) and is_arithmetic(b)):
        return None
    if (compound := _first_compound(a, b)) is not None:
        return Product(compound.as_operand(a), compound.as_operand(b))
    a, b = number(a), number(b)
    if Value not in (type(a), type(b)) or not (is_float(a) or is_float(b)):
        return None
    dtype, weak = promote_all((a, b))
    # Python rounds its own products, and so does an unrolled loop.
    if weak or would_overflow(dtype, a, b):
        return None
    return Product(typed(a, computable(dtype)), typed(b, dtype))


def unrounded_square(a: Any) -> Product | None:
    value = number(a) if is_number(a) else None
    return unrounded_product(a, a) if type(value) is Value and value.dtype in (f32, f64) else None


def add_fused(op: str, left: Any, right: Any) -> Any:
    """Add or subtract with one rounding, or return None. Of two products, the left is fused."""
    on_left = type(left) is Product
    product, other = (left, right) if on_left else (right, left)
    if type(product) is not Product or not (type(other) is Product or is_arithmetic(other)):
        return None
    other = rounded(other)
    if (compound := _first_compound(product.a, other)) is not None:
        a, b, c = map(compound.as_operand, (*product, other))
    else:
        dtype = common_type(product.a, other := number(other))
        if would_overflow(dtype, other):
            sides = rounded(product), other
            return operate(op, *(sides if on_left else sides[::-1]))
        a, b, c = (typed(item, dtype) for item in (*product, other))
    if op == "sub" and on_left:
        c = -c
    elif op == "sub":  # negating a constant takes no instruction
        a, b = (a, -b) if type(b) is Value and b.is_constant else (-a, b)
    return floats.fused(a, b, c) if compound is None else a.fma(b, c)


def _first_compound(a: Any, b: Any) -> Any:
    return a if isinstance(a, TracedNumber) else b if isinstance(b, TracedNumber) else None
