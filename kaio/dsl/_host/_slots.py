"""A place outside the kernel that holds a value: a global, a cell, an attribute or a collection."""

import contextlib
import operator
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinMethodType, CellType, MethodType
from typing import Any, NamedTuple

import numpy as np

from kaio._types._signature import constant_key
from kaio.dsl._core._refusal import UNSET
from kaio.dsl._host._containers import LIST, OPAQUE, fields_of, kind_of

PLAIN = (int, float, str, bytes, complex, np.number, np.bool_, type(None))


def same_constant(a: Any, b: Any) -> bool:
    """Whether two objects are interchangeable: identical, or immutable and equal bit for bit."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        if getattr(a, "__dict__", None) or getattr(b, "__dict__", None):
            return False
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, slice):
        return same_constant((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if isinstance(
        a, (*PLAIN, np.generic, range, frozenset, np.dtype, MethodType, BuiltinMethodType)
    ):
        return constant_key(a) == constant_key(b)
    return False


def is_same(now: Any, seen: Any) -> bool:
    """`same_constant`, but quick for the contents of a long list."""
    is_alike = type(now) is type(seen) is tuple and len(now) == len(seen)
    return (is_alike and all(map(operator.is_, now, seen))) or same_constant(now, seen)


def read_cell(cell: CellType, _: Any, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def read_context(variable: ContextVar[Any], _: Any, default: Any) -> Any:
    return variable.get(default)


def read_own(holder: Any, name: str, default: Any) -> Any:
    """Read an attribute of a class or a module, with no descriptor and no inheritance."""
    return vars(holder).get(name, default)


def read_contents(container: Any, *_: Any) -> tuple[Any, ...]:
    """Return the values of a collection or an object, and then its keys unless it is a list."""
    kind = kind_of(type(container)) or fields_of(type(container))
    keys, values = kind.read(container)
    return (*values, *keys) if kind is not LIST else tuple(values)


def as_dict(contents: tuple[Any, ...]) -> dict[Any, Any]:
    half = len(contents) // 2
    return dict(zip(contents[half:], contents[:half], strict=True))


class Slot(NamedTuple):
    #: Takes the holder, the key and a default.
    read: Callable[..., Any]
    holder: Any
    key: Any = None

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.holder), self.key

    def get(self) -> Any:
        return self.read(self.holder, self.key, UNSET)

    def put_back(self, value: Any) -> None:
        read, holder, key = self
        if read is read_contents:
            kind = kind_of(type(holder)) or fields_of(type(holder))
            if kind is LIST or kind is OPAQUE:
                kind.write(holder, value, list(value))
            else:
                kind.write(holder, [*as_dict(value)], [*as_dict(value).values()])
        elif read is dict.get:
            holder.pop(key) if value is UNSET else holder.update({key: value})
        elif read is not read_context:  # each trace runs in a copy of the context, then drops it
            name = "cell_contents" if read is read_cell else key
            with contextlib.suppress(AttributeError):  # a read-only property needs no restoring
                delattr(holder, name) if value is UNSET else setattr(holder, name, value)
