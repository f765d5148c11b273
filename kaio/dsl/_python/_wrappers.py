"""Unwraps the standard library's decorators, so that the user's code inside them is traced."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from kaio.dsl._flow._state import current
from kaio.dsl._host._frozen import Frozen
from kaio.dsl._python._attributes import attribute, default_set_attribute, set_attribute
from kaio.dsl._python._calls import call
from kaio.dsl._python._hooks import special
from kaio.dsl._python._replacements import BY_TYPE

_CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__
_SINGLE_DISPATCH = functools.singledispatch(repr).__code__  # type: ignore[attr-defined]


def _unwrapped(function: FunctionType) -> Callable[..., Any] | None:
    """Return what to run in place of a wrapper, so that the code that it calls is traced."""
    code = function.__code__
    if code is _CONTEXT_MANAGER:
        return contextlib.contextmanager(functools.partial(call, vars(function)["__wrapped__"]))
    if code is _SINGLE_DISPATCH:
        return functools.partial(_dispatch, function)
    if function is dataclasses.replace:
        return _replace
    if function is os.getenv:
        return _getenv
    return None


def _call_frozen(frozen: Frozen, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    outer, trace.frozen_copies = trace.frozen_copies, trace.frozen_copies | frozen.copies
    trace.captures.add(frozen.function)
    try:
        return call(frozen.function, *args, **kwargs)
    finally:
        trace.frozen_copies = outer


BY_TYPE[FunctionType] = _unwrapped
BY_TYPE[Frozen] = lambda frozen: functools.partial(_call_frozen, frozen)


def _dispatch(function: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    attribute(function, "registry")  # a later registration recompiles
    return call(function.dispatch(call(type, first)), first, *args, **kwargs)


def _getenv(key: str, default: Any = None) -> Any:
    return call(attribute(os, "environ").get, key, default)


def _replace(item: Any, /, **changes: Any) -> Any:
    kept = (field.name for field in dataclasses.fields(item) if field.init)
    given = {name: attribute(item, name) for name in kept if name not in changes}
    return call(type(item), **given, **changes)


class _Draft:
    """Takes the fields that a generated `__init__` sets, and the arguments that it passes on."""

    def __post_init__(self, *args: Any) -> None:
        vars(self)["__post_init__"] = args


def initialise_dataclass(init: Callable[..., Any], item: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run a generated `__init__`. It has no source, so what it would call is called from here."""
    if not hasattr(item, "__dataclass_params__"):
        init(item, *args, **kwargs)
        return
    draft = _Draft()
    init(draft, *args, **kwargs)
    fields = vars(draft)
    passed_on = fields.pop("__post_init__", None)
    store = default_set_attribute if item.__dataclass_params__.frozen else set_attribute
    for name, value in fields.items():
        store(item, name, value)
    if passed_on is not None:
        call(special(item, "__post_init__") or type(item).__post_init__, item, *passed_on)
