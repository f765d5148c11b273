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
    """Made by `kaio.wgmma.accumulator`. Unlike a fragment, it is changed in place."""

    public = ("dtype", "multiply", "read", "shape", "write")

    #: Its registers never move, since ptxas would then wait for every multiplication.
    _sums: Fragment

    @property
    def shape(self) -> tuple[int, int]:
        return self._sums.shape

    @property
    def dtype(self) -> ScalarType:
        return self._sums.dtype

    def describe_in_kernel(self) -> str:
        return f"an accumulator of {self.dtype} with shape {self.shape}"

    def named_leaves(self, name: str) -> Iterable[tuple[str, Any]]:
        return self._sums.named_leaves(name)

    def read(self) -> Any:
        """Return its present value as a fragment. Its multiplications must have been waited for."""
        current().opaque_calls += 1  # or a short branch round this would be taken always
        copies = tuple(fresh(self.dtype) for _ in self._sums.held)
        _copy(copies, self._sums.held)
        return attrs.evolve(self._sums, held=copies)

    def write(self, fragment: Any) -> None:
        """Replace its value. Its multiplications must have been waited for."""
        if type(usable(fragment)) is not Fragment or not self._sums.can_merge_with(fragment):
            raise Refusal(
                f"{self.describe_in_kernel()} can't be set to {describe(fragment)}\n"
                "Give it a fragment of its type that was made from its .read()."
            )
        current().opaque_calls += 1  # or a short branch round this would be dropped
        _copy(self._sums.held, fragment.held)

    def multiply(self, a: Any, b: Any, *, add: Any = True, tf32: bool = False) -> None:
        """Start to add `a @ b` to it, or to set it to that where `add` is false.

        `a` is a tile or a warpgroup's fragment, and `b` a tile. They and the accumulator are in
        use until `kaio.wgmma.wait` has covered this multiplication.
        """
        a = a if type(usable(a)) is Fragment else matrix_tile(a, "operand a")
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
    grid = operands.registers_of(a)  # which must be there before the fence
    return lambda m, k: ir.Vec(operands.a_registers(grid, m, k))


def _copy(targets: tuple[Value, ...], sources: tuple[Value, ...]) -> None:
    for target, source in zip(targets, sources, strict=True):
        builder().emit(f"mov.{target.register.type}", target.register, source.operand)


def accumulator(dtype: Any, shape: Any) -> Any:
    """Return a matrix of zeros in the registers of this warpgroup: f32, or i32 for integers."""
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
    """Wait for this warpgroup's multiplications, all but the `pending` latest."""
    _require_wgmma()
    builder().emit("wgmma.wait_group.sync.aligned", ir.Imm(whole_number(pending, "pending")))
