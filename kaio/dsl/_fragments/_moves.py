"""Moves a thread's elements to and from arrays and tiles, by the widest accesses that fit."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, i64, u32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, constant, fresh
from kaio.dsl._flow._frame import current_frame
from kaio.dsl._fragments._distributed import Distributed, pack, unpack
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._layout import Layout
from kaio.dsl._fragments._planning._tilings import GROUPS, ROW_LANES, column_lanes
from kaio.dsl._intrinsics._collectives import lane, only_if
from kaio.dsl._memory import _access
from kaio.dsl._memory._access import Pointer
from kaio.dsl._python._hooks import truth
from kaio.dsl._scalar._promote import typed
from kaio.dsl._tensor_cores._requirements import is_multiple, small_index
from kaio.dsl._tensor_cores._tile import Tile
from kaio.dsl._tensor_cores._window import Bounds, Place, Window, guarded
from kaio.dsl._thread_arrays._array import Grid, grid_of
from kaio.ir._targets import WARP_SIZE

FALSE = constant(False, boolean)


class Route(NamedTuple):
    """How a thread reaches its elements, given their offsets from its first."""

    pointer: Callable[[Sequence[int], bool], Pointer]
    bounds: Bounds
    #: One access moves `length` elements along `axis`, unless the array's end `cuts` such a run.
    axis: int
    length: int
    cuts: Value = FALSE

    def runs(self, layout: Layout) -> Iterator[tuple[int, ...]]:
        """Yield the offsets of each run, with the runs' axis counting fastest."""
        others = [each.offsets for each in layout.axes]
        starts = others.pop(self.axis)[:: self.length]
        for *rest, start in itertools.product(*others, starts):
            yield (*rest[: self.axis], start, *rest[self.axis :])


def contiguous_axis(array: object) -> int:
    """Return the axis along which elements are neighbours, or else the last."""
    if isinstance(array, Tile):
        return int(not array.transposed)
    steps = array.steps  # type: ignore[attr-defined]
    return max(
        (at for at, e in enumerate(steps) if type(e) is int and e == 1), default=len(steps) - 1
    )


def route(place: Place, layout: Layout) -> Route:
    array, axis = place.array, contiguous_axis(place.array)
    own = [teams.first(each) for each in layout.axes]
    sizes = [each.size if each.is_padded else None for each in layout.axes]
    count = math.gcd(layout.axes[axis].run, VECTOR_BYTES // array.dtype.itemsize)
    count = count if builder().packs(array.dtype) else 1
    start, extent = place.start[axis], array.shape[axis]
    if isinstance(array, Tile):
        while not (is_multiple(start, count) and extent % count == 0):
            count //= 2
        order = slice(None, None, -1 if array.transposed else 1)
        row, column = [small_index(a) + b for a, b in zip(place.start, own, strict=True)][order]
        bounds = Bounds(place, own, sizes)
        return Route(lambda at, _: array.pointer(row, column, *at[order]), bounds, axis, count)
    window = Window(place, own, sizes)
    while count > 1 and not window.takes_vectors(axis, count, whole=False):
        count //= 2
    if count == 1 or (is_multiple(start, count) and is_multiple(extent, count)):
        return Route(window.pointer, window.bounds, axis, count)
    left = typed(extent, i64) - typed(start, i64)
    cuts = (left % count != 0) & (left > 0) & (left < layout.shape[axis])
    return Route(window.pointer, window.bounds, axis, count, cuts)


def read(place: Place, layout: Layout, fill: Value | None = None) -> Distributed:
    """Load a box, with `fill` or zeros where the array ends."""
    dtype = place.array.dtype
    if (found := _read_matrices(place, layout)) is not None:
        return found
    return read_by(route(place, layout), layout, constant(0, dtype) if fill is None else fill)


def read_by(way: Route, layout: Layout, fill: Value) -> Distributed:
    def by(way: Route) -> tuple[Value, ...]:
        values = [each for at in way.runs(layout) for each in _load(way, at, fill)]
        counts = list(layout.counts)
        counts.append(counts.pop(way.axis))
        return Distributed.of(
            layout, np.moveaxis(grid_of(values, tuple(counts)), -1, way.axis)
        ).held

    held = current_frame().choose(
        truth(way.cuts), lambda: by(way._replace(length=1)), lambda: by(way)
    )
    return Distributed(fill.dtype, layout, held)


def _load(way: Route, at: tuple[int, ...], fill: Value) -> list[Value]:
    inside, dtype = way.bounds.has(at), fill.dtype
    if inside.const is False:
        return [fill] * way.length
    pointer, width = guarded(way.pointer(at, False), inside), way.length * dtype.itemsize
    is_zero = fill.is_constant and not fill.literal.bits
    start = (
        None if is_zero or not pointer.guard else _access.to_words([fill] * way.length, width)[0]
    )
    words = _access.load_words(pointer, dtype, way.length, width, start)
    if _is_in_words(dtype, width):
        return [each for word in words for each in unpack(word, dtype)]
    return _access.from_words(words, dtype, width)


def _is_in_words(dtype: ScalarType, width: int) -> bool:
    return dtype.itemsize < 4 <= width and dtype is not boolean


def write(place: Place, data: Distributed, wanted: Value = teams.TRUE) -> None:
    """Store each element once, as far as the array goes, if the team finds that `wanted`."""
    if not (wanted.const and _write_matrices(place, data)):
        write_by(route(place, data.layout), data, wanted)


def write_by(way: Route, data: Distributed, wanted: Value) -> None:
    layout, width = data.layout, data.dtype.itemsize
    elements = np.moveaxis(data.elements(), way.axis, -1)

    def by(way: Route) -> None:
        for at, run in zip(way.runs(layout), elements.reshape(-1, way.length), strict=True):
            if (inside := way.bounds.has(at)).const is not False:
                values = run.tolist()
                if _is_in_words(data.dtype, way.length * width):
                    values = [*map(pack, run.reshape(-1, 4 // width).tolist())]
                _access.store(guarded(way.pointer(at, True), inside), values, way.length * width)

    with only_if(teams.is_first_copy(layout) & wanted):
        current_frame().choose(truth(way.cuts), lambda: by(way._replace(length=1)), lambda: by(way))


def each_element(
    place: Place, data: Distributed, mask: Grid, act: Callable[[Pointer, Value], None]
) -> None:
    """Call `act` once for each element that the array has, and where the mask is true."""
    way = route(place, data.layout)._replace(axis=len(data.shape) - 1, length=1)
    elements = data.elements()
    with only_if(teams.is_first_copy(data.layout)):
        flags = np.broadcast_to(mask, elements.shape).flat
        for at, value, flag in zip(way.runs(data.layout), elements.flat, flags, strict=True):
            with only_if(way.bounds.has(at) & flag):
                act(way.pointer(at, True), value)


def _suits_matrix_moves(place: Place, layout: Layout, first_sm: int) -> bool:
    """Whether `ldmatrix` or `stmatrix` can move the box, in this orientation."""
    tile = place.array
    if not isinstance(tile, Tile) or builder().target.sm < first_sm or tile.dtype.itemsize > 4:
        return False
    if builder().options.gradient:  # a backward can follow only plain accesses
        return False
    rows, columns = layout.axes
    lanes = column_lanes(4 // tile.dtype.itemsize)
    return (
        all(type(start) is int and start == 0 for start in place.start)
        and layout.shape == tile.shape
        and not layout.is_padded
        and (rows.digits[:3], columns.digits[:2]) == (ROW_LANES, lanes)
        and (tile.dtype.itemsize == 2 or not tile.transposed)
    )


def _matrix_moves(
    tile: Tile, layout: Layout, down_first: bool
) -> Iterator[tuple[str, Pointer, list[tuple[int, int]]]]:
    """Yield each instruction's ending and address, and the row and run of each of its registers.

    The order of the registers is the one that the tensor cores take, which saves moving them.
    """
    unit, (rows, columns) = VECTOR_BYTES // tile.dtype.itemsize, layout.axes
    tops, lefts = rows.offsets, columns.offsets[:: 4 // tile.dtype.itemsize]
    high, wide = _neighbours(tops, GROUPS), _neighbours(lefts, unit)
    matrix, line = lane() // GROUPS % (high * wide), lane() % GROUPS
    order = [divmod(n, high)[::-1] if down_first else divmod(n, wide) for n in range(high * wide)]
    down, across = (
        (matrix % high, matrix // high) if down_first else (matrix // wide, matrix % wide)
    )
    row = down * GROUPS + teams.first(rows, WARP_SIZE)
    column = across * unit + teams.first(columns, WARP_SIZE)
    ending = f".sync.aligned.m8n8.x{high * wide}{'.trans' * tile.transposed}.shared.b16"
    for i in range(0, len(tops), high):
        for j in range(0, len(lefts), wide):
            if tile.transposed:
                pointer = tile.pointer(column + line, row, lefts[j], tops[i])
            else:
                pointer = tile.pointer(row + line, column, tops[i], lefts[j])
            yield ending, pointer, [(i + di, j + dj) for di, dj in order]


def _neighbours(offsets: Sequence[int], step: int) -> int:
    """Return 2 if these come in pairs that are `step` apart, and else 1."""
    return 1 + ([each + step for each in offsets[::2]] == list(offsets[1::2]))


def _read_matrices(place: Place, layout: Layout) -> Distributed | None:
    if _suits_matrix_moves(place, layout, 75):
        return _load_matrices(place.array, layout, down_first=True)
    if _suits_matrix_moves(place.T, layout.T, 75):
        return _load_matrices(place.array.T, layout.T, down_first=False).transposed((1, 0))
    return None


def _load_matrices(tile: Tile, layout: Layout, down_first: bool) -> Distributed:
    words: dict[tuple[int, int], Value] = {}
    for ending, pointer, places in _matrix_moves(tile, layout, down_first):
        loaded = [fresh(u32 if tile.dtype.itemsize < 4 else tile.dtype) for _ in places]
        pointer.emit(f"ldmatrix{ending}", _vector(loaded), pointer.operand())
        words |= zip(places, loaded, strict=True)
    return Distributed(tile.dtype, layout, tuple(words[place] for place in sorted(words)))


def _write_matrices(place: Place, data: Distributed) -> bool:
    if _suits_matrix_moves(place.T, data.layout.T, 90):
        place, data = place.T, data.transposed((1, 0))
    if not _suits_matrix_moves(place, data.layout, 90):
        return False
    words: Grid = data.words()
    with only_if(teams.is_first_copy(data.layout)):
        for ending, pointer, places in _matrix_moves(place.array, data.layout, True):
            pointer.emit(
                f"stmatrix{ending}", pointer.operand(), _vector([words[e] for e in places])
            )
    return True


def _vector(values: list[Value]) -> ir.Vec:
    return ir.Vec([value.register for value in values])
