"""Merges a variable that is a thread's array on one path, and something like it on another.

That may be an array that is laid out otherwise, a view of memory, a captured array, or the 0 that a
total starts as. The result has elements of its own, and remembers what it may really be.
"""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean, i32, i64
from kaio.dsl._core._refusal import UNSET, Poison
from kaio.dsl._core._traced_object import Name
from kaio.dsl._core._value import Value, constant
from kaio.dsl._flow._merge import Merge, is_zero, merged_type
from kaio.dsl._flow._state import current
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import number
from kaio.dsl._thread_arrays._array import MOST_ELEMENTS, Memory, ThreadArray
from kaio.dsl._thread_arrays._operands import elements

#: Stands for any captured array. A view of one is a new object in each pass over a loop.
_CAPTURED = object()


def _is_captured(item: Any) -> bool:
    return type(item) is np.ndarray and id(item) in current().captures.outside


def _shape(items: Sequence[Any]) -> tuple[int, ...] | None:
    """Return the shape that the items share. That of a view may be tested only when it is used."""
    owned = [each for each in items if type(each) is ThreadArray or _is_captured(each)]
    views = [each for each in items if type(each) is ArrayValue]
    if not owned or len(owned) + len(views) + sum(map(is_zero, items)) < len(items):
        return None
    shape: tuple[int, ...] = owned[0].shape
    if not shape or not 0 < math.prod(shape) <= MOST_ELEMENTS:
        return None
    for each in (*owned, *views):
        sizes = zip(each.shape, shape, strict=False)
        if each.ndim != len(shape) or any(type(n) is not Value and n != m for n, m in sizes):
            return None
    return shape if all(type(e) is ThreadArray or e.dtype.kind in "biuf" for e in owned) else None


def merge_arrays(items: Sequence[Any], merger: Merge, name: Name) -> Any:
    """Return one thread's array for all the items, or UNSET if they conflict."""
    if (shape := _shape(items)) is None:
        return UNSET
    code, size = current().code, math.prod(shape)
    rows = [_row(each, merger, path, size) for path, each in enumerate(items)]
    samples = [next((e for e in row if type(e) is not Poison), 0) for row in rows]
    if (promoted := merged_type(samples)) is None:
        return UNSET
    is_default = promoted.weak and promoted.dtype.is_float
    dtype = code.options.default_float if is_default else promoted.dtype
    memory = _memory(items, shape, merger, name)
    if memory is UNSET:
        return UNSET
    if len({*map(type, items)}) > 1:  # a large loop is better off without its first trip
        code.note_inexact("merged array")
    length = max(map(len, rows))
    rows = [[_own(row[at % len(row)], dtype) for at in range(length)] for row in rows]
    storage = merger.new_list(rows, [*map(_source, items)], name)
    choices = [each.choice if type(each) is ThreadArray else None for each in items]
    choice = None
    if length > size:
        choice = merger.scalar([constant(0, i32) if each is None else each for each in choices])
    return ThreadArray(storage, shape, tuple(range(length)), choice, memory)


def _row(item: Any, merger: Merge, path: int, size: int) -> list[Any]:
    if type(item) is ThreadArray:
        held = merger.contents(item.storage, path)
        return [held[place] for place in item.places]
    if type(item) is ArrayValue:
        return [0.0 if item.holds_python_floats else constant(0, item.dtype)] * size
    return [number(item)] * size if is_zero(item) else [*elements(item).flat]


def _own(item: Any, dtype: ScalarType) -> Any:
    """Type a constant. The merge converts the others on their own paths."""
    if type(item) is Value:
        return constant(item.const, dtype) if item.is_constant and item.dtype is not dtype else item
    return item if type(item) is Poison else constant(item, dtype)


def _source(item: Any) -> Any:
    """Return what a write through the merged array would have to change as well."""
    if type(item) is ThreadArray:
        return item.storage
    if not _is_captured(item):
        return object()
    current().captures.add(_CAPTURED)
    return _CAPTURED


def _memory(items: Sequence[Any], shape: tuple[int, ...], merger: Merge, name: Name) -> Any:
    """Return the `memory` of the merged array, or UNSET."""
    if any(type(each) is ThreadArray and each.memory and not each.is_whole for each in items):
        return UNSET
    held = [
        (each, constant(True, boolean))
        if type(each) is ArrayValue
        else (each.memory and each.memory[:2] if type(each) is ThreadArray else None)
        for each in items
    ]
    view = next((each[0] for each in held if each), None)
    if view is None:
        return None
    steps = tuple(constant(0, i64) if type(each) is Value else each for each in view.steps)
    nowhere = attrs.evolve(view, base=constant(0, view.base.dtype), shape=shape, steps=steps)
    object.__setattr__(nowhere, "identity", None)
    pairs = [each or (nowhere, constant(False, boolean)) for each in held]
    view, is_view = (merger.slot(column, name) for column in zip(*pairs, strict=True))
    return UNSET if type(view) is Poison else Memory(view, is_view, shape)
