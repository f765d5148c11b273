"""What tracing a loop found out, kept for when a loop around it is traced again.

Without this each level of a nest would repeat all the attempts of the levels inside it, which
takes time exponential in the depth.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import attrs


@attrs.define
class LoopNotes:
    """The notes on one loop, at one point in the trace of the loop around it."""

    #: It is a run-time loop since its trips are too many, or depend on run-time values.
    is_rolled: bool = False
    #: Its first trips, measured, if they showed that it is too large to unroll.
    sample: Any = None
    #: How many trips are unrolled ahead of the run-time loop that then takes its place.
    peeled: int = 0
    #: The latest header of the run-time loop.
    header: Any = None
    #: How many untraced calls a trip had when it was last checked for values that leak.
    checked_calls: int = 0
    #: Tracing it raised an error, also with its Python numbers varying from the start.
    has_failed: bool = False
    #: The notes on the loops inside, by their place and by how often it was reached before.
    inner: "dict[tuple[Hashable, int], LoopNotes]" = attrs.Factory(dict)
    visits: Counter[Hashable] = attrs.Factory(Counter)

    def visit(self, place: Hashable) -> "LoopNotes":
        """Return the notes on the inner loop that tracing has just reached."""
        self.visits[place] += 1
        return self.inner.setdefault((place, self.visits[place]), LoopNotes())

    def forget_headers(self) -> None:
        """Have the loops inside start afresh."""
        for notes in self.inner.values():
            notes.header = None
            notes.forget_headers()

    def copy(self) -> "LoopNotes":
        inner = {key: notes.copy() for key, notes in self.inner.items()}
        return attrs.evolve(self, inner=inner, visits=Counter())
