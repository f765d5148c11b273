"""`kaio.mma`: a warp multiplies matrices that it holds in registers."""

from typing import Any

from kaio._types._dtypes import scalar_type
from kaio.dsl._compound._packed import Packed
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import DoesNotFit, NeedsConstant, Refusal, usable
from kaio.dsl._core._value import Value
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments._conversions import whole
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._fragment import Fragment
from kaio.dsl._fragments._operation import demanded, fixed, team_of
from kaio.dsl._fragments._planning._layout import Layout
from kaio.dsl._fragments._planning._tilings import (
    GROUPS,
    LANES_PER_GROUP,
    SUMS_RUN,
    WARP_ROWS,
    matrix_layout,
)
from kaio.dsl._memory._allocate import constant_shape
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._scalar._promote import describe, storable
from kaio.dsl._tensor_cores import _instructions as instructions
from kaio.dsl._tensor_cores import _operands as operands
from kaio.dsl._tensor_cores._requirements import (
    declared_threads,
    require_no_backward,
    require_target,
    whole_number,
)
from kaio.dsl._tensor_cores._tile import matrix_tile
from kaio.dsl._thread_arrays._array import grid_of
from kaio.ir._targets import WARP_SIZE

#: The most elements for one thread. It has only 255 registers, but some spilling is allowed.
_MOST_ELEMENTS = 1024


def _layout(
    shape: tuple[int, ...], count: Any, run: int = SUMS_RUN, turned: bool = False
) -> Layout:
    """Return the tensor cores' layout of a shape. A `turned` one is laid out as its transpose."""
    require_no_backward("kaio.mma")
    warps: int = whole_number(count, "warps")
    if warps not in (1, 4):
        raise Refusal(f"a fragment is spread over 1 warp or the 4 of a warpgroup, not {warps}")
    if warps > 1:
        declared_threads("a warpgroup's fragment", warps * WARP_SIZE)
    elif builder().options.block:
        declared_threads("a warp's fragment", WARP_SIZE)
    order = slice(None, None, -1 if turned else 1)
    units = tuple([WARP_ROWS * warps if warps > 1 else GROUPS, LANES_PER_GROUP * run][order])
    if any(size % unit for size, unit in zip(shape, units, strict=True) if size != 1):
        raise Refusal(f"the sizes of this fragment must be multiples of {units}, and are {shape}")
    if 0 in shape or shape[0] * shape[1] > _MOST_ELEMENTS * WARP_SIZE * warps:
        raise DoesNotFit(f"a fragment can't have the shape {shape}\nIt must fit in registers.")
    layout = matrix_layout(warps, shape[order], run)
    return layout.T if turned else layout


def operand(matrix: Fragment, turned: bool = False) -> instructions.Words:
    """Return a left operand's registers, or if it is `turned` those of a right one."""
    if 1 in matrix.shape:
        raise Refusal(f"an operand of the tensor cores can't have the shape {matrix.shape}")
    warps, run = matrix.data.threads // WARP_SIZE, 4 // matrix.dtype.itemsize
    words = demanded(matrix.data, _layout(matrix.shape, warps, run, turned)).words()
    return matrix.dtype, words.T if turned else words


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
    return Fragment(fixed(Distributed.of(_layout(sizes, warps), grid_of([element], ()))))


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
    shape = len(rows) * GROUPS * whole_number(warps, "warps"), len(rows[0]) * GROUPS
    words = tuple(pair.packed_bits for pair in pairs)
    return Fragment(fixed(Distributed(pairs[0].dtype, _layout(shape, warps), words)))


def _load(source: Any, name: str, warps: Any) -> Fragment:
    if type(usable(source)) is not ArrayValue:
        source = matrix_tile(source, f"the source of operand {name}")
    elif source.ndim != 2 or Value in map(type, source.shape):
        raise NeedsConstant(
            f"the source of operand {name} needs two axes of constant sizes, and is "
            f"{describe(source)}\nCopy that part to a kaio.tile first."
        )
    operands.require_element(source.dtype)
    if 1 in source.shape:
        raise Refusal(f"an operand of the tensor cores can't have the shape {source.shape}")
    layout = _layout(source.shape, warps, 4 // source.dtype.itemsize, turned=name == "b")
    return Fragment(fixed(moves.read(whole(source), layout)))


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
    return _load(source, "b", 1)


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
        CompileError: If the types, shapes or teams don't fit, or the target is older than sm_80
            (sm_89 for fp8).
    """
    for name, each in (("a", a), ("b", b), ("sums", sums)):
        if type(usable(each)) is not Fragment:
            raise Refusal(
                f"{name} must be a fragment, not {describe(each)}\n"
                "Make one with kaio.mma.load_a, load_b or fragment."
            )
        if each.ndim != 2:
            raise Refusal(f"{name} must have two axes, and is {describe(each)}")
    is_fp8 = a.dtype.is_float and a.dtype.bits == 8
    require_target(f"kaio.mma.multiply{' of fp8' * is_fp8}", 89 if is_fp8 else 80)
    operands.check_product(a, b, sums, tf32)
    threads = team_of([a.data, sums.data])
    if b.data.threads != WARP_SIZE:
        raise Refusal(f"operand b must be a warp's, and is {describe(b)}\nOr write a @ b.")
    if a.shape[0] % WARP_ROWS:
        raise Refusal(f"operand a needs a multiple of {WARP_ROWS} rows, not {a.shape[0]}")
    layout = _layout(sums.shape, threads // WARP_SIZE)
    grid = instructions.mma(operand(a), operand(b, True), demanded(sums.data, layout).elements())
    return Fragment(fixed(Distributed.of(layout, grid)))
