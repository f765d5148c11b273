"""Carries a change through a sliding window in one pass, where it would move one slot a pass.

In `w = [v] + w[:-1]`, each pass finds that one more slot of `w` is an f32. That slot is the
*front*. A probing pass gives the slots that are still as it was a register each, and its code then
shows which of them the front's value reaches.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from kaio import ir
from kaio._types._dtypes import f32, f64
from kaio.dsl._core._refusal import Refusal
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value, constant, is_number
from kaio.dsl._flow._guesses import another_like
from kaio.dsl._flow._header import Header, traits
from kaio.dsl._flow._merge import type_of
from kaio.dsl._flow._snapshots import Group, Saved, Snapshot
from kaio.dsl._scalar._promote import Number, natural_type, number, weakness

#: How many passes must make the same change before it is taken for a front.
_REPEATS = 3
#: A longer window's moves would pass the limit on instructions.
MAX_WINDOW = 32_768
_COPYING = ("mov", "selp", "cvt")

#: What a slot was like, and what it has become.
Change = tuple[Any, Any]


def _likeness(item: Number) -> Any:
    return traits(item) if isinstance(item, Value) else type_of(item)


class Fronts:
    """Watches a loop's successive headers for a change that moves from slot to slot."""

    def __init__(self) -> None:
        self._passes = Counter[Change]()

    def find(self, last: Header, header: Header) -> dict[Change, list[Value]]:
        """Return the phis of `header` that are at a front."""
        known = {id(phi.value) for phi in last.phis}
        shares = Counter(id(phi.sources[1]) for phi in header.phis)
        changed: defaultdict[Change, list[Value]] = defaultdict(list)
        for phi, (_, old, _) in header.phis:
            if id(old) not in known or shares[id(old)] > 1 or traits(old) != traits(phi):
                changed[_likeness(old), traits(phi)].append(phi)
        self._passes.update(changed.keys())
        return {each: phis for each, phis in changed.items() if self._passes[each] == _REPEATS}


class Probe:
    """`guess` makes the header for the probing pass, and `result` reads that pass."""

    def __init__(
        self, header: Header, fronts: dict[Change, list[Value]], assigned: Collection[str]
    ) -> None:
        self._state, self._fronts, self._assigned = header.state, fronts, assigned
        at_front = {id(phi) for phis in fronts.values() for phi in phis}
        self._ahead = {was for was, _ in fronts}
        # A window is one container, or the same slot of several alike, or several variables.
        self._shapes = {
            _shape(saved)
            for saved in self._state.values()
            if not at_front.isdisjoint(map(id, _numbers(saved.values)))
        }
        slots = (
            value
            for saved in self._state.values()
            for value, may_move in self._slots(saved)
            if may_move
        )
        ahead = (each for each in _numbers(slots) if _likeness(number(each)) in self._ahead)
        if list(islice(ahead, MAX_WINDOW, MAX_WINDOW + 1)):
            raise Refusal(
                f"this loop shifts values through a window past the limit of {MAX_WINDOW:,} slots\n"
                "Keep them in an array, and index it as a ring buffer."
            )

    def guess(self) -> Snapshot:
        return self._replaced(self._state, self._own_register)

    def _own_register(self, item: Any) -> Any:
        value = number(item)
        if _likeness(value) not in self._ahead:
            return item
        if not isinstance(value, Value):
            dtype = f64 if type(value) is float else natural_type(value)
            value = constant(value, dtype).but(weak=weakness(value))
        return another_like(value).but(zeros=value.zeros)

    def _slots(self, saved: Saved) -> Iterator[tuple[Any, bool]]:
        """If a container may hold a window, yield its values, with whether each may be in it."""
        if _shape(saved) in self._shapes:
            is_object = type(saved.container) is not Group
            for name, value in zip(saved.keys, saved.values, strict=False):
                yield value, is_object or name in self._assigned

    def _replaced(self, state: Snapshot, replace: Callable[[Any], Any]) -> Snapshot:
        result = dict(state)
        for key, saved in state.items():
            if values := [_mapped(v, replace) if moves else v for v, moves in self._slots(saved)]:
                result[key] = saved._replace(values=values)
        return result

    def result(self, probing: Header, after: Header, code: Iterable[ir.Instr]) -> Snapshot:
        """Return a guess in which each front has gone as far as it can.

        The body's `code` was traced from `probing`, and `after` merges that with its end.
        """
        before = {id(phi): old for phi, (_, old, _) in probing.phis}
        readers: defaultdict[str, list[ir.Instr]] = defaultdict(list)
        for instr in code:
            for reg in instr.registers()[0]:
                readers[reg.name].append(instr)
        carried: defaultdict[str, list[tuple[Value, Value]]] = defaultdict(list)
        for _, (_, slot, end) in after.phis:
            if (
                isinstance(slot, Value)
                and id(slot) in before
                and isinstance(end, Value)
                and end.reg
            ):
                carried[end.reg.name].append((slot, end))
        reached: dict[int, Value] = {}
        for (was, _), phis in self._fronts.items():
            front, own = phis[0], set(map(id, phis))
            # These two types win over any Python number in arithmetic. Others are only copied.
            dominates = not front.weak and front.dtype in (f32, f64)
            pending = [
                phi.reg.name for phi, (_, old, _) in probing.phis if phi.reg and id(old) in own
            ]
            seen = set(pending)
            while pending:
                name, following = pending.pop(), list[ir.Reg]()
                for instr in readers[name]:
                    is_copy = instr.form.opcode in _COPYING
                    results = instr.registers()[1]
                    following += [r for r in results if is_copy or (dominates and r.type[0] == "f")]
                for slot, end in carried[name]:
                    keeps_type = type_of(end) in (type_of(slot), type_of(front))
                    if keeps_type and _likeness(before[id(slot)]) == was:
                        reached[id(slot)] = another_like(front).but(zeros=front.zeros)
                        following += filter(None, [slot.reg])
                pending += {reg.name for reg in following} - seen
                seen.update(reg.name for reg in following)
        return self._replaced(probing.state, lambda n: reached.get(id(n), before.get(id(n), n)))


def _shape(saved: Saved) -> Any:
    kind = type(saved.container)
    return kind if kind is Group else (kind, len(saved.keys))


def _numbers(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, tuple | TracedObject):
            yield from _numbers(item if isinstance(item, tuple) else item.leaves())
        elif is_number(item):
            yield item


def _mapped(item: Any, replace: Callable[[Any], Any]) -> Any:
    """Replace the numbers in an immutable object. Return the same object if none changes."""
    if not isinstance(item, tuple | TracedObject):
        return replace(item) if is_number(item) else item
    old = item if isinstance(item, tuple) else item.leaves()
    new = [_mapped(part, replace) for part in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return item
    return tuple.__new__(type(item), new) if isinstance(item, tuple) else item.rebuild(new)
