"""Marks the numbers that would be Python's own `int` or `float`, and so have no fixed width.

Such a number is *weakly typed*, as in NumPy 2 and JAX: it mostly takes the type of the other
operand. Its dtype says only what kind of register holds it.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

#: A weakness is a set of these flags. A value with a type of its own has none.
TYPED = 0
#: Set for every Python number. Alone it marks a literal, which takes the other operand's type.
PYTHON = 1
#: An integer that a loop counts or carries. It keeps its 64 bits beside a narrower signed type.
COUNTED = 2
#: It comes from typed values or from an argument. It keeps its 64 bits as a counter does, and its
#: arithmetic with floats has at least the default float's precision, where a literal has f64's.
DERIVED = 4
#: An `np.float64`, which is not rounded for a comparison with a narrower float.
FLOAT64 = 8
#: An integer that is not converted to u32 when combined with one, because it comes from signed
#: data, from a literal of over 32 bits or a shift by as many, or from a negative start.
WIDE = 16

_WORD = 2**32


class CountedInt(int):
    """A COUNTED integer that is known at compile time, since its loop was unrolled.

    A plain `int` would take the type that it meets, and unrolling could then change a result.
    """

    is_wide = False


def weakness_of_constant(number: int | float) -> int:
    if type(number) is CountedInt:
        return PYTHON | COUNTED | WIDE * number.is_wide
    return PYTHON | WIDE if type(number) is int and number >= _WORD else PYTHON


def after_operator(op: str, weak: int, right: Any) -> int:
    """Return the flags of a result. A constant mask clears WIDE, and a long shift sets it."""
    if type(right) is int and op in ("and", "mod") and 0 <= right <= _WORD:
        return weak & ~WIDE
    return weak | WIDE if type(right) is int and op == "lshift" and right >= 32 else weak


def counted(item: Any, weak: int | None = None) -> Any:
    """Mark a plain integer as a Counter, and leave anything else as it is."""
    if type(item) is not int:
        return item
    counter = CountedInt(item)
    if not 0 <= item < _WORD if weak is None else weak & WIDE:
        counter.is_wide = True
    return counter


def counted_from(item: Any, *sources: Any) -> Any:
    """Mark an integer that a function computed from counted ones."""
    numbers = (each for each in sources if isinstance(each, int))
    return counted(item, reduce(or_, map(weakness_of_constant, numbers), TYPED))


def _counted_method(name: str) -> Callable[..., Any]:
    method = getattr(int, f"__{name}__")

    def marked(self: CountedInt, *others: Any) -> Any:
        result, weak = method(self, *others), WIDE * self.is_wide
        if others and type(result) is int:
            weak = after_operator(name, weak | weakness_of_constant(others[0]), others[0])
        return counted(result, weak)

    return marked


_BINARY = ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
for _name in (*_BINARY, *(f"r{op}" for op in _BINARY), "neg", "pos", "abs", "invert"):
    setattr(CountedInt, f"__{_name}__", _counted_method(_name))
