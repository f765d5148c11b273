"""Notes which Python variable each register stands for."""

from typing import Any

from kaio.dsl._core._builder import active_builder
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._flow._state import active_trace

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
    elif issubclass(kind, TracedObject):
        for leaf_name, leaf in value.named_leaves(name):
            named(leaf, leaf_name)
    elif depth < _DEEPEST and (kind is list or issubclass(kind, tuple)):
        items = tuple.__iter__(value) if isinstance(value, tuple) else value
        for key, item in zip(getattr(kind, "_fields", range(_MOST_ITEMS)), items, strict=False):
            named(item, f"{name}_{key}", depth + 1)
    return value
