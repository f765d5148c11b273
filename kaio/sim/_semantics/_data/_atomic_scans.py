"""Applies one atomic operation for many lanes at once.

Lanes that share an address take their turns lowest first. So the values that memory goes through
are a scan (a running sum, say) over each address's queue of lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from kaio.sim._numerics._formats import F32, Format, format_of, with_nan_of
from kaio.sim._semantics._arithmetic._floating import extremum
from kaio.sim._semantics._registry import FLOATS, Operation
from kaio.sim._values import Array, Value, pick, same_bits

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
#: A queue longer than this is cheaper to scan by itself than alongside the others.
_LONG_QUEUE = 32
#: Sums of float32 values that are no smaller than this are never subnormal.
_SAFE_FROM_FLUSHING = 2.0**-103


class _Queues(NamedTuple):
    """Lanes sorted by address. Each queue is the lanes of one address."""

    starts: Array
    lengths: Array
    #: What memory holds at each queue's address.
    initial: Array

    def ranks(self) -> Array:
        """Return each lane's place in its queue."""
        ranks: Array = np.arange(self.lengths.sum()) - self.starts.repeat(self.lengths)
        return ranks


#: Given the queues and the sorted operands, returns what memory holds after each lane.
_Scan = Callable[..., Array]


def _in_turns(queues: _Queues, operand: Array, function: Operation) -> Array:
    """Serve the first lane of every queue, then the second, and so on."""
    after = np.empty_like(operand)
    at, left, held = queues
    while len(at):
        after[at] = held = function(held, operand[at])
        more = left > 1
        at, left, held = at[more] + 1, left[more] - 1, held[more]
    return after


def _accumulate(queues: _Queues, operand: Array, ufunc: np.ufunc) -> Array:
    long = queues.lengths > _LONG_QUEUE
    after = _in_turns(_Queues(*(field[~long] for field in queues)), operand, ufunc)
    for start, length, initial in zip(*(field[long] for field in queues), strict=True):
        terms = np.concatenate(([initial], operand[start : start + length]))
        after[start : start + length] = ufunc.accumulate(terms, dtype=terms.dtype)[1:]
    return after


def _compare_and_swap(queues: _Queues, expected: Array, new: Array) -> Array:
    """Each pass finds the next lane in every queue that changes what memory holds."""
    if len(queues.starts) == 1:
        return _swap_in_one_queue(queues.initial[0], expected, new)
    after = queues.initial.repeat(queues.lengths)
    queue_of = np.arange(len(queues.starts)).repeat(queues.lengths)
    undecided = np.arange(len(after))
    while True:
        held = after[undecided]
        swaps = undecided[(expected[undecided] == held) & (new[undecided] != held)]
        if not len(swaps):
            return after
        winners = swaps[np.diff(queue_of[swaps], prepend=-1) != 0]
        winner_of = np.full(len(queues.starts), len(after))
        winner_of[queue_of[winners]] = winners
        winner = winner_of[queue_of[undecided]]
        behind = undecided >= winner
        after[undecided[behind]] = new[winner[behind]]
        undecided = undecided[undecided > winner]


def _swap_in_one_queue(held: Value, expected: Array, new: Array) -> Array:
    """The fast path for one address. A lock comes here once for each thread that takes it."""
    after, start = np.full(len(new), held), 0
    while (swaps := (expected[start:] == held) & (new[start:] != held)).any():
        start += int(swaps.argmax())
        after[start:] = held = new[start]
    return after


def _count(queues: _Queues, limit: Array, up: bool) -> Array:
    """`inc` and `dec`, which count round from 0 to a limit."""
    if (limit != limit[0]).any():
        if up:
            return _in_turns(queues, limit, lambda x, top: np.where(x >= top, 0, x + 1))
        return _in_turns(queues, limit, lambda x, top: np.where((x == 0) | (x > top), top, x - 1))
    period, steps = int(limit[0]) + 1, queues.ranks() + 1
    start = queues.initial.astype(np.int64).repeat(queues.lengths)
    counted = np.minimum(start, period - 1) + steps if up else np.minimum(start, period) - steps
    after: Array = (counted % period).astype(np.uint32)
    return after


def _may_flush(*arrays: Array) -> bool:
    return any(((np.abs(x) < _SAFE_FROM_FLUSHING) & (x != 0)).any() for x in arrays)


def _add_flushing(a: Array, b: Array) -> Value:
    total = F32.narrow(F32.flush(F32.widen(a)) + F32.flush(F32.widen(b)))
    return F32.narrow(F32.flush(F32.widen(total)))


def _float_sum(format_: Format, flushes: bool) -> _Scan:
    def scan(queues: _Queues, operand: Array) -> Value:
        if flushes and _may_flush(queues.initial, operand):
            return F32.canonical(_in_turns(queues, operand, _add_flushing))
        floats = queues._replace(initial=queues.initial.view(format_.dtype))
        after = _accumulate(floats, operand.view(format_.dtype), np.add)
        return format_.canonical(after.view(format_.held))

    return scan


def _double_sum(in_memory: bool) -> _Scan:
    def add(held: Array, operand: Array) -> Value:
        if in_memory:
            return with_nan_of(held + operand, operand, held, quiet=False)
        return with_nan_of(held + operand, held, operand)

    def scan(queues: _Queues, operand: Array) -> Array:
        after = _accumulate(queues, operand, np.add)
        return _in_turns(queues, operand, add) if np.isnan(after).any() else after

    return scan


def _float_extremum(format_: Format, op: str) -> _Scan:
    choose = extremum(op, False)

    def function(a: Array, b: Array) -> Value:
        return format_.canonical(format_.narrow(choose(format_.widen(a), format_.widen(b))))

    return lambda queues, operand: _in_turns(queues, operand, function)


@cache
def scan_for(op: str, type_name: str, in_memory: bool) -> _Scan:
    """Return the scan of an operation on a type.

    `in_memory` selects the adder that a GPU uses for global memory. That one flushes subnormal f32
    numbers to zero, and chooses differently between two f64 NaNs.
    """
    if (op, type_name) == ("add", "f64"):
        return _double_sum(in_memory)
    if type_name in FLOATS.split():
        format_ = format_of(type_name)
        if op == "add":
            return _float_sum(format_, in_memory and type_name == "f32")
        return _float_extremum(format_, op)
    scans: dict[str, _Scan] = {
        "exch": lambda queues, new: new,
        "cas": _compare_and_swap,
        "inc": lambda queues, limit: _count(queues, limit, up=True),
        "dec": lambda queues, limit: _count(queues, limit, up=False),
    }
    return scans.get(op) or (lambda queues, operand: _accumulate(queues, operand, UFUNCS[op]))


def apply_sorted(
    elements: Array, index: Value, scan: _Scan, operands: list[Array]
) -> tuple[Array, bool]:
    """Apply an atomic. Return the value that each lane found, and whether memory changed."""
    size, order = len(operands[0]), None
    if not index.ndim:
        addresses, starts, ends = np.array([index]), np.array([0]), np.array([size])
    else:
        keys = index - index.min()
        # NumPy sorts 16-bit keys in linear time.
        order = (keys.astype(np.uint16) if keys.max() < 1 << 16 else keys).argsort(kind="stable")
        index = index[order]
        starts = np.diff(index, prepend=-1).nonzero()[0]
        addresses, ends = index[starts], np.append(starts[1:], size)
    initial = elements[addresses]
    after = scan(_Queues(starts, ends - starts, initial), *(pick(x, order) for x in operands))
    elements[addresses] = final = after[ends - 1]
    found = np.empty_like(after)
    found[1:] = after[:-1]
    found[starts] = initial
    if order is not None:
        found[order] = found.copy()
    return found, not same_bits(initial, final)


def apply_unsorted(op: str, type_name: str, elements: Array, index: Array, operand: Array) -> bool:
    """The fast path, with `ufunc.at`, if no result is needed. Return False if it can't apply."""
    ufunc = UFUNCS.get(op)
    if ufunc is None or "f16" in type_name:
        return False
    if type_name == "f32" and _may_flush(operand, elements[index]):
        return False
    if type_name == "f64" and not np.isfinite(elements[index] + operand).all():
        return False
    ufunc.at(elements, index, operand)
    if type_name == "f32":
        elements[index] = F32.canonical(elements[index])
    return True
