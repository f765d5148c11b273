"""Sparse vector clocks, for synchronisation other than barriers of a whole block or warp."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from kaio.ir._targets import WARP_SIZE
from kaio.sim._ordering._stamps import BLOCK_SHIFT, Kind, is_kind
from kaio.sim._values import Array, Value
from kaio.sim._written import log2

#: An entry stands for one actor, or for all threads of a warp or of a block.
ACTOR, WHOLE_WARP, WHOLE_BLOCK = range(3)
_SHIFTS = 0, log2(WARP_SIZE), BLOCK_SHIFT
_KEY_BITS = 42
_SERIALS = itertools.count()
_REMEMBERED_PARTS = 8
#: Tables of this many entries are shared between clocks and not copied, until one clock has too
#: many of them.
_LARGE, _MOST_LARGE = 256, 6


def keys_of(actors: Array, level: int) -> Array:
    return actors >> _SHIFTS[level] << 2 | level


class _Table:
    """A tick for each of some keys."""

    __slots__ = ("keys", "ticks")

    def __init__(self, keys: Array, ticks: Array) -> None:
        order = keys.argsort(kind="stable")
        keys = keys[order]
        firsts = np.ones(len(keys), bool)
        firsts[1:] = keys[1:] != keys[:-1]
        self.keys = keys[firsts]
        self.ticks = np.maximum.reduceat(ticks[order], firsts.nonzero()[0])


def _merged(tables: list[_Table]) -> list[_Table]:
    if len(tables) < 2:
        return tables
    keys, ticks = [table.keys for table in tables], [table.ticks for table in tables]
    return [_Table(np.concatenate(keys), np.concatenate(ticks))]


class VectorClock:
    """An immutable map from actors to ticks. It covers each actor's accesses before its tick."""

    __slots__ = ("_serials", "_tables")

    def __init__(self, tables: list[_Table], parts: Iterable["VectorClock"] = ()) -> None:
        self._tables = tables
        older: set[int] = {serial for part in parts for serial in part._serials}
        #: Its own serial number, and those of some clocks that it includes. A polling loop joins
        #: the same clock again and again, and these make that cheap.
        self._serials: list[int] = [next(_SERIALS), *sorted(older)[-_REMEMBERED_PARTS:]]

    @classmethod
    def of(cls, keys: Array, ticks: Array) -> "VectorClock":
        return cls([_Table(keys, ticks)]) if len(keys) else EMPTY_CLOCK

    @classmethod
    def of_actor(cls, actor: int, tick: int) -> "VectorClock":
        return cls.of(keys_of(np.array([actor]), ACTOR), np.array([tick]))


EMPTY_CLOCK = VectorClock([])


def join(parts: Iterable[VectorClock]) -> VectorClock:
    """Return a clock that covers all that any of the parts does."""
    distinct = [part for part in dict.fromkeys(parts) if part is not EMPTY_CLOCK]
    if len(distinct) < 2:
        return distinct[0] if distinct else EMPTY_CLOCK
    for whole in distinct[0], distinct[-1]:
        if all(part._serials[0] in whole._serials for part in distinct):
            return whole
    # In a chain of flags, each clock includes all those before it. Sharing the large tables keeps
    # that from taking quadratic memory.
    tables = dict.fromkeys(table for part in distinct for table in part._tables)
    large = [table for table in tables if len(table.keys) >= _LARGE]
    small = [table for table in tables if len(table.keys) < _LARGE]
    return VectorClock(
        (large if len(large) <= _MOST_LARGE else _merged(large)) + _merged(small), distinct
    )


def covered(clocks: Sequence[VectorClock], which: Array, actors: Array, ticks: Array) -> Array:
    """Return for each access whether the clock at its index in `which` covers it."""
    small: list[tuple[int, _Table]] = []
    owners: dict[_Table, list[int]] = {}
    for index, each in enumerate(clocks):
        for table in each._tables:
            if len(table.keys) < _LARGE:
                small.append((index, table))
            else:
                owners.setdefault(table, []).append(index)
    known: Array = np.zeros(len(actors), bool)
    if small:  # each clock has at most one, so they can be searched as one sorted table
        keys = np.concatenate([table.keys | index << _KEY_BITS for index, table in small])
        limits = np.concatenate([table.ticks for _, table in small])
        known = _look_up(keys, limits, actors, ticks, which << _KEY_BITS)
    for table, indices in owners.items():
        owns = np.zeros(len(clocks), bool)
        owns[indices] = True
        if len(at := (owns[which] & ~known).nonzero()[0]):
            known[at] = _look_up(table.keys, table.ticks, actors[at], ticks[at])
    return known


def _look_up(keys: Array, limits: Array, actors: Array, ticks: Array, tags: Value = 0) -> Array:
    def known_at(level: int) -> Array:
        wanted = keys_of(actors, level) | tags
        at = keys.searchsorted(wanted)
        known: Array = keys.take(at, mode="clip") == wanted
        known &= ticks < limits.take(at, mode="clip")
        return known

    known = known_at(ACTOR)
    if (threads := ~known & is_kind(actors, Kind.THREAD)).any():
        known |= threads & (known_at(WHOLE_BLOCK) | known_at(WHOLE_WARP))
    return known
