"""A thread's view of a rectangle of an ordinary array, which may reach past the array's end."""

from typing import Any

from kaio import ir
from kaio._types._dtypes import boolean, i32, i64
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value
from kaio.dsl._memory._access import Pointer
from kaio.dsl._memory._addressing import advance
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import extremum
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores._requirements import Index, is_multiple, require_not, start_index

#: Distances to the array's end are clamped to this, so that they fit an i32. No window is larger.
_FAR = 1 << 20


def matrix_at(array: Any, at: Any, what: str) -> tuple[ArrayValue, Any, Any]:
    """Return the matrix of an array's last two axes that `at` points into, and where."""
    if type(usable(array)) is not ArrayValue or array.ndim < 2:
        raise Refusal(f"{what} must be an array with two axes or more, not {describe(array)}")
    *outer, row, column = start_index(at, array.ndim, array.name)
    for start in (row, column):
        require_not(
            typed(start) < 0, "bounds", f"a part of {array.name} can't start at ", typed(start)
        )
    return array[tuple(outer)] if outer else array, row, column


class Window:
    """The part of a matrix at constant offsets from one thread's first row and column."""

    def __init__(self, matrix: ArrayValue, row: Any, column: Any, own: tuple[Index, Index]) -> None:
        self.matrix = matrix
        self._steps = [step * matrix.dtype.itemsize for step in matrix.steps]
        self._base, self._offset = matrix.base, matrix.offset
        # Add the thread's own offset first, so that it can be hoisted out of a loop.
        for index, step in zip((*own, row, column), self._steps * 2, strict=True):
            self._base, moved = advance(self._base, index, step)
            self._offset += moved
        self._columns = column, own[1]
        #: How many rows and columns the array has from this thread's first on.
        self.left = [
            _clamped(typed(size, i64) - typed(start, i64)) - mine
            for size, start, mine in zip(matrix.shape, (row, column), own, strict=True)
        ]

    def pointer(self, rows: int, columns: int, writing: bool = False) -> Pointer:
        base, offset = self._base, self._offset
        for index, step in zip((rows, columns), self._steps, strict=True):
            base, moved = advance(base, index, step)
            offset += moved
        return self.matrix.pointer(writing)._replace(base=base, offset=offset)

    def guarded(
        self, rows: int, columns: int, writing: bool = False, also: ir.Reg | None = None
    ) -> Pointer:
        """Return a pointer that touches nothing outside the array, or where `also` is false."""
        inside = (self.left[0] > rows) & (self.left[1] > columns)
        pointer = self.pointer(rows, columns, writing)
        if also is not None:
            inside &= Value(boolean, also, builder().block)
        return pointer if inside.const is True else pointer._replace(guard=inside.register)

    def takes_vectors(self, count: int, whole: bool) -> bool:
        """Whether runs of `count` are aligned. If `whole`, none may straddle the array's end."""
        itemsize = self.matrix.dtype.itemsize
        if not isinstance(self._steps[1], int) or self._steps[1] != itemsize:
            return False
        in_bytes = self._base, self._offset, self._steps[0]
        in_elements = (*self._columns, self.matrix.shape[1]) if whole else ()
        if not all(is_multiple(each, count * itemsize) for each in in_bytes):
            return False
        if not all(is_multiple(each, count) for each in in_elements):
            return False
        builder().vectorised |= self.matrix.roots
        return True


def _clamped(distance: Value) -> Value:
    return typed(extremum("max", extremum("min", distance, _FAR), -_FAR), i32)
