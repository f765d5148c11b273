"""Sequences that a real loop can run over: ranges, arrays, and enumerate and zip of those."""

import builtins
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from kaio._types._dtypes import i64, u64
from kaio.dsl._core._refusal import NeedsConstant, Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import COUNTED, DERIVED, PYTHON, Counter
from kaio.dsl._flow._iterators import Cursor
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._memory._allocate import table
from kaio.dsl._memory._arrays import ArrayValue
from kaio.dsl._memory._slices import range_length
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import is_typed, typed
from kaio.dsl._scalar._python_ints import held, holder

#: A loop with constant bounds is unrolled if it has at most this many trips.
UNROLL_LIMIT = 256


@attrs.frozen(eq=False)
class Steps:
    """`item(k) for k in range(start, stop, step)`, where the bounds may be run-time values."""

    start: Any
    stop: Any
    step: Any = 1
    item: Callable[[Any], Any] | None = None
    #: Set by `kaio.range`: it is always a real loop, and perhaps one that ptxas must not unroll.
    rolled: bool = False
    pragma: str | None = None

    def describe_in_kernel(self) -> str:
        return "a run-time range"

    def constant_range(self) -> builtins.range | None:
        bounds = self.start, self.stop, self.step
        return None if Value in map(type, bounds) else builtins.range(*bounds)

    @property
    def length(self) -> Any:
        known = self.constant_range()
        if known is not None:
            return len(known)
        return range_length(self.start, self.stop, self.step)

    @property
    def weak(self) -> int:
        """The weakness of a run-time `k`, which is one of Python's own integers."""
        is_derived = any(type(each) is Value and is_typed(each) for each in (self.start, self.step))
        return PYTHON | COUNTED | DERIVED * is_derived

    def nth(self, position: Any) -> Any:
        index: Any
        terms = self.start, position, self.step
        if Value in map(type, terms):
            # The result is in range, so it is right even if the product wraps.
            ends = [typed(each) for each in (self.start, self.stop)]
            lo, hi = min(end.lo for end in ends), max(end.hi for end in ends)
            start, position, step = (conversion(term, i64) for term in terms)
            index = conversion(start + position * step, u64 if holder(lo, hi) is u64 else i64)
            if self.item is not None or typed(self.step).lo > 0:
                lo = 0 if self.item else ends[0].lo
            index = held(bounded(index.but(), lo, hi), self.weak)
        else:
            index = Counter(self.start + position * self.step)
        return self.item(index) if self.item else index

    def reversed(self) -> Cursor:
        last = self.length - 1
        return Cursor(last + 1, lambda at: self.nth(last - at))

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __eq__(self, other: object) -> bool:
        if other is not self and isinstance(other, Steps | builtins.range):
            raise Refusal("run-time ranges can't be compared\nCompare their bounds.")
        return other is self

    def __hash__(self) -> int:
        raise Refusal("a run-time range can't be a key\nUse a constant one.")

    def __iter__(self) -> Iterator[Any]:
        known = self.constant_range()
        if known is None:
            raise NeedsConstant(
                "the length of this sequence is known only when the kernel runs, and Python needs "
                "it here\nLoop over it with a `for` statement, or make its bounds constants."
            )
        counters = map(Counter, known)
        return map(self.item, counters) if self.item else counters


@attrs.frozen(eq=False)
class Unrolled:
    items: Any

    def __iter__(self) -> Iterator[Any]:
        yield from map(Counter, self.items) if type(self.items) is builtins.range else self.items


def make_range(*bounds: Any) -> builtins.range | Steps:
    """`range`, which is Python's own if the bounds are constants."""
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range expected 1 to 3 arguments, got {len(bounds)}")
    numbers: list[Any] = [as_index(bound, "a range's bound") for bound in bounds]
    if Value not in map(type, numbers):
        return builtins.range(*numbers)
    steps = Steps(0, *numbers) if len(numbers) == 1 else Steps(*numbers)
    if type(steps.step) is int and steps.step == 0:
        raise ValueError("range() arg 3 must not be zero")
    return steps


def range(*bounds: Any, unroll: bool = True) -> Any:
    """Like `range`, but always a real loop. With `unroll=False`, ptxas won't unroll it either."""
    steps = as_steps(make_range(*bounds))
    assert steps is not None
    return attrs.evolve(steps, rolled=True, pragma=None if unroll else "nounroll")


def unroll(items: Any) -> Any:
    """Have a `for` over `items` unrolled, however many they are. Their number must be constant."""
    return Unrolled(items)


def as_steps(items: Any) -> Steps | None:
    """Return `items` as something that a real loop can run over, if it is."""
    if isinstance(items, builtins.range):
        return Steps(items.start, items.stop, items.step)
    if isinstance(items, np.ndarray) and items.ndim and len(items) > UNROLL_LIMIT:
        items = table(items)
    if isinstance(items, ArrayValue):
        return Steps(0, items.shape[0], item=items.__getitem__)
    if isinstance(items, Cursor):
        return Steps(items.start, items.length, item=items.take)
    return items if isinstance(items, Steps) else None


def needs_real_loop(steps: Steps) -> bool:
    known = steps.constant_range()
    return steps.rolled or known is None or bool(known[UNROLL_LIMIT:])
