"""Recognises equivalent Python functions, so that a kernel that calls one is compiled once."""

from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any

from kaio._cache import BoundedDict
from kaio._types._signature import constant_key
from kaio.runtime._queue._libraries import is_compiling

_first_of_kind = BoundedDict[Hashable, Callable[..., Any]](512)


def _identity(item: Any, outer: tuple[int, ...] = ()) -> Hashable:
    """Return a key for a value. `outer` has the ids of enclosing functions, to stop recursion."""
    if type(item) is FunctionType:
        if id(item) in outer:
            return outer.index(id(item))
        code, named = item.__code__, item.__kwdefaults__ or {}
        head: Hashable = code, code.co_filename, id(item.__globals__)
        held = [*(cell.cell_contents for cell in item.__closure__ or ()), item.__defaults__]
    elif type(item) is partial:
        head, held, named = len(item.args), [item.func, *item.args], item.keywords
    elif callable(item) and not isinstance(item, Hashable):
        return id(item)
    else:
        return constant_key(item)
    outer = *outer, id(item)
    return head, tuple(named), *[_identity(each, outer) for each in (*held, *named.values())]


def first_like(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the first function seen with the same code and captured values as this one.

    A lambda is a new object each time it is evaluated, which would defeat caches. The result is
    hashable, and is compared by identity.
    """
    if is_compiling():  # the recorded call runs this again, outside dynamo
        return function
    if type(function) not in (FunctionType, partial):
        function = partial(function)
    try:
        identity = _identity(function)
        known = _first_of_kind.get(identity)
        if known is function or (known is not None and _identity(known) == identity):
            return known
    except (TypeError, ValueError):  # it captures an unhashable value, or an unset variable
        return function
    _first_of_kind[identity] = function
    return function


def options_like(options: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply `first_like` to the functions among an op's options."""
    return tuple([first_like(x) if type(x) in (FunctionType, partial) else x for x in options])
