"""Takes nested tuples apart into their numbers, the *leaves*, and puts them together again."""

from collections.abc import Iterator
from typing import Any

from kaio.dsl._core._refusal import usable
from kaio.dsl._core._traced_object import TracedNumber
from kaio.dsl._core._value import is_number
from kaio.dsl._scalar._promote import describe


def _parts(item: Any) -> tuple[Any, ...] | None:
    if isinstance(usable(item), TracedNumber):
        return item.leaves()  # type: ignore[no-any-return]
    # A tuple with attributes of its own would lose them when it is rebuilt.
    return item if isinstance(item, tuple) and not getattr(item, "__dict__", None) else None


def leaves(item: Any, path: str = "") -> dict[str, Any]:
    """Return whatever is no tuple or packed pair, in order, by paths such as "[1].mean"."""
    parts = _parts(item)
    if parts is None:
        return {path: item}
    found: dict[str, Any] = {}
    for at, part in enumerate(parts):
        found |= leaves(part, path + _step(item, at))
    return found


def _step(item: Any, at: int) -> str:
    return f".{item._fields[at]}" if hasattr(type(item), "_fields") else f"[{at}]"


def rebuild(like: Any, new: Iterator[Any]) -> Any:
    """Return an item with the structure of `like`, and the next of `new` for each leaf."""
    parts = _parts(like)
    if parts is None:
        return next(new)
    rebuilt = [rebuild(part, new) for part in parts]
    if isinstance(like, TracedNumber):
        return like.rebuild(rebuilt)
    return tuple.__new__(type(like), rebuilt)


def difference(item: Any, like: Any, path: str = "") -> str | None:
    """Say where the structure of `item` first differs from that of `like`, if it does."""
    parts, wanted = _parts(item), _parts(like)
    if wanted is None and is_number(item):
        return None
    if parts is None or wanted is None or type(item) is not type(like) or len(parts) != len(wanted):
        return f"{describe(item)} where value{path} is {describe(like)}"
    for at, pair in enumerate(zip(parts, wanted, strict=True)):
        if found := difference(*pair, path + _step(like, at)):
            return found
    return None
