"""Runs the code that a kernel calls and kaio does not trace."""

import functools
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from kaio.dsl import _mutation as mutation
from kaio.dsl._origins import is_traceable
from kaio.dsl._refusal import Refusal, usable
from kaio.dsl._state import current

_IMPURE_MODULES = {"random", "_random", "secrets", "time", "numpy.random"}


def native(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that is not traced, watching for effects that would be lost."""
    trace = current()
    given = [usable(item) for item in (*args, *kwargs.values())]
    owner = getattr(function, "__self__", None)
    home = getattr(function, "__module__", None) or type(owner).__module__
    if home in _IMPURE_MODULES or str(home).startswith("numpy.random"):
        name = getattr(function, "__name__", "this")
        trace.require_static(f"calling {name}()", "For random numbers, use kaio.random.")
    if owner is not None and not isinstance(owner, ModuleType):
        given.append(owner)
    if home != "builtins":
        trace.opaque_calls += 1
    trace.captures.may_run(function)
    for item in given:
        if id(item) in trace.captures.outside:
            trace.captures.everything_in(item)
            trace.captures.may_run(item)
    if isinstance(owner, np.ndarray):
        function = getattr(_read_only(owner), function.__name__)
    elif str(home).startswith("numpy"):
        args = tuple(map(_read_only, args))
    if home in ("builtins", "_functools", "itertools") and (
        owner is None or isinstance(owner, ModuleType)
    ):
        args = tuple(map(_as_callback, args))
        kwargs = {name: _as_callback(item) for name, item in kwargs.items()}
    try:
        return mutation.watching(trace, given, lambda: function(*args, **kwargs))
    except Refusal as refusal:
        if "can't branch" in str(refusal) and not hasattr(refusal, "__notes__"):
            name = getattr(function, "__name__", type(function).__name__)
            refusal.add_note(f"{name}() is not traced, and neither is the code that it calls.")
        raise


def _read_only(item: Any) -> Any:
    """Keep NumPy from writing into a captured array."""
    if isinstance(item, np.ndarray) and id(item) in current().captures.outside:
        item = item.view()
        item.flags.writeable = False
    return item


def _as_callback(item: Any) -> Any:
    """Have `map`, `reduce` and their like call a function as the kernel itself would."""
    from kaio.dsl._calls import call, is_replaced

    wanted = is_traceable(item) or type(item) is MethodType or is_replaced(item)
    return functools.partial(call, item) if wanted and not isinstance(item, type) else item
