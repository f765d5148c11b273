"""Records what a kernel read from outside itself, so that a launch can tell when that changed."""

import dis
import operator
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kaio._signature import constant_key
from kaio.dsl._containers import DICT, LIST, OPAQUE, VARIABLES, held_by, kind_of
from kaio.dsl._origins import (
    HOOKS_NAME,
    is_kaios,
    is_op,
    is_traceable,
    is_unrelated_library,
    is_untouched,
)
from kaio.dsl._refusal import UNSET

_GLOBAL_OPCODES = {dis.opmap[name] for name in ("LOAD_GLOBAL", "LOAD_NAME")}
_MOST_INLINE_READS = 64
_PLAIN = (int, float, str, bytes, complex, np.generic, type(None))


@lru_cache(maxsize=1024)
def global_names(code: CodeType) -> tuple[str, ...]:
    """Return the globals that a function, or any function inside it, reads."""
    names, extension = [], 0
    raw = code.co_code
    for opcode, argument in zip(raw[::2], raw[1::2], strict=True):
        argument |= extension
        extension = argument << 8 if opcode == dis.EXTENDED_ARG else 0
        if opcode in _GLOBAL_OPCODES:
            names.append(code.co_names[argument >> (dis.opname[opcode] == "LOAD_GLOBAL")])
    for nested in code.co_consts:
        if type(nested) is CodeType:
            names += global_names(nested)
    return tuple(dict.fromkeys(names))


def same_constant(a: Any, b: Any) -> bool:
    """Whether two objects are interchangeable: identical, or immutable and equal bit for bit."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, slice):
        return same_constant((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if isinstance(a, (*_PLAIN, range, frozenset, np.dtype, MethodType, BuiltinMethodType)):
        return constant_key(a) == constant_key(b)
    return False


def _read_cell(cell: CellType, _: Any, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _read_contents(container: Any, *_: Any) -> Any:
    kind = kind_of(type(container))
    keys, values = kind.read(container) if kind else ((), [])
    return (*values, *keys) if kind is not LIST else tuple(values)


class Captures:
    """The objects from outside the kernel. A kernel may not change them under run-time control."""

    def __init__(self) -> None:
        #: By id. The objects are kept, so that an id can't come to mean another one.
        self.outside: dict[int, Any] = {}
        #: What the kernel stored in outside objects. It stays the kernel's own.
        self.pinned: dict[int, Any] = {}
        self._entered: set[FunctionType] = set()
        self._untraced: dict[int, Any] = {}
        self._reads: dict[tuple[int, Any], tuple[Callable[..., Any], Any, Any]] = {}

    def function(self, function: FunctionType) -> None:
        """Note what a function that is about to run can read."""
        if function in self._entered:
            return
        self._entered.add(function)
        if is_op(function.__module__):  # it never changes, so launches need not ask
            cells = function.__closure__ or ()
            self.outside |= {id(cell): cell for cell in cells}
            named = map(function.__globals__.get, global_names(function.__code__))
            return self.add((*named, *(_read_cell(cell, None, None) for cell in cells)))
        self._read(getattr, function, "__code__")
        if function.__defaults__ or function.__kwdefaults__:
            self._read(getattr, function, "__defaults__")
            self._read(getattr, function, "__kwdefaults__")
        for name in global_names(function.__code__):
            self._read(dict.get, function.__globals__, name)
        for cell in function.__closure__ or ():
            self.outside[id(cell)] = cell
            self._read(_read_cell, cell, None)

    def attribute(self, holder: Any, name: str, value: Any) -> None:
        """Note that the kernel read an attribute of an outside object, a module or a class."""
        if isinstance(holder, ModuleType | type):
            home = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
            if is_untouched(home) or is_op(home):
                return self.add(value)
        if not isinstance(holder, np.ndarray) and not is_kaios(type(holder).__module__):
            self._reads[id(holder), name] = getattr, holder, name
        self.add(value)

    def everything_in(self, item: Any, names: Collection[str] | None = None) -> None:
        """Note all that untraced code might read through `item`, or only the attributes named."""
        pending, seen = [item], set()
        while pending:
            item = pending.pop()
            kind = kind_of(type(item))
            if id(item) in seen or kind is OPAQUE or isinstance(item, _PLAIN):
                continue
            seen.add(id(item))
            if names is not None and isinstance(item, ModuleType | type):
                fields = [(name, value) for name, value in vars(item).items() if name in names]
            elif kind is not None and kind.partial and kind is not VARIABLES:
                fields = list(zip(*kind.read(item), strict=True))
                pending.append(type(item))
            else:
                pending += kind.read(item)[1] if kind else item if isinstance(item, tuple) else ()
                continue
            for name, value in fields:
                if names is None or name in names:
                    if id(item) in self.outside or isinstance(item, ModuleType | type):
                        self.attribute(item, name, value)
                    pending.append(value)

    def may_run(self, item: Any) -> None:
        """Note what the user's functions behind `item` might read, should they run untraced."""
        pending = [item]
        while pending:
            item = pending.pop()
            if not callable(item) or type(item) is BuiltinMethodType or id(item) in self._untraced:
                continue
            self._untraced[id(item)] = item
            if not is_traceable(item):
                pending += map(getattr(item, "__dict__", {}).get, ("__wrapped__", "pyfunc"))
            elif is_unrelated_library(item):
                # Only its settings: a library's registries and caches are large, and ever changing.
                for name in global_names(item.__code__):
                    value = item.__globals__.get(name, UNSET)
                    if isinstance(value, _PLAIN):
                        self._read(dict.get, item.__globals__, name)
                    pending.append(value)
            elif HOOKS_NAME not in item.__code__.co_freevars:
                self.function(item)
                named = [item.__globals__.get(name) for name in global_names(item.__code__)]
                named += [_read_cell(cell, None, None) for cell in item.__closure__ or ()]
                self.everything_in(tuple(named), item.__code__.co_names)
                pending += named

    def add(self, item: Any) -> None:
        """Mark an object, and those in it if it is a collection, as coming from outside."""
        pending = [item]
        while pending:
            item = pending.pop()
            if isinstance(item, _PLAIN) or id(item) in self.outside or id(item) in self.pinned:
                continue
            self.outside[id(item)] = item
            kind = kind_of(type(item))
            if kind in (LIST, DICT) or isinstance(item, set | bytearray):
                self._reads[id(item), None] = _read_contents, item, None
                pending += _read_contents(item)
            elif type(item) is not FunctionType:
                pending += held_by(item)

    def _read(self, read: Callable[..., Any], holder: Any, key: Any) -> None:
        self._reads[id(holder), key] = read, holder, key
        self.add(read(holder, key, UNSET))

    def checker(self) -> Callable[[], bool]:
        """Return a test of whether everything read is still as it is now."""
        reads = [(*read, read[0](*read[1:], UNSET)) for read in self._reads.values()]

        def unchanged() -> bool:
            for read, holder, key, seen in reads:
                now = read(holder, key, UNSET)
                if now is not seen and not (_identical(now, seen) or same_constant(now, seen)):
                    return False
            return True

        return _with_shortcut(unchanged, reads)


def _with_shortcut(unchanged: Callable[[], bool], reads: list[Any]) -> Callable[[], bool]:
    """Every launch asks, so test first in straight-line code for the very same objects."""
    if len(reads) > _MOST_INLINE_READS or any(read[0] is _read_contents for read in reads):
        return unchanged
    names, tests = {"unchanged": unchanged, "UNSET": UNSET}, []
    for n, (read, holder, key, seen) in enumerate(reads):
        names |= {f"read{n}": read, f"holder{n}": holder, f"key{n}": key, f"seen{n}": seen}
        if read is dict.get and seen is UNSET:
            tests.append(f"key{n} not in holder{n}")
        elif read is dict.get:
            tests.append(f"holder{n}.get(key{n}, UNSET) is seen{n}")
        elif key == "__code__" and type(holder) is FunctionType:
            tests.append(f"holder{n}.__code__ is seen{n}")
        else:
            tests.append(f"read{n}(holder{n}, key{n}, UNSET) is seen{n}")
    test = " and ".join(tests) or "True"
    # A copy, since CPython tunes a code object to the globals that it last ran with.
    checker = FunctionType(_shortcut_code(test).replace(), names)
    vars(checker)["shortcut"] = test, names  # a launch wrapper saves even the call
    return checker


@lru_cache(maxsize=256)
def _shortcut_code(test: str) -> CodeType:
    code: CodeType = eval(f"lambda: {test} or unchanged()").__code__
    return code


def _identical(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """The quick case of `same_constant`, for the contents of a long list."""
    return type(a) is type(b) is tuple and len(a) == len(b) and all(map(operator.is_, a, b))
