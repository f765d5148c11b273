"""Records what a kernel read from outside itself, so that a launch can tell when that changed."""

import dis
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kaio.dsl._core._refusal import UNSET
from kaio.dsl._host._buffers import LAYOUT_NAMES, Buffers, Test, is_buffer
from kaio.dsl._host._containers import DICT, LIST, held_by, is_library_object, kind_of
from kaio.dsl._host._slots import PLAIN, Slot, is_same, read_cell, read_contents, same_constant
from kaio.dsl._rewrite._user_code import is_kaio_module, is_op, is_untraced

_GLOBAL_OPCODES = {dis.opmap[name] for name in ("LOAD_GLOBAL", "LOAD_NAME")}
_MOST_INLINE_READS = 64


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


class Captures:
    """The objects from outside the kernel. A kernel may not change them under run-time control."""

    def __init__(self) -> None:
        #: By id. The objects are kept, so that an id can't come to mean another one.
        self.outside: dict[int, Any] = {}
        #: The kernel's own containers that it stored in outside objects. Snapshots still hold them.
        self.pinned: dict[int, Any] = {}
        self.buffers = Buffers()
        #: The ids of the outside objects that the kernel changed, and the outer variables' names.
        #: Each says whether kaio may undo a change, which it may not in a library's globals.
        self.altered: dict[int | str, bool] = {}
        #: By a library object's id, whether the kernel wrote to it or read it. It may not do both.
        self.was_changed: dict[int, bool] = {}
        self._entered: set[FunctionType] = set()
        #: Each slot that was read, with what it held the first time.
        self._reads: dict[tuple[int, Any], tuple[Slot, Any]] = {}

    def function(self, function: FunctionType) -> None:
        """Note what a function that is about to run can read."""
        if function in self._entered:
            return
        self._entered.add(function)
        code, cells = function.__code__, function.__closure__ or ()
        self.outside |= {id(cell): cell for cell in cells}
        if is_op(function.__module__):  # an op's globals never change, so launches skip them
            named = map(function.__globals__.get, global_names(code))
            return self.add((*named, *(read_cell(cell, None, None) for cell in cells)))
        self.read(Slot(getattr, function, "__code__"))
        if function.__defaults__ or function.__kwdefaults__:
            self.read(Slot(getattr, function, "__defaults__"))
            self.read(Slot(getattr, function, "__kwdefaults__"))
        for name in global_names(code):
            self.read(Slot(dict.get, function.__globals__, name))
        for name, cell in zip(code.co_freevars, cells, strict=True):
            self.read(Slot(read_cell, cell, name))

    def attribute(self, holder: Any, name: str, value: Any) -> None:
        """Note that the kernel read an attribute of an outside object, a module or a class."""
        self.add(value)
        if isinstance(holder, ModuleType | type):
            home = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
            if is_untraced(home) or is_op(home):
                return
        elif id(holder) in self.buffers.reached:
            if name in LAYOUT_NAMES:
                return self.buffers.read_layout(holder)
            if type(value) in (MethodType, BuiltinMethodType):  # the read is recorded at the call
                return
            if not same_constant(getattr(holder, name, None), value):  # made afresh, as `.T` is
                return self.buffers.read_part(holder, value)
        if not is_kaio_module(type(holder).__module__):
            self.watch(Slot(getattr, holder, name))

    def add(self, item: Any) -> None:
        """Mark an object, and those in it if it is a collection, as coming from outside."""
        pending = [item]
        while pending:
            item = pending.pop()
            if isinstance(item, PLAIN) or id(item) in self.outside or id(item) in self.pinned:
                continue
            self.outside[id(item)] = item
            if kind_of(type(item)) in (LIST, DICT) or isinstance(item, set):
                pending += self.watch(Slot(read_contents, item))
            elif is_buffer(item):
                self.buffers.add(item)
            elif type(item) is not FunctionType and not is_library_object(item):
                pending += held_by(item)

    def watch(self, slot: Slot) -> Any:
        """Have each launch look at a slot. Return what it holds."""
        value = slot.get()
        self._reads.setdefault(slot.place, (slot, value))
        return value

    def read(self, slot: Slot) -> None:
        self.add(self.watch(slot))

    def accept(self, slot: Slot) -> None:
        """Take a slot's present content as the one that launches compare against."""
        places = [slot.place]
        if slot.read is read_contents:  # an object's attributes are watched one by one
            places += [(id(slot.holder), name) for name in getattr(slot.holder, "__dict__", ())]
        for known, _ in filter(None, map(self._reads.get, places)):
            self._reads[known.place] = known, known.get()

    def changed_by_the_kernel(self) -> list[Slot]:
        """Return the slots that the kernel could read, and has changed."""
        return [
            slot
            for slot, seen in (self._reads.values() if self.altered else ())
            if (id(slot.holder) in self.altered or slot.key in self.altered)
            and not is_same(slot.get(), seen)
        ]

    def checker(self) -> Callable[[], bool]:
        """Return a test of whether everything read is still as the kernel found it."""
        return checker(self._reads.values(), self.buffers.tests())


def checker(slots: Iterable[tuple[Slot, Any]], tests: list[Test]) -> Test:
    """Return a test of whether each slot still holds its value, and the other tests pass."""
    reads = [(*slot, seen) for slot, seen in slots]

    def unchanged() -> bool:
        for read, holder, key, seen in reads:
            now = read(holder, key, UNSET)
            if now is not seen and not is_same(now, seen):
                return False
        for test in tests:  # noqa: SIM110 (a loop is quicker)
            if not test():
                return False
        return True

    return _with_shortcut(unchanged, reads, tests)


def _with_shortcut(unchanged: Test, reads: list[Any], buffer_tests: list[Test]) -> Test:
    """Generate a fast path for launches, which tests only that each object is the same one."""
    is_long = len(reads) + len(buffer_tests) > _MOST_INLINE_READS
    if is_long or any(read[0] is read_contents for read in reads):
        return unchanged
    names, tests = {"unchanged": unchanged, "UNSET": UNSET}, []
    for n, (read, holder, key, seen) in enumerate(reads):
        names |= {f"read{n}": read, f"holder{n}": holder, f"key{n}": key, f"seen{n}": seen}
        if read is dict.get and seen is UNSET:
            tests.append(f"key{n} not in holder{n}")
        elif read is dict.get and type(holder) is dict:
            tests.append(f"holder{n}[key{n}] is seen{n}")
        elif key == "__code__" and type(holder) is FunctionType:
            tests.append(f"holder{n}.__code__ is seen{n}")
        else:
            tests.append(f"read{n}(holder{n}, key{n}, UNSET) is seen{n}")
    for n, buffer_test in enumerate(buffer_tests):
        names[f"buffer{n}"] = buffer_test
        tests.append(f"buffer{n}()")
    test = " and ".join(tests) or "True"
    # A copy, since CPython tunes a code object to the globals that it last ran with.
    checker = FunctionType(_shortcut_code(test).replace(), names)
    vars(checker)["shortcut"] = test, names  # for a launch wrapper to inline
    return checker


@lru_cache(maxsize=256)
def _shortcut_code(test: str) -> CodeType:
    text = f"def f():\n try: return {test} or unchanged()\n except KeyError: return unchanged()"
    code: CodeType = compile(text, "<kaio capture check>", "exec").co_consts[0]
    return code
