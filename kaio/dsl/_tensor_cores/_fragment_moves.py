"""Moves fragments to and from memory: by `ldmatrix` and `stmatrix` where those fit."""

from collections.abc import Callable, Iterator
from typing import Any

from kaio import ir
from kaio._types._dtypes import ScalarType, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, fresh
from kaio.dsl._intrinsics._collectives import lane
from kaio.dsl._memory import _access
from kaio.dsl._memory._access import Pointer
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._tensor_cores._layout import (
    GROUPS,
    Columns,
    Grid,
    Rows,
    is_packed,
    to_elements,
    to_registers,
)
from kaio.dsl._tensor_cores._tile import Tile
from kaio.dsl._tensor_cores._window import Window

#: Gives the address of the element so many rows and columns from a thread's first.
Locate = Callable[[int, int], Pointer]
#: A matrix, and the row and column in it at which a fragment starts.
Place = tuple[ArrayValue, Any, Any]


def _has_matrix_moves(tile: Tile, rows: Rows, columns: Columns, first_sm: int) -> bool:
    fills_words = columns.run * tile.dtype.itemsize == 4 and 1 not in (rows.size, columns.size)
    can_transpose = tile.dtype.itemsize == 2
    return (
        fills_words and builder().target.sm >= first_sm and (can_transpose or not tile.transposed)
    )


def _matrix_moves(
    tile: Tile, rows: Rows, columns: Columns, down_first: bool
) -> Iterator[tuple[str, Pointer, list[tuple[int, int]]]]:
    """Yield each instruction's ending and address, and the row and run of each of its registers.

    The order of the registers is the one that the tensor cores take, which saves moving them.
    """
    offsets, runs = rows.offsets(), columns.size // columns.unit
    high, wide = 2 - len(offsets) % 2, 2 - runs % 2
    matrix, line = lane() // GROUPS % (high * wide), lane() % GROUPS
    order = [divmod(n, high)[::-1] if down_first else divmod(n, wide) for n in range(high * wide)]
    down, across = (
        (matrix % high, matrix // high) if down_first else (matrix // wide, matrix % wide)
    )
    row, column = down * GROUPS + rows.of_warp(), across * columns.unit
    ending = f".sync.aligned.m8n8.x{high * wide}{'.trans' * tile.transposed}.shared.b16"
    for i in range(0, len(offsets), high):
        for j in range(0, runs, wide):
            if tile.transposed:
                pointer = tile.pointer(column + line, row, j * columns.unit, offsets[i])
            else:
                pointer = tile.pointer(row + line, column, offsets[i], j * columns.unit)
            yield ending, pointer, [(i + di, j + dj) for di, dj in order]


def _in_tile(tile: Tile, rows: Rows, columns: Columns) -> tuple[Locate, int]:
    """Return where elements are, and how many of them one access can move."""
    row, column = rows.first(), columns.first()
    if tile.transposed:
        return lambda i, j: tile.pointer(column, row, j, i), 1
    count = columns.run if columns.run * tile.dtype.itemsize <= 16 else 1
    return lambda i, j: tile.pointer(row, column, i, j), count


def _in_array(place: Place, rows: Rows, columns: Columns, writing: bool) -> tuple[Locate, int]:
    window = Window(*place, (rows.first(), columns.first()))
    fits = columns.run * window.matrix.dtype.itemsize <= 16
    count = columns.run if fits and window.takes_vectors(columns.run, whole=True) else 1
    return lambda i, j: window.guarded(i, j, writing), count


def _load_elements(
    locate: Locate, count: int, dtype: ScalarType, rows: Rows, columns: Columns
) -> tuple[Value, ...]:
    elements = [
        value
        for i in rows.offsets()
        for j in columns.offsets()[::count]
        for value in _access.load(locate(i, j), dtype, count, count * dtype.itemsize)
    ]
    return to_registers(columns, elements)


def load_tile(
    tile: Tile, rows: Rows, columns: Columns, down_first: bool = True
) -> tuple[Value, ...]:
    if not _has_matrix_moves(tile, rows, columns, 75):
        return _load_elements(*_in_tile(tile, rows, columns), tile.dtype, rows, columns)
    words: dict[tuple[int, int], Value] = {}
    for ending, pointer, places in _matrix_moves(tile, rows, columns, down_first):
        loaded = [fresh(u32 if is_packed(tile.dtype, columns) else tile.dtype) for _ in places]
        pointer.emit(f"ldmatrix{ending}", _vector(loaded), pointer.operand())
        words |= zip(places, loaded, strict=True)
    return tuple(words[place] for place in sorted(words))


def load_array(place: Place, rows: Rows, columns: Columns) -> tuple[Value, ...]:
    return _load_elements(*_in_array(place, rows, columns, False), place[0].dtype, rows, columns)


def _vector(values: list[Value]) -> ir.Vec:
    return ir.Vec([value.register for value in values])


def store_tile(tile: Tile, rows: Rows, columns: Columns, registers: Grid) -> None:
    if not _has_matrix_moves(tile, rows, columns, 90):
        return _store_elements(*_in_tile(tile, rows, columns), tile.dtype, rows, columns, registers)
    for ending, pointer, places in _matrix_moves(tile, rows, columns, True):
        moved = _vector([registers[i][j] for i, j in places])
        pointer.emit(f"stmatrix{ending}", pointer.operand(), moved)


def store_array(place: Place, rows: Rows, columns: Columns, registers: Grid) -> None:
    locate, count = _in_array(place, rows, columns, True)
    _store_elements(locate, count, place[0].dtype, rows, columns, registers)


def _store_elements(
    locate: Locate, count: int, dtype: ScalarType, rows: Rows, columns: Columns, registers: Grid
) -> None:
    in_words = is_packed(dtype, columns) and count == columns.run
    grid, each = (registers, 1) if in_words else (to_elements(dtype, columns, registers), count)
    for i, values in zip(rows.offsets(), grid, strict=True):
        for n, j in enumerate(columns.offsets()[::count]):
            run = values[n * each : (n + 1) * each]
            _access.store(locate(i, j), run, each * run[0].dtype.itemsize)
