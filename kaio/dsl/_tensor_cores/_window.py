"""A thread's view of a box in an ordinary array, which may reach past the array's ends."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from kaio import ir
from kaio._types._dtypes import boolean, i32, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, constant
from kaio.dsl._memory._access import Pointer
from kaio.dsl._memory._addressing import advance, unwrapped
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._operators import extremum
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._scalar._signs import never_negative
from kaio.dsl._tensor_cores._requirements import Index, is_multiple, require_not, start_index

#: Distances to the array's ends are clamped to this, so that they fit an i32. No box is larger.
_FAR = 1 << 20


class Place(NamedTuple):
    """Where a box starts in an array or a tile that has as many axes."""

    array: Any
    start: tuple[Any, ...]
    #: The axes on which the start may be negative.
    may_precede: frozenset[int] = frozenset()

    @property
    def T(self) -> "Place":
        axes = frozenset(len(self.start) - 1 - at for at in self.may_precede)
        return Place(self.array.T, self.start[::-1], axes)

    def holds(self, shape: Sequence[int]) -> Value:
        """Whether the array has all of a box."""
        ends = zip(self.start, shape, self.array.shape, strict=True)
        tests = [typed(first, i64) <= typed(whole, i64) - size for first, size, whole in ends]
        return _all([*tests, *(typed(self.start[at]) >= 0 for at in self.may_precede)])


def _all(tests: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, tests, constant(True, boolean))


def matrix_at(array: Any, at: Any, what: str) -> Place:
    """Return the matrix of an array's last two axes that `at` must point into, and where."""
    if type(usable(array)) is not ArrayValue or array.ndim < 2:
        raise Refusal(f"{what} must be an array with two axes or more, not {describe(array)}")
    *outer, row, column = start_index(at, array.ndim, array.name)
    for start in (row, column):
        require_not(
            typed(start) < 0, "bounds", f"a part of {array.name} can't start at ", typed(start)
        )
    return Place(array[tuple(outer)] if outer else array, (row, column))


def exact(index: Index) -> Index:
    """Return what an index would be if its arithmetic had not wrapped at 32 bits."""
    if isinstance(index, int):
        return min(max(index, -(2**62)), 2**62)
    if index.hi > i64.max:
        return typed(extremum("min", index, 2**62), i64)
    return unwrapped(index) if index.wraps and index.dtype is i32 else index


def place_in(array: Any, at: Sequence[Index], rank: int) -> Place:
    """Return the place of a box that spans the last axes, and may lie anywhere."""
    facts, outer, at = builder().block.facts, len(at) - rank, [*map(exact, at)]
    negative = {n for n, index in enumerate(at) if not never_negative(typed(index), facts)}
    if outer and type(array) is ArrayValue:
        base, offset = array.base, array.offset
        for index, step in zip(at[:outer], array.steps, strict=False):
            base, moved = advance(base, index, step * array.dtype.itemsize)
            offset += moved
        # Where the outer indices name no box at all, the array is taken to have no rows.
        tests = [typed(at[n]) < array.shape[n] for n in range(outer)]
        tests += [typed(at[n]) >= 0 for n in negative if n < outer]
        rows = select(_all(tests), typed(array.shape[outer], i64), constant(0, i64))
        shape = (rows.const if rows.is_constant else rows, *array.shape[outer + 1 :])
        array = attrs.evolve(
            array, base=base, offset=offset, shape=shape, steps=array.steps[outer:]
        )
    elif outer:
        array = array[tuple(at[:outer])]
    return Place(array, tuple(at[outer:]), frozenset(n - outer for n in negative if n >= outer))


class Bounds:
    """Tells which elements, at constant offsets from a thread's `own`, are in the array."""

    def __init__(
        self, place: Place, own: Sequence[Index], sizes: Sequence[int | None] = ()
    ) -> None:
        """The box is cut off after any `sizes`."""
        #: For each axis, how many elements the array has from this thread's first on.
        self.left: list[Value] = []
        self._before: dict[int, Value] = {}
        for at, (whole, start) in enumerate(zip(place.array.shape, place.start, strict=True)):
            most = (sizes[at] if sizes else None) or _FAR
            self.left.append(_clamped(typed(whole, i64) - typed(start, i64), most) - own[at])
            if at in place.may_precede:
                self._before[at] = _clamped(-typed(start, i64), _FAR) - own[at]

    def has(self, offsets: Sequence[int]) -> Value:
        tests = [left > offset for left, offset in zip(self.left, offsets, strict=True)]
        return _all([*tests, *(before <= offsets[at] for at, before in self._before.items())])

    def span(self, offsets: Sequence[int]) -> tuple[Any, Any]:
        """Return the offsets on the last axis from and up to which the array has this row."""
        last = len(offsets)
        tests = [left > offset for left, offset in zip(self.left, offsets, strict=False)]
        tests += [before <= offsets[at] for at, before in self._before.items() if at < last]
        start = extremum("max", self._before.get(last, 0), 0)
        return start, select(_all(tests), self.left[last], constant(-1, i32))


def guarded(pointer: Pointer, inside: Value) -> Pointer:
    return pointer if inside.const is True else pointer._replace(guard=inside.register)


class Window:
    """The elements of a box that are at constant offsets from one thread's `own`."""

    def __init__(
        self, place: Place, own: Sequence[Index], sizes: Sequence[int | None] = ()
    ) -> None:
        array = self.array = place.array
        self._place, self._own = place, own
        self._steps = [step * array.dtype.itemsize for step in array.steps]
        self._base, self._offset = array.base, array.offset
        # Add the thread's own offset first, so that it can be hoisted out of a loop.
        for index, step in zip((*own, *place.start), self._steps * 2, strict=True):
            self._base, moved = advance(self._base, index, step)
            self._offset += moved
        self.bounds = Bounds(place, own, sizes)

    def pointer(self, offsets: Sequence[int], writing: bool = False) -> Pointer:
        base, offset = self._base, self._offset
        for index, step in zip(offsets, self._steps, strict=True):
            base, moved = advance(base, index, step)
            offset += moved
        return self.array.pointer(writing)._replace(base=base, offset=offset)  # type: ignore[no-any-return]

    def guarded(
        self, offsets: Sequence[int], writing: bool = False, also: ir.Reg | None = None
    ) -> Pointer:
        """Return a pointer that touches nothing outside the array, or where `also` is false."""
        inside, pointer = self.bounds.has(offsets), self.pointer(offsets, writing)
        if also is not None:
            inside &= Value(boolean, also, builder().block)
        return guarded(pointer, inside)

    def takes_vectors(self, axis: int, count: int, whole: bool) -> bool:
        """Whether runs of `count` are aligned. If `whole`, none may straddle the array's end."""
        if not builder().packs(self.array.dtype):
            return False
        itemsize, steps = self.array.dtype.itemsize, list(self._steps)
        if not isinstance(step := steps.pop(axis), int) or step != itemsize:
            return False
        if not all(is_multiple(e, count * itemsize) for e in (self._base, self._offset, *steps)):
            return False
        in_elements = [self._own[axis], self.array.shape[axis]] if whole else []
        in_elements += [self._place.start[axis]] * (whole or axis in self._place.may_precede)
        if not all(is_multiple(each, count) for each in in_elements):
            return False
        builder().vectorised |= self.array.roots
        return True


def _clamped(distance: Value, most: int) -> Value:
    return typed(extremum("max", extremum("min", distance, most), -_FAR), i32)
