"""Sequences that a run-time loop can run over: ranges, arrays, and enumerate and zip of those."""

import builtins
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._traced_object import sequence_length
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import CountedInt
from kaio.dsl._flow._iterators import Cursor
from kaio.dsl._flow._reading import captured_table
from kaio.dsl._flow._steps import Steps
from kaio.dsl._memory._addressing import as_index
from kaio.dsl._scalar._promote import describe

#: A loop with constant bounds is unrolled if it has at most this many trips.
UNROLL_LIMIT = 256
_MOST_STAGES = 16
T = TypeVar("T")


@attrs.frozen(eq=False)
class Unrolled:
    items: Any

    def __iter__(self) -> Iterator[Any]:
        yield from map(CountedInt, self.items) if type(self.items) is builtins.range else self.items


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


def range(*bounds: int, unroll: bool = True, stages: int | None = None) -> builtins.range:
    """Like Python's `range`, but a `for` over it is always a run-time loop.

    Args:
        *bounds: `stop`, or `start, stop`, or `start, stop, step`: integers, which may be run-time
            values.
        unroll: False keeps even the later passes and ptxas from unrolling the loop.
        stages: A constant from 1 to 16. The loop's loads of fragments are fetched this many trips
            early, less one. The default is as many as fit, up to 4, for loads that feed a product.

    Returns:
        The range to loop over.

    Raises:
        CompileError: If a bound is not an integer, the step is the constant 0, or `stages` is above
            1 and no load can be fetched early.
    """
    steps = as_steps(make_range(*bounds))
    assert steps is not None
    depth = None if stages is None else as_index(stages, "stages")
    if isinstance(depth, Value) or not (depth is None or 1 <= depth <= _MOST_STAGES):
        raise Refusal(f"stages must be a constant from 1 to {_MOST_STAGES}, not {describe(depth)}")
    pragma = None if unroll else "nounroll"
    return cast(builtins.range, attrs.evolve(steps, rolled=True, pragma=pragma, stages=depth))


def unroll(items: Iterable[T]) -> Iterable[T]:
    """Have a `for` loop unrolled, however many trips it has.

    Args:
        items: A range or another iterable whose length is known at compile time.

    Returns:
        The same items. The loop variable over a range is then a constant, and can index a list.

    Raises:
        CompileError: If the length is known only at run time, or the kernel grows past the limit on
            instructions.
    """
    return Unrolled(items)


def as_steps(items: Any) -> Steps | None:
    """Return `items` as something that a run-time loop can run over, if it is."""
    if isinstance(items, builtins.range):
        return Steps(items.start, items.stop, items.step)
    if isinstance(items, np.ndarray) and items.ndim and len(items) > UNROLL_LIMIT:
        items = captured_table(items)
    if (length := sequence_length(items)) is not None:
        return Steps(0, length, item=items.__getitem__)
    if isinstance(items, Cursor):
        return Steps(items.start, items.length, item=items.take)
    return items if isinstance(items, Steps) else None


def needs_run_time_loop(steps: Steps) -> bool:
    known = steps.constant_range()
    return steps.rolled or known is None or bool(known[UNROLL_LIMIT:])
