"""Splits among threads a copy between a matrix in shared memory and a part of an array."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value
from kaio.dsl._intrinsics._collectives import thread_rank
from kaio.dsl._memory import _access
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import describe
from kaio.dsl._tensor_cores._requirements import Index, declared_threads, whole_number
from kaio.dsl._tensor_cores._window import Place, Window, matrix_at

#: A word, which is also the least that an asynchronous copy moves.
_LEAST_VECTOR_BYTES = 4
_LOADS_IN_FLIGHT = 8


def _checked_shared(item: Any) -> Any:
    if type(usable(item)) is not ArrayValue:
        if item.transposed:
            raise Refusal(
                f"a copy can't transpose, and this is {describe(item)}\n"
                "Copy it as it lies in the array, and use its .T apart from that."
            )
    elif (
        item.space != "shared"
        or [type(size) is int and size > 0 for size in item.shape] != [True] * 2
    ):
        raise Refusal(
            "the shared end of a copy must be a tile, or a shared array with two axes of constant "
            f"sizes, not {describe(item)}"
        )
    return item


def _places(shared: Any, row: Index, column: Index) -> Callable[[int], _access.Pointer]:
    """Return a function for the address of the element so many rows below a thread's own."""
    if type(shared) is not ArrayValue:
        return lambda rows: shared.pointer(row, column, rows)
    window = Window(Place(shared, (0, 0)), (row, column))
    return lambda rows: window.pointer((rows, 0))


def _widest(shared: Any, place: Place, whole: bool) -> int:
    """Return the most elements that both ends are aligned for."""
    ends = [Window(place, (0, 0))]
    ends += [Window(Place(shared, (0, 0)), (0, 0))] if type(shared) is ArrayValue else []
    count = math.gcd(VECTOR_BYTES // shared.dtype.itemsize, shared.shape[1])
    while count > 1 and not all(end.takes_vectors(1, count, whole) for end in ends):
        count //= 2
    return count if count * shared.dtype.itemsize >= _LEAST_VECTOR_BYTES else 1


class Piece(NamedTuple):
    """What one thread moves at a time."""

    shared: _access.Pointer
    window: Window
    #: The row of the window.
    down: int


class CooperativeCopy:
    """A copy that is cut into vector-sized pieces. With `whole`, none straddles the array's end."""

    def __init__(self, shared: Any, place: Place, team: int, whole: bool) -> None:
        self.shared, self._place, self.team = shared, place, team
        self.rank = thread_rank() % team
        #: The elements in a piece, and the pieces in a row and in all.
        self.length = _widest(shared, self._place, whole)
        self._per_row = shared.shape[1] // self.length
        self.count = shared.shape[0] * self._per_row

    def lies_inside(self) -> Value:
        """Whether the array has all of the part that is copied."""
        return self._place.holds(self.shared.shape)

    def pieces_from(self, number: Value, below: Iterable[int] = (0,)) -> Iterator[Piece]:
        """Yield the pieces that lie so many rows below the one with this number."""
        row, column = number // self._per_row, number % self._per_row * self.length
        window, places = Window(self._place, (row, column)), _places(self.shared, row, column)
        for down in below:
            needed = row < self.shared.shape[0] - down
            guard = None if needed.const else needed.register
            yield Piece(places(down)._replace(guard=guard), window, down)

    def own_pieces(self) -> Iterator[Piece]:
        # Where the team covers whole rows, a thread keeps to one column and the rest is constant.
        if self.team % self._per_row == 0:
            below = range(0, self.shared.shape[0], self.team // self._per_row)
            yield from self.pieces_from(self.rank, below)
        else:
            for start in range(0, self.count, self.team):
                yield from self.pieces_from(self.rank + start)


def checked_copy(shared: Any, array: Any, at: Any, threads: Any, whole: bool) -> CooperativeCopy:
    """Check the arguments of a public function that copies."""
    shared, place = _checked_shared(shared), matrix_at(array, at, "the other end of a copy")
    if array.dtype is not shared.dtype:
        raise Refusal(
            f"a copy can't convert, and {array.name} is of {array.dtype} but {shared.name} of "
            f"{shared.dtype}"
        )
    team = declared_threads("a copy that threads share")
    team = team if threads is None else whole_number(threads, "threads", 1, team)
    return CooperativeCopy(shared, place, team, whole)


def copy_out(copy: CooperativeCopy) -> None:
    tile = copy.shared
    pieces, nbytes = list(copy.own_pieces()), copy.length * tile.dtype.itemsize
    # Loads come in batches, since ptxas won't move one above a store.
    for start in range(0, len(pieces), _LOADS_IN_FLIGHT):
        batch = pieces[start : start + _LOADS_IN_FLIGHT]
        loaded = [_access.load(piece.shared, tile.dtype, copy.length, nbytes) for piece in batch]
        for values, (shared, window, down) in zip(loaded, batch, strict=True):
            _access.store(window.guarded((down, 0), True, also=shared.guard), values, nbytes)
