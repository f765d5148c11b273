"""Sparse vector clocks, for the order that barriers of a whole block or warp don't give."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from kaio.sim._values import Array
from kaio.sim._wave import WARP
from kaio.sim._written import log2
from kaio.sim.checks._stamps import BLOCK_SHIFT, Kind, is_kind

#: An entry stands for one actor, or for all threads of a warp or of a block.
ACTOR, WHOLE_WARP, WHOLE_BLOCK = range(3)
_SHIFTS = 0, log2(WARP), BLOCK_SHIFT
_SERIALS = itertools.count()
_REMEMBERED_PARTS = 8


def keys_of(actors: Array, level: int) -> Array:
    return actors >> _SHIFTS[level] << 2 | level


class Knowledge:
    """For some actors, the tick before which all their accesses have happened. Immutable."""

    __slots__ = ("_keys", "_serials", "_ticks")

    def __init__(self, keys: Array, ticks: Array, parts: Iterable["Knowledge"] = ()) -> None:
        #: Its own number, and those of some that it includes. A poll learns one again and again.
        older: set[int] = {serial for part in parts for serial in part._serials}
        self._serials: tuple[int, ...] = (
            next(_SERIALS),
            *sorted(older, reverse=True)[:_REMEMBERED_PARTS],
        )
        order = keys.argsort(kind="stable")
        keys = keys[order]
        firsts = np.ones(len(keys), bool)
        firsts[1:] = keys[1:] != keys[:-1]
        self._keys = keys[firsts]
        self._ticks = np.maximum.reduceat(ticks[order], firsts.nonzero()[0]) if len(keys) else ticks

    @classmethod
    def of_actor(cls, actor: int, tick: int) -> "Knowledge":
        return cls(keys_of(np.array([actor]), ACTOR), np.array([tick]))

    def covers(self, actors: Array, ticks: Array) -> Array:
        """Return which accesses it knows to have happened."""
        known = np.zeros(len(actors), bool)
        if self is NOTHING:
            return known
        for level in (WHOLE_BLOCK, WHOLE_WARP, ACTOR):
            if level == ACTOR:
                known &= is_kind(actors, Kind.THREAD)
            keys = keys_of(actors, level)
            at = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
            known |= (self._keys[at] == keys) & (ticks < self._ticks[at])
        return known


NOTHING = Knowledge(np.zeros(0, np.int64), np.zeros(0, np.int64))


def join(parts: Iterable[Knowledge]) -> Knowledge:
    distinct = [part for part in dict.fromkeys(parts) if part is not NOTHING]
    if len(distinct) < 2:
        return distinct[0] if distinct else NOTHING
    for whole in distinct[0], distinct[-1]:
        if all(part._serials[0] in whole._serials for part in distinct):
            return whole
    keys, ticks = [part._keys for part in distinct], [part._ticks for part in distinct]
    return Knowledge(np.concatenate(keys), np.concatenate(ticks), distinct)


def alike(*columns: Array) -> Iterator[tuple[list[int], Array]]:
    """Yield each distinct row of some columns, with the positions that have it."""
    size = len(columns[0])
    if size and all((column == column[0]).all() for column in columns):
        yield [int(column[0]) for column in columns], np.arange(size)
    elif size:
        order = np.lexsort(columns[::-1])
        rows = np.stack([column[order] for column in columns], axis=1)
        starts = [0, *((rows[1:] != rows[:-1]).any(axis=1).nonzero()[0] + 1).tolist()]
        for row, start, end in zip(rows[starts].tolist(), starts, [*starts[1:], size], strict=True):
            yield row, order[start:end]
