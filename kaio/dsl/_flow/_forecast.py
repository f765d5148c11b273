"""Refuses an unrolled loop as soon as its first trips show that it will pass a limit."""

from collections.abc import Iterable, Iterator
from typing import Any

from kaio.dsl._core._builder import MAX_INSTRUCTIONS
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._flow._state import MAX_STEPS, Trace

#: The share of a limit that a loop uses before it is judged.
_SAMPLED_SHARE = 0.05
#: How far past the limit the forecast must be if later trips may cost less, and if they can't.
_LOOSE_MARGIN, _TIGHT_MARGIN = 2.5, 1.002


class Forecast:
    def __init__(self, trace: Trace, trips: int) -> None:
        """`trips` is 0 if their number is not known."""
        self._trace, self._trips = trace, trips
        self._before, self._decisions = trace.spent(), trace.decisions
        self._early_cost = 0.0

    def following(self, items: Iterable[Any]) -> Iterator[Any]:
        """Yield the item of each trip. A trip ends when the next item is asked for."""
        for done, item in enumerate(items, 1):
            yield item
            self.after_trip(done)

    def after_trip(self, done: int) -> None:
        spent = self._trace.spent() - self._before
        cost = spent / done
        if spent <= _SAMPLED_SHARE / 2:
            self._early_cost = cost
        if spent <= _SAMPLED_SHARE:
            return
        # Trips that cost the same so far, and decide nothing at compile time, will go on so.
        is_steady = abs(cost - self._early_cost) * self._trips < _TIGHT_MARGIN - 1
        if is_steady and self._trace.decisions == self._decisions:
            is_over = self._before + cost * self._trips > _TIGHT_MARGIN
        else:
            is_over = cost * self._trips > _LOOSE_MARGIN
        if is_over:
            raise Refusal(
                f"unrolling the {self._trips:,} trips of this loop would pass the limit of "
                f"{MAX_INSTRUCTIONS:,} instructions, or of {MAX_STEPS:,} loop trips and calls\n"
                "Keep it as a loop with kaio.range(...)."
            )
