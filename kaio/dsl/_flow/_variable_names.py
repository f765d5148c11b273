"""Notes which Python variable each register stands for."""

from typing import Any

from kaio.dsl._compound._packed import Packed
from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._traced_object import Handle
from kaio.dsl._core._value import Value
from kaio.dsl._flow._state import active_trace
from kaio.dsl._memory._arrays import ArrayValue

_MOST_ITEMS = 256
_DEEPEST = 2


def named(value: Any, name: str, depth: int = 0) -> Any:
    """Return a value that is being assigned to a variable."""
    kind = type(value)
    if name.startswith("_kaio_"):
        return value
    if kind is Value and name:
        if value.reg is not None and (code := active_builder.get()):
            code.name_register(value.reg, name, len(active_trace.get().frames))
        elif value.const is None:
            value.variable = name  # a merged value, which gets its register later
    elif kind is ArrayValue:
        named(value.base, name)
    elif issubclass(kind, Packed):
        named(value.packed_bits, name)
    elif issubclass(kind, Handle):
        named(value.namesake(), name)
    elif depth < _DEEPEST and (kind is list or issubclass(kind, tuple)):
        items = tuple.__iter__(value) if isinstance(value, tuple) else value
        for key, item in zip(getattr(kind, "_fields", range(_MOST_ITEMS)), items, strict=False):
            named(item, f"{name}_{key}", depth + 1)
    return value
