"""Double-word arithmetic: a number held as the sum of two floats, for twice the precision."""

from typing import NamedTuple

from kaio.dsl._core._value import Value, constant
from kaio.dsl._maths._toolkit import fma, reciprocal
from kaio.dsl._scalar._operators import select


class Pair(NamedTuple):
    head: Value
    #: At most a few ulps of `head`.
    tail: Value


def pair(like: Value, head: Value | float, tail: float = 0) -> Pair:
    head = head if isinstance(head, Value) else constant(head, like.dtype)
    return Pair(head, constant(tail, like.dtype))


def ordered_sum(large: Value, small: Value) -> Pair:
    """The exact sum, if `large` is zero or its exponent is no less than that of `small`."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_sum(a: Value, b: Value | float) -> Pair:
    total = a + b
    share = total - a
    return Pair(total, (a - (total - share)) + (b - share))


def exact_product(a: Value, b: Value) -> Pair:
    product = a * b
    return Pair(product, fma(a, b, -product))


def add(a: Pair, b: Pair) -> Pair:
    head, tail = exact_sum(a.head, b.head)
    return ordered_sum(head, tail + (a.tail + b.tail))


def multiply(a: Pair, b: Pair) -> Pair:
    head, tail = exact_product(a.head, b.head)
    return Pair(head, fma(a.head, b.tail, fma(a.tail, b.head, tail)))


def divide(a: Pair, b: Pair) -> Pair:
    inverse = reciprocal(b.head)
    head = a.head * inverse
    return ordered_sum(head, fma(-head, b.tail, fma(-head, b.head, a.head) + a.tail) * inverse)


def choose(condition: Value, a: Pair, b: Pair) -> Pair:
    return Pair(select(condition, a.head, b.head), select(condition, a.tail, b.tail))
