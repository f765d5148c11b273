"""Moves rows that start anywhere by aligned vectors, through shared memory.

Each row lies there as far from a multiple of 16 bytes as it does in the array. So all of it but
the two ends can be copied by vectors, and the threads reach their elements in shared memory.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kaio._types._dtypes import i32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._emission import emission, note
from kaio.dsl._fragments._planning._layout import Layout
from kaio.dsl._fragments._planning._pipelines import commit_copies
from kaio.dsl._fragments._planning._tilings import rounded_up
from kaio.dsl._memory import _access
from kaio.dsl._memory._access import Pointer
from kaio.dsl._memory._addressing import advance
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._operators import conversion, extremum, select
from kaio.dsl._tensor_cores import _cp_async as cp_async
from kaio.dsl._tensor_cores._window import Bounds, Place, Window, guarded

#: Shorter rows are mostly ends, and larger boxes would take too much shared memory.
_LEAST_ROW_BYTES, _MOST_BYTES_PER_THREAD = 256, 128


def are_odd(place: Place, layout: Layout) -> bool:
    """Whether a box is of long contiguous rows that are not aligned, and is worth moving so."""
    array, shape = place.array, layout.shape
    if type(array) is not ArrayValue or array.space != "global" or len(shape) > 2:
        return False
    itemsize, step = array.dtype.itemsize, array.steps[-1]
    run = max(4 // itemsize, 2)  # the shortest vector that is worth having
    return bool(
        type(step) is int
        and step == 1
        and shape[-1] * itemsize >= _LEAST_ROW_BYTES
        and math.prod(shape) * itemsize <= _MOST_BYTES_PER_THREAD * layout.threads
        and builder().options.gradient is None  # a backward follows each element alone
        and not Window(place, (0,) * len(shape)).takes_vectors(len(shape) - 1, run, False)
    )


class _Row(NamedTuple):
    """One row of the box. Its columns are counted from the aligned address before its start."""

    source: Pointer
    copy: Pointer
    #: The column of the box's first element.
    shift: Value
    #: The columns that both the box and the array have.
    start: Any
    stop: Any


class _Copy:
    def __init__(self, place: Place, layout: Layout, base: Value) -> None:
        self._place, self._layout, self._base = place, layout, base
        self._dtype = place.array.dtype
        self._count = VECTOR_BYTES // self._dtype.itemsize
        self._pitch = _pitch(layout, self._dtype.itemsize)

    def _row(self, number: Any, writing: bool) -> _Row:
        rows = self._layout.shape[:-1]
        window = Window(self._place, [number] * len(rows) + [0], self._layout.shape)
        first, itemsize = (
            window.pointer([0] * len(self._layout.shape), writing),
            self._dtype.itemsize,
        )
        address = first.base + first.offset
        shift = (conversion(address, i32) & VECTOR_BYTES - 1) // itemsize
        source = first._replace(base=address & -VECTOR_BYTES, offset=0)
        copy = Pointer("shared", self._base + number * (self._pitch * itemsize), 0, frozenset())
        start, stop = window.bounds.span([0] * len(rows))
        return _Row(source, copy, shift, shift + start, shift + stop)

    def pieces(self, writing: bool) -> Iterator[tuple[Pointer, Pointer, int]]:
        """Yield the two addresses of each access that this thread may make, and its length."""
        threads, count, itemsize = self._layout.threads, self._count, self._dtype.itemsize
        rows, rank = math.prod(self._layout.shape[:-1]), teams.thread_digit(1, threads)
        for length, per_row in (count, self._pitch // count), (1, 2 * count):
            for first in range(0, rows * per_row, threads):
                number, at = (
                    ((rank + first) // per_row, (rank + first) % per_row)
                    if rows > 1
                    else (0, rank + first)
                )
                row = self._row(number, writing)
                inner_start, inner_stop = row.start + count - 1 & -count, row.stop & -count
                if length > 1:
                    column = at * count
                    wanted = (column >= inner_start) & (column < inner_stop)
                else:
                    tail = extremum("max", inner_stop, inner_start) - count
                    column = at + select(at < count, inner_start - count, tail)
                    wanted = (column >= row.start) & (column < row.stop) & (at < per_row)
                ends = (_moved(each, column, itemsize) for each in (row.source, row.copy))
                source, copy = (guarded(each, wanted) for each in ends)
                yield source, copy, length

    def route(self) -> moves.Route:
        layout = self._layout
        *rows, columns = own = [teams.first(axis) for axis in layout.axes]
        sizes = [axis.size if axis.is_padded else None for axis in layout.axes]

        def pointer(at: Sequence[int], _: bool) -> Pointer:
            def start() -> Pointer:
                row = self._row(rows[0] + at[0] if rows else 0, False)
                return _moved(row.copy, row.shift + columns, self._dtype.itemsize)

            found = builder().recall((self, *at[:-1]), start)
            return found._replace(offset=found.offset + at[-1] * self._dtype.itemsize)

        return moves.Route(pointer, Bounds(self._place, own, sizes), len(own) - 1, 1)


def _pitch(layout: Layout, itemsize: int) -> int:
    count = VECTOR_BYTES // itemsize
    return rounded_up(layout.shape[-1] + count - 1, count)


def _moved(pointer: Pointer, column: Any, itemsize: int) -> Pointer:
    base, offset = advance(pointer.base, column, itemsize)
    return pointer._replace(base=base, offset=pointer.offset + offset)


@contextmanager
def _borrowing(place: Place, layout: Layout) -> Iterator[_Copy]:
    itemsize = place.array.dtype.itemsize
    note("conversion", f"the unaligned rows of {place.array.name} go through shared memory")
    nbytes = math.prod(layout.shape[:-1]) * _pitch(layout, itemsize) * itemsize
    with emission().arena(layout.threads).borrowing(nbytes) as base:
        yield _Copy(place, layout, base)


def _copy(source: Pointer, target: Pointer, length: int, dtype: Any) -> None:
    nbytes = length * dtype.itemsize
    words = list(_access.load_words(source, dtype, length, nbytes))
    _access.store(target, words, nbytes)


def read(place: Place, layout: Layout, fill: Value) -> Distributed:
    is_asynchronous = builder().target.sm >= 80
    with _borrowing(place, layout) as copy:
        for source, target, length in copy.pieces(writing=False):
            if length > 1 and is_asynchronous:
                cp_async.copy_vector(source, target)
            else:
                _copy(source, target, length, fill.dtype)
        commit_copies()
        if is_asynchronous:
            cp_async.wait()
        teams.barrier(layout.threads)
        return moves.read_by(copy.route(), layout, fill)


def write(place: Place, data: Distributed) -> None:
    with _borrowing(place, data.layout) as copy:
        moves.write_by(copy.route(), data, teams.TRUE)
        teams.barrier(data.threads)
        for target, source, length in copy.pieces(writing=True):
            _copy(source, target, length, data.dtype)
