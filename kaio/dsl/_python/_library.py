"""Parts of Python that need control flow, written as kernel code."""

from typing import Any

from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._value import is_number
from kaio.dsl._scalar._operators import extremum

MISSING = object()


@device_function
def any_(items: Any, keep: Any = None, element: Any = None) -> Any:
    for item in items:
        if (keep is None or keep(item)) and (item if element is None else element(item)):
            return True
    return False


@device_function
def all_(items: Any, keep: Any = None, element: Any = None) -> Any:
    for item in items:
        if (keep is None or keep(item)) and not (item if element is None else element(item)):
            return False
    return True


@device_function
def sum_(items: Any, keep: Any = None, element: Any = None, start: Any = 0) -> Any:
    for item in items:
        if keep is None or keep(item):
            start = start + (item if element is None else element(item))
    return start


@device_function
def prod(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@device_function
def reduce(function: Any, items: Any, start: Any) -> Any:
    for item in items:
        start = function(start, item)
    return start


@device_function
def position(items: Any, needle: Any) -> Any:
    for at, item in enumerate(items):
        if contains((item,), needle):
            return at
    return -1


@device_function
def best(op: str, first: Any, rest: Any, key: Any = None) -> Any:
    """`min` or `max`, as `op` says, of `first` and the items of `rest`."""
    score = first if key is None else key(first)
    for item in rest:
        rival = item if key is None else key(item)
        if key is None and is_number(item) and is_number(score):
            first = score = extremum(op, score, item)
        elif rival < score if op == "min" else rival > score:
            first, score = item, rival
    return first


@device_function
def contains(items: Any, needle: Any) -> Any:
    by_identity = not is_number(needle)
    return any((by_identity and item is needle) or item == needle for item in items)


@device_function
def in_range(needle: Any, items: range) -> Any:
    if not items or not items[0] <= needle <= items[-1]:
        return False
    return needle % items.step == items[0] % items.step


@device_function
def compare_sequences(op: str, a: Any, b: Any) -> Any:
    """Compare as Python does: by the first items that differ, or else by length."""
    if op in ("eq", "ne") and len(a) != len(b):
        return op == "ne"
    for x, y in zip(a, b, strict=False):
        if x != y:
            if op in ("eq", "ne"):
                return op == "ne"
            return x < y if op in ("lt", "le") else x > y
    if len(a) == len(b):
        return op in ("eq", "le", "ge")
    return (len(a) < len(b)) == (op in ("lt", "le"))


@device_function
def sort(items: list[Any], key: Any, reverse: bool) -> list[Any]:
    """A stable sort by exchanging neighbours, which needs no run-time index."""
    pairs = [(item if key is None else key(item), item) for item in items]
    for end in range(len(pairs) - 1, 0, -1):
        for at in range(end):
            a, b = pairs[at], pairs[at + 1]
            if a[0] < b[0] if reverse else b[0] < a[0]:
                pairs[at], pairs[at + 1] = b, a
    return [item for _, item in pairs]


@device_function
def either(condition: Any, compute: Any, default: Any) -> Any:
    return compute() if condition else default
