"""Matrices in shared memory, laid out as TMA and the tensor cores want them.

A matrix is cut into *panels* of columns, each 128, 64 or 32 bytes wide and stored whole. In a
panel, the 16-byte pieces of each row are permuted by the row's number, so that one piece of eight
successive rows lies in eight different groups of banks.
"""

import math
from collections.abc import Iterable
from typing import Any, cast

import attrs

from kaio._types._dtypes import ScalarType, boolean, scalar_type
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedArray, TracedObject
from kaio.dsl._core._value import Value, is_number
from kaio.dsl._memory import _access
from kaio.dsl._memory._addressing import as_index, constant_difference
from kaio.dsl._memory._allocate import assigned_name, constant_shape, declare
from kaio.dsl._scalar._promote import describe, storable, typed
from kaio.dsl._scalar._reports import check
from kaio.dsl._tensor_cores._cooperative_copies import checked_copy, copy_out
from kaio.dsl._tensor_cores._requirements import Index, index_within, is_multiple, whole_number

#: The pattern repeats after this many rows.
CORE_ROWS = 8
LEAST_SPAN, _WIDEST_SPAN = 32, 128


@attrs.frozen(eq=False, repr=False)
class Tile(TracedObject):
    """A swizzled matrix in shared memory, made by `kaio.tile`.

    Its last two axes are the matrix, and any before them count stages. `t[stage]` is one stage, and
    `t[i, j]` one element, which can be assigned to. `t[i : i + 64, j : j + 16]` is a view of
    constant size, which must start at a multiple of 8 rows and of 16 bytes.

    Attributes:
        dtype: The type of its elements.
    """

    varying = ("base", "column")
    public = ("T", "copy_to", "dtype", "load", "nbytes", "ndim", "shape", "size", "store")

    name: str = attrs.field(eq=False)
    dtype: ScalarType = attrs.field(eq=True)
    #: The address of this view's first row, in the matrix's first panel.
    base: Value = attrs.field()
    #: The first column of this view. It and the sizes below are as stored, before any `.T`.
    column: Index = attrs.field()
    stages: tuple[int, ...] = attrs.field(eq=True)
    rows: int = attrs.field(eq=True)
    columns: int = attrs.field(eq=True)
    #: The bytes in a row of a panel, in a panel, and in the whole matrix.
    span: int = attrs.field(eq=True)
    panel_bytes: int = attrs.field(eq=True)
    matrix_bytes: int = attrs.field(eq=True)
    transposed: bool = attrs.field(default=False, eq=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of its axes, stages first."""
        matrix = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        return (*self.stages, *matrix)

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.stages) + 2

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that its elements take."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "Tile":
        """A view with the last two axes swapped, which moves no data."""
        return attrs.evolve(self, transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def describe_in_kernel(self) -> str:
        return f"a {'transposed ' * self.transposed}tile of {self.dtype} with shape {self.shape}"

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return [(name, self.base)]

    def pointer(
        self, row: Index, column: Index, rows: int = 0, columns: int = 0
    ) -> _access.Pointer:
        """Return the address of the stored element at `row + rows` and `column + columns`.

        Accesses that differ only in the constants share their arithmetic, as far as they can.
        """
        if isinstance(self.column, int):
            columns += self.column
        else:
            column = column + self.column
        itemsize, span = self.dtype.itemsize, self.span
        panels, shift = divmod(columns * itemsize, span)
        offset = panels * self.panel_bytes + rows // CORE_ROWS * CORE_ROWS * span

        def find() -> Index:
            across, down = column * itemsize + shift, (row + rows % CORE_ROWS) * span
            in_one_panel = isinstance(across, Value) and 0 <= across.lo <= across.hi < span
            panel, across = (0, across) if in_one_panel else (across // span, across % span)
            return ((down + across) ^ (down >> 3 & span - VECTOR_BYTES)) + panel * self.panel_bytes

        indices = (e if isinstance(e, int) else (e.reg, e.const) for e in (row, column))
        key = *indices, rows % CORE_ROWS, shift, itemsize, span, self.panel_bytes
        place = builder().recall(key, find)
        if isinstance(place, int):
            return _access.Pointer("shared", self.base, offset + place, frozenset())
        return _access.Pointer("shared", self.base + place, offset, frozenset())

    def __getitem__(self, key: Any) -> Any:
        view, element = self._select(key)
        return _access.load(view.pointer(*element), self.dtype)[0] if element else view

    def __setitem__(self, key: Any, item: Any) -> None:
        view, element = self._select(key)
        if not element:
            raise Refusal(
                f"only single elements of {self.name} can be assigned to\n"
                "To write a fragment to it, call fragment.store(tile)."
            )
        _access.store(view.pointer(*element), [storable(item, self.dtype)])

    def element(self, key: Any, writing: bool = False) -> _access.Pointer:
        """Return the address of the element that a key with an index for each axis names."""
        view, element = self._select(key)
        assert element
        return view.pointer(*element)

    def load(self, index: tuple[int, ...], count: int) -> tuple[Any, ...]:
        """Read consecutive elements of a row, as vectors.

        Args:
            index: A tuple with an index for each axis. The last is a multiple of `count`.
            count: The constant number of elements.

        Returns:
            The elements.

        Raises:
            CompileError: If an index is missing, or a constant one is out of bounds or not such a
                multiple.
        """
        count = whole_number(count, "the number of elements", 1)
        pointers, each = self._run(index, count)
        width = each * self.dtype.itemsize
        return tuple(v for at in pointers for v in _access.load(at, self.dtype, each, width))

    def store(self, index: tuple[int, ...], values: Any) -> None:
        """Write consecutive elements of a row, as vectors.

        Args:
            index: A tuple with an index for each axis. The last is a multiple of the number of
                values.
            values: A sequence of numbers, which are converted as for a store.

        Raises:
            CompileError: If `values` is no such sequence, an index is missing, or a constant one is
                out of bounds or not such a multiple.
        """
        if is_number(usable(values)) or isinstance(values, TracedArray) or not _is_iterable(values):
            raise Refusal(
                f"a tile's store takes a sequence of numbers, not {describe(values)}\n"
                "Assign to one element, and write a fragment with fragment.store(tile)."
            )
        items = [storable(item, self.dtype) for item in values]
        pointers, each = self._run(index, whole_number(len(items), "the number of elements", 1))
        for n, at in enumerate(pointers):
            _access.store(at, items[n * each : (n + 1) * each], each * self.dtype.itemsize)

    def copy_to(self, array: Any, at: Any, *, threads: int | None = None) -> None:
        """Write this matrix into an array with ordinary stores, as far as the array goes.

        Args:
            array: An array of the same type, with two axes or more.
            at: The index of the copy's first element, with an integer for each axis of the array.
                The copy spans the last two axes.
            threads: If given, the copy is shared by one run of so many threads, which starts at a
                multiple of that. Otherwise every thread of the block makes the call.

        Raises:
            CompileError: If the tile has stages or is transposed, the types differ, or the kernel
                declares no `block=`.
        """
        tile = matrix_tile(self, "the shared end of a copy")
        copy_out(checked_copy(tile, array, at, threads, whole=True))

    def _run(self, key: Any, count: int) -> tuple[list[_access.Pointer], int]:
        """Return the addresses of the accesses that move a run, and how many elements each has."""
        view, element = self._select(key, count)
        if not element:
            raise Refusal(f"load and store need an index for each of the axes of {self.name}")
        if self.transposed:
            return [view.pointer(*element, rows=n) for n in range(count)], 1
        misplaced = typed(element[1]) % count != 0
        text = f" into {self.name} is not a multiple of the {count} elements moved"
        if misplaced.const:
            raise Refusal(f"index {element[1]}{text}")
        check(misplaced, "fault", "index ", typed(element[1]), text)
        each = (
            math.gcd(count, VECTOR_BYTES // self.dtype.itemsize)
            if builder().packs(self.dtype)
            else 1
        )
        return [view.pointer(*element, columns=n) for n in range(0, count, each)], each

    def _select(self, key: Any, count: int = 1) -> tuple["Tile", tuple[Index, Index] | None]:
        """Return a view, and the stored row and column in it if the key names an element."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if len(keys) > self.ndim:
            raise Refusal(f"too many indices: {self.name} is {self.describe_in_kernel()}")
        base, depth = self.base, len(self.stages)
        for axis, each in enumerate(keys[:depth]):
            step = math.prod(self.stages[axis + 1 :]) * self.matrix_bytes
            base = base + self._index(axis, each) * step
        view = attrs.evolve(self, base=base, stages=self.stages[len(keys) :])
        if len(keys) <= depth:
            return view, None
        inner = [*keys[depth:], slice(None)][:2]
        order = slice(None, None, -1 if self.transposed else 1)
        if all(isinstance(each, slice) for each in inner):
            parts = [self._slice(axis, each) for axis, each in enumerate(inner, depth)]
            return view._part(*parts[order]), None
        if any(isinstance(each, slice) for each in inner):
            raise Refusal(
                f"{self.name} is a tile, so it takes two indices for an element or two slices for "
                "a part"
            )
        indices = self._index(depth, inner[0]), self._index(depth + 1, inner[1], count)
        return view, (indices[1], indices[0]) if self.transposed else indices

    def _index(self, axis: int, item: Any, count: int = 1) -> Index:
        return index_within(self.name, axis, item, self.shape[axis], count)

    def _slice(self, axis: int, key: slice) -> tuple[Index, int]:
        extent = self.shape[axis]
        start = 0 if key.start is None else as_index(key.start, "a slice's bound")
        stop = extent if key.stop is None else as_index(key.stop, "a slice's bound")
        if isinstance(start, int) and isinstance(stop, int):
            start, stop, _ = slice(start, stop).indices(extent)
        length = constant_difference(stop, start)
        if length is None or length <= 0 or key.step is not None:
            raise Refusal(
                f"a slice of {self.name} needs a constant length above 0, and no step\n"
                "Write it as start : start + length."
            )
        if length > extent:
            raise Refusal(f"axis {axis} of {self.name} has the size {extent}, not {length} or more")
        return self._index(axis, start, length), length

    def _part(self, rows: tuple[Index, int], columns: tuple[Index, int]) -> "Tile":
        per_vector = VECTOR_BYTES // self.dtype.itemsize
        for start, unit in ((rows[0], CORE_ROWS), (columns[0], per_vector)):
            if not is_multiple(start, unit):
                raise Refusal(
                    f"this slice of {self.name} must start at a multiple of {unit}\n"
                    f"If its start is one, write it as {unit} * n, or with a larger factor."
                )
        base, column = self.base + rows[0] * self.span, self.column + columns[0]
        return attrs.evolve(self, base=base, column=column, rows=rows[1], columns=columns[1])


def tile(dtype: Any, shape: Any, *, over: Tile | None = None) -> Tile:
    """Declare an uninitialised matrix in shared memory, swizzled for `tma`, `mma` and `wgmma`.

    Args:
        dtype: The type of its elements: any but `boolean`.
        shape: Constant sizes. The last two are a multiple of 8 rows, and columns that fill a
            multiple of 32 bytes. Any before them count stages.
        over: A whole tile, or a stage of one, whose memory it reuses.

    Returns:
        The tile.

    Raises:
        CompileError: If the type or shape is not as described, or `over` is too small or not
            aligned well enough.
    """
    element, sizes = scalar_type(dtype), constant_shape(shape)
    if element is boolean or len(sizes) < 2 or 0 in sizes:
        raise Refusal(f"a tile is a matrix of numbers, which {element} in the shape {sizes} is not")
    rows, columns, least = *sizes[-2:], LEAST_SPAN // element.itemsize
    if rows % CORE_ROWS or columns % least:
        raise Refusal(
            f"a tile of {element} needs a multiple of {CORE_ROWS} rows and of {least} columns, "
            f"and the shape is {sizes}"
        )
    span = _span(columns * element.itemsize)
    name = assigned_name("tile") or "the tile"
    if over is None:
        base = declare("tile", name, element.itemsize, sizes, swizzle=span)[1]
    else:
        base = _reused(over, math.prod(sizes) * element.itemsize, span)
    return tile_at(base, name, element, sizes)


def _span(row_bytes: int) -> int:
    return math.gcd(row_bytes, _WIDEST_SPAN)


def tile_at(base: Value, name: str, dtype: ScalarType, shape: tuple[int, ...]) -> Tile:
    *stages, rows, columns = shape
    row_bytes = columns * dtype.itemsize
    layout = _span(row_bytes), rows * _span(row_bytes), rows * row_bytes
    return Tile(name, dtype, base, 0, tuple(stages), rows, columns, *layout)


def _is_iterable(item: Any) -> bool:
    return getattr(type(item), "__iter__", None) is not TracedObject.__iter__


def _reused(over: Any, nbytes: int, span: int) -> Value:
    is_whole = (
        type(usable(over)) is Tile and over.nbytes == math.prod(over.stages) * over.matrix_bytes
    )
    if not is_whole:
        raise Refusal(f"over= takes a whole tile or one of its stages, not {describe(over)}")
    if nbytes > over.nbytes:
        raise Refusal(f"this tile takes {nbytes} bytes, and {over.name} has only {over.nbytes}")
    if not is_multiple(over.base, CORE_ROWS * span):
        raise Refusal(
            f"this tile must start at a multiple of {CORE_ROWS * span} bytes, which that stage of "
            f"{over.name} may not"
        )
    return over.base  # type: ignore[no-any-return]


def matrix_tile(item: Any, what: str) -> Tile:
    """Return an argument that must be a tile with two axes."""
    if type(usable(item)) is not Tile:
        raise Refusal(f"{what} must be a tile, not {describe(item)}\nMake one with kaio.tile(...).")
    if item.stages:
        raise Refusal(
            f"{what} must be one matrix, and {item.name} has the shape {item.shape}\n"
            f"Choose a stage, as in {item.name}[stage]."
        )
    return cast(Tile, item)
