"""Notes which call made each of a kernel's own NumPy arrays.

An array of constants stays NumPy's, with all of NumPy to work on it. If the kernel turns out to
need run-time values in it, the next trace has that call make a thread's array instead.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kaio.dsl._core._builder import Builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._state import Trace, current

#: For each trace, the arrays that have a view at a run-time index, with what they held then.
_viewed = WeakKeyDictionary[Builder, dict[int, tuple[Any, bytes]]]()


class MadeArray(NamedTuple):
    #: Kept so that its id can't come to mean another array.
    array: Any
    maker: Hashable
    #: Whether the kernel asked for its dtype, or for that of an array that it was made from.
    has_stated_dtype: bool


def owner(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.base if isinstance(array.base, np.ndarray) else array


def origin_of(trace: Trace, item: Any) -> MadeArray | None:
    return trace.made_arrays.get(id(owner(item))) if type(item) is np.ndarray else None


def makers_of(items: Iterable[Any]) -> frozenset[Hashable]:
    trace = current()
    return frozenset(made.maker for each in items if (made := origin_of(trace, each)))


def needs_registers(message: str, array: Any) -> Refusal:
    """Return the refusal to change an array at run time. Another trace cures it, if it can."""
    refusal = Refusal(message)
    refusal.array_makers = makers_of([array])
    return refusal


def note_view(array: np.ndarray[Any, Any]) -> None:
    """Call when a run-time index gives a view of a table, which is a copy of `array`."""
    if origin_of(trace := current(), array):
        _viewed.setdefault(trace.code, {})[id(array)] = array, array.tobytes()


def check_views(trace: Trace) -> None:
    """Call after NumPy may have written to an array. Views of its copy would miss that."""
    for array, content in _viewed.get(trace.code, {}).values():
        if array.tobytes() != content:
            raise needs_registers(
                "this changes a NumPy array that has a view at a run-time index\n"
                "Use kaio.local(dtype, shape).",
                array,
            )


def holds_only_constants(array: Any) -> Refusal:
    return needs_registers(
        "this NumPy array can't hold or be written at a run-time value\nMake it in the kernel, "
        "with np.zeros(...) or np.array(...), or use kaio.local(dtype, shape).",
        array,
    )
