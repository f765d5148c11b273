"""Tells that two Python functions are the same, so that a kernel that calls one compiles once."""

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from kaio._signature import constant_key

_MOST_KEPT = 256
_first_of_kind: dict[Hashable, FunctionType] = {}


def _identity(function: FunctionType) -> Hashable:
    captured = tuple(cell.cell_contents for cell in function.__closure__ or ())
    defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
    code = function.__code__
    return code, code.co_filename, id(function.__globals__), constant_key((captured, defaults))


def first_like(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return an earlier function that does the same. A lambda is new each time it is met."""
    if type(function) is not FunctionType:
        return function
    try:
        identity = _identity(function)
        known = _first_of_kind.get(identity)
        if known is function or (known is not None and _identity(known) == identity):
            return known
    except (TypeError, ValueError):  # it holds something unhashable, or a variable not yet set
        return function
    if len(_first_of_kind) >= _MOST_KEPT:
        _first_of_kind.clear()
    _first_of_kind[identity] = function
    return function
