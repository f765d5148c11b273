"""Finds what untraced code can read and change, and has launches watch the captured part."""

import gc
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from kaio._types._dtypes import device_conversion
from kaio.dsl._core._refusal import UNSET
from kaio.dsl._host._buffers import is_buffer
from kaio.dsl._host._captures import Captures, global_names
from kaio.dsl._host._containers import (
    OPAQUE,
    VARIABLES,
    fields_of,
    has_hidden_state,
    held_by,
    is_library_object,
    kind_of,
)
from kaio.dsl._host._impure import has_effects, is_generator
from kaio.dsl._host._slots import PLAIN, Slot, read_cell, read_contents, read_context, read_own
from kaio.dsl._rewrite._user_code import (
    HOOKS_NAME,
    is_installed,
    is_kaio_module,
    is_traceable,
    is_unrelated_library,
    is_untraced,
)

#: The search of a library's code and globals, which is breadth first, stops after so many objects.
_MOST_LIBRARY_STEPS = 128
#: A library's collection that is longer than this is taken for a registry, and is not watched.
_LONGEST_SETTING = 256
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class Route(NamedTuple):
    """The way by which the search reached an object."""

    #: Code refers to it by name, so only the attributes that the code names are followed.
    named: bool = False
    #: It is inside an object of a library, or a global of one.
    in_library: bool = False
    #: The package through whose globals it was found.
    package: str = ""
    #: The library object that contains it, if the kernel made that object.
    inside: Any = None


@lru_cache(maxsize=1024)
def all_names(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that a function, or any function inside it, names."""
    nested = (all_names(each) for each in code.co_consts if type(each) is CodeType)
    return frozenset(code.co_names).union(*nested)


class Reach:
    """Searches all that some objects refer to. With `names`, it follows only those attributes."""

    def __init__(
        self, captures: Captures, roots: Iterable[Any], names: Collection[str] | None = None
    ) -> None:
        #: The places outside the kernel that the code could change.
        self.slots: list[tuple[Slot, Route]] = []
        self.buffers: list[tuple[Any, Route]] = []
        self.generators: list[tuple[Any, Route]] = []
        #: Iterators, and other objects whose state can't be read.
        self.hidden: list[tuple[Any, Route]] = []
        #: The functions of libraries that the user's code names.
        self.named: list[Any] = []
        #: The code of the user's that may run.
        self.codes: list[CodeType] = []
        self.runs_python = False
        self._captures = captures
        self.names = set(names or ())
        self._holders: list[tuple[Any, Route]] = []
        self._pending = deque((root, Route(names is not None)) for root in roots)
        self._steps = 0
        seen: dict[tuple[int, bool], Any] = {}
        while self._pending:
            item, route = self._pending.popleft()
            if not isinstance(item, PLAIN) and (id(item), route.named) not in seen:
                seen[id(item), route.named] = item
                self._steps += bool(route.package)
                if not route.package or self._steps <= _MOST_LIBRARY_STEPS:
                    self._visit(item, route)

    def _follow(self, items: Iterable[Any], route: Route) -> None:
        self._pending += [(item, route) for item in items if not isinstance(item, PLAIN)]

    def _is_captured(self, item: Any, route: Route) -> bool:
        return bool(route.package) or id(item) in self._captures.outside

    def _visit(self, item: Any, route: Route) -> None:
        cls, kind = type(item), kind_of(type(item))
        if is_buffer(item):
            self.buffers.append((item, route))
        elif is_kaio_module(cls.__module__) or item is device_conversion or kind is VARIABLES:
            return
        elif cls is FunctionType and is_traceable(item):
            self._function(item, route)
        elif isinstance(item, ModuleType | type):
            self._namespace(item, route)
        elif is_generator(item):
            self.generators.append((item, route))
        elif cls is ContextVar:
            self._variable(Slot(read_context, item), route)
        elif cls is np.ufunc:  # `frompyfunc` keeps a function in it
            self._follow(filter(is_traceable, gc.get_referents(item)), route)
        elif kind is not None and not kind.partial:
            self._collection(item, route)
        elif isinstance(item, Iterator) and kind is None:
            self.hidden.append((item, route))
        elif cls is partial and is_kaio_module(getattr(item.func, "__module__", None)):
            return  # a callback that is traced
        elif kind is not None or is_library_object(item):
            self._object(item, route)
        elif has_hidden_state(item) and not callable(item):
            self._hidden(item, route)
        elif cls is FunctionType:  # of the standard library or NumPy
            self._follow([vars(item).get("__wrapped__")], route)
        else:
            self._follow(held_by(item), route)
        if route.named and not route.in_library and callable(item):
            self.named.append(item)

    def _hidden(self, item: Any, route: Route) -> None:
        self.hidden.append((item, route))
        held = [each for each in gc.get_referents(item) if not isinstance(each, type | dict)]
        if id(item) in self._captures.outside:
            self._captures.add(tuple(held))
        self._follow(held, route._replace(named=False, in_library=True))

    def _collection(self, item: Any, route: Route) -> None:
        if route.package and len(item) > _LONGEST_SETTING:
            return
        slot = Slot(read_contents, item)
        if self._is_captured(item, route):
            self._captures.watch(slot)
        if self._is_captured(item, route) or route.inside is not None:
            self.slots.append((slot, route))
        if kind_of(type(item)) is not OPAQUE:
            self._follow(slot.get(), route)

    def _object(self, item: Any, route: Route) -> None:
        cls = type(item)
        if has_effects(cls) and cls.__module__.startswith(("logging", "threading")):
            self.hidden.append((item, route))  # searching it would visit much of the process
            return
        if has_hidden_state(item) and not callable(item):
            self.hidden.append((item, route))
        captured = self._is_captured(item, route)
        if is_installed(cls.__module__) and cls.__module__ != "types":
            route = route._replace(in_library=True, named=route.named and bool(route.package))
            if not captured and route.inside is None and kind_of(cls) is None:
                route = route._replace(inside=item)
        if captured or route.inside is not None:
            self.slots.append((Slot(read_contents, item), route))
        self._holder(item, route)
        self._follow([cls], route._replace(inside=None))

    def _namespace(self, item: Any, route: Route) -> None:
        """Visit a module or a class. A class reached through an instance can't be constructed."""
        home = item.__name__ if isinstance(item, ModuleType) else item.__module__
        package = str(home).partition(".")[0]
        if is_kaio_module(home) or (route.package and package != route.package):
            return
        if is_untraced(home):
            if not route.in_library:
                self._holder(item, route)
            return
        if is_installed(home):
            route = route._replace(package=package)
        self._holder(item, route._replace(inside=None))
        self._follow(item.__bases__ if isinstance(item, type) else (), route)

    def _holder(self, item: Any, route: Route) -> None:
        self._holders.append((item, route))
        self._attributes(item, route, self.names, first=True)

    def _attributes(self, item: Any, route: Route, names: set[str], first: bool = False) -> None:
        if isinstance(item, ModuleType | type):
            self._members(item, route, names, first)
        elif first or route.named:
            captured = self._is_captured(item, route)
            for name, value in zip(*fields_of(type(item)).read(item), strict=True):
                if name in names or not route.named:
                    if route.package:
                        self._captures.watch(Slot(getattr, item, name))
                    elif captured:
                        self._captures.attribute(item, name, value)
                    self._follow([value], route)

    def _members(self, item: Any, route: Route, names: set[str], first: bool) -> None:
        members = vars(item)
        if is_untraced(item.__name__ if isinstance(item, ModuleType) else item.__module__):
            for value in (members[name] for name in members.keys() & names):
                if isinstance(item, type) and not callable(value):
                    continue
                if isinstance(value, ModuleType | type) or not callable(value):
                    self._follow([value], route._replace(named=True))
                elif route.named:
                    self.named.append(value)
            return
        wanted = members.keys() & names
        if first and isinstance(item, type):
            special = {
                name for name in members if name.startswith("__") and callable(members[name])
            }
            wanted |= special if route.named else special.difference(_CONSTRUCTORS)
        for name in sorted(wanted):
            value = members[name]
            self._variable(Slot(read_own, item, name), route)
            if isinstance(value, staticmethod | classmethod | property):
                inner = value.fget if isinstance(value, property) else value.__func__
                self._follow([inner], route)

    def _variable(self, slot: Slot, route: Route) -> None:
        """A global, a cell, or an attribute of a class or a module."""
        value = slot.get()
        if not route.package:
            self._captures.read(slot)
        elif not (callable(value) or isinstance(value, ModuleType) or value is UNSET):
            self._captures.watch(slot)
        self.slots.append((slot, route))
        self._follow([value], route._replace(named=True))

    def _function(self, function: FunctionType, route: Route) -> None:
        code = function.__code__
        if HOOKS_NAME in code.co_freevars or is_kaio_module(function.__module__):
            return
        self.runs_python = True
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if route.package and package != route.package and "-packages" in code.co_filename:
            return
        if is_unrelated_library(function):
            route = Route(True, True, package)
        else:
            route = Route(True)
            self._captures.function(function)
            self.codes.append(code)
        read = global_names(code)
        for name in all_names(code):
            slot = Slot(dict.get, function.__globals__, name)
            if name in read:
                self._variable(slot, route)
            elif not route.package:  # the code may assign it without reading it
                self.slots.append((slot, route))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._variable(Slot(read_cell, cell, name), route)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._follow(defaults, route)
        if vars(function):
            self.slots.append((Slot(read_contents, vars(function)), route))
        if new := set(all_names(code) - self.names):
            self.names |= new
            for holder, its_route in self._holders:
                self._attributes(holder, its_route, new)

    def read_buffers(self) -> None:
        """Note that the code may read every captured buffer that it can reach."""
        buffers = self._captures.buffers
        for item, route in self.buffers:
            if route.package:  # a library's large table is trusted not to change
                self._captures.add(item)
                buffers.try_to_read(item)
            else:
                buffers.read(item)
