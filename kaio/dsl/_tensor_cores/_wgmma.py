"""`kaio.wgmma`: a warpgroup multiplies tiles, and goes on with other work until it waits."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from kaio import ir
from kaio._types._dtypes import ScalarType, boolean, f32, i32, scalar_type
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import DoesNotFit, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, constant, fresh, is_number
from kaio.dsl._flow._state import current
from kaio.dsl._memory._allocate import constant_shape
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores import _operands as operands
from kaio.dsl._tensor_cores._descriptors import check_operand, descriptor
from kaio.dsl._tensor_cores._fragment import Fragment
from kaio.dsl._tensor_cores._layout import SUMS_RUN, Columns, Rows
from kaio.dsl._tensor_cores._requirements import declared_threads, require_target, whole_number
from kaio.dsl._tensor_cores._tile import Tile, matrix_tile
from kaio.dsl._tensor_cores._warpgroups import WARPGROUP, WARPS_PER_GROUP
from kaio.ir._operands import Operand

#: The rows of one instruction, and the most columns.
_ROWS, _MOST_COLUMNS = 64, 256
#: Of a thread's 255 registers, some are needed for addresses and counters.
_MOST_REGISTERS = 232


def _require_wgmma() -> None:
    require_target("kaio.wgmma", "sm_90a", "Other targets from sm_80 on have kaio.mma.")
    declared_threads("kaio.wgmma", WARPGROUP)


@attrs.frozen(eq=False, repr=False)
class Accumulator(TracedObject):
    """A warpgroup's sums, made by `kaio.wgmma.accumulator`.

    Unlike a fragment, it is changed in place, and a variable must hold the same one on every
    run-time path.
    """

    public = ("dtype", "multiply", "read", "shape", "write")

    #: Its registers never move, since ptxas would then wait for every multiplication.
    _sums: Fragment

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of its rows and columns."""
        return self._sums.shape

    @property
    def dtype(self) -> ScalarType:
        """The type of its elements: `f32` or `i32`."""
        return self._sums.dtype

    def describe_in_kernel(self) -> str:
        return f"an accumulator of {self.dtype} with shape {self.shape}"

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return self._sums.named_leaves(name)

    def read(self) -> Fragment:
        """Copy the sums. Their multiplications must have been waited for.

        Returns:
            A fragment with their present value.
        """
        current().opaque_calls += 1  # keeps a short branch around this from becoming a select
        copies = tuple(fresh(self.dtype) for _ in self._sums.held)
        _copy(copies, self._sums.held)
        return attrs.evolve(self._sums, held=copies)

    def write(self, fragment: Fragment) -> None:
        """Replace the sums. Their multiplications must have been waited for.

        Args:
            fragment: A fragment with the type and layout that `read` gives.

        Raises:
            CompileError: If its type or layout differs.
        """
        if type(usable(fragment)) is not Fragment or not self._sums.can_merge_with(fragment):
            raise Refusal(
                f"{self.describe_in_kernel()} can't be set to {describe(fragment)}\n"
                "Give it a fragment of its type that was made from its .read()."
            )
        current().opaque_calls += 1  # keeps a short branch around this from becoming a select
        _copy(self._sums.held, fragment.held)

    def multiply(self, a: Tile | Fragment, b: Tile, *, add: Any = True, tf32: bool = False) -> None:
        """Start to add `a @ b` to the sums.

        The operands and the accumulator are in use until `kaio.wgmma.wait` has covered this call.

        Args:
            a: M by K: a tile, or a warpgroup's fragment. K is a multiple of 32 bytes.
            b: K by N: a tile. Unless it is of a 16-bit type, it must be the `.T` of an N by K tile.
            add: Where this is false, the product replaces the sums. It may be a run-time value.
            tf32: Must be True for operands of `f32`, and only for those, since only 11 bits of each
                count.

        Raises:
            CompileError: If the types, shapes or layouts don't fit.
        """
        a = a if isinstance(usable(a), Fragment) else matrix_tile(a, "operand a")
        b = matrix_tile(b, "operand b")
        types = operands.product_types(a, b, self, tf32)
        (rows, columns), depth = self.shape, operands.STEP_BYTES // a.dtype.itemsize
        check_operand(b.T, "b", columns)
        left = _left_operands(a, depth)
        if not is_number(usable(add)):
            raise Refusal(f"add= must be a boolean or a number, not {describe(add)}")
        keeps, grid, code = typed(add, boolean), self._sums.registers(), builder()
        first: Operand = keeps.literal if keeps.is_constant else keeps.register
        rest = [] if self.dtype is i32 else [1, 1]
        if a.dtype.itemsize == 2:
            rest += [a.transposed] * (type(a) is Tile) + [b.T.transposed]
        code.emit("wgmma.fence.sync.aligned")
        for k in range(b.shape[0] // depth):
            # Made one at a time, descriptors don't outnumber ptxas's uniform registers.
            b_step = descriptor(b.T, 0, k * depth).register
            for m in range(rows // _ROWS):
                upper, lower = grid[2 * m : 2 * m + 2]
                sums = [
                    row[j + n]
                    for j in range(0, len(upper), 2)
                    for row in (upper, lower)
                    for n in (0, 1)
                ]
                code.emit(
                    f"wgmma.mma_async.sync.aligned.m{_ROWS}n{columns}k{depth}.{types}",
                    ir.Vec([each.register for each in sums]),
                    left(m, k),
                    b_step,
                    ir.Imm(1) if k else first,
                    *(ir.Imm(int(each)) for each in rest),
                )
        code.emit("wgmma.commit_group.sync.aligned")


def _left_operands(a: Tile | Fragment, depth: int) -> Callable[[int, int], Operand]:
    """Return what gives operand a of an instruction, by its rows and its step along K."""
    if isinstance(a, Tile):
        check_operand(a, "a", a.shape[0])
        return lambda m, k: descriptor(a, _ROWS * m, depth * k).register
    operands.require_operand_layout(a, "a", transposed=False)
    if a.rows.warps != WARPS_PER_GROUP:
        raise Refusal(
            f"operand a must be a warpgroup's, and is {describe(a)}\n"
            "Load it with kaio.mma.load_a(tile, warps=4)."
        )
    grid = operands.registers_of(a)  # any rounding must come before the fence
    return lambda m, k: ir.Vec(operands.a_registers(grid, m, k))


def _copy(targets: tuple[Value, ...], sources: tuple[Value, ...]) -> None:
    for target, source in zip(targets, sources, strict=True):
        builder().emit(f"mov.{target.register.type}", target.register, source.operand)


def accumulator(dtype: Any, shape: Any) -> Accumulator:
    """Make a matrix of zeros in the registers of this warpgroup.

    Args:
        dtype: `f32`, or `i32` for integer operands.
        shape: A multiple of 64 rows, and a multiple of 8 columns up to 256 (of 16, for `i32` above
            32). At most 232 elements may fall to each of the 128 threads.

    Returns:
        The accumulator.

    Raises:
        CompileError: If the target is not sm_90a, the kernel declares no block of 128 threads or
            more, or an argument is not as described.
    """
    _require_wgmma()
    element, sizes = scalar_type(dtype), constant_shape(shape)
    if element not in (f32, i32):
        raise Refusal(f"an accumulator is of f32 or i32, not of {element}")
    unit = 16 if element is i32 and sizes[-1] > 32 else 8
    if (
        len(sizes) != 2
        or 0 in sizes
        or sizes[0] % _ROWS
        or sizes[1] % unit
        or sizes[1] > _MOST_COLUMNS
    ):
        raise Refusal(
            f"an accumulator of {element} has a multiple of {_ROWS} rows, and a multiple of {unit} "
            f"columns up to {_MOST_COLUMNS}: its shape can't be {sizes}"
        )
    count = sizes[0] * sizes[1] // WARPGROUP
    if count > _MOST_REGISTERS:
        raise DoesNotFit(
            f"an accumulator with the shape {sizes} takes {count} registers of each thread, and at "
            f"most {_MOST_REGISTERS} can be spared\nShare it out among more warpgroups."
        )
    held = tuple(fresh(element) for _ in range(count))
    builder().mutable |= {value.register.name for value in held}
    _copy(held, (constant(0, element),) * count)
    layout = Rows(sizes[0], WARPS_PER_GROUP), Columns(sizes[1], SUMS_RUN)
    return Accumulator(Fragment(element, *layout, held))


def wait(pending: int = 0) -> None:
    """Wait for this warpgroup's multiplications.

    Args:
        pending: How many of the latest calls of `multiply` may still be running: a constant.

    Raises:
        CompileError: If the target is not sm_90a, or the kernel declares no block of 128 threads or
            more.
    """
    _require_wgmma()
    builder().emit("wgmma.wait_group.sync.aligned", ir.Imm(whole_number(pending, "pending")))
