"""Turns indices into addresses, and checks them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from kaio._types._dtypes import boolean, i32, i64, u32
from kaio._types._sizes import SMALL
from kaio.dsl._core._builder import builder
from kaio.dsl._core._origins import Add, Multiply, Subtract, Widened
from kaio.dsl._core._refusal import Refusal, usable
from kaio.dsl._core._traced_object import TracedArray
from kaio.dsl._core._value import Value, compute, constant, is_number, ptx_type, trailing_zeros
from kaio.dsl._core._weak import CountedInt
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._promote import Number, describe, number, typed
from kaio.dsl._scalar._reports import check
from kaio.dsl._scalar._signs import Fact, never_negative

#: How many operations back to look into the arithmetic of an index.
_LOOK_BACK = 6
#: The most elements that go into an address as a constant. The rest of its index stays near the
#: array, and so far from where 32 bits wrap.
_LONGEST_OFFSET = 2**24


def as_index(item: Any, what: str = "an index") -> Value | int:
    """Return an integer as a Python int if it is known, else as a run-time value."""
    if is_number(usable(item)):
        value = number(item)
        if type(value) in (int, CountedInt):
            return int(value)
        if isinstance(value, Value) and value.dtype.is_integer:
            return int(value.const) if value.is_constant else value
    hint = "\nConvert it with int(...), or divide with //." if is_number(item) else ""
    if isinstance(item, TracedArray):
        hint = "\nWith a fragment of indices, use the team's gather, or .scatter."
    raise Refusal(f"{what} must be an integer, not {describe(item)}{hint}")


def linear(index: Value, depth: int = _LOOK_BACK) -> tuple[Value, int, int]:
    """Write `index` as core * scale + offset, so that the constants can go into the address."""
    if index.origin is None or not depth or (index.wraps and index.dtype not in (i32, i64)):
        return index, 1, 0
    op, (a, b) = type(index.origin), index.origin
    if op is Widened:
        return linear(a, depth - 1)
    if not b.is_constant or op not in (Add, Subtract, Multiply):
        return index, 1, 0
    core, scale, offset = linear(a, depth - 1)
    if op is Multiply:
        return core, scale * b.const, offset * b.const
    return core, scale, offset + b.const if op is Add else offset - b.const


def constant_difference(a: Value | int, b: Value | int) -> int | None:
    """Return `a - b` if the two are one run-time number plus constants, and else None."""
    if isinstance(a, int) or isinstance(b, int):
        return a - b if isinstance(a, int) and isinstance(b, int) else None
    if type(a.origin) is Add and a.origin.a.reg is b.reg and a.origin.b.is_constant:
        return int(a.origin.b.const)
    (core, scale, offset), (other, other_scale, other_offset) = linear(a), linear(b)
    return offset - other_offset if (core.reg, scale) == (other.reg, other_scale) else None


def advance(base: Value, index: Value | int, step: Number) -> tuple[Value, int]:
    """Return `base + index * step` as a register and a constant. `step` is in bytes."""
    pointer = base.dtype
    if isinstance(step, Value):
        if not isinstance(index, Value):
            return base + typed(step, pointer) * constant(index, pointer), 0
        step = typed(step, pointer)
        core, scale, offset = linear(index)
        if offset and scale == 1:  # rows i - 1, i and i + 1 then share one multiplication
            row = advance(base, core, step)[0]
            return row - step if offset == -1 else row + step * constant(offset, pointer), 0
        index = typed(core if scale == 1 else index, pointer)
        moved = compute(pointer, f"mad.lo.s{pointer.bits}", index, step, base)
        return _with_zeros(moved, min(base.zeros, index.zeros + step.zeros)), 0
    step = int(step)
    if not isinstance(index, Value):
        return base, index * step
    core, scale, offset = linear(index)
    scale *= step
    if pointer is i64 and core.dtype.bits <= 32 and abs(scale) <= i32.max and core.hi <= i32.max:
        moved = compute(pointer, "mad.wide.s32", core, scale, base)
    elif pointer is i64 and core.dtype is u32 and 0 <= scale <= u32.max:
        moved = compute(pointer, "mad.wide.u32", core, scale, base)
    elif pointer is i64 and scale > 0 and not scale & scale - 1:
        # ptxas makes two instructions of these and three of a multiply-add, which it also can't
        # turn into constant offsets when it unrolls a loop.
        moved = compute(pointer, "add.s64", base, typed(core, pointer) << trailing_zeros(scale))
    else:
        operands = typed(core, pointer), constant(scale, pointer), base
        moved = compute(pointer, f"mad.lo.s{pointer.bits}", *operands)
    zeros = min(base.zeros, core.zeros + trailing_zeros(scale))
    return _with_zeros(moved, zeros), int(pointer.cast(offset * step))


def locate(
    base: Value, terms: Sequence[tuple[Value | int, Number]], itemsize: int, is_small: bool
) -> tuple[Value, int]:
    """Like `advance`, for several indices, each with a step in elements."""
    if is_small and base.dtype is i64:
        return _locate_in_32_bits(base, terms, itemsize)
    offset = 0
    for index, step in terms:
        base, moved = advance(base, index, step * itemsize)
        offset += moved
    return base, offset


def _locate_in_32_bits(
    base: Value, terms: Sequence[tuple[Value | int, Number]], itemsize: int
) -> tuple[Value, int]:
    """In a small array the distance to any element fits 32 bits, so only low bits matter to it."""
    offset, varying, fixed = 0, list[tuple[Value, Number]](), list[tuple[Value, Number]]()
    for index, step in terms:
        step = _as_known(step)
        core, scale, shift = linear(index) if isinstance(index, Value) else (None, 0, index)
        if isinstance(step, Value):
            if core is not None:
                varying.append((_low_product(core, scale), step))
            # These come last, so that rows i - 1, i and i + 1 share the rest of the sum.
            fixed.append((step, shift))
            continue
        if core is not None:
            varying.append((core, scale * step))
        if abs(offset + shift * step) <= _LONGEST_OFFSET:
            offset += int(shift * step)
        else:
            fixed.append((constant(shift, i32), step))
    parts = [(value, by) for value, by in varying + fixed if isinstance(by, Value) or by]
    if not parts:
        return base, offset * itemsize
    (value, by), *others = parts
    if others or isinstance(by, Value) or not 0 < by * itemsize <= SMALL or int(by) & int(by) - 1:
        value, by = reduce(integers.add, (_low_product(*part) for part in parts)), 1
    distance = integers.resize(value, i32).but(origin=None)
    if distance.is_constant:
        return base, (offset + distance.const * by) * itemsize
    return advance(base, distance, by * itemsize)[0], offset * itemsize


def _as_known(step: Number) -> Number:
    """Return a stride as a constant if the launch's shapes fix it."""
    if not isinstance(step, Value) or step.reg is None:
        return int(step)
    least, most = builder().bounds.get(step.reg.name, (0, 1))
    return most if least == most else step


def _low_product(a: Value, b: Number) -> Value:
    low = integers.resize(b, i32) if isinstance(b, Value) else constant(b, i32)
    return integers.mul(integers.resize(a, i32), low)


def _with_zeros(address: Value, zeros: int) -> Value:
    return integers.bounded(address, address.dtype.min, address.dtype.max, zeros)


def unwrapped(index: Value, depth: int = _LOOK_BACK) -> Value:
    """Redo an index's own arithmetic in 64 bits, to see whether it overflowed."""
    if not index.wraps or index.origin is None or not depth:
        return typed(index, i64)
    op, (a, b) = type(index.origin), index.origin
    if op is Widened:
        return unwrapped(a, depth)
    redo = {Add: integers.add, Subtract: integers.sub, Multiply: integers.mul}[op]
    return redo(unwrapped(a, depth - 1), unwrapped(b, depth - 1))


def check_bounds(
    name: str, axis: int, index: Value | int, size: Any, count: int = 1, lowest: Any = 0
) -> None:
    """In a checked kernel, report `count` elements from `index` unless the axis has them all."""
    if not builder().options.checked:
        return
    index, size = typed(index), typed(size, i64)
    overflowed = constant(False, boolean)
    if index.wraps:
        exact = unwrapped(index)
        overflowed, index = exact != index, exact
    outside = (index < lowest) | (index > size - count)
    which = ("index ", index, " is") if count == 1 else (f"{count} elements from ", index, " are")
    check(outside, "bounds", *which, f" out of bounds for axis {axis} of {name}, with size ", size)
    check(overflowed, "bounds", "index ", index, f" on axis {axis} of {name} overflowed its type")


def position(
    name: str, axis: int, index: Value | int, size: Any, count: int = 1, is_small: bool = True
) -> Value | int:
    """Check an index, and return where it points: a negative one counts from the end."""
    if isinstance(index, int):
        index = size + index if index < 0 else index
    elif not _is_known_from_start(index, size):
        check_bounds(name, axis, index, size, count, -size)
        if is_small:
            extent = typed(size)
            moved = compute(i32, f"position.{ptx_type(index.dtype)}", index, typed(extent, i32))
            return _with_zeros(moved, min(index.zeros, extent.zeros))
        dtype = i32 if index.dtype.bits <= 32 and typed(size).hi <= i32.max else i64
        shift = integers.select(index < 0, typed(size, dtype), constant(0, dtype))
        return integers.add(typed(index, dtype), shift).but(origin=None, wraps=False)
    check_bounds(name, axis, index, size, count)
    return index


def _is_known_from_start(index: Value, size: Any) -> bool:
    if index.lo >= 0:
        return True
    # An empty axis has no valid index, so it does not matter what `len(a) - 1` means there.
    not_empty = Fact(typed(size), constant(1, i32))
    return never_negative(index, (*builder().block.facts, not_empty))
