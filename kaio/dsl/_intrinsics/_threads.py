"""Where a thread is in its launch, and the barrier that a block's threads share."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

from kaio import ir
from kaio._types._dtypes import i32, i64
from kaio._types._sizes import SMALL
from kaio.dsl._core._builder import active_builder, builder
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value, constant


class Axes:
    """A quantity with an `x`, a `y` and a `z`, such as `kaio.thread_idx`.

    Reading an axis outside a kernel, or using all three as one number, is a `CompileError`.
    """

    def __init__(self, name: str, read: Callable[[int], Value]) -> None:
        self._name, self._read = name, read

    def __repr__(self) -> str:
        return f"kaio.{self._name}"

    def describe_in_kernel(self) -> str:
        return f"{self} as a whole (take its .x, .y or .z)"

    def _refuse(self, *_: Any) -> NoReturn:
        raise Refusal(f"{self} has three numbers\nTake its .x, .y or .z.")

    def __eq__(self, other: object) -> bool:
        return self._refuse() if isinstance(other, Value | int | tuple) else self is other

    def __bool__(self) -> bool:
        return self._refuse() if active_builder.get() else True

    __hash__ = object.__hash__

    @property
    def x(self) -> int:
        """The component along x."""
        return cast(int, self._read(0))

    @property
    def y(self) -> int:
        """The component along y."""
        return cast(int, self._read(1))

    @property
    def z(self) -> int:
        """The component along z."""
        return cast(int, self._read(2))


def special(name: str, lo: int, hi: int) -> Value:
    """Return a special register that never changes, as an i32 between lo and hi."""
    code = builder()

    def read() -> Value:
        reg = ir.Reg(f"%{name.replace('.', '_')}" if "." in name else f"%{name}_", "b32")
        code.emit("mov.u32", reg, ir.Special(f"%{name}"))
        code.special_registers[name], code.bounds[reg.name] = reg, (lo, hi)
        if name in ("ctaid.x", "nctaid.x") and code.options.sizes and code.options.sizes.grid:
            most_blocks = SMALL // (code.options.block or (1,))[0]
            code.bounds[reg.name] = lo, lo + most_blocks - 1
        return Value(i32, reg, code.entry, lo, hi)

    return constant(lo, i32) if lo == hi else code.once(name, read)


def block_size(axis: int) -> Value:
    code = builder()
    if code.options.block:
        return constant(code.options.block[axis], i32)
    return special(f"ntid.{'xyz'[axis]}", 1, code.target.max_block[axis])


def thread_index(axis: int) -> Value:
    # Never a constant, even in a block of one, so that what compiles doesn't depend on the block.
    return special(f"tid.{'xyz'[axis]}", 0, max(block_size(axis).hi - 1, 1))


def grid_size(axis: int) -> Value:
    return special(f"nctaid.{'xyz'[axis]}", 1, builder().target.max_grid[axis])


def block_index(axis: int) -> Value:
    return special(f"ctaid.{'xyz'[axis]}", 0, builder().target.max_grid[axis] - 1)


def _global_index(axis: int) -> Value:
    index: Value = i64(block_index(axis)) * block_size(axis) + thread_index(axis)
    if builder().options.gradient and axis == 0:
        builder().global_indices.append(index.reg)
    return index


thread_idx = Axes("thread_idx", thread_index)
"""This thread's index in its block: `.x`, `.y` and `.z`, each an `i32`."""
block_idx = Axes("block_idx", block_index)
"""This block's index in the grid: `.x`, `.y` and `.z`, each an `i32`."""
block_dim = Axes("block_dim", block_size)
"""The threads of a block along each axis, as `i32`. A declared `block=` makes them constants."""
grid_dim = Axes("grid_dim", grid_size)
"""The blocks of the grid along each axis, as `i32`."""
global_idx = Axes("global_idx", _global_index)
"""This thread's index in the grid, `block_idx * block_dim + thread_idx`, as `i64` on each axis."""
global_dim = Axes("global_dim", lambda n: i64(grid_size(n)) * block_size(n))
"""The threads of the grid along each axis, `grid_dim * block_dim`, as `i64`."""


def barrier() -> None:
    """Wait until every thread of the block that is still running has arrived.

    Their earlier stores are then visible to each other, as after CUDA's `__syncthreads`.
    """
    builder().emit("bar.sync", ir.Imm(0))
