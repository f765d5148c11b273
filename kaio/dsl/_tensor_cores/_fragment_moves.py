"""Moves fragments to and from memory: by `ldmatrix` and `stmatrix` where those fit."""

from collections.abc import Callable, Iterator
from typing import Any

from kaio import ir
from kaio._types._dtypes import ScalarType, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._value import Value, fresh
from kaio.dsl._intrinsics._collectives import lane
from kaio.dsl._memory import _access
from kaio.dsl._memory._access import Pointer
from kaio.dsl._scalar._promote import describe
from kaio.dsl._tensor_cores._fragment import Fragment, is_packed
from kaio.dsl._tensor_cores._layout import GROUPS, ONE_COLUMN, Columns, Rows
from kaio.dsl._tensor_cores._tile import Tile, matrix_tile
from kaio.dsl._tensor_cores._window import Window, matrix_at

#: Gives the address of the element so many rows and columns from a thread's first.
Locate = Callable[[int, int], Pointer]


def _tile_for(tile: Any, at: Any, shape: tuple[int, int]) -> Tile:
    found = matrix_tile(tile, "this")
    if at is not None or found.shape != shape:
        raise Refusal(
            f"a fragment with the shape {shape} goes with a whole tile of that shape, and "
            f"{found.name} has {found.shape}\nSlice the tile, and give no place in it."
        )
    return found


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


def _in_array(
    place: tuple[Any, Any, Any], rows: Rows, columns: Columns, writing: bool
) -> tuple[Locate, int]:
    window = Window(*place, (rows.first(), columns.first()))
    fits = columns.run * window.matrix.dtype.itemsize <= 16
    count = columns.run if fits and window.takes_vectors(columns.run, whole=True) else 1
    return lambda i, j: window.guarded(i, j, writing), count


def _load_elements(
    locate: Locate, count: int, dtype: ScalarType, rows: Rows, columns: Columns
) -> Fragment:
    elements = [
        value
        for i in rows.offsets()
        for j in columns.offsets()[::count]
        for value in _access.load(locate(i, j), dtype, count, count * dtype.itemsize)
    ]
    return Fragment.of(rows, columns, elements)


def load_tile(tile: Tile, rows: Rows, columns: Columns, down_first: bool = True) -> Fragment:
    if not _has_matrix_moves(tile, rows, columns, 75):
        return _load_elements(*_in_tile(tile, rows, columns), tile.dtype, rows, columns)
    words: dict[tuple[int, int], Value] = {}
    for ending, pointer, places in _matrix_moves(tile, rows, columns, down_first):
        loaded = [fresh(u32 if is_packed(tile.dtype, columns) else tile.dtype) for _ in places]
        pointer.emit(f"ldmatrix{ending}", _vector(loaded), pointer.operand())
        words |= zip(places, loaded, strict=True)
    return Fragment(tile.dtype, rows, columns, tuple(words[place] for place in sorted(words)))


def load_array(place: tuple[Any, Any, Any], rows: Rows, columns: Columns) -> Fragment:
    return _load_elements(*_in_array(place, rows, columns, False), place[0].dtype, rows, columns)


def _vector(values: list[Value]) -> ir.Vec:
    return ir.Vec([value.register for value in values])


def _place(fragment: Fragment, array: Any, at: Any, what: str) -> tuple[Any, Any, Any]:
    """Return a place in an array, turned as the fragment is laid out."""
    matrix, row, column = matrix_at(array, at, what)
    return (matrix.T, column, row) if fragment.transposed else (matrix, row, column)


def load_like(like: Fragment, source: Any, at: Any) -> Fragment:
    rows, columns = like.rows, like.columns
    if type(usable(source)) is Tile:
        tile = _tile_for(source, at, like.shape)
        loaded = load_tile(tile.T if like.transposed else tile, rows, columns)
    else:
        matrix, row, column = _place(like, source, at, "the source")
        is_new = [type(step) is int and step == 0 for step in matrix.steps]
        row, rows = (0, rows.as_one()) if is_new[0] else (row, rows)
        column, columns = (0, ONE_COLUMN) if is_new[1] else (column, columns)
        loaded = load_array((matrix, row, column), rows, columns)
    return loaded.T if like.transposed else loaded


def store(fragment: Fragment, target: Any, at: Any) -> None:
    rows, columns = fragment.rows, fragment.columns
    if type(usable(target)) is Tile:
        tile = _tile_for(target, at, fragment.shape)
        tile = tile.T if fragment.transposed else tile
        fragment = _as_stored(fragment, tile.dtype)
        if _has_matrix_moves(tile, rows, columns, 90):
            words = fragment.registers()
            for ending, pointer, places in _matrix_moves(tile, rows, columns, True):
                moved = _vector([words[i][j] for i, j in places])
                pointer.emit(f"stmatrix{ending}", pointer.operand(), moved)
            return
        locate, count = _in_tile(tile, rows, columns)
    else:
        place = _place(fragment, target, at, "the target")
        fragment = _as_stored(fragment, place[0].dtype)
        locate, count = _in_array(place, rows, columns, True)
    in_words = is_packed(fragment.dtype, columns) and count == columns.run
    grid, each = (fragment.registers(), 1) if in_words else (fragment.elements(), count)
    for i, values in zip(rows.offsets(), grid, strict=True):
        for n, j in enumerate(columns.offsets()[::count]):
            run = values[n * each : (n + 1) * each]
            _access.store(locate(i, j), run, each * run[0].dtype.itemsize)


def _as_stored(fragment: Fragment, dtype: ScalarType) -> Fragment:
    """Convert by the rules for storing a number, which refuse a float for an integer."""
    if fragment.dtype.is_float and dtype.is_integer:
        raise Refusal(
            f"storing {describe(fragment)} as {dtype} would drop its fractions\n"
            f"Say how to convert it: .astype({dtype}) truncates, and .map(round) rounds."
        )
    return fragment.astype(dtype)
