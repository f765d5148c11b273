"""The functions among an op's options, each frozen to what it captures at the call."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

from kaio._cache import BoundedDict
from kaio._errors import ArgumentError
from kaio._types._dtypes import ScalarType
from kaio._types._signature import constant_key
from kaio.dsl._core._links import REGISTRY, SUPPLIED
from kaio.dsl._host._frozen import Frozen as Frozen
from kaio.dsl._host._slots import read_cell
from kaio.runtime._queue._libraries import is_compiling

_SIMPLE = frozenset([int, bool, str, type(None)])
#: How many sets of values are kept for one function's globals, as for a loop over layers.
_MOST_VERSIONS = 64

_versions = BoundedDict[Hashable, list[Frozen]](512)


def _identity(item: Any, outer: tuple[int, ...] = ()) -> Hashable:
    """Return a key for a value. `outer` has the ids of enclosing functions, to stop recursion."""
    kind: Any = type(item)
    if kind is float:
        return item.hex()  # type: ignore[no-any-return]
    if kind in _SIMPLE:
        return kind, item
    if kind is FunctionType:
        if id(item) in outer:
            return outer.index(id(item))
        code, named = item.__code__, item.__dict__ | (item.__kwdefaults__ or {})
        head: Hashable = code, code.co_filename, id(item.__globals__)
        held = [read_cell(cell, None, ...) for cell in item.__closure__ or ()]
        held += item.__defaults__ or ()
        if REGISTRY.changes:
            held.append(SUPPLIED.get(item))
    elif kind is partial:
        head, held, named = len(item.args), [item.func, *item.args], item.keywords
    elif kind is tuple:
        head, held, named = kind, item, {}
    else:
        try:
            hash(key := constant_key(item))
        except TypeError:
            return None, id(item)
        return key
    outer = *outer, id(item)
    return head, tuple(named), *[_identity(each, outer) for each in (*held, *named.values())]


def first_like(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function frozen to what it captures now: the first such that was made.

    A lambda is a new object each time it is evaluated, which would defeat caches. The result is
    hashable, and is compared by identity. An op passes it as an option, or in a tuple that is one,
    and the frameworks then refuse to use it once an object that it reads has changed.
    """
    if is_compiling() or type(function) is Frozen:  # a recorded call runs this again
        return function
    if (versions := _versions.get(identity := _identity(function))) is None:
        versions = _versions[identity] = []
    return freeze(function, versions, True)


def freeze(function: Callable[..., Any], versions: list[Frozen], is_matched: bool) -> Frozen:
    """Return the one of a function's versions that has its present values, or add that one."""
    for each in versions:
        if each.is_fresh():
            return each
    versions[:] = (made := Frozen(function, is_matched)), *versions[: _MOST_VERSIONS - 1]
    return made


def options_like(options: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply `first_like` to the functions among an op's options. A dtype is callable too."""
    return tuple([first_like(x) if _is_function(x) else x for x in options])


def _is_function(option: Any) -> bool:
    return callable(option) and not isinstance(option, type | ScalarType)


def require_unchanged(name: str, is_current: bool) -> None:
    if not is_current:
        raise ArgumentError(
            f"a value that {name} captures has changed since the forward call was made or "
            "compiled, so this would compute another function: pass the value as an argument or "
            "an operand, or compile again"
        )


def require_current(name: str, options: Iterable[Any]) -> None:
    """Check the options of a call whose kernels, or whose backward, run after it has returned."""
    for each in options:
        if hasattr(each, "is_current"):
            require_unchanged(name, each.is_current())
        elif isinstance(each, tuple):
            require_current(name, each)
