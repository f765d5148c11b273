"""Moves and combines values across the lanes of a warp. All of its lanes must take part."""

from kaio import ir
from kaio._types._dtypes import boolean, u16, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._value import (
    Value,
    as_operand,
    compute,
    emit_into,
    fresh,
    ptx_type,
    register_type,
)
from kaio.dsl._intrinsics._collectives import ALL_LANES, has_full_warps, last_lane
from kaio.dsl._scalar import _integers as integers
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._overflow import convert
from kaio.dsl._scalar._reductions import Reduction
from kaio.ir._targets import WARP_SIZE


def move(mode: str, value: Value, amount: Value | int, limit: Value | int) -> tuple[Value, Value]:
    """Return another lane's value and true, or this lane's and false if that is past `limit`."""
    code, dtype = builder(), value.dtype
    if dtype is boolean or register_type(dtype) == "b16":
        word = convert(value if dtype is boolean else bitcast(value, u16), u32)
        word, found = move(mode, word, amount, limit)
        moved = convert(word, boolean) if dtype is boolean else bitcast(convert(word, u16), dtype)
        return moved, found
    words = [value]
    if dtype.bits == 64:
        words = [fresh(u32), fresh(u32)]
        code.emit("mov.b64", ir.Vec([word.register for word in words]), value.register)
    results, found = [fresh(word.dtype) for word in words], fresh(boolean)
    for result, word in zip(results, words, strict=True):
        operands = word.register, *map(as_operand, (amount, limit, ALL_LANES))
        code.emit(f"shfl.sync.{mode}.b32", ir.Pair(result.register, found.register), *operands)
    if dtype.bits == 64:
        return compute(dtype, "mov.b64", ir.Vec([each.register for each in results])), found
    return results[0], found


def distances(lanes: int) -> list[int]:
    """The powers of two below `lanes`, least first."""
    return [1 << step for step in range((lanes - 1).bit_length())]


def _has_instruction(term: Value) -> bool:
    return builder().target.sm >= 80 and term.dtype.is_integer and term.dtype.bits == 32


def reduce_to_first(reduction: Reduction, term: Value) -> Value:
    """Return a value that, in lane 0, is the whole warp's."""
    if has_full_warps() or _has_instruction(term):
        return reduce_to_all(reduction, term)
    last = last_lane()
    for distance in reversed(distances(last.hi + 1)):
        other, found = move("down", term, distance, last)
        term = integers.select(found, reduction.combine(term, other), term)
    return term


def reduce_to_all(reduction: Reduction, term: Value) -> Value:
    if _has_instruction(term):
        mnemonic = f"redux.sync.{reduction.op}.{ptx_type(term.dtype)}"
        return emit_into(fresh(term.dtype), mnemonic, term.register, ALL_LANES)
    if not has_full_warps():
        return move("idx", reduce_to_first(reduction, term), 0, WARP_SIZE - 1)[0]
    # Each lane adds the same pairs as lane 0 does in `reduce_to_first`, so all get the same bits.
    for distance in reversed(distances(WARP_SIZE)):
        term = reduction.combine(term, move("bfly", term, distance, WARP_SIZE - 1)[0])
    return term


def scan(term: Value, lanes: int) -> Value:
    """Return the sum of the terms up to this lane's, which is right in the first `lanes` lanes."""
    for distance in distances(lanes):
        other, found = move("up", term, distance, 0)
        term = integers.select(found, other + term, term)
    return term
