"""A run-time loop's *header*: the merge of the state on entry and at the end of a trip."""

from collections.abc import Sequence
from typing import Any

from kaio._types._dtypes import i16, i32, i64, u64
from kaio.dsl._core._origins import Add, PendingAddress, Subtract
from kaio.dsl._core._refusal import Poison
from kaio.dsl._core._traced_object import Name, TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import COUNTED
from kaio.dsl._flow._frame import Frame
from kaio.dsl._flow._merge import Merge, Path
from kaio.dsl._flow._snapshots import Snapshot
from kaio.dsl._scalar._promote import Number, Promoted, interval, weakness
from kaio.dsl._scalar._python_ints import holding_type
from kaio.dsl._scalar._signs import Facts, stays_non_negative

#: How far above and below zero a carried Python integer is guessed to go.
_HIGHS = 1, i16.max, i32.max, i64.max, u64.max
_LOWS = 0, 1, i16.max, -i32.min, -i64.min


class Header(Merge):
    """The merge of a loop's entry, its last header and its back edge, in that order."""

    _is_non_negative = staticmethod(stays_non_negative)  # type: ignore[assignment]

    def __init__(
        self,
        frame: Frame,
        states: Sequence[Snapshot],
        entry_facts: Facts,
        last: "Header | None" = None,
        allocated: frozenset[str] = frozenset(),
    ) -> None:
        self.allocated = allocated
        #: Arrays with a higher number than this were made in the loop.
        self.arrays_before: int = last.arrays_before if last else frame.trace.code.arrays_made
        #: Whether something was found that the last header did not allow for.
        self.changed = False
        origins = f"before the loop on line {frame.line}", *["after a trip of it"] * 2
        facts = entry_facts, (), frame.trace.code.block.facts
        super().__init__(frame.trace, list(map(Path, states, origins, facts)))
        if last is not None:
            self.changed |= not self._repeats(last)

    def _repeats(self, last: "Header") -> bool:
        unmatched = {id(merged) for merged, _ in [*last.phis, *last.copies]}
        for _, (_, old, _) in [*self.phis, *self.copies]:
            if id(old) not in unmatched:
                return False
            unmatched.remove(id(old))
        if any(traits(value) != traits(old) for value, (_, old, _) in self.phis):
            return False
        before = {id(copy): sources[1] for copy, sources in self.copies}
        return all(
            id(before.get(id(other), other)) in self.trace.aliases.get(id(before[id(copy)]), ())
            for copy, other in self.alias_pairs()
        )

    def outline(self) -> tuple[Any, ...]:
        """Return what it allows for, to compare with a header of another execution of the loop."""
        return [traits(phi.value) for phi in self.phis], len(self.copies)

    def narrows_a_float(self) -> bool:
        """Whether a Python number became a float that is narrower than the default one.

        What was computed from it before may then have a wider type than it should.
        """
        bits = self.trace.code.options.default_float.bits
        return any(
            phi.dtype.is_float and phi.dtype.bits < bits and not phi.weak and weakness(old)
            for phi, (_, old, _) in self.phis
        )

    def _poison(self, items: Sequence[Any], name: str) -> Poison:
        self.changed |= type(items[1]) is not Poison
        return super()._poison(items, name)

    def _traced_object(self, versions: Sequence[TracedObject], name: Name) -> Any:
        return versions[0].carry(versions, self, name)

    def scalar(self, items: list[Number]) -> Any:
        old = items[1]
        if isinstance(old, Value) and type(old.origin) is PendingAddress:
            items = [items[0], old if old.origin.b.const else old.origin.a, items[2]]
        return super().scalar(items)

    def _phi(self, promoted: Promoted, items: list[Number]) -> Value:
        phi = super()._phi(promoted, items)
        if phi.weak and phi.dtype.is_integer:
            phi.weak |= COUNTED
            _, old, new = items
            lo, hi = interval(old) if isinstance(old, Value) else (0, 0)
            is_sum = isinstance(new, Value) and type(new.origin) in (Add, Subtract)
            phi.lo = -_widened(-phi.lo, -lo, _LOWS, is_sum)
            phi.hi = _widened(phi.hi, hi, _HIGHS, is_sum)
            phi.dtype = holding_type(phi.lo, phi.hi)
        else:
            phi.lo, phi.hi = phi.dtype.min, phi.dtype.max
        return phi


def _widened(bound: int, before: int, choices: Sequence[int], is_sum: bool) -> int:
    """Round up the bound of a carried Python integer, to reach the fixed point sooner."""
    creeps = before in choices and before < bound <= 2 * before and (before > 1 or is_sum)
    # A bound that creeps up belongs to a counter, so jump straight to 64 bits.
    return next(each for each in choices if max(bound, creeps * i64.max) <= each)


def traits(value: Any) -> tuple[Any, ...]:
    """All that a loop's body is traced on the assumption of."""
    bounds = (value.lo, value.hi) if value.weak else None
    return value.dtype, value.zeros, value.weak, value.non_negative, bounds
