"""Pickles a kernel: by name if it can be imported, and otherwise with its code."""

import functools
import gc
import importlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol, cast

from kaio._types._annotations import Annotations, Rule, StructRule
from kaio._types._dtypes import ScalarType
from kaio._types._hints import RANKS
from kaio.dsl._host._captures import global_names
from kaio.dsl._rewrite._source import adopt_source, texts_of

MAIN = ("__main__", "__mp_main__")

_CodeKey = tuple[str, int, bytes]


class Picklable(Protocol):
    """The parts of a `Kernel` that pickling reads."""

    _function: FunctionType
    _annotations: Annotations
    #: The arguments of its constructor, after the function.
    _options: tuple[Any, ...]

    @property
    def _rules(self) -> list[Rule]: ...

    @property
    def _stand_in(self) -> FunctionType: ...


class _PickleState(NamedTuple):
    """What a kernel needs besides its function, which loses its context when pickled by value."""

    options: tuple[Any, ...]
    rules: list[Rule]
    field_rules: dict[type, tuple[Rule, ...]]
    #: Globals that fields' annotations may name. Types are stored as they are, and modules by name.
    hints: dict[str, Any]
    sources: list[tuple[str, Sequence[str]]]
    #: Each function's real file name. Newer versions of cloudpickle replace them all with one.
    filenames: dict[_CodeKey, str]


def stand_in(kernel: Picklable) -> FunctionType:
    """Copy the function as `f._stand_in`.

    Pickle finds functions by name, and `f` now names the Kernel.
    """
    own = kernel._function
    copy = FunctionType(
        own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
    )
    functools.update_wrapper(copy, own)
    del vars(copy)["__wrapped__"]
    vars(copy).update(vars(own))
    copy.__kwdefaults__ = own.__kwdefaults__
    copy.__qualname__ = f"{own.__qualname__}._stand_in"
    return copy


def find(module: str | None, qualified_name: str) -> object:
    found: object = sys.modules.get(module or "")
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def reduce(kernel: Picklable) -> str | tuple[Any, ...]:
    function = kernel._function
    has_name = find(function.__module__, function.__qualname__) is kernel
    if has_name and function.__module__ not in MAIN:
        return function.__qualname__
    if has_name:
        # pickle sends the stand-in by name, as spawned workers need, and cloudpickle by value.
        return _rebuild, (type(kernel), kernel._stand_in, _state_of(kernel))
    if find(function.__module__, function.__qualname__) is function:
        return _rebuild, (type(kernel), function, _state_of(kernel))
    return by_value(kernel, _rebuild, (type(kernel), function, _state_of(kernel)))


def by_value(kernel: object, rebuild: Any, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return what pickles a kernel as `rebuild(*parts)`, with the code of the functions in them."""
    try:
        import cloudpickle
    except ImportError:
        raise pickle.PicklingError(
            f"{kernel!r} can't be imported by its name: define it at the top of a module, or "
            "pip install cloudpickle so that its code can be sent"
        ) from None
    return _unpack, (rebuild, cloudpickle.dumps(parts))


def _unpack(rebuild: Any, data: bytes) -> Any:
    return rebuild(*pickle.loads(data))


def _rebuild(kind: Any, function: FunctionType, state: _PickleState) -> Picklable:
    name = function.__qualname__.removesuffix("._stand_in")
    known = find(function.__module__, name)
    if isinstance(known, kind) and vars(known).get("_stand_in") is function:
        return cast(Picklable, known)
    for filename, lines in state.sources:
        adopt_source(filename, lines)
        # A class that refers back to the kernel is not fully unpickled yet, so its methods keep
        # cloudpickle's file name. Register the source under that name too.
        adopt_source(function.__code__.co_filename, lines)
    for each in _pickled_by_value(function):
        code = each.__code__
        if (filename := state.filenames.get(_key(code), code.co_filename)) != code.co_filename:
            each.__code__ = _in_file(code, filename)
    for hint, value in state.hints.items():
        if hint not in function.__globals__:
            found = importlib.import_module(value) if isinstance(value, str) else value
            function.__globals__[hint] = found
    function.__qualname__ = name
    kernel: Picklable = kind(function, *state.options)
    vars(kernel)["_rules"] = state.rules
    kernel._annotations.field_rules.update(state.field_rules)
    return kernel


def _key(code: CodeType) -> _CodeKey:
    return code.co_qualname, code.co_firstlineno, code.co_code


def _in_file(code: CodeType, filename: str) -> CodeType:
    constants = [_in_file(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def _state_of(kernel: Picklable) -> _PickleState:
    pending, seen = [*kernel._rules], set()
    for rule in pending:  # the loop appends to this list
        if isinstance(rule, StructRule) and rule not in seen:
            seen.add(rule)
            pending += rule.fields or kernel._annotations.of_fields(rule.type)
    hints: dict[str, Any] = {}
    for name, value in kernel._function.__globals__.items():
        if isinstance(value, ScalarType) or (isinstance(value, type) and value in RANKS):
            hints[name] = value
        elif isinstance(value, ModuleType) and value.__name__ in ("kaio", "numpy"):
            hints[name] = value.__name__
    functions = [*_pickled_by_value(kernel._function)]
    texts = {(f.__code__.co_filename, id(lines)): lines for f in functions for lines in texts_of(f)}
    return _PickleState(
        options=kernel._options,
        rules=kernel._rules,
        field_rules={rule.type: kernel._annotations.of_fields(rule.type) for rule in seen},
        hints=hints,
        sources=[(filename, lines) for (filename, _), lines in texts.items()],
        filenames={_key(each.__code__): each.__code__.co_filename for each in functions},
    )


def _pickled_by_value(function: FunctionType) -> Iterator[FunctionType]:
    """Yield this function, and those that it reaches which another process can't import."""
    pending: list[Any] = [function]
    seen: dict[int, Any] = {}
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, ModuleType):
            continue
        seen[id(item)] = item
        if not isinstance(item, FunctionType | type):
            pending += gc.get_referents(item)
        elif item is function or item.__module__ in (*MAIN, None) or "<" in item.__qualname__:
            pending += vars(item).values()
            if isinstance(item, type):
                pending += item.__bases__
            else:
                yield item
                pending += map(item.__globals__.get, global_names(item.__code__))
                pending += item.__closure__, item.__defaults__, item.__kwdefaults__
