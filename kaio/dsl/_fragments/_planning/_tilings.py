"""How a matrix product is shared among a team, and the layouts that the tensor cores take.

A warp's 32 lanes are 8 groups of 4. A group holds one row in each 8, and each of its lanes holds a
run of consecutive columns in each 4 runs. Every operand and result of `mma` and `wgmma` is laid out
so, or is the transpose of one that is.
"""

import math
from typing import Literal, NamedTuple

from kaio import ir
from kaio._types._dtypes import ScalarType, f32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._fragments._planning._layout import Axis, Digit, Layout, digits, primes
from kaio.dsl._tensor_cores._operands import ELEMENTS, STEP_BYTES
from kaio.dsl._tensor_cores._warpgroups import WARPGROUP, WARPS_PER_GROUP
from kaio.ir._targets import WARP_SIZE

GROUPS, LANES_PER_GROUP, WARP_ROWS, WARPGROUP_ROWS = 8, 4, 16, 64
#: The run of a product's sums. That of an operand is as many elements as fill a register.
SUMS_RUN = 2
ROW_LANES = digits(1, GROUPS, LANES_PER_GROUP)
_PANEL_BYTES = 128


def column_lanes(run: int) -> tuple[Digit, ...]:
    return digits(run, LANES_PER_GROUP, 1)


def matrix_layout(warps: int, shape: tuple[int, ...], run: int = SUMS_RUN) -> Layout:
    """Return the layout in which so many warps take turns at 16 rows."""
    rows = ROW_LANES + digits(WARP_ROWS, warps, WARP_SIZE)
    return Layout(warps * WARP_SIZE, (Axis(0, rows), Axis(0, column_lanes(run)))).resized(shape)


class Product(NamedTuple):
    """An M by K matrix times a K by N one."""

    threads: int
    m: int
    n: int
    k: int
    #: The type of the left operand. That of the right one is as wide.
    dtype: ScalarType
    tf32: bool


class Tiling(NamedTuple):
    method: Literal["wgmma", "mma.sync", "multiply-adds"]
    #: The layout of the sums, and the inner size. All sizes are padded to what the method takes.
    sums: Layout
    depth: int

    def left(self, dtype: ScalarType) -> Layout:
        """Return the layout of a left operand in registers."""
        inner = () if self.method == "multiply-adds" else column_lanes(4 // dtype.itemsize)
        return Layout(self.sums.threads, (self.sums.axes[0], Axis(self.depth, inner)))

    def right(self, dtype: ScalarType) -> Layout:
        """Return the layout of a right operand in registers."""
        columns, inner = self.sums.axes[1], self.left(dtype).axes[1]
        if self.method != "multiply-adds":
            columns = Axis(columns.size, ROW_LANES + columns.digits[2:])
        return Layout(self.sums.threads, (inner, columns))


def rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def uses_tensor_cores(target: ir.Target, dtype: ScalarType, tf32: bool) -> bool:
    if builder().options.gradient:  # a backward can follow only multiply-adds
        return False
    first_sm = 89 if dtype.is_float and dtype.bits == 8 else 80
    return dtype in ELEMENTS and target.sm >= first_sm and (tf32 or dtype is not f32)


def choose_tiling(target: ir.Target, product: Product, is_chained: bool) -> Tiling:
    """With `is_chained`, the result feeds another product, which is best if warps keep rows."""
    depth = rounded_up(product.k, max(STEP_BYTES // product.dtype.itemsize, GROUPS))
    if not uses_tensor_cores(target, product.dtype, product.tf32):
        unit = max(VECTOR_BYTES // product.dtype.itemsize, GROUPS)
        return Tiling("multiply-adds", _for_threads(product), rounded_up(product.k, unit))
    if target == "sm_90a" and (sums := _for_warpgroups(product)):
        return Tiling("wgmma", sums, depth)
    return Tiling("mma.sync", _for_warps(product, is_chained), depth)


def _divisors(number: int) -> list[int]:
    return [n for n in range(number, 0, -1) if number % n == 0]


def _for_warpgroups(product: Product) -> Layout | None:
    # wgmma adds up fp8 with too few bits, and truncates an f32 in shared memory.
    is_exact = product.dtype.itemsize == 2 or product.dtype.is_integer
    if not is_exact or product.threads % WARPGROUP or product.m <= 48:
        return None
    rows, groups = rounded_up(product.m, WARPGROUP_ROWS), product.threads // WARPGROUP
    down = math.gcd(rows // WARPGROUP_ROWS, groups)
    across, columns = groups // down, rounded_up(product.n, WARP_ROWS)
    # A warpgroup's share of the right operand starts at a panel of its tile.
    if across > 1 and columns * 2 % (across * math.gcd(columns * 2, _PANEL_BYTES)):
        return None
    row_warps = digits(WARP_ROWS, WARPS_PER_GROUP * down, WARP_SIZE)
    column_warps = digits(columns // across, across, WARPGROUP * down)
    axes = Axis(rows, ROW_LANES + row_warps), Axis(columns, column_lanes(SUMS_RUN) + column_warps)
    return Layout(product.threads, axes)


def _for_warps(product: Product, is_chained: bool) -> Layout:
    warps = product.threads // WARP_SIZE

    def share(down: int, across: int) -> tuple[int, int]:
        rows, columns = -(-product.m // down), -(-product.n // across)
        return rounded_up(rows, WARP_ROWS), rounded_up(columns, GROUPS)

    def cost(grid: tuple[int, int]) -> tuple[int, ...]:
        rows, columns = share(*grid)
        return rows * columns, is_chained * grid[1], rows + columns, math.prod(grid)

    grids = ((down, across) for down in _divisors(warps) for across in _divisors(warps // down))
    down, across = min(grids, key=cost)
    rows, columns = share(down, across)
    row_warps, column_warps = (
        digits(rows, down, WARP_SIZE),
        digits(columns, across, WARP_SIZE * down),
    )
    axes = (
        Axis(rows * down, ROW_LANES + row_warps),
        Axis(columns * across, column_lanes(SUMS_RUN) + column_warps),
    )
    return Layout(product.threads, axes)


def _for_threads(product: Product) -> Layout:
    """Give each thread a part that is nearly square, which needs the fewest loads."""
    itemsize = product.dtype.itemsize
    sizes = rounded_up(product.m, GROUPS), rounded_up(product.n, GROUPS)
    run = VECTOR_BYTES // max(itemsize, 4)
    run = run if math.prod(sizes) >= run * run * product.threads else 1
    reached, left, stride = [1, run], list(sizes), 1
    found: tuple[list[Digit], list[Digit]] = [], []
    for factor in primes(product.threads):
        at = int(left[1] >= left[0] and sizes[1] > reached[1])
        if sizes[at] > reached[at]:
            found[at].append(Digit(reached[at], factor, stride))
            reached[at], left[at] = reached[at] * factor, left[at] // factor
        stride *= factor
    sizes_and_digits = zip(map(rounded_up, sizes, reached), map(tuple, found), strict=True)
    return Layout(product.threads, tuple(Axis(*each) for each in sizes_and_digits))
