"""Matrices in the registers of a warp or warpgroup."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import attrs

from kaio._types._dtypes import ScalarType, bf16, f16, f32, i32, scalar_type
from kaio.dsl._compound._packed import bf16x2, f16x2
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._intrinsics import _lanes
from kaio.dsl._python._calls import call
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._promote import describe, storable, typed
from kaio.dsl._tensor_cores import _fragment_moves as moves
from kaio.dsl._tensor_cores._layout import (
    LANES_PER_GROUP,
    ONE_COLUMN,
    Columns,
    Grid,
    Rows,
    chunks,
    is_packed,
    to_elements,
    to_registers,
)
from kaio.dsl._tensor_cores._mapping import mapped, of_one_type
from kaio.dsl._tensor_cores._requirements import flag, small_index, whole_number
from kaio.dsl._tensor_cores._tile import Tile, matrix_tile
from kaio.dsl._tensor_cores._window import matrix_at
from kaio.ir._targets import WARP_SIZE


@attrs.frozen(eq=False, repr=False)
class Fragment(TracedObject):
    """An immutable matrix in the registers of a warp or warpgroup.

    Each thread holds some of its elements, and every thread makes each call. It has no operators:
    use `map` or `kaio.mma.multiply`. `f[16:32, :8]` is a part, whose bounds are constants and
    multiples of the sizes that its layout takes.

    Attributes:
        dtype: The type of its elements.
    """

    varying = ("held",)
    public = (
        *("T", "astype", "dtype", "indices", "load_like", "map", "mask_columns", "reduce_rows"),
        *("shape", "store"),
    )

    dtype: ScalarType = attrs.field(eq=True)
    #: These are as it is laid out, before any `.T`.
    rows: Rows = attrs.field(eq=True)
    columns: Columns = attrs.field(eq=True)
    #: This thread's elements or words, row by row.
    held: tuple[Value, ...] = attrs.field()
    transposed: bool = attrs.field(default=False, eq=True)

    @classmethod
    def of(cls, rows: Rows, columns: Columns, elements: Sequence[Value]) -> "Fragment":
        """Make a fragment of this thread's elements, given row by row."""
        return cls(elements[0].dtype, rows, columns, to_registers(columns, elements))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of its rows and columns."""
        sizes = self.rows.size, self.columns.size
        return sizes[::-1] if self.transposed else sizes

    @property
    def T(self) -> "Fragment":
        """The transpose, which moves no data."""
        return attrs.evolve(self, transposed=not self.transposed)

    def describe_in_kernel(self) -> str:
        owner = "warpgroup" if self.rows.warps > 1 else "warp"
        return f"a {owner}'s fragment of {self.dtype} with shape {self.shape}"

    def registers(self) -> Grid:
        """What it holds, with a list for each of this thread's rows."""
        return chunks(self.held, len(self.held) // len(self.rows.offsets()))

    def elements(self) -> Grid:
        """Return this thread's elements, with a list for each of its rows."""
        return to_elements(self.dtype, self.columns, self.registers())

    def _refuse_operator(self, *_: Any) -> NoReturn:
        raise Refusal(
            f"{self.describe_in_kernel()} has no operators and no truth value\n"
            "Work on its elements, as in x.map(lambda a, b: a + b, y), or use kaio.mma.multiply."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse_operator
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __neg__ = __pow__ = _refuse_operator
    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse_operator

    def __eq__(self, other: object) -> bool:
        return self._refuse_operator() if is_number(other) else self is other

    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> "Fragment":
        keys = list(key) if isinstance(key, tuple) else [key, slice(None)]
        if len(keys) != 2 or not all(isinstance(each, slice) for each in keys):
            raise Refusal(
                "a fragment is spread over many threads, so it takes only slices\n"
                "Reach its elements with .map(...), or store it."
            )
        down, across = keys[::-1] if self.transposed else keys
        (top, rows), (left, columns) = _sliced(self.rows, down), _sliced(self.columns, across)
        per_register = self.columns.run if is_packed(self.dtype, self.columns) else 1
        start, count = left // per_register, len(columns.offsets()) // per_register
        kept = self.registers()[top : top + len(rows.offsets())]
        held = tuple(each for row in kept for each in row[start : start + count])
        return attrs.evolve(self, rows=rows, columns=columns, held=held)

    def map(self, function: Callable[..., Any], *others: Any) -> "Fragment":
        """Apply a function to each element.

        Args:
            function: It takes an element of this fragment and one of each of `others`, and returns
                a number. What it writes or prints happens once for each element of the result, and
                such a function may return nothing.
            *others: Numbers, and fragments that are laid out like this one. A fragment with one row
                or one column is broadcast.

        Returns:
            A fragment of the results, or None if the function returns nothing.

        Raises:
            CompileError: If the layouts differ, the results are not numbers of one kind, or a
                function of one row or column both writes and has a warp or block operation.
        """
        _require_function(function, "map")
        given = [self, *map(usable, others)]
        fragments = [each for each in given if type(each) is Fragment]
        for each in given:
            if type(each) is not Fragment and not is_number(each):
                raise Refusal(f"map takes fragments and numbers, not {describe(each)}")
        rows = max(each.rows for each in fragments)
        columns = max((each.columns for each in fragments), key=lambda axis: axis.size)
        for each in fragments:
            fits = each.rows == rows or each.rows.size == 1
            fits &= each.columns in (columns, ONE_COLUMN)
            if not fits or each.transposed != self.transposed:
                other = each if each is not self else max(fragments[1:], key=lambda f: f.shape)
                raise Refusal(
                    f"{describe(self)} and {describe(other)} are not spread over the threads alike"
                    "\nLoad one of them with the other's .load_like(...)."
                )
        grids = [each.elements() if type(each) is Fragment else [[each]] for each in given]
        arguments = [
            [grid[i % len(grid)][j % len(grid[0])] for grid in grids]
            for i in range(len(rows.offsets()))
            for j in range(len(columns.offsets()))
        ]
        results = mapped(function, arguments, rows, columns)
        if not results:
            return cast(Fragment, None)
        return attrs.evolve(Fragment.of(rows, columns, results), transposed=self.transposed)

    def astype(self, dtype: Any) -> "Fragment":
        """Convert each element, as `dtype(element)` does.

        Args:
            dtype: The type of the result.

        Returns:
            A fragment with the same layout.
        """
        wanted = scalar_type(dtype)
        if wanted is self.dtype:
            return self
        if self.dtype is f32 and wanted in (f16, bf16) and is_packed(wanted, self.columns):
            pair = f16x2 if wanted is f16 else bf16x2
            words = tuple(pair(*run).packed_bits for run in chunks(self.held, 2))
            return attrs.evolve(self, dtype=wanted, held=words)
        return self.map(wanted)

    def indices(self) -> tuple["Fragment", "Fragment"]:
        """Number the rows and the columns.

        Returns:
            Two fragments of `i32` that broadcast against this one: a column of row numbers, and a
            row of column numbers.
        """
        down, across = (
            [typed(axis.first() + offset, i32) for offset in axis.offsets()]
            for axis in (self.rows, self.columns)
        )
        rows = Fragment.of(self.rows, ONE_COLUMN, down)
        columns = Fragment.of(self.rows.as_one(), self.columns, across)
        return (columns.T, rows.T) if self.transposed else (rows, columns)

    def mask_columns(self, limit: Any, fill: Any) -> "Fragment":
        """Replace the columns from a limit on, in fewer registers than a test of `indices` takes.

        Args:
            limit: The first column to replace: an integer, or a fragment with one for each row.
            fill: The number to put there.

        Returns:
            A fragment with the same layout and type.

        Raises:
            CompileError: If this fragment is transposed.
        """
        if self.transposed:
            raise Refusal(f"the columns of {describe(self)} can't be masked\nUse .indices().")
        first, value = self.columns.first(), storable(fill, self.dtype)
        # Counted from a thread's first column, its others are constants and take no registers.
        room = self.indices()[0].map(lambda _, end: small_index(end, "a limit") - first, limit)
        offsets = [constant(offset, i32) for offset in self.columns.offsets()]
        own = Fragment.of(self.rows.as_one(), self.columns, offsets)
        return self.map(lambda x, at, end: select(at < end, x, value), own, room)

    def reduce_rows(
        self, function: Callable[[Any, Any], Any], *, partly: bool = False
    ) -> "Fragment":
        """Combine the elements of each row, in no set order.

        Args:
            function: An associative and commutative function of two numbers.
            partly: Stop at four columns, which moves no data between threads. It suits a total that
                is reduced once, after a loop.

        Returns:
            A fragment with one column, or with four if `partly`.

        Raises:
            CompileError: If this fragment is transposed, or the function returns no number.
        """
        is_spread = self.columns.size > 1
        partly = flag(partly, "partly") and is_spread
        _require_function(function, "reduce_rows")
        if self.transposed:
            raise Refusal(f"the rows of {describe(self)} lie across threads, and can't be reduced")
        results = []
        for terms in self.elements():
            while len(terms) > 1:
                pairs = chunks(terms, 2)
                terms = [call(function, *pair) if len(pair) > 1 else pair[0] for pair in pairs]
            (total,) = of_one_type(terms)
            for distance in _lanes.distances(LANES_PER_GROUP) if is_spread and not partly else ():
                other = _lanes.move("bfly", total, distance, WARP_SIZE - 1)[0]
                (total,) = of_one_type([call(function, total, other)])
            results.append(total)
        columns = Columns(LANES_PER_GROUP, 1) if partly else ONE_COLUMN
        return Fragment.of(self.rows, columns, of_one_type(results))

    def store(self, target: Any, at: Any = None) -> None:
        """Write this fragment to memory, converting as a store does.

        Args:
            target: A tile of the same shape, or an array with two axes or more, which is written as
                far as it goes.
            at: For an array, the index of the first element, with an integer for each axis. The
                default is all zeros. A tile takes none.

        Raises:
            CompileError: If a tile's shape differs, or floats would be stored as integers.
        """
        if type(usable(target)) is Tile:
            tile = self._matching_tile(target, at)
            moves.store_tile(tile, self.rows, self.columns, self._as_stored(tile.dtype))
        else:
            place = self._place(target, at, "the target")
            moves.store_array(place, self.rows, self.columns, self._as_stored(target.dtype))

    def load_like(self, source: Any, at: Any = None) -> "Fragment":
        """Load a fragment with the same layout as this one, from where `store` would write.

        Args:
            source: A tile of the same shape, or an array with two axes or more. An axis made with
                None, as in `bias[None]`, is broadcast.
            at: For an array, the index of the first element, with an integer for each axis. The
                default is all zeros. A tile takes none.

        Returns:
            A fragment of the source's type, with zeros past the end of an array.

        Raises:
            CompileError: If a tile's shape differs, or the source is neither a tile nor such an
                array.
        """
        rows, columns = self.rows, self.columns
        if type(usable(source)) is Tile:
            held = moves.load_tile(self._matching_tile(source, at), rows, columns)
        else:
            matrix, row, column = self._place(source, at, "the source")
            is_broadcast = [type(step) is int and step == 0 for step in matrix.steps]
            row, rows = (0, rows.as_one()) if is_broadcast[0] else (row, rows)
            column, columns = (0, ONE_COLUMN) if is_broadcast[1] else (column, columns)
            held = moves.load_array((matrix, row, column), rows, columns)
        return Fragment(source.dtype, rows, columns, held, self.transposed)

    def _matching_tile(self, tile: Any, at: Any) -> Tile:
        """Check a tile to load or store, and transpose it if this fragment is transposed."""
        found = matrix_tile(tile, "this")
        if at is not None or found.shape != self.shape:
            raise Refusal(
                f"a fragment with the shape {self.shape} goes with a whole tile of that shape, and "
                f"{found.name} has {found.shape}\nSlice the tile, and give no place in it."
            )
        return found.T if self.transposed else found

    def _place(self, array: Any, at: Any, what: str) -> moves.Place:
        """Check a place in an array, and transpose it if this fragment is transposed."""
        matrix, row, column = matrix_at(array, at, what)
        return (matrix.T, column, row) if self.transposed else (matrix, row, column)

    def _as_stored(self, dtype: ScalarType) -> Grid:
        """Return the registers to store. As for a number, a float can't become an integer."""
        if self.dtype.is_float and dtype.is_integer:
            raise Refusal(
                f"storing {describe(self)} as {dtype} would drop its fractions\n"
                f"Say how to convert it: .astype({dtype}) truncates, and .map(round) rounds."
            )
        return self.astype(dtype).registers()


def _require_function(function: Any, caller: str) -> None:
    if not callable(usable(function)):
        raise Refusal(f"{caller} takes a function first, not {describe(function)}")


def _sliced(axis: Any, key: slice) -> tuple[int, Any]:
    """Return how many of a thread's rows or columns come before a slice, and the new axis."""
    bounds = (
        None if each is None else whole_number(each, "a slice of a fragment", i32.min)
        for each in (key.start, key.stop, key.step)
    )
    start, stop, step = slice(*bounds).indices(axis.size)
    is_all = (start, stop) == (0, axis.size)
    if step != 1 or start >= stop or (not is_all and (start % axis.unit or stop % axis.unit)):
        raise Refusal(
            f"a slice of this axis of a fragment starts and ends at multiples of {axis.unit}, and "
            f"has no step: it can't be {start}:{stop}"
        )
    return sum(offset < start for offset in axis.offsets()), axis._replace(size=stop - start)
