"""`kaio.wgmma`: a warpgroup multiplies tiles, and goes on with other work until it waits."""

from collections.abc import Iterable
from typing import Any

import attrs

from kaio._types._dtypes import ScalarType, boolean, f32, i32, scalar_type
from kaio.dsl._core._builder import builder
from kaio.dsl._core._refusal import DoesNotFit, Refusal, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import constant, fresh, is_number
from kaio.dsl._flow._state import current
from kaio.dsl._fragments._distributed import Distributed
from kaio.dsl._fragments._fragment import Fragment
from kaio.dsl._fragments._mma import operand
from kaio.dsl._fragments._operation import demanded, fixed
from kaio.dsl._fragments._planning._tilings import matrix_layout
from kaio.dsl._memory._allocate import constant_shape
from kaio.dsl._scalar._promote import describe, typed
from kaio.dsl._tensor_cores import _instructions as instructions
from kaio.dsl._tensor_cores._descriptors import check_operand
from kaio.dsl._tensor_cores._instructions import WGMMA_COLUMNS, WGMMA_ROWS, copy_registers
from kaio.dsl._tensor_cores._operands import MOST_SUMS, check_product
from kaio.dsl._tensor_cores._requirements import (
    declared_threads,
    require_no_backward,
    require_target,
    whole_number,
)
from kaio.dsl._tensor_cores._tile import Tile, matrix_tile
from kaio.dsl._tensor_cores._warpgroups import WARPGROUP, WARPS_PER_GROUP


def _require_wgmma() -> None:
    require_target("kaio.wgmma", "sm_90a", "Other targets from sm_80 on have kaio.mma.")
    require_no_backward("kaio.wgmma")
    declared_threads("kaio.wgmma", WARPGROUP)


@attrs.frozen(eq=False, repr=False)
class Accumulator(TracedObject):
    """A warpgroup's sums, made by `kaio.wgmma.accumulator`.

    Unlike a fragment, it is changed in place, and a variable must hold the same one on every
    run-time path.
    """

    public = ("dtype", "multiply", "read", "shape", "write")

    #: Its registers never move, since ptxas would then wait for every multiplication.
    _sums: Distributed

    @property
    def shape(self) -> tuple[int, ...]:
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
        copy_registers(copies, self._sums.held)
        return Fragment(fixed(attrs.evolve(self._sums, held=copies)))

    def write(self, fragment: Fragment) -> None:
        """Replace the sums. Their multiplications must have been waited for.

        Args:
            fragment: A fragment of a warpgroup, with the accumulator's type and shape.

        Raises:
            CompileError: If its team, type or shape differs.
        """
        is_alike = type(usable(fragment)) is Fragment and fragment.data.threads == WARPGROUP
        if not is_alike or (fragment.dtype, fragment.shape) != (self.dtype, self.shape):
            raise Refusal(
                f"{self.describe_in_kernel()} can't be set to {describe(fragment)}\n"
                "Give it a fragment of its type that was made from its .read()."
            )
        current().opaque_calls += 1  # keeps a short branch around this from becoming a select
        copy_registers(self._sums.held, demanded(fragment.data, self._sums.layout).held)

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
        check_product(a, b, self, tf32)
        check_operand(b.T, "b", self.shape[1])
        if isinstance(a, Tile):
            check_operand(a, "a", a.shape[0])
        elif a.data.threads != WARPGROUP:
            raise Refusal(
                f"operand a must be a warpgroup's, and is {describe(a)}\n"
                "Load it with kaio.mma.load_a(tile, warps=4)."
            )
        if not is_number(usable(add)):
            raise Refusal(f"add= must be a boolean or a number, not {describe(add)}")
        left = a if isinstance(a, Tile) else operand(a)
        instructions.wgmma(left, b, self._sums.words(), typed(add, boolean))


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
        or sizes[0] % WGMMA_ROWS
        or sizes[1] % unit
        or sizes[1] > WGMMA_COLUMNS
    ):
        raise Refusal(
            f"an accumulator of {element} has a multiple of {WGMMA_ROWS} rows, and a multiple of "
            f"{unit} columns up to {WGMMA_COLUMNS}: its shape can't be {sizes}"
        )
    count = sizes[0] * sizes[1] // WARPGROUP
    if count > MOST_SUMS:
        raise DoesNotFit(
            f"an accumulator with the shape {sizes} takes {count} registers of each thread, and at "
            f"most {MOST_SUMS} can be spared\nShare it out among more warpgroups."
        )
    held = tuple(fresh(element) for _ in range(count))
    builder().mutable |= {value.register.name for value in held}
    copy_registers(held, (constant(0, element),) * count)
    return Accumulator(Distributed(element, matrix_layout(WARPS_PER_GROUP, sizes), held))


def wait(pending: int = 0) -> None:
    """Wait for this warpgroup's multiplications.

    Args:
        pending: How many of the latest calls of `multiply` may still be running: a constant.

    Raises:
        CompileError: If the target is not sm_90a, or the kernel declares no block of 128 threads or
            more.
    """
    _require_wgmma()
    instructions.wait_for_wgmma(whole_number(pending, "pending"))
