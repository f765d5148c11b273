"""Indexing by arrays of integers, as in `nodes[corners[e]]`, which reads and writes one by one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import is_number
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._thread_arrays._array import Grid, check_size
from kaio.dsl._thread_arrays._operands import applied, as_array, elements, is_array

_NO_MASKS = (
    "the number of elements that a mask picks is known only when the kernel runs\n"
    "Use np.where, or assign one value, as in `v[v < 0] = 0`."
)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_many(part: Any) -> bool:
    is_numpys = type(part) is np.ndarray and part.ndim > 0
    return is_numpys or is_array(part) or type(part) in (list, tuple, range)


def picks(holder: Any, key: Any, is_run_time: Callable[[Any], bool]) -> bool:
    """Whether a key has an array in it, and is one that NumPy can't apply at compile time."""
    if not (is_array(holder) or type(holder) is np.ndarray):
        return False
    arrays = [*filter(_is_many, _parts(key))]
    return bool(arrays) and (type(holder) is ArrayValue or is_run_time(key))


def _is_mask(part: Any) -> bool:
    if not _is_many(part):
        return False
    return bool((part if is_array(part) else as_array(elements(part))).dtype.kind == "b")


@device_function
def _put_if(condition: Any, put: Any, *arguments: Any) -> None:
    if condition:
        put(*arguments)


def _scatter_by_mask(holder: Any, mask: Grid, values: Grid, put: Callable[..., None]) -> None:
    shape = holder.constant_shape(mask.ndim) if type(holder) is ArrayValue else holder.shape
    if mask.shape != shape[: mask.ndim]:
        raise IndexError(f"a mask of the shape {mask.shape} can't index an array of {shape}")
    if values.size > 1 and values.ndim > holder.ndim - mask.ndim:
        raise Refusal(_NO_MASKS)
    for at in np.ndindex(mask.shape):
        _put_if(mask[at], put, holder, at, values.item() if values.size == 1 else values.tolist())


def _without_masks(key: Any) -> tuple[Any, ...]:
    """Replace each mask of constants with the indices that it picks."""
    parts: list[Any] = []
    for part in _parts(key):
        if not _is_mask(part):
            parts.append(part)
            continue
        truths = as_array(elements(part)).values()
        if not all(each.is_constant for each in truths.flat):
            raise Refusal(_NO_MASKS)
        parts += np.nonzero(applied(lambda each: each.const, truths))
    return tuple(parts)


def _keys(holder: Any, key: Any) -> tuple[Grid, int]:
    """Return a plain key for each index, and where their axes go among those of the result."""
    parts = _parts(key)
    given = [at for at, part in enumerate(parts) if _is_many(part) or is_number(part)]

    def plain(*indices: Any) -> Any:
        found = dict(zip(given, indices, strict=True))
        return tuple(found.get(at, part) for at, part in enumerate(parts))

    keys = applied(plain, *(elements(parts[at]) for at in given))
    if given[-1] - given[0] >= len(given):  # NumPy's rule for indices with a slice between them
        return keys, 0
    skipped = holder.ndim - sum(part is not None and part is not ... for part in parts)
    return keys, sum(skipped if part is ... else 1 for part in parts[: given[0]])


def gather(holder: Any, key: Any, get: Callable[[Any, Any], Any]) -> Any:
    keys, first = _keys(holder, _without_masks(key))
    if not keys.size:
        raise Refusal("an array of indices can't be empty here")
    found = np.stack([elements(get(holder, each)) for each in keys.flat])
    values = found.reshape(*keys.shape, *found.shape[1:])
    check_size(values.shape)
    return as_array(np.moveaxis(values, range(keys.ndim), range(first, first + keys.ndim)))


def scatter(holder: Any, key: Any, item: Any, put: Callable[[Any, Any, Any], None]) -> None:
    """Of several writes to one element the last counts, as in NumPy."""
    values = elements(item)
    if is_array(key) and _is_mask(key):
        return _scatter_by_mask(holder, elements(key), values, put)
    keys, first = _keys(holder, key := _without_masks(key))
    parts = _parts(key)
    used = sum(_is_many(part) or is_number(part) for part in parts)
    ndim = keys.ndim + holder.ndim - used + sum(part is None for part in parts)
    values = values.reshape((1,) * (ndim - values.ndim) + values.shape)
    values = np.moveaxis(values, range(first, first + keys.ndim), range(keys.ndim))
    values = np.broadcast_to(values, keys.shape + values.shape[keys.ndim :])
    for at in np.ndindex(keys.shape):
        put(holder, keys[at], values[(*at, ...)].tolist())
