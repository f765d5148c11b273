"""Flattens nested arguments into leaves, and rebuilds them. torch.compile traces `flatten`."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from kaio._torch_hooks import mark_constant_result
from kaio._types._signature import field_path
from kaio._types._structs import ON_HOST, other_attributes, rebuild
from kaio.runtime._queue._libraries import is_compiling

#: None for a leaf. Else a class, its fields' names, and their skeletons.
Skeleton = tuple[type, tuple[str, ...], tuple[Any, ...]] | None


def _field_names(kind: type) -> str:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return " ".join(field.name for field in fields)


mark_constant_result(_field_names)  # dynamo can't trace `dataclasses.fields` for every class


def _is_array(leaf: Any) -> bool:
    # Rule out numbers first, since dynamo can't trace `hasattr` on a symbolic one.
    return not isinstance(leaf, (int, float)) and leaf is not ON_HOST and hasattr(leaf, "shape")


def flatten(value: Any, leaves: list[Any]) -> Skeleton:
    """Add the leaves of tuples, dicts and dataclasses to `leaves`."""
    kind: Any = type(value)
    first = len(leaves)
    if kind is dict:
        return dict, tuple(value), tuple([flatten(each, leaves) for each in value.values()])
    is_tuple = isinstance(value, tuple)
    names = getattr(kind, "_fields", ()) if is_tuple else tuple(_field_names(kind).split())
    if is_tuple and not names:
        return tuple, (), tuple([flatten(each, leaves) for each in value])
    if names:
        others = other_attributes(value, names, is_compiling())
        items = [*[getattr(value, name) for name in names], *others.values()]
        fields = tuple([flatten(each, leaves) for each in items])
        is_partial = kind.__hash__ is not None and any(x is ON_HOST for x in others.values())
        is_copyable = kind.__hash__ is not object.__hash__ and not is_partial
        if is_copyable or any(_is_array(x) for x in leaves[first:]):
            return kind, (*names, *others), fields
        # Keep it whole: it may be a Const, and a rebuilt copy would not equal it.
        del leaves[first:]
    leaves.append(value)
    return None


def unflatten(skeleton: Skeleton, leaves: Iterable[Any]) -> Any:
    if skeleton is None:
        return next(iter(leaves))
    (kind, names, fields), rest = skeleton, iter(leaves)
    if kind is dict and not any(fields):  # a fast path for the common case of flat arguments
        return dict(zip(names, rest, strict=False))
    items = [next(rest) if field is None else unflatten(field, rest) for field in fields]
    if kind is dict:
        return dict(zip(names, items, strict=True))
    return tuple(items) if kind is tuple else rebuild(kind, dict(zip(names, items, strict=True)))


def paths(skeleton: Skeleton, root: str = "") -> Iterator[str]:
    """Yield each leaf's path, as a launch's errors spell it."""
    if skeleton is None:
        yield root
        return
    _, names, fields = skeleton
    for name, field in zip(names or map(str, range(len(fields))), fields, strict=True):
        yield from paths(field, field_path(root, name) if root else name)


def by_path(named: dict[str, Any]) -> tuple[Skeleton, dict[str, Any]]:
    """Return the skeleton of some arguments, and their leaves by path."""
    leaves: list[Any] = []
    skeleton = flatten(named, leaves)
    return skeleton, dict(zip(paths(skeleton), leaves, strict=True))
