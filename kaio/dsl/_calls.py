"""Every call in a kernel comes here, and is traced inline, replaced, or run as it is."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, TypeVar, get_origin

import numpy as np

from kaio._dtypes import BY_NUMPY_DTYPE, ScalarType
from kaio.dsl import _mutation as mutation
from kaio.dsl._arrays import ArrayValue
from kaio.dsl._containers import Kind, held_by, kind_of
from kaio.dsl._handles import Handle
from kaio.dsl._origins import (
    HOOKS_NAME,
    is_derived_comparison,
    is_internal,
    is_traceable,
    is_unrelated_library,
)
from kaio.dsl._packed import Packed
from kaio.dsl._refusal import Refusal, usable
from kaio.dsl._reports import Text
from kaio.dsl._state import current
from kaio.dsl._value import Value

F = TypeVar("F", bound=Callable[..., Any])

_IMPURE_MODULES = {"random", "_random", "secrets", "time", "numpy.random"}


def device_function(function: F) -> F:
    """Mark one of kaio's own functions as kernel code, so that it may branch at run time."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        from kaio.dsl._functions import traceable

        return traceable(function, library=True)(*args, **kwargs)  # type: ignore[arg-type]

    return traced  # type: ignore[return-value]


@functools.cache
def _replacements() -> Mapping[int, Callable[..., Any]]:
    from kaio.dsl._builtins import REPLACEMENTS

    return {id(original): replacement for original, replacement in REPLACEMENTS.items()}


def is_replaced(function: Any) -> bool:
    return id(function) in _replacements() or _is_maths(function)


def _is_maths(function: Any) -> bool:
    if type(function) is BuiltinFunctionType and function.__module__ == "math":
        return True
    return type(function) is np.ufunc or function is np.where or function is np.clip


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = type(function)
    if kind is MethodType:
        return call(function.__func__, function.__self__, *args, **kwargs)
    if kind is FunctionType:
        if HOOKS_NAME in function.__code__.co_freevars or is_internal(function.__module__):
            return function(*args, **kwargs)
        if is_traceable(function) and (
            not is_unrelated_library(function) or has_traced_values((args, kwargs))
        ):
            from kaio.dsl._functions import traceable

            traced = traceable(function)
            if _is_generated_init(function, args):
                from kaio.dsl._wrappers import initialise_dataclass

                return initialise_dataclass(traced, *args, **kwargs)
            return traced(*args, **kwargs)
        if is_derived_comparison(function):
            return device_function(function)(*args, **kwargs)
        from kaio.dsl._wrappers import seen_through

        if inner := _replacements().get(id(function)) or seen_through(function):
            return inner(*args, **kwargs)
    elif kind is ScalarType:
        return function(*args, **kwargs)
    elif replacement := _replacements().get(id(function)):
        return replacement(*args, **kwargs)
    elif _is_maths(function):
        from kaio.dsl._maths import call_maths

        return call_maths(function, *args, **kwargs)
    elif kind is functools.partial:
        return call(function.func, *function.args, *args, **function.keywords | kwargs)
    elif kind in (BuiltinFunctionType, MethodWrapperType):
        from kaio.dsl._builtins import replaced_method

        if method := replaced_method(function):
            return method(function.__self__, *args, **kwargs)
    elif kind.__module__ in ("typing", "types") and isinstance(get_origin(function), type):
        return call(get_origin(function), *args, **kwargs)
    elif isinstance(function, type):
        if function.__module__ == "ml_dtypes" and np.dtype(function) in BY_NUMPY_DTYPE:
            return BY_NUMPY_DTYPE[np.dtype(function)](*args, **kwargs)
        if is_internal(function.__module__):
            return function(*args, **kwargs)
        is_plain = isinstance(kind_of(function), Kind) or _is_custom_tuple(function)
        if kind.__call__ is type.__call__ and is_plain:
            return _construct(function, args, kwargs)
    elif is_traceable(method := kind.__call__ if callable(usable(function)) else None):
        current().captures.attribute(kind, "__call__", method)
        return call(method, function, *args, **kwargs)
    elif hasattr(function, "cache_info") and has_traced_values((args, kwargs)):
        return call(function.__wrapped__, *args, **kwargs)
    return native(function, *args, **kwargs)


def _is_generated_init(function: FunctionType, args: tuple[Any, ...]) -> bool:
    code = function.__code__
    is_generated = (code.co_name, code.co_filename) == ("__init__", "<string>")
    return is_generated and bool(args) and dataclasses.is_dataclass(args[0])


def _is_custom_tuple(cls: Any) -> bool:
    """Whether a tuple class has a `__new__` other than the one that `namedtuple` writes."""
    new = cls.__new__
    return issubclass(cls, tuple) and is_traceable(new) and new.__code__.co_filename != "<string>"


def _construct(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make an instance, with its `__new__` and `__init__` traced."""
    if not is_traceable(cls.__init__) and not is_traceable(cls.__new__):
        return native(cls, *args, **kwargs)
    for name in ("__new__", "__init__"):
        current().captures.attribute(cls, name, getattr(cls, name))
    instance = (
        cls.__new__(cls)
        if cls.__new__ is object.__new__
        else call(cls.__new__, cls, *args, **kwargs)
    )
    if isinstance(instance, cls) and cls.__init__ is not object.__init__:
        call(cls.__init__, instance, *args, **kwargs)
    return instance


def has_traced_values(item: Any) -> bool:
    """Whether a run-time value or an array can be reached from `item`."""
    outside = current().captures.outside
    pending, seen = [item], set()
    while pending:
        item = pending.pop()
        if type(item) in (Value, ArrayValue, Text) or issubclass(type(item), Packed | Handle):
            return True
        if id(item) not in seen and id(item) not in outside:
            seen.add(id(item))
            kind = kind_of(type(item))
            pending += kind.read(item)[1] if kind else held_by(item)
    return False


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
    wanted = is_traceable(item) or type(item) is MethodType or is_replaced(item)
    return functools.partial(call, item) if wanted and not isinstance(item, type) else item
