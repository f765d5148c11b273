"""What all the kernels of `out = a @ b.T` share: the order of tiles, and the epilogue."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import kaio
from kaio import f32, f64, i32, i64, u32


def sum_type(operand: Any) -> Any:
    """Return the dtype in which products of a dtype are added up."""
    return i32 if operand.is_integer else f64 if operand is f64 else f32


def is_fp8(dtype: Any) -> bool:
    return bool(dtype.is_float and dtype.itemsize == 1)


class Form(NamedTuple):
    """What a kernel is compiled for, besides the types of its arrays."""

    #: For a and for b: K is its last axis. Otherwise it is the one before.
    k_last: tuple[bool, bool]
    #: K is split into parts, which index the first axis of `out`. Another kernel adds them up.
    split: bool = False
    epilogue: Callable[..., Any] | None = None
    #: For each epilogue operand: whether it varies by row and by column, or None for a number.
    varies: tuple[tuple[bool, bool] | None, ...] = ()
    #: Promotion: the tensor cores keep only 14 bits of a sum of fp8, so each K step's sum is added
    #: to a separate f32 total.
    promotes: bool = False
    #: The axis that offsets on the device cut into groups, as `_groups` describes.
    grouped: Literal["rows", "inner"] | None = None
    #: With groups of rows, the most that a launch may have: a power of two.
    most_groups: int = 0

    def stored(self, operand: int, outer: Any, inner: Any) -> tuple[Any, Any]:
        """Order a pair of sizes or indices, for M or N and for K, as the operand's axes are."""
        return (outer, inner) if self.k_last[operand] else (inner, outer)

    def k_last_view(self, operand: int, matrix: Any) -> Any:
        return matrix if self.k_last[operand] else matrix.T


class Place(NamedTuple):
    """One tile of `out`, and its steps along K."""

    batch: tuple[Any, ...]
    #: The leading indices of `out`.
    matrix: tuple[Any, ...]
    row: Any
    column: Any
    first_step: Any
    steps: Any
    #: In a grouped product: the group's number, and its first row and end.
    group: Any = None
    start: Any = None
    stop: Any = None
    #: The tiles of the cluster are in one column, so they need the same part of b.
    shares_b: Any = True


class Tiles:
    """Numbers the tiles of `out` so that concurrent blocks find the same operands in L2.

    Tiles are taken in bands of `band` rows, a column at a time. Every other band runs backwards.
    The blocks of a cluster get one number, for tiles that lie one below the other.
    """

    def __init__(
        self, form: Form, a: Any, out: Any, shape: tuple[int, int, int], band: int, cluster: int = 1
    ) -> None:
        self.form, self.band, self.cluster = form, band, cluster
        self.rows, self.rank = shape[0], kaio.block_idx.x % cluster
        self.shape = shape = (shape[0] * cluster, *shape[1:])
        self.down = u32(kaio.cdiv(out.shape[-2], shape[0]))
        self.across = u32(kaio.cdiv(out.shape[-1], shape[1]))
        self.leading = [u32(size) for size in out.shape[:-2]]
        self.count = i32(math.prod(self.leading) * self.down * self.across)
        self.steps = u32(kaio.cdiv(a.shape[-1 if form.k_last[0] else -2], shape[2]))

    def __getitem__(self, number: Any) -> Place:
        number, matrix = u32(number), list[Any]()
        if self.leading:
            rest, number = divmod(number, self.down * self.across)
            for size in self.leading[:0:-1]:
                rest, index = divmod(rest, size)
                matrix.insert(0, index)
            matrix.insert(0, rest)
        band, number = divmod(number, self.band * self.across)
        across, down = divmod(number, min(self.down - band * self.band, self.band))
        if band % 2:
            across = self.across - 1 - across
        row, column = i64(band * self.band + down) * self.shape[0], i64(across) * self.shape[1]
        row += self.rank * self.rows
        if not self.form.split:
            return Place(tuple(matrix), tuple(matrix), row, column, 0, i32(self.steps))
        share = kaio.cdiv(self.steps, self.leading[0])
        first = matrix[0] * share
        steps = min(share, self.steps - first)
        return Place(tuple(matrix[1:]), tuple(matrix), row, column, i32(first), i32(steps))

    def steps_of(self, number: Any) -> Any:
        return self.steps

    def corners(self, place: Place, step: Any) -> tuple[Any, Any]:
        """Return where a step's parts of a and of b start, for TMA."""
        k, stored = (place.first_step + i32(step)) * self.shape[2], self.form.stored
        return (*place.batch, *stored(0, place.row, k)), (*place.batch, *stored(1, place.column, k))

    def arrays(self, place: Place, a: Any, b: Any, out: Any) -> tuple[Any, Any, Any]:
        """Return the arrays that a place's indices refer to, for all other accesses."""
        return a, b, out


def _spread(form: Form, operand: Any, place: Place, varies: tuple[bool, bool]) -> Any:
    """Return an operand of the epilogue as a matrix, with new axes where it does not vary."""
    matrix = operand[place.batch] if place.batch else operand
    if not varies[0]:
        matrix = matrix[0][None]
    elif form.grouped == "rows":  # it may be `out`, whose later rows another block writes
        matrix = matrix[: place.stop]
    return matrix if varies[1] else matrix[:, 0][:, None]


def finish_fragment(form: Form, sums: Any, extras: Any, place: Place, row: Any, column: Any) -> Any:
    """Apply the epilogue to sums that start at this row and column."""
    if form.epilogue is None:
        return sums
    operands = [
        each
        if varies is None
        else sums.load_like(_spread(form, each, place, varies), (row, column))
        for each, varies in zip(extras, form.varies, strict=True)
    ]
    return sums.map(form.epilogue, *operands)


def finish_element(form: Form, total: Any, extras: Any, batch: Any, row: Any, column: Any) -> Any:
    if form.epilogue is None:
        return total
    operands = [
        each
        if varies is None
        else each[(*batch, row if varies[0] else 0, column if varies[1] else 0)]
        for each, varies in zip(extras, form.varies, strict=True)
    ]
    return form.epilogue(total, *operands)
