"""An array's `load` and `store`: runs of elements, as vectors, and as far as the array goes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from kaio._types._dtypes import ScalarType, boolean, i64
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, constant, is_number, trailing_zeros
from kaio.dsl._memory import _access
from kaio.dsl._memory._addressing import as_index, check_bounds, locate
from kaio.dsl._scalar._promote import describe, is_float, number, storable, typed
from kaio.dsl._scalar._reports import check

#: Stands for `ArrayValue`, which is defined above this module.
View = Any


class _Run(NamedTuple):
    """Consecutive elements of an array's last axis."""

    view: View
    #: How many bytes one access can move, or 0 if the elements move one by one.
    width: int
    #: Where it starts on the axis, and the size of the axis.
    start: Value | int
    extent: Value | int

    def has(self, at: int) -> Value:
        """Whether the array has the run's element `at`."""
        return typed(self.start) < typed(self.extent, i64) - at

    def is_whole(self) -> Value:
        return self.has(len(self.view) - 1)

    def tail_has(self, at: int) -> Value:
        """Like `has`, for a run that is not whole."""
        count = len(self.view)
        if isinstance(self.extent, Value):
            return self.has(at) if at < count - 1 else constant(False, boolean)
        # Runs start at multiples of their length, so only one can straddle a constant end.
        return self.has(0) if at < self.extent % count else constant(False, boolean)

    def element(self, at: int, present: Value, writing: bool = False) -> _access.Pointer:
        """Return the address of an element, which is touched only where it is `present`."""
        pointer: _access.Pointer = self.view.element(at, writing)
        return pointer if present.is_constant else pointer._replace(guard=present.register)


def load(array: View, key: Any, count: Any, fill: Any) -> tuple[Value, ...]:
    """Return `count` elements. Unless `fill` is None, it stands for those past the end."""
    count = int(as_index(count, "the number of elements"))
    run, dtype = _locate(array, key, count, is_partial=fill is not None), array.dtype
    if fill is None:
        if run.width:
            return tuple(_access.load(run.view.pointer(), dtype, count, run.width))
        return tuple(run.view[at] for at in range(count))
    filler = checked_fill(fill, dtype)

    def one_by_one(has: Callable[[int], Value]) -> list[Value]:
        return [
            filler
            if (present := has(at)).const is False
            else _access.load(run.element(at, present), dtype, fill=filler)[0]
            for at in range(count)
        ]

    if not run.width:
        return tuple(one_by_one(run.has))
    # The words are unpacked after the branch, so that it need not wait for the vector to arrive.
    words = _either(
        run.is_whole(),
        lambda: tuple(_access.load_words(run.view.pointer(), dtype, count, run.width)),
        lambda: tuple(_access.to_words(one_by_one(run.tail_has), run.width)),
    )
    return tuple(_access.from_words(words, dtype, run.width))


def store(array: View, key: Any, values: Any, partial: Any) -> None:
    """Store consecutive elements. If `partial`, leave out those past the end."""
    if not isinstance(usable(partial), bool):
        raise Refusal(
            f"partial must be True or False at compile time, not {describe(partial)}\n"
            "With partial=True, store itself tests how far the array goes."
        )
    items = [storable(item, array.dtype) for item in values]
    run = _locate(array, key, len(items), partial)
    first = run.view.pointer(writing=True)

    def whole() -> None:
        if run.width:
            _access.store(first, items, run.width)
        else:
            run.view[:] = items

    def one_by_one(has: Callable[[int], Value]) -> None:
        for at, item in enumerate(items):
            if (present := has(at)).const is not False:
                _access.store(run.element(at, present, writing=True), [item])

    if not partial:
        whole()
    elif run.width:
        _either(run.is_whole(), whole, lambda: one_by_one(run.tail_has))
    else:
        one_by_one(run.has)


@device_function
def _either(condition: Value, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    return first() if condition else second()


def checked_fill(fill: Any, dtype: ScalarType) -> Value:
    if not is_number(usable(fill)):
        raise Refusal(f"fill must be one number, not {describe(fill)}")
    if dtype.is_integer and is_float(number(fill)):
        raise Refusal(
            f"fill must be an integer for an array of {dtype}, not {describe(fill)}\n"
            f"The type's limits are {dtype}.min and {dtype}.max."
        )
    if dtype.is_integer and isinstance(fill, int) and not dtype.min <= fill <= dtype.max:
        raise Refusal(
            f"fill must fit an array of {dtype}, and {fill} does not\n"
            f"The type's limits are {dtype}.min and {dtype}.max."
        )
    filler = storable(fill, dtype)
    if isinstance(fill, float) and math.isnan(filler.const) and not math.isnan(fill):
        raise Refusal(
            f"fill must fit an array of {dtype}, and {fill} would become NaN\n"
            f"The type's limits are {dtype}.min and {dtype}.max."
        )
    return filler


def _locate(array: View, key: Any, count: int, is_partial: bool) -> _Run:
    *outer, last = key if isinstance(key, tuple) else (key,)
    if len(outer) != array.ndim - 1 or count < 1:
        raise Refusal(
            f"load and store need an index for each of the {array.ndim} axes of {array.name}, "
            "and at least one element"
        )
    for each in outer:
        as_index(each)
    row, index = array[tuple(outer)], as_index(last)
    _check_index(array, index, count, is_partial)
    itemsize, step = array.dtype.itemsize, row.steps[0]
    base, offset = locate(row.base, [(index, step)], itemsize, array.is_small)
    view = attrs.evolve(row, base=base, offset=row.offset + offset, shape=(count,))
    zeros = min(row.base.zeros, trailing_zeros(row.offset), trailing_zeros(count * itemsize))
    width = min(1 << zeros, VECTOR_BYTES)
    if (
        isinstance(step, Value)
        or step != 1
        or width <= itemsize
        or not builder().packs(array.dtype)
    ):
        width = 0
    else:
        builder().vectorised |= array.roots
    return _Run(view, width, index, as_index(row.shape[0]))


def _check_index(array: View, index: Value | int, count: int, is_partial: bool) -> None:
    name, axis = array.name, array.ndim - 1
    if isinstance(index, int) and index % count:
        raise Refusal(f"the index {index} is not a multiple of the {count} elements moved")
    if not builder().options.checked:
        if isinstance(index, int) and index < 0:
            raise Refusal("load and store take no negative index")
        return
    if not is_partial:
        check_bounds(name, axis, index, array.shape[axis], count)
    else:
        if isinstance(index, Value) and index.wraps:
            # Every index is within these bounds, so this reports only one that overflowed.
            check_bounds(name, axis, index, i64.max, 0, i64.min)
        message = f" on axis {axis} of {name} is negative, which load and store don't allow"
        check(typed(index) < 0, "bounds", "index ", typed(index), message)
    if isinstance(index, Value) and (count & count - 1 or 1 << index.zeros < count):
        message = f" into {name} is not a multiple of the {count} elements moved"
        check(typed(index, i64) % count != 0, "fault", "index ", index, message)
