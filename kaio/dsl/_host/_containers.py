"""A uniform view of Python's mutable objects, as keys with a value each."""

import enum
import gc
import itertools
from array import array
from collections import deque
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    MappingView,
    MutableMapping,
    MutableSequence,
    Sequence,
)
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from kaio.dsl._core._refusal import UNSET
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._host._identities import differing
from kaio.dsl._rewrite._user_code import is_kaio_module, is_untraced

#: The types written in C whose state kaio can read, or which have none that changes.
_TRANSPARENT = (
    *(list, deque, dict, set, tuple, slice, SimpleNamespace, MappingView, MappingProxyType),
    *(type, ModuleType, FunctionType, partial, super, property, BaseException, np.ufunc),
)
_STATELESS_MODULES = ("operator", "functools", "re", "_struct", "_thread", "typing", "numpy")
#: CPython's Py_TPFLAGS_DISALLOW_INSTANTIATION, which only a type written in C has.
_NO_CONSTRUCTOR = 1 << 7

Contents = tuple[Sequence[Any], list[Any]]


class Kind:
    """How to read, write and copy one kind of container."""

    #: A key can be there on one path and not on another, as a variable or attribute can.
    partial = False
    #: Contents can be merged key by key, and moved to a new object.
    mergeable = True

    def read(self, container: Any) -> Contents:
        raise NotImplementedError

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        raise NotImplementedError

    def blank(self, like: Any) -> Any:
        return like.copy()

    def slot(self, owner: str, key: Any) -> str:
        return f"{owner}[{key!r}]"


class _List(Kind):
    def read(self, container: Any) -> Contents:
        return range(len(container)), list(container)

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        if len(container) != len(values):
            container.clear()
            container.extend(values)
        # In place, as a loop may be iterating it.
        for position in differing(list(container), values):
            container[position] = values[position]


class _Dict(Kind):
    def read(self, container: Any) -> Contents:
        return list(container), list(container.values())

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        if list(container) != keys:  # else in place, as a loop may be iterating it
            container.clear()
            for key, value in zip(keys, values, strict=True):
                container[key] = value
        for position in differing(list(container.values()), values):
            container[keys[position]] = values[position]


class _Object(Kind):
    partial = True

    def __init__(self, cls: type) -> None:
        self._slots = {
            name: member
            for base in cls.__mro__
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType and name != "__dict__"
        }
        self._has_dict = cls.__dictoffset__ != 0

    def read(self, container: Any) -> Contents:
        fields = dict(vars(container)) if self._has_dict else {}
        for name, member in self._slots.items():
            try:
                fields[name] = member.__get__(container)
            except AttributeError:
                continue
        return list(fields), list(fields.values())

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        fields = dict(zip(keys, values, strict=True))
        for name in self._slots.keys() & self.read(container)[0]:
            self._slots[name].__delete__(container)
        for name in self._slots.keys() & fields.keys():
            self._slots[name].__set__(container, fields.pop(name))
        if self._has_dict:
            vars(container).clear()
            vars(container).update(fields)

    def blank(self, like: Any) -> Any:
        base = SimpleNamespace if isinstance(like, SimpleNamespace) else object
        return base.__new__(type(like))

    def slot(self, owner: str, key: Any) -> str:
        return f"{owner}.{key}"


class Cells:
    """Variables, by their names and cells."""

    def __init__(self, names: Sequence[str], cells: Sequence[CellType]) -> None:
        self.names, self.cells = names, cells


_EMPTY = CellType()


class _Variables(Kind):
    partial = True

    def read(self, container: Any) -> Contents:
        if type(container) is CellType:
            container = Cells(("a variable of an enclosing function",), (container,))
        # Comparing with an empty cell never looks at the content, and raises no slow exception.
        values = [UNSET if cell == _EMPTY else cell.cell_contents for cell in container.cells]
        return container.names, values

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        cells = (container,) if type(container) is CellType else container.cells
        for cell, value in zip(cells, values, strict=True):
            if value is not UNSET:
                cell.cell_contents = value
            else:
                del cell.cell_contents

    def slot(self, owner: str, key: Any) -> str:
        return str(key)


class _Opaque(Kind):
    """A set, bytearray or NumPy array. Its whole content serves as one key, so any change shows."""

    mergeable = False

    def read(self, container: Any) -> Contents:
        if isinstance(container, set):
            return [frozenset(container)], []
        return [container.tobytes() if isinstance(container, np.ndarray) else bytes(container)], []

    def write(self, container: Any, keys: Sequence[Any], values: list[Any]) -> None:
        if isinstance(container, np.ndarray):
            container[...] = np.frombuffer(keys[0], container.dtype).reshape(container.shape)
        elif isinstance(container, array):
            container[:] = array(container.typecode, keys[0])
        else:
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(keys[0])


LIST: Kind = _List()
DICT: Kind = _Dict()
VARIABLES: Kind = _Variables()
OPAQUE: Kind = _Opaque()


def _kind_of(cls: type) -> Kind | None:
    """Return how to handle instances of a class, or None if kaio does not look inside them."""
    if issubclass(cls, Cells | CellType):
        return VARIABLES
    if issubclass(cls, list | deque):
        return LIST
    if issubclass(cls, dict):
        return DICT
    if issubclass(cls, set | bytearray | array | np.ndarray):
        return OPAQUE
    if issubclass(cls, type | enum.Enum | tuple | int | float | str | BaseException | TracedObject):
        return None
    if issubclass(cls, SimpleNamespace):
        return _Object(cls)
    if issubclass(cls, MutableSequence | MutableMapping) and cls.__dictoffset__:
        return _Object(cls)  # such as UserList, which keeps its items in an attribute
    # make_dataclass leaves its classes in the module `types`.
    return None if is_untraced(cls.__module__) and cls.__module__ != "types" else _Object(cls)


kind_of: Callable[[type], Kind | None] = lru_cache(maxsize=1024)(_kind_of)
#: Reads the attributes of any object, also one that has no kind.
fields_of: Callable[[type], Kind] = lru_cache(maxsize=1024)(_Object)


@lru_cache(maxsize=1024)
def _is_library_class(cls: Any) -> bool:
    if (
        kind_of(cls)
        or is_kaio_module(cls.__module__)
        or issubclass(cls, type | ModuleType | enum.Enum)
    ):
        return False
    is_immutable = cls.__hash__ not in (None, object.__hash__)
    return bool(cls.__dictoffset__) and not is_immutable and cls not in (FunctionType, partial)


def is_library_object(item: Any) -> bool:
    """Whether this is a mutable object of the standard library or NumPy, such as a `Queue`."""
    cls: Any = type(item)
    return _is_library_class(cls)


@lru_cache(maxsize=1024)
def _has_hidden_state(cls: Any) -> bool:
    if cls.__hash__ not in (None, object.__hash__) or is_kaio_module(cls.__module__):
        return False
    if issubclass(cls, _TRANSPARENT) or cls.__module__ in _STATELESS_MODULES:
        return False
    return any(
        type(vars(base).get("__new__")) is BuiltinMethodType or base.__flags__ & _NO_CONSTRUCTOR
        for base in cls.__mro__[:-1]
    )


def has_hidden_state(item: Any) -> bool:
    """Whether an object keeps state where Python can't see it, as a file does."""
    cls: Any = type(item)
    return _has_hidden_state(cls)


def held_by(item: Any) -> Iterable[Any]:
    """Return what an immutable object refers to, as far as that can lead to a container."""
    if isinstance(item, tuple):
        return item
    if isinstance(item, TracedObject):
        return item.containers()
    if type(item) is FunctionType:
        defaults = *(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()
        return *(item.__closure__ or ()), *defaults
    if type(item) is MethodType:
        return item.__self__, item.__func__
    if type(item) is BuiltinMethodType:
        return (item.__self__,)
    if type(item) is partial:
        return item.func, *item.args, *item.keywords.values()
    if type(item) in (GeneratorType, itertools.cycle):  # snapshots skip their local variables
        return [each for each in gc.get_referents(item) if isinstance(each, Iterator)]
    if isinstance(item, Iterator | MappingView | MappingProxyType):
        return gc.get_referents(item)
    if is_library_object(item):
        return [each for each in vars(item).values() if kind_of(type(each))]
    return ()
