"""Splits a NamedTuple or dataclass argument into its attributes, and rebuilds it from them.

torch.compile traces `other_attributes`, so that and its helpers use only what dynamo supports.
"""

import dataclasses
import enum
import inspect
from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

import numpy as np

from kaio._types._dtypes import BY_NUMPY_DTYPE

_LONGEST_TUPLE = 16


class Placeholder(enum.Enum):
    #: Replaces an attribute that is not passed to the device. Reading it in a kernel is an error.
    ON_HOST = enum.auto()


ON_HOST = Placeholder.ON_HOST


def field_names(kind: type) -> tuple[str, ...] | None:
    """Return the fields of a NamedTuple or dataclass, and None for any other class."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def other_slots(kind: type) -> str:
    """Return the names of a class's slots that are not fields, separated by spaces."""
    fields = field_names(kind) or ()
    return " ".join(
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in fields
    )


def _shadows(kind: type, name: str) -> bool:
    return hasattr(kind, name)


def _likely_attributes(kind: type) -> str:
    """Return the attribute names that a class or its methods mention, separated by spaces."""
    names: dict[Any, None] = {}
    for base in kind.__mro__ if kind.__dictoffset__ else ():
        for name, member in vars(base).items():
            code = getattr(member, "__code__", None)
            names |= dict.fromkeys((*code.co_names, *code.co_consts) if code else (name,))
    plain = (name for name in names if type(name) is str and name.isidentifier())
    data = (name for name in plain if not hasattr(inspect.getattr_static(kind, name, 0), "__get__"))
    return " ".join(name for name in data if not name.startswith(("__", "_field")))


# Dynamo can't trace these functions for every class, so have it call them and treat the results as
# constants. This is what torch.compiler.assume_constant_result does.
for _function in (other_slots, _shadows, _likely_attributes):
    vars(_function)["_dynamo_marked_constant"] = True


def _own_values(value: Any, fields: tuple[str, ...]) -> dict[str, Any]:
    """Approximate `value.__dict__`, which torch.compile can't iterate in torch 2.11."""
    kind, found = type(value), {}
    for name in _likely_attributes(kind).split():
        if name not in fields and hasattr(value, name):
            own = getattr(value, name)
            if not _shadows(kind, name) or not _is_same(own, getattr(kind, name)):
                found[name] = own
    return found


def _is_same(own: Any, shared: Any) -> bool:
    if is_numeric(own) and is_numeric(shared):
        return type(own) is type(shared) and own == shared
    return own is shared


def non_field_attributes(
    value: Any, fields: tuple[str, ...], is_compiling: bool = False
) -> dict[str, Any]:
    """Return the attributes of an instance that are not among its fields."""
    own = _own_values(value, fields) if is_compiling else getattr(value, "__dict__", {})
    found = {name: x for name, x in own.items() if name not in fields}
    for name in other_slots(type(value)).split():
        if hasattr(value, name):
            found[name] = getattr(value, name)
    return found


def other_attributes(
    value: Any, fields: tuple[str, ...], is_compiling: bool = False
) -> dict[str, Any]:
    """Return the attributes that are not fields, with ON_HOST for those that a kernel can't have.

    They may be meant only for host code, so they must not cause a copy or a recompilation. Only
    numbers are passed, and strings, enums and None that override a class attribute.
    """
    kind = type(value)
    return {
        name: x if is_numeric(x) or (is_simple(x) and _shadows(kind, name)) else ON_HOST
        for name, x in non_field_attributes(value, fields, is_compiling).items()
    }


def is_simple(value: Any) -> bool:
    return value is None or isinstance(value, str | enum.Enum)


def is_numeric(value: Any) -> bool:
    """Whether it is a number that a parameter can hold, or a short tuple of those."""
    if type(value) is tuple:
        return len(value) <= _LONGEST_TUPLE and all([is_numeric(x) for x in value])  # noqa: C419
    if isinstance(value, float):
        return True
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    if isinstance(value, np.generic):
        return value.dtype in BY_NUMPY_DTYPE
    return type(value).__name__ in ("SymInt", "SymFloat", "SymBool")


def rebuild(kind: Any, attributes: Mapping[str, Any]) -> Any:
    """Make an instance without calling its `__init__`, which may validate or convert the values."""
    items = [*attributes.items()]
    if issubclass(kind, tuple):
        count = len(getattr(kind, "_fields", items))
        made, items = tuple.__new__(kind, [value for _, value in items[:count]]), items[count:]
    else:
        made = object.__new__(kind)
    for name, value in items:
        object.__setattr__(made, name, value)
    return made
