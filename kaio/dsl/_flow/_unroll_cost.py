"""Judges whether a loop with a constant number of trips is better off as a run-time loop.

Unrolling saves a few instructions a trip and folds what depends on the counter. Past the size of
the instruction cache it costs more than that, and compiles slowly.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from kaio import ir
from kaio.dsl._core._builder import Builder, flatten
from kaio.dsl._flow._state import Trace

#: How many instructions a loop may unroll to.
UNROLL_BUDGET = 2048
#: The budget grows by up to this factor where unrolling simplifies the body, as in LLVM.
_MOST_BOOST = 4
#: A loop's size is projected once this share of the budget is used, as it may end early.
_SAMPLED_SHARE = 0.25
#: What a run-time loop counts for besides its body, since later passes make copies of its trip.
_LOOP_SIZE = 200


def _size(code: Builder) -> int:
    return code.size + _LOOP_SIZE * code.loop_count


class Sample(NamedTuple):
    """The first trips of a loop, unrolled."""

    trip_size: float
    trips: int
    inexact: frozenset[Hashable]


class Stretch:
    """The code that is traced from now on."""

    def __init__(self, trace: Trace) -> None:
        self._trace, code = trace, trace.code
        self._size, self._start, self._inexact = _size(code), len(code.body), len(code.inexact)
        self._variables, self._host_effects = len(code.variables), trace.host_effects

    @property
    def size(self) -> int:
        return _size(self._trace.code) - self._size

    @property
    def inexact(self) -> frozenset[Hashable]:
        return frozenset(self._trace.code.inexact[self._inexact :])

    def _instructions(self) -> Iterator[ir.Instr]:
        statements = flatten(self._trace.code.body[self._start :])
        return (each for each in statements if type(each) is ir.Instr)

    def is_over_budget(self, done: int, trips: int | None) -> bool:
        """Whether a loop is too large, if these are its first trips. A `while` has no count."""
        if trips is None:
            return self.size > UNROLL_BUDGET
        is_sampled = self.size > _SAMPLED_SHARE * UNROLL_BUDGET
        return is_sampled and self.size * trips > UNROLL_BUDGET * done

    def can_repeat(self) -> bool:
        """Whether a run-time loop could do what these unrolled trips do.

        Its trips would share one shared array where these have one each, which may be a race. And
        ptxas overlaps `wgmma`s best in straight code.
        """
        declared = self._trace.code.variables[self._variables :]
        return (
            self._trace.host_effects == self._host_effects
            and all(variable.space != "shared" for variable in declared)
            and all(each.form.opcode != "wgmma.mma_async" for each in self._instructions())
        )

    def is_better_than(self, sample: Sample) -> bool:
        """Whether this run-time loop is worth having in place of all its trips unrolled."""
        growth = (self.size - _LOOP_SIZE) / sample.trip_size
        boost = _MOST_BOOST if self._indexes_local_memory() else growth**2
        return sample.trip_size * sample.trips > UNROLL_BUDGET * min(boost, _MOST_BOOST)

    def _indexes_local_memory(self) -> bool:
        """A local array stays in registers only while its indices are constants."""
        computed = set[object]()
        for instr in self._instructions():
            if instr.form.space == "local":
                if any(type(o) is ir.Addr and o.base in computed for o in instr.operands):
                    return True
            elif instr.form.opcode != "mov":
                computed.update(instr.registers()[1])
        return False
