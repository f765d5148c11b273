"""Every call in a kernel comes here, and is traced inline, replaced, or run as it is."""

import functools
import operator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, get_origin

import numpy as np

from kaio._torch_hooks import unpatched
from kaio._types._dtypes import BY_NUMPY_DTYPE, ScalarType, scalar_type
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import usable
from kaio.dsl._core._traced_object import TracedObject, traced_array
from kaio.dsl._core._value import Value, semantics
from kaio.dsl._core._weak import DERIVED, CountedInt, counted_from
from kaio.dsl._flow._reading import read_buffers
from kaio.dsl._flow._state import current
from kaio.dsl._host._containers import Kind, held_by, kind_of
from kaio.dsl._python._native import native
from kaio.dsl._python._replacements import BY_IDENTITY, BY_TYPE, is_maths
from kaio.dsl._rewrite._user_code import (
    HOOKS_NAME,
    is_derived_comparison,
    is_generated,
    is_internal,
    is_traceable,
    is_unrelated_library,
)
from kaio.dsl._scalar._reports import Text
from kaio.dsl._thread_arrays._made import made_by
from kaio.dsl._thread_arrays._operands import is_operand

_NUMPY_KINDS = {FunctionType, BuiltinFunctionType, type(np.sum)}
#: The modules whose functions take scalars, and so apply to each element of a fragment.
_OF_SCALARS = ("kaio.dsl._maths.", "kaio.dsl._intrinsics._bits", "kaio.dsl._intrinsics._numbers")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = _call(function, args, kwargs)
    if type(result) is np.ndarray:
        given = *args, *kwargs.values(), getattr(function, "__self__", None)
        return made_by(getattr(function, "__name__", ""), result, given)
    # Untraced functions such as abs() return a plain int for a CountedInt, so mark it again.
    if type(result) in (int, tuple) and not is_traceable(getattr(function, "__func__", function)):
        given = *args, getattr(function, "__self__", None)
        if CountedInt in map(type, given):
            if function is divmod:
                return tuple(counted_from(each, *given) for each in result)
            return counted_from(result, *given)
    return result


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kind = type(function := unpatched(function))
    if kind is MethodType:
        return call(function.__func__, function.__self__, *args, **kwargs)
    if builder().records_links:
        result = semantics().call_with_rule(function, args, kwargs)
        if result is not NotImplemented:
            return result
    if replacement := _for_run_time_arrays(function, args, kwargs):
        return replacement(*args, **kwargs)
    if kind is FunctionType:
        if HOOKS_NAME in function.__code__.co_freevars:
            return function(*args, **kwargs)
        if is_internal(function.__module__):
            if (
                function.__module__.startswith(_OF_SCALARS)
                and (owner := traced_array(args)) is not None
            ):
                return owner.apply_maths(function, *args, **kwargs)
            read_buffers(current(), (*args, *kwargs.values()))
            return function(*args, **kwargs)
        if is_traceable(function) and (
            not is_unrelated_library(function) or has_traced_values((args, kwargs))
        ):
            return semantics().traceable(function)(*args, **kwargs)
        if is_derived_comparison(function):
            return semantics().traceable(function, library=True)(*args, **kwargs)
    if kind is ScalarType:
        if (owner := traced_array(args)) is not None:
            return owner.apply_maths(function, *args, **kwargs)
        return function(*args, **kwargs)
    is_numpy_type = kind is type and issubclass(function, np.generic)
    if is_numpy_type and (owner := traced_array(args)) is not None:
        return owner.apply_maths(scalar_type(function), *args, **kwargs)
    if replacement := BY_IDENTITY.get(id(function)):
        return replacement(*args, **kwargs)
    if is_maths(function):
        return approximated(semantics().call_maths(function, *args, **kwargs))
    if kind in BY_TYPE:
        if replacement := BY_TYPE[kind](function):
            return replacement(*args, **kwargs)
    elif kind is functools.partial:
        if id(function) in current().captures.outside:
            current().captures.attribute(function, "keywords", function.keywords)
        return call(function.func, *function.args, *args, **function.keywords | kwargs)
    elif kind.__module__ in ("typing", "types") and isinstance(get_origin(function), type):
        return call(get_origin(function), *args, **kwargs)
    elif isinstance(function, type):
        if function.__module__ == "ml_dtypes" and np.dtype(function) in BY_NUMPY_DTYPE:
            return BY_NUMPY_DTYPE[np.dtype(function)](*args, **kwargs)
        if is_internal(function.__module__) or issubclass(function, TracedObject):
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


def _for_run_time_arrays(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the replacement for a function or a method of NumPy that is given run-time values."""
    owner = function.__self__ if type(function) is BuiltinFunctionType else None
    is_method = type(owner) is np.ndarray
    if not is_method and not _is_numpys(function):
        return None
    listed = args[0] if args and type(args[0]) in (list, tuple) else ()
    if (
        not is_method
        and not is_maths(function)
        and (found := traced_array((*args, *listed))) is not None
    ):
        return lambda *args, **kwargs: found.__array_function__(function, (), args, kwargs)  # type: ignore[attr-defined]
    if not (all(map(is_operand, args[:1])) and has_traced_values((args, kwargs))):
        return None
    from kaio.dsl._thread_arrays import _functions  # few kernels need it

    if is_method and function.__name__ == "fill":
        return functools.partial(semantics().call, operator.setitem, owner, ...)
    if is_method:
        return _functions.method_of(owner, function.__name__)
    return _functions.function_for(function)


def _is_numpys(function: Any) -> bool:
    module = getattr(function, "__module__", None) if type(function) in _NUMPY_KINDS else None
    return function is np.matmul or module in ("numpy", "numpy.linalg")


def approximated(result: Any) -> Any:
    """Return the result of maths, noting one that the host would give if a loop were unrolled."""
    is_python = type(result) is Value and result.weak and not result.weak & DERIVED
    if is_python and result.dtype.is_float and not result.is_constant:
        current().code.note_inexact("maths")
    return result


def _is_custom_tuple(cls: Any) -> bool:
    """Whether a tuple class has a `__new__` other than the one that `namedtuple` writes."""
    new = cls.__new__
    return issubclass(cls, tuple) and is_traceable(new) and not is_generated(new)


def _construct(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make an instance, with its `__new__` and `__init__` traced."""
    if not is_traceable(cls.__init__) and not is_traceable(cls.__new__):
        return native(cls, *args, **kwargs)
    for name in ("__new__", "__init__"):
        current().captures.attribute(cls, name, getattr(cls, name))
    if cls.__new__ is object.__new__:
        instance = cls.__new__(cls)
    else:
        instance = call(cls.__new__, cls, *args, **kwargs)
    if isinstance(instance, cls) and cls.__init__ is not object.__init__:
        call(cls.__init__, instance, *args, **kwargs)
    return instance


def has_traced_values(item: Any) -> bool:
    """Whether a run-time value or an array can be reached from `item`."""
    outside = current().captures.outside
    pending, seen = [item], set()
    while pending:
        item = pending.pop()
        if issubclass(type(item), (Value, TracedObject, Text)):
            return True
        if id(item) not in seen and id(item) not in outside:
            seen.add(id(item))
            kind = kind_of(type(item))
            pending += kind.read(item)[1] if kind else held_by(item)
    return False
