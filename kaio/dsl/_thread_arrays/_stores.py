"""Assignments to arrays and views, and operators that work in place."""

from collections.abc import Callable
from typing import Any

from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._thread_arrays._array import Grid, ThreadArray
from kaio.dsl._thread_arrays._operands import applied, elements, is_array


def holds_arrays(item: Any) -> bool:
    return is_array(item) or (type(item) in (tuple, list) and any(map(holds_arrays, item)))


def store(target: ThreadArray | ArrayValue, key: Any, item: Any) -> None:
    """`target[key] = item`. All of `item` is read first, so the two may overlap."""
    if isinstance(target, ThreadArray):
        target.set(key, elements(item))
    elif not (type(item) is ArrayValue and target.is_at(key, item)):  # as after `a[i] += v`
        target[key] = elements(item).tolist()


def update(target: ThreadArray | ArrayValue, function: Callable[..., Any], other: Grid) -> None:
    """Replace each element of `target` with a function of it and the matching one of `other`."""
    if isinstance(target, ArrayValue) and not other.shape:
        return _update_each(target, lambda each: function(each, other[()]))  # type: ignore[no-any-return]
    old = elements(target)
    new = applied(function, old, other)
    if new.shape != old.shape:
        raise Refusal(
            f"a result of the shape {new.shape} can't replace an array of {old.shape} in place\n"
            "Write `a = a + b` to make a new array."
        )
    if isinstance(target, ThreadArray):
        target.assign(new)
    else:
        target[...] = new.tolist()


@device_function
def _update_each(view: Any, function: Any) -> Any:
    """A loop needs no constant shape."""
    for at in range(len(view)):
        if view.ndim > 1:
            _update_each(view[at], function)
        else:
            view[at] = function(view[at])


@device_function
def copy_each(target: Any, source: Any) -> None:
    for at in range(len(target)):
        if target.ndim > 1:
            copy_each(target[at], source[at])
        else:
            target[at] = conversion(source[at], target.dtype)
