"""Emits `mma` and `wgmma`. An operand in registers is a grid of 32-bit words, K along its rows."""

from collections.abc import Callable, Iterable
from typing import Any

from kaio import ir
from kaio._types._dtypes import ScalarType, f32, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import Value, compute, fresh
from kaio.dsl._tensor_cores._descriptors import descriptor
from kaio.dsl._tensor_cores._operands import STEP_BYTES, ptx_types
from kaio.dsl._tensor_cores._tile import Tile
from kaio.dsl._thread_arrays._array import Grid
from kaio.ir._operands import Operand

#: The rows of one `wgmma`, and the most columns.
WGMMA_ROWS, WGMMA_COLUMNS = 64, 256

#: The type of an operand's elements, and its words.
Words = tuple[ScalarType, Grid]


def _registers(operand: Words) -> list[list[ir.Reg]]:
    """An f32 is rounded to tf32."""
    dtype, rows = operand[0], operand[1].tolist()
    if dtype is f32:
        rounding = "rn" if builder().target.sm >= 90 else "rna"
        rows = [[compute(u32, f"cvt.{rounding}.tf32.f32", x.register) for x in row] for row in rows]
    return [[value.register for value in row] for row in rows]


def _left(rows: list[list[ir.Reg]], m: int, k: int) -> ir.Vec:
    """Return the four registers of a left operand for 16 of a warp's rows, and one step."""
    return ir.Vec([rows[2 * m + i][2 * k + j] for j in range(2) for i in range(2)])


def mma(a: Words, b: Words, sums: Grid) -> Grid:
    """Return `sums + a @ b.T`."""
    left, right, grid, types = _registers(a), _registers(b), sums.copy(), ptx_types(a[0], b[0])
    mnemonic = f"mma.sync.aligned.m16n8k{STEP_BYTES // a[0].itemsize}.row.col.{types}.{types[:3]}"
    for k in range(len(left[0]) // 2):
        for m in range(len(left) // 2):
            # Going back and forth lets each instruction reuse an operand of the one before.
            for n in range(len(right))[:: -1 if m % 2 else 1]:
                places = [(2 * m + i, 2 * n + j) for i in range(2) for j in range(2)]
                before = ir.Vec([grid[at].register for at in places])
                for at in places:
                    grid[at] = fresh(grid[at].dtype)
                after = ir.Vec([grid[at].register for at in places])
                factors = _left(left, m, k), ir.Vec(right[n][2 * k : 2 * k + 2])
                builder().emit(mnemonic, after, *factors, before)
    return grid


def copy_registers(targets: Iterable[Value], sources: Iterable[Value]) -> None:
    for target, source in zip(targets, sources, strict=True):
        builder().emit(f"mov.{target.register.type}", target.register, source.operand)


def wgmma(a: Tile | Words, b: Tile, sums: Grid, keeps: Value, slab: int = WGMMA_ROWS) -> None:
    """Start to add `a @ b` to the registers of `sums`, or to replace them unless `keeps`.

    Each instruction takes 64 rows of a tile `a`, and the next starts `slab` rows further on.
    """
    code, dtype = builder(), a.dtype if isinstance(a, Tile) else a[0]
    depth, types = STEP_BYTES // dtype.itemsize, ptx_types(dtype, b.dtype)
    left = _left_operands(a, depth, slab)
    first: Operand = keeps.literal if keeps.is_constant else keeps.register
    rest: list[Any] = [1, 1] if dtype.is_float else []
    if dtype.itemsize == 2:
        rest += [a.transposed] if isinstance(a, Tile) else []
        rest.append(b.T.transposed)
    code.emit("wgmma.fence.sync.aligned")
    for k in range(b.shape[0] // depth):
        for start in range(0, b.shape[1], WGMMA_COLUMNS):
            columns = min(b.shape[1] - start, WGMMA_COLUMNS)
            # Made one at a time, descriptors don't outnumber ptxas's uniform registers.
            right = descriptor(b.T, start, k * depth).register
            for m in range(len(sums) // 2):
                part = sums[2 * m : 2 * m + 2, start // 4 : (start + columns) // 4]
                code.emit(
                    f"wgmma.mma_async.sync.aligned.m{WGMMA_ROWS}n{columns}k{depth}.{types}",
                    ir.Vec([each.register for each in part.reshape(2, -1, 2).swapaxes(0, 1).flat]),
                    left(m, k),
                    right,
                    ir.Imm(1) if k else first,
                    *(ir.Imm(int(each)) for each in rest),
                )
    code.emit("wgmma.commit_group.sync.aligned")


def wait_for_wgmma(pending: int) -> None:
    builder().emit("wgmma.wait_group.sync.aligned", ir.Imm(pending))


def _left_operands(a: Tile | Words, depth: int, slab: int) -> Callable[[int, int], Operand]:
    """Return what gives operand a of an instruction, by its rows and its step along K."""
    if isinstance(a, Tile):
        return lambda m, k: descriptor(a, slab * m, depth * k).register
    rows = _registers(a)  # any rounding must come before the fence
    return lambda m, k: _left(rows, m, k)
