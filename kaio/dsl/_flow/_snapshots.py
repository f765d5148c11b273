"""Snapshots: what the mutable objects that a kernel can reach held at one point of its trace."""

import math
from collections.abc import Collection, Container, Iterable, Sequence
from types import CellType
from typing import Any, NamedTuple

from kaio.dsl._core._refusal import UNSET, Poison
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._core._value import Value
from kaio.dsl._core._weak import CountedInt
from kaio.dsl._host._containers import VARIABLES, Cells, Kind, held_by, kind_of
from kaio.dsl._host._identities import LONG, differing

_ATOMS = {Value, Poison, CountedInt, int, float, bool, str, type(None), type(UNSET)}
_SMALLEST_GROUP = 32


class Saved(NamedTuple):
    """What one container held."""

    container: Any
    kind: Kind
    keys: Sequence[Any]
    values: list[Any]

    def holds(self, keys: Sequence[Any], values: list[Any]) -> bool:
        same_keys = self.keys is keys or self.keys == keys
        return same_keys and (self.values is values or not differing(self.values, values))


#: Every mutable container that the kernel can reach, by id.
Snapshot = dict[int, Saved]


def _leads_to_a_container(item: Any) -> bool:
    pending = [item]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | TracedObject):
            pending += held_by(item)
        elif type(item) not in _ATOMS:
            return True
    return False


class Group(Cells):
    """Some variables of one call. Snapshots share one record of them until one is assigned."""

    def __init__(self, names: Sequence[str], cells: Sequence[CellType], is_volatile: bool) -> None:
        super().__init__(names, cells)
        self._is_volatile = is_volatile
        #: What they hold, unless that may have changed.
        self.saved: Saved | None = None
        self._holders: list[Any] | None = None

    def save(self) -> tuple[Saved, list[Any]]:
        """Return what they hold, and those of the values that lead to containers."""
        if self.saved is None or self._is_volatile:
            self.saved, self._holders = Saved(self, VARIABLES, *VARIABLES.read(self)), None
        if self._holders is None:
            others = [each for each in self.saved.values if type(each) not in _ATOMS]
            self._holders = list(filter(_leads_to_a_container, others))
        return self.saved, self._holders

    def restore(self, saved: Saved) -> None:
        if saved is not self.saved or self._is_volatile:
            VARIABLES.write(self, saved.keys, saved.values)
            self.saved, self._holders = saved, None


class Variables:
    """The local variables of one call, in groups, so that a branch need not look at them all.

    Whatever assigns to one must call `assigning`, unless it is `volatile`.
    """

    def __init__(
        self, names: Sequence[str], cells: Sequence[CellType], volatile: Collection[str] = ()
    ) -> None:
        self.cells = dict(zip(names, cells, strict=True))
        # A snapshot visits every group and reads a few, so this size balances the two.
        size = max(_SMALLEST_GROUP, 2 * math.isqrt(len(names)))
        self.groups: list[Group] = []
        self._group_of: dict[str, Group] = {}
        for start in range(0, len(names), size):
            own = names[start : start + size]
            group = Group(own, cells[start : start + size], any(name in volatile for name in own))
            self.groups.append(group)
            self._group_of |= dict.fromkeys(own, group)

    def assigning(self, name: str) -> None:
        if name in self._group_of:
            self._group_of[name].saved = None

    def __getitem__(self, name: str) -> Any:
        return VARIABLES.read(self.cells[name])[1][0] if name in self.cells else UNSET

    def __setitem__(self, name: str, value: Any) -> None:
        self.assigning(name)
        self.cells[name].cell_contents = value

    def groups_of(self, names: Iterable[str]) -> list[Group]:
        return list(dict.fromkeys(filter(None, map(self._group_of.get, names))))


def _non_atoms(items: Any) -> list[Any]:
    if _ATOMS.issuperset(map(type, items)):
        return []
    return [each for each in items if type(each) not in _ATOMS]


class LongContainers:
    """The last record of each long container, so that a branch looks only at what has changed."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Saved, list[Any]]] = {}

    def save(self, now: Saved) -> tuple[Saved, list[Any]]:
        """Return a record equal to this one, and those of its values that may hold others."""
        last, others = self._last.get(id(now.container), (None, []))
        if last is None or last.keys != now.keys:
            others = _non_atoms(now.values)
        elif not (changed := differing(last.values, now.values)):
            return last, others
        elif _non_atoms([each.values[at] for each in (last, now) for at in changed]):
            others = _non_atoms(now.values)
        self._last[id(now.container)] = now, others
        return now, others


def take_snapshot(
    roots: Iterable[Any], outside: Container[int], skipped: Container[int], long: LongContainers
) -> Snapshot:
    """Save the containers that `roots` lead to, other than through objects with these ids."""
    seen: set[int] = set()
    snapshot: Snapshot = {}
    pending = [root for root in roots if type(root) not in _ATOMS]
    while pending:
        item = pending.pop()
        key = id(item)
        if key in seen or key in outside or key in skipped:
            continue
        seen.add(key)
        if type(item) is Variables:
            for group in item.groups:
                snapshot[id(group)], holders = group.save()
                pending += holders
            continue
        if (kind := kind_of(type(item))) is None:
            pending += _non_atoms(held_by(item))
            continue
        saved = Saved(item, kind, *kind.read(item))
        is_long = len(saved.values) >= LONG
        snapshot[key], others = long.save(saved) if is_long else (saved, _non_atoms(saved.values))
        pending += others
    return snapshot


def restore(snapshot: Snapshot) -> None:
    for saved in snapshot.values():
        if type(saved.container) is Group:
            saved.container.restore(saved)
        elif type(saved.container) is list:  # which is quicker than finding what has changed
            saved.container[:] = saved.values
        elif not saved.holds(*saved.kind.read(saved.container)):
            saved.kind.write(saved.container, saved.keys, saved.values)
