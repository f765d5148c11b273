"""Freezes a function to what it captures now, for kernels that are traced later.

JAX and torch run a call, and its backward, after the user's code has moved on. The function and its
helpers are copied with the present values of their variables, and the tracer runs the copies in
their place. Objects are not copied, since code may compare them by identity, and are only watched.
"""

import contextlib
import copy
import dis
import inspect
import itertools
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kaio.dsl._core._links import SUPPLIED
from kaio.dsl._core._refusal import UNSET
from kaio.dsl._host._buffers import LAYOUT_NAMES, Buffers, is_buffer
from kaio.dsl._host._captures import checker, global_names
from kaio.dsl._host._containers import DICT, LIST, kind_of
from kaio.dsl._host._slots import PLAIN, Slot, is_same, read_cell, read_contents, read_own
from kaio.dsl._rewrite._user_code import (
    is_generated,
    is_kaio_module,
    is_op,
    is_traceable,
    is_unrelated_library,
    is_untraced,
)

_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD"
_LOADS = *_ATTRIBUTE_LOADS, "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST"

#: Slots by their place, each with what it held.
Reads = dict[tuple[int, Any], tuple[Slot, Any]]


class Frozen:
    """A function of a kernel, with the values that it captured at one moment.

    `is_fresh()` says whether freezing it again would give the same. `is_current()` says whether the
    objects that it reads are unchanged, without which it can no longer be traced as it was.

    With `is_matched`, the caller compares the closures and defaults of the function, and of the
    functions in those, so `is_fresh` leaves them out.
    """

    def __init__(self, function: Any, is_matched: bool = False) -> None:
        found = _Search(function, is_matched)
        reads, tests = (found.state | found.variables).values(), found.buffers.tests()
        self.function, self.copies = function, found.copies
        self.slots = [slot for slot, _ in reads]
        self.is_current = checker(found.state.values(), tests)
        self.is_fresh = checker(reads, tests)
        self.can_change = bool(reads or tests)

    def along_with(self, other: "Frozen") -> "Frozen":
        """Return this function for one call, in which another that it is passed is frozen too."""
        both = copy.copy(self)
        both.copies = other.copies | self.copies
        return both

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    def __repr__(self) -> str:
        return repr(self.function)


class _Globals(dict[str, Any]):
    """The globals that a function names. Others, as in annotations, are looked up in its module."""

    module: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.module[name]


@lru_cache(maxsize=1024)
def _uses(code: CodeType) -> frozenset[tuple[str, str | None]]:
    """Return each variable or attribute that is read, with the attribute that is taken of it."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found = set[tuple[str, str | None]]()
    for step, then in itertools.pairwise(steps):
        taken = then.argval if then.opname in _ATTRIBUTE_LOADS else None
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        if any(each in step.opname for each in _LOADS):  # newer Pythons load two names at once
            found |= {(name, None) for name in names[:-1]} | {(names[-1], taken)}
        elif taken:
            found.add(("", taken))
    for each in code.co_consts:
        if type(each) is CodeType:
            found |= _uses(each)
        elif type(each) is str and each.isidentifier():  # it may be for `getattr`
            found |= {("", each), (each, None)}
    return frozenset(found)


def _is_users(module: str | None) -> bool:
    return not (is_untraced(module) or is_op(module))


def _implied(item: Any) -> Iterator[str]:
    """Yield the methods that may be called on an object with no mention of their names."""
    is_class = isinstance(item, type)
    for base in (item if is_class else type(item)).__mro__:
        for name, method in vars(base).items() if _is_users(base.__module__) else ():
            is_special = name.startswith("__") and (is_class or not name.endswith("init__"))
            is_written = type(method) is FunctionType and not is_generated(method)
            if is_written and (is_special or name == "forward"):  # as torch's modules call it
                yield name


class _Search:
    """Finds what a function can read, from the names in its code and in that of its helpers."""

    def __init__(self, function: Any, is_matched: bool) -> None:
        self.copies: dict[FunctionType, FunctionType] = {}
        #: What the copies hold, and what is read from the user's objects whenever it is traced.
        self.variables: Reads = {}
        self.state: Reads = {}
        self.buffers = Buffers()
        #: The attributes that may be read, and the names that are used for more than attributes.
        self._attributes, self._bare = {"__wrapped__"}, set[str | None]([None])
        #: The names that are used for more than a shape or a dtype.
        self._whole = set[str | None]([None])
        self._seen: dict[tuple[int, str | None, bool], Any] = {}
        #: Each object with attributes, its name, and the attributes that have been looked up.
        self._holders: list[tuple[Any, str | None, set[str]]] = []
        self._arrays: list[tuple[Any, str | None]] = []
        self._pending: list[tuple[Any, str | None, bool]] = [(function, None, is_matched)]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for holder, name, done in self._holders:
                implied = _implied(holder) if name in self._bare else ()
                for attribute in (wanted := self._attributes.union(implied)) - done:
                    self._attribute(holder, attribute)
                done |= wanted
        for array, name in self._arrays:
            if name in self._whole:
                with contextlib.suppress(RuntimeError):  # a traced tensor, which a kernel refuses
                    self.buffers.try_to_read(array)

    def _follow(self, items: Any, is_matched: bool = False) -> None:
        self._pending += [(item, None, is_matched) for item in items]

    def _method(self, method: Any, holder: Any) -> None:
        """Follow a method, in which its object goes by the name of the first parameter."""
        self._follow([method])
        if type(method) is FunctionType and method.__code__.co_argcount:
            self._pending.append((holder, method.__code__.co_varnames[0], False))
        elif not hasattr(type(method), "__get__"):
            self._follow([holder])

    def _read(self, slot: Slot, reads: Reads | None, is_matched: bool = False) -> Any:
        value = slot.get()
        if reads is not None:
            reads[slot.place] = slot, value
        self._pending.append((value, slot.key, is_matched))
        return value

    def _visit(self, item: Any, name: str | None, is_matched: bool) -> None:
        kind = type(item)
        if issubclass(kind, PLAIN) or item is UNSET:
            return
        if is_buffer(item):
            self._arrays.append((item, name))
            return
        if (id(item), name, is_matched) in self._seen:
            return
        self._seen[id(item), name, is_matched] = item
        if kind is FunctionType:
            self._function(item, is_matched)
        elif kind is partial:
            self._follow((item.func, *item.args, *item.keywords.values()), is_matched)
            self._follow([item.keywords] if item.keywords else [])
        elif kind is MethodType:
            self._method(item.__func__, item.__self__)
        elif kind is tuple:
            self._follow(item, is_matched)
        elif kind in (cached_property, staticmethod, classmethod):
            self._follow(getattr(item, each, None) for each in ("func", "__func__"))
        elif is_kaio_module(kind.__module__):
            self._follow([getattr(item, "__dict__", {}).get("__wrapped__")])
        elif isinstance(item, ModuleType | type):
            home = item.__module__ if isinstance(item, type) else item.__name__
            self._holders += [(item, name, set[str]())] * _is_users(home)
        else:
            self._holders.append((item, name, set()))
            if kind_of(kind) in (LIST, DICT) or isinstance(item, set):
                self._read(Slot(read_contents, item), self.state)
            elif isinstance(item, tuple):
                self._follow(item)

    def _attribute(self, holder: Any, name: str) -> None:
        if isinstance(holder, ModuleType):
            if name in vars(holder):
                self._read(Slot(read_own, holder, name), self.state)
            return
        shared = inspect.getattr_static(holder, name, UNSET)
        is_own = name in getattr(holder, "__dict__", ()) and not isinstance(holder, type)
        if not is_own and hasattr(type(shared), "__get__") and not inspect.isdatadescriptor(shared):
            return self._method(shared, holder)
        if isinstance(shared, property):
            return self._method(shared.fget, holder)
        slot = Slot(getattr, holder, name)
        with contextlib.suppress(Exception):  # from a `__getattr__`, for a name of another object
            if (value := slot.get()) is not UNSET and is_same(slot.get(), value):
                self._read(slot, self.state)

    def _function(self, function: FunctionType, is_matched: bool) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        self._follow([SUPPLIED.get(function)], is_matched)
        is_users = is_traceable(function) and not is_op(function.__globals__.get("__name__"))
        if not is_users or (not is_matched and is_unrelated_library(function)):
            held = (read_cell(cell, None, None) for cell in cells)
            return self._follow(filter(callable, held), is_matched)
        for name, taken in _uses(code):
            self._attributes.update([taken] if taken else ())
            self._bare.update(() if taken else [name])
            self._whole.update(() if taken in LAYOUT_NAMES else [name])
        own = None if is_matched else self.variables
        names = _Globals({k: v for k, v in function.__globals__.items() if k.startswith("__")})
        names.module = function.__globals__
        for name in global_names(code):
            value = self._read(Slot(dict.get, names.module, name), self.variables)
            if value is not UNSET:
                names[name] = value
        values = [
            self._read(Slot(read_cell, cell, name), own, is_matched)
            for name, cell in zip(code.co_freevars, cells, strict=True)
        ]
        if not is_matched:
            self.variables[id(function), "__code__"] = Slot(getattr, function, "__code__"), code
        if function.__defaults__:
            self._read(Slot(getattr, function, "__defaults__"), own, is_matched)
        self._follow((function.__kwdefaults__ or {}).values(), is_matched)
        self._holders += [(function, None, set[str]())] * bool(vars(function))
        closure = tuple(CellType() if each is UNSET else CellType(each) for each in values)
        twin = FunctionType(code, names, function.__name__, function.__defaults__, closure)
        twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
        twin.__annotations__ = function.__annotations__
        self.copies[function] = twin
