"""Moves and combines values across the lanes of a warp. All of its lanes must take part."""

from collections.abc import Callable
from typing import Any

from kaio import ir
from kaio._types._dtypes import boolean, i32, u16, u32
from kaio.dsl._core._builder import builder
from kaio.dsl._core._links import Shuffle, linked, recording
from kaio.dsl._core._value import (
    Value,
    as_operand,
    compute,
    emit_into,
    fresh,
    ptx_type,
    register_type,
)
from kaio.dsl._intrinsics._collectives import ALL_LANES, has_full_warps, lane, last_lane
from kaio.dsl._intrinsics._combiners import Builtin, Combiner, Terms
from kaio.dsl._scalar._casts import bitcast
from kaio.dsl._scalar._integers import select
from kaio.dsl._scalar._overflow import convert
from kaio.ir._targets import WARP_SIZE

#: A warp's sum of integers of this many bits fits an i32.
_PIECE_BITS = 25


def move(mode: str, value: Value, amount: Value | int, limit: Value | int) -> tuple[Value, Value]:
    """Return another lane's value and true, or this lane's and false if that is past `limit`."""
    code, dtype = builder(), value.dtype
    if code.records_links and dtype.is_float and value.reg:
        with recording(False):
            moved, found = move(mode, value, amount, limit)
        return linked(moved, Shuffle(value.reg, mode, as_operand(amount), as_operand(limit))), found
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


def move_all(
    mode: str, terms: Terms, amount: Value | int, limit: Value | int
) -> tuple[Terms, Value]:
    """Like `move`, for several values."""
    moved, found = zip(*(move(mode, term, amount, limit) for term in terms), strict=True)
    return moved, found[0]


def distances(lanes: int) -> list[int]:
    """The powers of two below `lanes`, least first."""
    return [1 << step for step in range((lanes - 1).bit_length())]


def tree(combiner: Combiner, lanes: int) -> list[int]:
    """The distance between the lanes that each step of a reduction combines.

    Only when the nearest come first are the operands always neighbours, as a user's function needs.
    """
    return distances(lanes)[:: -1 if isinstance(combiner, Builtin) else 1]


def _redux(op: str, term: Value) -> Value:
    mnemonic = f"redux.sync.{op}.{ptx_type(term.dtype)}"
    return emit_into(fresh(term.dtype), mnemonic, term.register, ALL_LANES)


def _wide_sum(term: Value) -> Value:
    """Add up a 64-bit integer in two pieces, since `redux` takes only 32 bits."""
    pieces = convert(term >> _PIECE_BITS, i32), convert(term, i32) & 2**_PIECE_BITS - 1
    high, low = (convert(_redux("add", each), term.dtype) for each in pieces)
    return (high << _PIECE_BITS) + low


def _reduce_everywhere(combiner: Combiner, terms: Terms) -> Terms | None:
    """Give every lane the warp's total at no extra cost, if there is a way to."""
    if not isinstance(combiner, Builtin):
        return None
    (term,) = terms
    if builder().target.sm >= 80 and term.dtype.is_integer:
        if term.dtype.bits == 32:
            return (_redux(combiner.reduction.op, term),)
        if combiner.reduction.op == "add" and max(-term.lo, term.hi) < 2 ** (2 * _PIECE_BITS):
            return (_wide_sum(term),)
    if not has_full_warps():
        return None
    # Each lane adds the same pairs as lane 0 does in `reduce_to_first`, so all get the same bits.
    for distance in tree(combiner, WARP_SIZE):
        terms = combiner.combine(terms, move_all("bfly", terms, distance, WARP_SIZE - 1)[0])
    return terms


def _reduce_down(combiner: Combiner, terms: Terms, count: Value | None) -> Terms:
    last = last_lane() if count is None else count - 1
    for distance in tree(combiner, last.hi + 1):
        other, found = move_all("down", terms, distance, last)
        terms = combiner.combine_if(found, terms, other, terms)
    return terms


def reduce_to_first(combiner: Combiner, terms: Terms, count: Value | None = None) -> Terms:
    """Return terms that, in lane 0, are the whole warp's.

    A user's function may be given a `count`, to leave out the lanes from that one on.
    """
    return _reduce_everywhere(combiner, terms) or _reduce_down(combiner, terms, count)


def reduce_to_all(combiner: Combiner, terms: Terms, count: Value | None = None) -> Terms:
    """Like `reduce_to_first`, with the result in every lane."""
    if totals := _reduce_everywhere(combiner, terms):
        return totals
    return move_all("idx", _reduce_down(combiner, terms, count), 0, WARP_SIZE - 1)[0]


def scan(combiner: Combiner, terms: Terms, lanes: int, count: Value | None = None) -> Terms:
    """Combine the terms up to this lane's, which is right in the first `lanes` lanes.

    With a `count`, the lanes from that one on combine nothing.
    """
    for distance in distances(lanes):
        other, found = move_all("up", terms, distance, 0)
        wanted = found if count is None else found & (lane() < count)
        terms = combiner.combine_if(wanted, other, terms, terms)
    return terms


def start_scan(combiner: Combiner, initial: Terms | None, rank: Callable[[], Value]) -> Terms:
    """Return this thread's terms. Only the first thread's `initial` counts, as it joins its own."""
    own = combiner.own()
    return combiner.combine_if(rank() == 0, initial, own, own) if initial else own


def finish_scan(
    combiner: Combiner,
    scanned: Terms,
    initial: Terms | None = None,
    exclusive: bool = False,
    earlier: tuple[Terms, Value] | None = None,
) -> Any:
    """Return a scan's result, given what `scan` made of this warp's values.

    `earlier` is the total of the earlier warps of a block, and whether there are any.
    """
    if initial and exclusive:
        previous, has_previous = move_all("up", scanned, 1, 0)
        if earlier:
            before, exists = earlier
            previous = combiner.combine_if(exists & has_previous, before, previous, previous)
            initial = _select(exists, before, initial)
        return combiner.result(_select(has_previous, previous, initial))
    if earlier:
        before, exists = earlier
        scanned = combiner.combine_if(exists, before, scanned, scanned)
    return combiner.result(scanned)


def _select(condition: Value, chosen: Terms, otherwise: Terms) -> Terms:
    return tuple(select(condition, *pair) for pair in zip(chosen, otherwise, strict=True))
