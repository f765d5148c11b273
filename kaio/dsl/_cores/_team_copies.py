"""Shares out among threads a copy between a matrix in shared memory and a part of an array."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from kaio._signature import VECTOR_BYTES
from kaio.dsl import _access
from kaio.dsl._arrays import ArrayValue
from kaio.dsl._cores._demands import Index, declared_threads, whole_number
from kaio.dsl._cores._tile import matrix_tile
from kaio.dsl._cores._window import Window, matrix_at
from kaio.dsl._promote import describe
from kaio.dsl._refusal import Refusal, usable
from kaio.dsl._team import thread_rank
from kaio.dsl._value import Value

#: A word, which is also the least that an asynchronous copy moves.
_LEAST_VECTOR_BYTES = 4


def _shared_end(item: Any) -> Any:
    if type(usable(item)) is not ArrayValue:
        if matrix_tile(item, "the shared end of a copy").transposed:
            raise Refusal(
                f"a copy can't transpose, and this is {describe(item)}\n"
                "Copy it as it lies in the array, and use its .T apart from that."
            )
    elif item.space != "shared" or item.ndim != 2 or Value in map(type, item.shape):
        raise Refusal(
            "the shared end of a copy must be a tile, or a shared array with two axes of constant "
            f"sizes, not {describe(item)}"
        )
    return item


def _places(shared: Any, row: Index, column: Index) -> Callable[[int], _access.Pointer]:
    """Return a function for the address of the element so many rows below a thread's own."""
    if type(shared) is not ArrayValue:
        return lambda rows: shared.pointer(row, column, rows)
    window = Window(shared, 0, 0, (row, column))
    return lambda rows: window.pointer(rows, 0)


def _widest(shared: Any, place: tuple[ArrayValue, Any, Any], whole: bool) -> int:
    """Return the most elements that both ends are aligned for."""
    ends = [Window(*place, (0, 0))]
    ends += [Window(shared, 0, 0, (0, 0))] if type(shared) is ArrayValue else []
    count = math.gcd(VECTOR_BYTES // shared.dtype.itemsize, shared.shape[1])
    while count > 1 and not all(end.takes_vectors(count, whole) for end in ends):
        count //= 2
    return count if count * shared.dtype.itemsize >= _LEAST_VECTOR_BYTES else 1


def shares(
    shared: Any, array: Any, at: Any, threads: Any, whole: bool
) -> Iterator[tuple[_access.Pointer, Window, int, int]]:
    """Yield this thread's pieces: a shared address, a window and a row of it, and a length.

    With `whole`, no piece straddles the end of the array.
    """
    shared, place = _shared_end(shared), matrix_at(array, at, "the other end of a copy")
    if array.dtype is not shared.dtype:
        raise Refusal(
            f"a copy can't convert, and {array.name} is of {array.dtype} but {shared.name} of "
            f"{shared.dtype}"
        )
    team, rank = declared_threads("a copy that threads share"), thread_rank()
    if threads is not None:
        team = whole_number(threads, "threads", 1, team)
        rank = rank % team
    count = _widest(shared, place, whole)
    rows, per_row = shared.shape[0], shared.shape[1] // count
    # Where the team covers whole rows, each thread keeps to one column and the rest is constant.
    keeps_column = team % per_row == 0
    for start in [0] if keeps_column else range(0, rows * per_row, team):
        row, column = (rank + start) // per_row, (rank + start) % per_row * count
        window, places = Window(*place, (row, column)), _places(shared, row, column)
        for down in range(0, rows, team // per_row) if keeps_column else [0]:
            needed = row < rows - down
            guard = None if needed.const else needed.register
            yield places(down)._replace(guard=guard), window, down, count


def copy_out(tile: Any, array: Any, at: Any, threads: Any) -> None:
    pieces = list(shares(tile, array, at, threads, whole=True))
    # All loads come first, since ptxas won't move one above a store.
    loaded = [
        _access.load(shared, tile.dtype, count, count * tile.dtype.itemsize)
        for shared, _, _, count in pieces
    ]
    for values, (shared, window, down, count) in zip(loaded, pieces, strict=True):
        target = window.guarded(down, 0, writing=True, also=shared.guard)
        _access.store(target, values, count * tile.dtype.itemsize)
