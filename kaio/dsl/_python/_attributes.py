"""Reads and sets attributes by Python's protocol, with the user's parts of it traced."""

from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from kaio._types._dtypes import ScalarType, i64, scalar_type
from kaio.dsl._core._refusal import UNSET, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import PYTHON
from kaio.dsl._flow import _mutation as mutation
from kaio.dsl._flow._reading import captured_table
from kaio.dsl._flow._state import current
from kaio.dsl._host._containers import kind_of
from kaio.dsl._python._calls import call
from kaio.dsl._python._hooks import class_attribute, special
from kaio.dsl._rewrite._user_code import is_traceable, is_untraced
from kaio.dsl._scalar._promote import typed
from kaio.dsl._thread_arrays._operands import is_array

_OWN = {Value, ScalarType}
_PYTHON_TYPES = {"f": float, "b": bool}


def attribute(holder: Any, name: str) -> Any:
    cls = type(holder)
    if cls is Value and holder.weak and name == "dtype":  # hide the register's type
        is_wide = holder.dtype.is_integer and holder.weak != PYTHON
        return i64 if is_wide else typed(holder).dtype
    if cls in _OWN:
        value = getattr(holder, name, UNSET)
        return _as_in_numpy(holder, name) if value is UNSET else value
    if is_array(holder) and name not in cls.public:
        from kaio.dsl._thread_arrays._functions import method_of  # few kernels need it

        return method_of(holder, name) or holder.attribute_in_kernel(name)
    if issubclass(cls, TracedObject):
        return holder.attribute_in_kernel(name)
    if cls is np.ndarray and name == "load":
        return captured_table(holder).load
    if cls is super:
        return _inherited(holder, name)
    if is_untraced(cls.__module__):
        return _stored(holder, name, None)
    try:
        if method := special(holder, "__getattribute__"):
            return call(method, holder, name)
        return default_attribute(holder, name)
    except AttributeError:
        if not (method := special(holder, "__getattr__")):
            raise
    return call(method, holder, name)


def default_attribute(holder: Any, name: str) -> Any:
    """`object.__getattribute__`, or that of the built-in type that `holder` derives from."""
    cls, captures = type(holder), current().captures
    shared = class_attribute(cls, name)
    if isinstance(shared, property) and is_traceable(shared.fget):
        captures.attribute(cls, name, shared)
        return call(shared.fget, holder)
    is_cached = isinstance(shared, cached_property) and id(holder) not in captures.outside
    if is_cached and name not in vars(holder):
        vars(holder)[name] = call(shared.func, holder)
    elif (getter := special(shared, "__get__")) and (
        hasattr(type(shared), "__set__") or name not in getattr(holder, "__dict__", ())
    ):
        captures.attribute(cls, name, shared)
        return call(getter, shared, holder, cls)
    return _stored(holder, name, shared)


def _stored(holder: Any, name: str, shared: Any) -> Any:
    """Read an attribute that takes none of the user's code. `shared` is the class's own."""
    cls, captures = type(holder), current().captures
    outside = id(holder) in captures.outside or isinstance(holder, ModuleType | type)
    read: Any = getattr
    if special(holder, "__getattr__") or special(holder, "__getattribute__"):
        read = type.__getattribute__ if isinstance(holder, type) else object.__getattribute__
    try:
        value = read(holder, name)
    except AttributeError:
        if outside:
            captures.attribute(holder, name, None)
        raise
    if outside:
        captures.attribute(holder, name, value)
    elif shared is not None:
        captures.attribute(cls, name, shared)
    if name == "__dict__":
        # An attribute that only some paths set would be a key on them all.
        for each in value.values():
            usable(each)
    return usable(value)


def _inherited(proxy: Any, name: str) -> Any:
    """`super().name`."""
    bases = proxy.__self_class__.__mro__
    for base in bases[bases.index(proxy.__thisclass__) + 1 :]:
        shared = vars(base).get(name, UNSET)
        if shared is not UNSET:
            current().captures.attribute(base, name, shared)
            if isinstance(shared, property) and not isinstance(proxy.__self__, type):
                return call(shared.fget, proxy.__self__)
            break
    return getattr(proxy, name)


def _as_in_numpy(holder: Any, name: str) -> Any:
    """The attributes that NumPy's scalars and dtypes have, and kaio's classes don't."""
    if type(holder) is ScalarType:
        return holder if name == "type" else getattr(holder.dtype, name)
    if name == "itemsize":
        return attribute(holder, "dtype").itemsize
    if name in ("all", "any", "clip", "max", "mean", "min", "round", "sum"):
        return partial(call, getattr(np, name), holder)
    known = {
        "copy": lambda: holder,
        "astype": lambda dtype: scalar_type(dtype)(holder),
        "item": lambda: call(_PYTHON_TYPES.get(holder.dtype.kind, int), holder),
        "real": holder,
        "ndim": 0,
        "shape": (),
        "size": 1,
    }
    if name not in known:
        raise AttributeError(f"a scalar has no attribute {name!r} in a kernel")
    return known[name]


def set_attribute(holder: Any, name: str, value: Any) -> None:
    if type(usable(holder)) in _OWN or issubclass(type(holder), TracedObject):
        raise Refusal(
            f"the {name} of {'a scalar' if type(holder) is Value else 'this'} can't be set"
        )
    if method := special(holder, "__setattr__"):
        call(method, holder, name, value)
    else:
        default_set_attribute(holder, name, value, setattr)


def default_set_attribute(
    holder: Any, name: str, value: Any, store: Any = object.__setattr__
) -> None:
    shared = class_attribute(type(holder), name)
    if isinstance(shared, property) and is_traceable(shared.fset):
        call(shared.fset, holder, value)
    elif setter := special(shared, "__set__"):
        call(setter, shared, holder, value)
    else:
        trace, kind = current(), kind_of(type(holder))
        if kind is not None and not kind.partial:  # only its items are carried through branches
            trace.require_static(
                f"setting an attribute of a {type(holder).__name__}",
                "Keep the collection in an attribute of an ordinary class, beside this one.",
            )
        mutation.before_store(trace, holder, value)
        store(holder, name, value)
        mutation.after_store(trace, holder, name)


def imported(module: str, package: str | None, *names: str) -> None:
    """Note what `from module import names` has read."""
    for name in names:
        attribute(import_module(module, package), name)
