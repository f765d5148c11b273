"""Marks the numbers that would be Python's own `int` or `float`, and so have no fixed width."""

from collections.abc import Callable
from typing import Any

#: A weakness is a set of these flags. A value with a type of its own has none.
TYPED = 0
#: Set for every Python number. Alone it marks a literal, which takes the type that it meets.
PYTHON = 1
#: An integer that a loop counts or carries. It keeps its 64 bits beside a narrower signed type.
COUNTED = 2
#: It comes from typed values or from an argument. It keeps its 64 bits as a counter does, and its
#: arithmetic with floats has at least the default float's precision, where a literal has f64's.
DERIVED = 4
#: An `np.float64`, which is not rounded for a comparison with a narrower float.
FLOAT64 = 8


class Counter(int):
    """A COUNTED integer that is known at compile time, since its loop was unrolled.

    A plain `int` would take the type that it meets, and unrolling could then change a result.
    """

    __slots__ = ()


def counted(item: Any) -> Any:
    """Mark a plain integer as a Counter, and leave anything else as it is."""
    return Counter(item) if type(item) is int else item


def _keeping_the_mark(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: counted(method(*operands))


_BINARY = ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
for _name in (*_BINARY, *(f"r{op}" for op in _BINARY), "neg", "pos", "abs", "invert"):
    setattr(Counter, f"__{_name}__", _keeping_the_mark(getattr(int, f"__{_name}__")))
