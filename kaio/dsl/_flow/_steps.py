"""The one kind of sequence that a run-time loop counts through."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import attrs

from kaio._types._dtypes import i64, u64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import COUNTED, DERIVED, PYTHON, CountedInt
from kaio.dsl._memory._arrays import constant_sizes
from kaio.dsl._memory._slices import range_length
from kaio.dsl._scalar._integers import bounded
from kaio.dsl._scalar._operators import conversion
from kaio.dsl._scalar._promote import is_typed, typed
from kaio.dsl._scalar._python_ints import as_python_int, holding_type


@attrs.frozen(eq=False)
class Steps:
    """`item(k) for k in range(start, stop, step)`, where the bounds may be run-time values."""

    start: Any
    stop: Any
    step: Any = 1
    item: Callable[[Any], Any] | None = None
    #: Set by `kaio.range`: it is never unrolled here, and `pragma` may forbid ptxas to as well.
    rolled: bool = False
    pragma: str | None = None
    #: The depth of the pipeline that its loads must go through, if it asks for one.
    stages: int | None = None

    def describe_in_kernel(self) -> str:
        return "a run-time range"

    def constant_range(self) -> range | None:
        bounds = self.start, self.stop, self.step
        return None if Value in map(type, bounds) else range(*bounds)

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
            index = conversion(start + position * step, u64 if holding_type(lo, hi) is u64 else i64)
            if self.item is not None or typed(self.step).lo > 0:
                lo = 0 if self.item else ends[0].lo
            index = as_python_int(bounded(index.but(), lo, hi), self.weak)
        else:
            index = CountedInt(self.start + position * self.step)
        return self.item(index) if self.item else index

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __eq__(self, other: object) -> bool:
        if other is not self and isinstance(other, Steps | range):
            raise Refusal("run-time ranges can't be compared\nCompare their bounds.")
        return other is self

    def __hash__(self) -> int:
        raise Refusal("a run-time range can't be a key\nUse a constant one.")

    def __iter__(self) -> Iterator[Any]:
        known = self.constant_range()
        if known is None:
            bounds = self.start, self.stop, self.step
            known = range(*constant_sizes(bounds, "the length of this sequence"))
        counters = map(CountedInt, known)
        return map(self.item, counters) if self.item else counters


class CountedLoop(NamedTuple):
    """A run-time `for` loop that is about to be traced, and that has at least one trip."""

    counter: Value
    start: Value
    stop: Value
    step: Value
    stages: int | None


class LoopWatcher(Protocol):
    """Is told of each pass over the body of a run-time `for` loop."""

    def begin_trip(self) -> None: ...
    def end_trip(self) -> None: ...
