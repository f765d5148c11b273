"""`kaio.mma`: a warp multiplies matrices that it holds in registers."""

from typing import Any

import attrs

from kaio import ir
from kaio._types._dtypes import scalar_type
from kaio.dsl._compound._packed import Packed
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import DoesNotFit, NeedsConstant, Refusal, usable
from kaio.dsl._core._value import Value, fresh
from kaio.dsl._memory._allocate import constant_shape
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import describe, storable
from kaio.dsl._tensor_cores import _operands as operands
from kaio.dsl._tensor_cores._fragment import Fragment
from kaio.dsl._tensor_cores._fragment_moves import load_array, load_tile
from kaio.dsl._tensor_cores._layout import GROUPS, ONE_COLUMN, SUMS_RUN, WARP_ROWS, Columns, Rows
from kaio.dsl._tensor_cores._requirements import declared_threads, require_target, whole_number
from kaio.dsl._tensor_cores._tile import matrix_tile
from kaio.ir._targets import WARP_SIZE

#: The most elements for one thread. It has only 255 registers, but some spilling is allowed.
_MOST_ELEMENTS = 1024


def _rows(size: int, warps: Any) -> Rows:
    warps = whole_number(warps, "warps")
    if warps not in (1, 4):
        raise Refusal(f"a fragment is spread over 1 warp or the 4 of a warpgroup, not {warps}")
    if warps > 1:
        declared_threads("a warpgroup's fragment", warps * WARP_SIZE)
    elif builder().options.block:
        declared_threads("a warp's fragment", WARP_SIZE)
    return Rows(size, warps)


def _require_shape(rows: Rows, columns: Columns, shape: tuple[int, ...], turned: bool) -> None:
    if any(axis.size % axis.unit for axis in (rows, columns) if axis.size != 1):
        units = (rows.unit, columns.unit)[:: -1 if turned else 1]
        raise Refusal(f"the sizes of this fragment must be multiples of {units}, and are {shape}")
    if 0 in shape or rows.size * columns.size > _MOST_ELEMENTS * WARP_SIZE * rows.warps:
        raise DoesNotFit(f"a fragment can't have the shape {shape}\nIt must fit in registers.")


def fragment(dtype: Any, shape: Any, fill: Any = 0, *, warps: int = 1) -> Fragment:
    """Make a constant fragment, laid out as the sums of a product are.

    Args:
        dtype: The type of its elements.
        shape: Two constant sizes, each a multiple of 8, or 1. With 4 warps, the rows are a multiple
            of 64, or 1.
        fill: The value of every element.
        warps: 1 for a fragment of a warp, or 4 for one of a warpgroup.

    Returns:
        The fragment.

    Raises:
        CompileError: If the shape is not as described or is too large for the registers, or the
            declared block doesn't suit `warps`.
    """
    sizes, element = constant_shape(shape), storable(fill, scalar_type(dtype))
    if len(sizes) != 2:
        raise Refusal(f"a fragment has two axes, so its shape can't be {sizes}")
    rows = _rows(sizes[0], warps)
    columns = Columns(sizes[1], SUMS_RUN) if sizes[1] != 1 else ONE_COLUMN
    _require_shape(rows, columns, sizes, turned=False)
    count = len(rows.offsets()) * len(columns.offsets())
    return Fragment.of(rows, columns, [element] * count)


def from_pairs(rows: Any, *, warps: int = 1) -> Fragment:
    """Make a 16-bit fragment of the pairs that this thread holds.

    Lane `l` has row `l // 4` of each 8, and the pair at column `2 * (l % 4)` of each 8.

    Args:
        rows: A list for each of this thread's rows, all equally long, and all of `f16x2` or all of
            `bf16x2`.
        warps: 1 for a fragment of a warp, or 4 for one of a warpgroup, whose warps take turns at 16
            rows.

    Returns:
        The fragment. It can be a left operand, and its `.T` a right one.

    Raises:
        CompileError: If `rows` is not as described.
    """
    is_table = isinstance(usable(rows), list | tuple) and all(
        isinstance(usable(row), list | tuple) and len(row) == len(rows[0]) for row in rows
    )
    pairs = [usable(pair) for row in rows for pair in row] if is_table else []
    if len({type(pair) for pair in pairs}) != 1 or not isinstance(pairs[0], Packed):
        raise Refusal(
            "from_pairs takes a list of equally long lists, all of kaio.f16x2 or all of "
            f"kaio.bf16x2, and this is {describe(rows)}"
        )
    down = _rows(len(rows) * GROUPS * whole_number(warps, "warps"), warps)
    across = Columns(len(rows[0]) * GROUPS, SUMS_RUN)
    _require_shape(down, across, (down.size, across.size), turned=False)
    return Fragment(pairs[0].dtype, down, across, tuple(pair.packed_bits for pair in pairs))


def _load(source: Any, name: str, warps: Any) -> Fragment:
    if type(usable(source)) is not ArrayValue:
        source = matrix_tile(source, f"the source of operand {name}")
    elif source.ndim != 2 or Value in map(type, source.shape):
        raise NeedsConstant(
            f"the source of operand {name} needs two axes of constant sizes, and is "
            f"{describe(source)}\nCopy that part to a kaio.tile first."
        )
    operands.require_element(source.dtype)
    shape, source = source.shape, source.T if name == "b" else source
    rows = _rows(source.shape[0], warps)
    columns = Columns(source.shape[1], 4 // source.dtype.itemsize)
    if 1 in shape:
        raise Refusal(f"an operand of the tensor cores can't have the shape {shape}")
    _require_shape(rows, columns, shape, turned=name == "b")
    if type(source) is ArrayValue:
        held = load_array((source, 0, 0), rows, columns)
    else:
        held = load_tile(source, rows, columns, down_first=name == "a")
    return Fragment(source.dtype, rows, columns, held)


def load_a(source: Any, *, warps: int = 1) -> Fragment:
    """Load the left operand of a product, M by K.

    Args:
        source: A tile, or an array with two axes of constant sizes, such as a shared one.
        warps: 1 for a fragment of a warp, or 4 for one of a warpgroup, as `wgmma` needs.

    Returns:
        The operand.

    Raises:
        CompileError: If the tensor cores don't take the source's type, or its shape is not constant
            or doesn't fit the layout.
    """
    return _load(source, "a", warps)


def load_b(source: Any) -> Fragment:
    """Load the right operand of a product, K by N.

    Args:
        source: A tile, or an array with two axes of constant sizes, such as a shared one.

    Returns:
        The operand.

    Raises:
        CompileError: If the tensor cores don't take the source's type, or its shape is not constant
            or doesn't fit the layout.
    """
    return _load(source, "b", 1).T


def multiply(a: Fragment, b: Fragment, sums: Fragment, *, tf32: bool = False) -> Fragment:
    """Multiply on the tensor cores. All threads of the warp call this together.

    Args:
        a: M by K, from `load_a`, or sums that were converted to 16 bits. M is a multiple of 16, and
            K of 32 bytes.
        b: K by N, from `load_b`. N is a multiple of 8.
        sums: M by N, of `f32` for float operands and `i32` for integer ones.
        tf32: Must be True for operands of `f32`, and only for those. They are rounded to 11
            significant bits.

    Returns:
        `a @ b + sums`.

    Raises:
        CompileError: If the types, shapes or layouts don't fit, or the target is older than sm_80
            (sm_89 for fp8).
    """
    for name, each in (("a", a), ("b", b), ("sums", sums)):
        if type(usable(each)) is not Fragment:
            raise Refusal(
                f"{name} must be a fragment, not {describe(each)}\n"
                "Make one with kaio.mma.load_a, load_b or fragment."
            )
    is_fp8 = a.dtype.is_float and a.dtype.bits == 8
    require_target(f"kaio.mma.multiply{' of fp8' * is_fp8}", 89 if is_fp8 else 80)
    types = operands.product_types(a, b, sums, tf32)
    operands.require_operand_layout(a, "a", transposed=False)
    operands.require_operand_layout(b, "b", transposed=True)
    if sums.transposed or sums.columns.run != SUMS_RUN or (sums.rows, b.rows.warps) != (a.rows, 1):
        raise Refusal(f"{describe(sums)} is not spread over the threads as these sums must be")
    if a.rows.size % WARP_ROWS:
        raise Refusal(f"operand a needs a multiple of {WARP_ROWS} rows, not {a.rows.size}")
    left, right, grid = operands.registers_of(a), operands.registers_of(b), sums.registers()
    depth = operands.STEP_BYTES // a.dtype.itemsize
    mnemonic = f"mma.sync.aligned.m16n8k{depth}.row.col.{types}.{types[:3]}"
    for k in range(a.shape[1] // depth):
        for m in range(len(left) // 2):
            # Going back and forth lets each instruction reuse an operand of the one before.
            for n in range(b.shape[1] // GROUPS)[:: -1 if m % 2 else 1]:
                places = [(2 * m + i, 2 * n + j) for i in range(2) for j in range(2)]
                before = ir.Vec([grid[i][j].register for i, j in places])
                for i, j in places:
                    grid[i][j] = fresh(sums.dtype)
                builder().emit(
                    mnemonic,
                    ir.Vec([grid[i][j].register for i, j in places]),
                    ir.Vec(operands.a_registers(left, m, k)),
                    ir.Vec(right[n][2 * k : 2 * k + 2]),
                    before,
                )
    return attrs.evolve(sums, held=tuple(each for row in grid for each in row))
