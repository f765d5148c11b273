"""Which elements of a fragment each thread holds.

A warp's 32 lanes are 8 groups of 4. A group holds one row in each 8, and each of its lanes holds a
*run* of consecutive columns in each 4 runs. The four warps of a warpgroup take turns at 16 rows.
Every operand and result of `mma` and `wgmma` is laid out so, or is the transpose of one that is.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kaio._types._dtypes import ScalarType, boolean
from kaio.dsl._core._value import Value
from kaio.dsl._intrinsics._collectives import lane
from kaio.dsl._memory import _access
from kaio.dsl._tensor_cores._requirements import Index
from kaio.dsl._tensor_cores._warpgroups import warp_index

GROUPS, LANES_PER_GROUP, WARP_ROWS = 8, 4, 16
#: The run of an accumulator. That of an operand is as many elements as fill a register.
SUMS_RUN = 2


class Rows(NamedTuple):
    """The layout of a fragment's rows. An axis of size 1 is broadcast: every thread holds it."""

    size: int
    warps: int

    def offsets(self) -> list[int]:
        """The rows that a thread holds, counted from its first."""
        every = range(0, self.size, GROUPS)
        return [row for row in every if row // WARP_ROWS % self.warps == 0]

    def as_one(self) -> "Rows":
        """A single row, which the same warps hold."""
        return Rows(1, self.warps)

    def of_warp(self) -> Index:
        return warp_index() % self.warps * WARP_ROWS if self.warps > 1 else 0

    def first(self) -> Index:
        return lane() // LANES_PER_GROUP + self.of_warp() if self.size > 1 else 0

    @property
    def unit(self) -> int:
        """A slice starts and ends at a multiple of this."""
        return WARP_ROWS * self.warps if self.warps > 1 else GROUPS


class Columns(NamedTuple):
    size: int
    run: int

    def offsets(self) -> list[int]:
        return [column for column in range(self.size) if column % self.unit < self.run]

    def first(self) -> Index:
        return lane() % LANES_PER_GROUP * self.run if self.size > 1 else 0

    @property
    def unit(self) -> int:
        return LANES_PER_GROUP * self.run


ONE_COLUMN = Columns(1, 1)


#: A thread's registers or elements, with a list for each of its rows.
Grid = list[list[Value]]


def chunks(items: Sequence[Value], length: int) -> Grid:
    return [list(items[at : at + length]) for at in range(0, len(items), length)]


def is_packed(dtype: ScalarType, columns: Columns) -> bool:
    """Whether each run of such a fragment is held in one 32-bit register."""
    return columns.run > 1 and columns.run * dtype.itemsize == 4 and dtype is not boolean


def to_registers(columns: Columns, elements: Sequence[Value]) -> tuple[Value, ...]:
    if is_packed(elements[0].dtype, columns):
        return tuple(map(_access.pack, chunks(elements, columns.run)))
    return tuple(elements)


def to_elements(dtype: ScalarType, columns: Columns, registers: Grid) -> Grid:
    if not is_packed(dtype, columns):
        return registers
    return [[each for word in row for each in _access.unpack(word, dtype, 4)] for row in registers]
