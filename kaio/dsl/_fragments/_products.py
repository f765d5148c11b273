"""Matrix products of fragments, on the tensor cores where the types and the target allow."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import attrs
import numpy as np

from kaio._types._dtypes import ScalarType, boolean, f16, f32, i32
from kaio._types._signature import VECTOR_BYTES
from kaio.dsl._core._builder import builder
from kaio.dsl._core._device_function import device_function
from kaio.dsl._core._refusal import DoesNotFit, Refusal
from kaio.dsl._core._value import Value, constant, fresh
from kaio.dsl._flow._state import current
from kaio.dsl._fragments import _moves as moves
from kaio.dsl._fragments._conversions import (
    finish_with,
    in_layout,
    in_registers,
    note_conversion,
    whole,
)
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._elementwise import converted
from kaio.dsl._fragments._operation import Operation, team_of
from kaio.dsl._fragments._planning import _teams as teams
from kaio.dsl._fragments._planning._emission import emission, note, phase
from kaio.dsl._fragments._planning._layout import Layout, Shape
from kaio.dsl._fragments._planning._tilings import (
    Product,
    Tiling,
    choose_tiling,
    rounded_up,
    uses_tensor_cores,
)
from kaio.dsl._memory._allocate import TILE_ALIGNMENT
from kaio.dsl._python._loop_statement import StopUnrolling
from kaio.dsl._python._operators import fused, product
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import describe, promote
from kaio.dsl._tensor_cores import _instructions as instructions
from kaio.dsl._tensor_cores import _tma as tma
from kaio.dsl._tensor_cores._operands import MOST_SUMS, STEP_BYTES, can_mix
from kaio.dsl._tensor_cores._tile import CORE_ROWS, LEAST_SPAN, Tile, tile_at
from kaio.dsl._tensor_cores._warpgroups import WARPGROUP
from kaio.dsl._thread_arrays._array import Grid, grid_of


def _is_fp8(dtype: ScalarType) -> bool:
    return dtype.is_float and dtype.bits == 8


def operand_types(a: ScalarType, b: ScalarType) -> tuple[ScalarType, ScalarType]:
    if boolean in (a, b) and a is b:
        raise Refusal("fragments of booleans can't be multiplied\nConvert one with .astype(i8).")
    if can_mix(a, b) and boolean not in (a, b) and uses_tensor_cores(builder().target, a, False):
        return a, b
    # Every fp8 number is an f16, and a bf16 too.
    if _is_fp8(a) or _is_fp8(b):
        other = b if _is_fp8(a) else a
        return (other, other) if other.is_float and other.bits > 8 else (f16, f16)
    return promote(a, b), promote(a, b)


def sums_type(dtype: ScalarType) -> ScalarType:
    return dtype if dtype.bits >= 32 else f32 if dtype.is_float else i32


def multiplied(a: Distributed, b: Distributed, sums: Distributed | None, tf32: bool) -> Distributed:
    """Return `a @ b`, plus any `sums` of that shape and type. The operands are matrices."""
    phase()
    trace = current()
    if trace.optional_unrolls and trace.may_speculate:
        # Only a run-time loop can be pipelined, and unrolled trips would each take tiles.
        trace.has_speculated = True
        raise StopUnrolling(trace.optional_unrolls[-1])
    a, b = map(converted, (a, b), operand_types(a.dtype, b.dtype))
    threads, shape = team_of([a, b, sums or a]), (a.shape[0], b.shape[1])
    job, dtype = Product(threads, *shape, a.shape[1], a.dtype, tf32), sums_type(a.dtype)
    operation = Operation(threads, shape, job)
    if operation.survey:
        operation.node.product = job
        operation.node.sources += operation.use(a, False), operation.use(b, False)
        return operation.placeholder(dtype, [(sums, (0, 1))] if sums else [])
    tiling = emission().plan.tilings.get(operation.site) or choose_tiling(
        builder().target, job, False
    )
    if (count := int(np.prod(tiling.sums.counts)) * dtype.itemsize // 4) > MOST_SUMS:
        raise DoesNotFit(
            f"a product with the shape {shape} takes {count} registers in each of {threads} "
            f"threads, and at most {MOST_SUMS} can be spared\n"
            "Make it smaller, or give the block more threads."
        )
    note("product", f"{a.dtype} {a.shape} @ {b.shape} by {tiling.method}")
    operation.announce(layout := tiling.sums.resized(shape), dtype)
    start = _padded(in_layout(sums, layout), tiling.sums, clears=False).elements() if sums else None
    with ExitStack() as stack:
        left, right = _operands(a, b, tiling, stack)
        zeros = np.broadcast_to(grid_of([constant(0, dtype)], ()), tiling.sums.counts)
        grid = _METHODS[tiling.method](left, right, zeros if start is None else start, tiling)
    for each in filter(None, (a.in_tile, b.in_tile)):
        finish_with(each)
    return operation.finish(_cropped(Distributed.of(tiling.sums, grid), shape))


def _cropped(data: Distributed, shape: Shape) -> Distributed:
    """An axis that is cut to size 1 keeps its digits, since only some threads have its element."""
    axes = tuple(e._replace(size=n) for e, n in zip(data.layout.axes, shape, strict=True))
    layout = data.layout._replace(axes=axes)
    data = Distributed.of(layout, data.elements()[tuple(map(slice, layout.counts))])
    return in_layout(data, layout.resized(shape))


def _padded(data: Distributed, layout: Layout, clears: bool) -> Distributed:
    """Extend a fragment with zeros. If it `clears`, the padding that it has becomes zero too."""
    if data.layout == layout and not (clears and layout.is_padded):
        return data
    zero = constant(0, data.dtype)
    pairs = zip(layout.axes, data.shape, strict=True)
    own = layout._replace(axes=tuple(axis._replace(size=size) for axis, size in pairs))
    elements = np.broadcast_to(data.elements(), own.counts)
    if clears:
        flags = teams.real_elements(own).flat
        elements = grid_of(
            (select(*e, zero) for e in zip(flags, elements.flat, strict=True)), own.counts
        )
    grid = np.broadcast_to(grid_of([zero], ()), layout.counts).copy()
    grid[tuple(map(slice, own.counts))] = elements
    return Distributed.of(layout, grid)


def _operands(a: Distributed, b: Distributed, tiling: Tiling, stack: ExitStack) -> list[Any]:
    """Return each operand in registers, if it is laid out as the method needs, or in a tile."""
    found: list[Any] = []
    takes_registers = {"wgmma": (True, False), "mma.sync": (True, True)}.get(tiling.method)
    wanted = tiling.left(a.dtype), tiling.right(b.dtype)
    is_written = False
    for data, layout, is_taken in zip(
        (a, b), wanted, takes_registers or (False, False), strict=True
    ):
        own = layout.resized(data.shape)
        # Operands of one byte are read by words along K, so only K can be contiguous in a tile.
        turns = None if data.dtype.itemsize > 1 or not takes_registers else bool(found)
        lies_right = data.in_tile and turns in (None, data.in_tile.tile.transposed)
        if data.in_tile and lies_right and data.shape == layout.shape:
            found.append(data.in_tile.tile)
        elif is_taken and (data.formula or (data.held and data.layout == own)):
            found.append(_padded(in_layout(data, own), layout, clears=True))
        else:
            source = attrs.evolve(
                data, in_tile=data.in_tile and data.in_tile._replace(single_use=None)
            )
            found.append(stack.enter_context(_as_tile(in_registers(source), layout.shape, turns)))
            is_written = True
    if is_written:
        if tiling.method == "wgmma":
            tma.fence()
        teams.barrier(a.threads)
    return found


@contextmanager
def _as_tile(data: Distributed, shape: Shape, turns: bool | None) -> Iterator[Tile]:
    """Borrow a tile of a matrix with zeros up to `shape`, or if it `turns` the transpose."""
    note_conversion(data)
    down, across = (axis.run if axis.digits else 1 for axis in data.layout.axes)
    is_turned = down > across and data.dtype.itemsize == 2 if turns is None else turns
    rows, columns = shape[::-1] if is_turned else shape
    stored = rounded_up(rows, CORE_ROWS), rounded_up(columns, LEAST_SPAN // data.dtype.itemsize)
    nbytes = stored[0] * stored[1] * data.dtype.itemsize
    with emission().arena(data.threads, use=object()).borrowing(nbytes, TILE_ALIGNMENT) as base:
        tile = tile_at(base, "the operand", data.dtype, stored)[:rows, :columns]
        tile = tile.T if is_turned else tile
        axes = tuple(e._replace(size=n) for e, n in zip(data.layout.axes, shape, strict=True))
        moves.write(whole(tile), _padded(data, data.layout._replace(axes=axes), clears=True))
        yield tile


def _by_wgmma(a: Tile | Distributed, b: Tile, sums: Grid, tiling: Tiling) -> Grid:
    code, (rows, columns) = builder(), tiling.sums.axes
    top, left = teams.first(rows, WARPGROUP), teams.first(columns, WARPGROUP)
    b = b[:, left : left + 4 * len(columns.offsets)]
    if isinstance(a, Tile):
        a = a[top : top + (rows.size - rows.period + instructions.WGMMA_ROWS)]
    # An instruction's sums stay in registers of their own until it has been waited for.
    registers = grid_of((fresh(each.dtype) for each in sums.flat), sums.shape)
    code.mutable |= {each.register.name for each in registers.flat}
    instructions.copy_registers(registers.flat, sums.flat)
    keeps = constant(not all(each.const == 0 for each in sums.flat), boolean)
    words = a if isinstance(a, Tile) else (a.dtype, a.words())
    instructions.wgmma(words, b, registers, keeps, rows.period)
    if ring := emission().ring:
        ring.while_multiplying()
    instructions.wait_for_wgmma(0)
    results = grid_of((fresh(each.dtype) for each in sums.flat), sums.shape)
    instructions.copy_registers(results.flat, registers.flat)
    return results


def _part(operand: Tile | Distributed, layout: Layout, start: Any, length: int) -> Distributed:
    """Return some columns of an operand that has K along its rows."""
    layout = layout.resized((layout.shape[0], length))
    if isinstance(operand, Tile):
        return moves.read(whole(operand[:, start : start + length]), layout)
    step = 4 * 4 // operand.dtype.itemsize  # the columns that take one register in each thread
    words = operand.words()[:, start // step : (start + length) // step]
    return Distributed(operand.dtype, layout, tuple(words.flat))


def _by_mma(a: Tile | Distributed, b: Tile | Distributed, sums: Grid, tiling: Tiling) -> Grid:
    step, layouts = STEP_BYTES // a.dtype.itemsize, (tiling.left(a.dtype), tiling.right(b.dtype).T)
    b = b.T if isinstance(b, Tile) else b.transposed((1, 0))
    for k in range(0, tiling.depth, step):
        left = _part(a, layouts[0], k, step)
        if isinstance(b, Tile):  # read as K by N, its registers come in the order that mma takes
            turned = moves.read(whole(b.T[k : k + step]), layouts[1].resized((b.shape[0], step)).T)
            right = turned.transposed((1, 0))
        else:
            right = _part(b, layouts[1], k, step)
        sums = instructions.mma((a.dtype, left.words()), (b.dtype, right.words()), sums)
    return sums


def _by_multiply_adds(a: Tile, b: Tile, sums: Grid, tiling: Tiling) -> Grid:
    step, dtype = max(CORE_ROWS, VECTOR_BYTES // a.dtype.itemsize), sums.flat[0].dtype

    def add(totals: tuple[Value, ...], k: Any) -> tuple[Value, ...]:
        parts = _part(a, tiling.left(dtype), k, step), _part(b.T, tiling.right(dtype).T, k, step)
        left, right = (
            [[conversion(each, dtype) for each in row] for row in part.elements().T]
            for part in parts
        )
        for column, row in zip(left, right, strict=True):
            terms = (product(x, y) for x in column for y in row)
            totals = tuple(fused("add", *pair) for pair in zip(totals, terms, strict=True))
        return totals

    return grid_of(_accumulated(add, tuple(sums.flat), tiling.depth, step), sums.shape)


@device_function
def _accumulated(add: Any, totals: Any, depth: int, step: int) -> Any:
    for k in range(0, depth, step):
        totals = add(totals, k)
    return totals


_METHODS: dict[str, Callable[..., Grid]] = {
    "wgmma": _by_wgmma,
    "mma.sync": _by_mma,
    "multiply-adds": _by_multiply_adds,
}


def require_matching(a: Distributed, b: Distributed) -> None:
    inner = b.shape[-2] if b.shape[1:] else b.shape[0]
    if a.shape[-1] != inner:
        raise Refusal(
            f"{describe(a)} can't be multiplied with {describe(b)}: the inner sizes are "
            f"{a.shape[-1]} and {inner}"
        )
