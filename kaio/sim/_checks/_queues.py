"""Commit groups: the batches in which threads commit asynchronous work, and wait for it."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from kaio.sim._values import Array

Work = TypeVar("Work")


class Queue(Generic[Work]):
    def __init__(self, lanes: int) -> None:
        #: For each lane, how many groups it has committed, and how many it has waited for.
        self.committed, self.completed = np.zeros((2, lanes), np.int64)
        #: Each piece of work, with its lanes, their group numbers, and which are still pending.
        self._pending: list[tuple[Work, Array, Array, Array]] = []

    def __bool__(self) -> bool:
        return bool(self._pending)

    def add(self, lanes: Array, work: Work) -> None:
        self._pending.append((work, lanes, self.committed[lanes], np.ones(len(lanes), bool)))

    def commit(self, lanes: Array) -> None:
        self.committed[lanes] += 1

    def wait(self, lanes: Array, newest: int) -> Iterator[tuple[Work, Array]]:
        """Complete all but the `newest` groups of some lanes.

        Yield each piece of work that this ends, with a mask of the lanes for which it does.
        """
        self.completed[lanes] = np.maximum(self.completed[lanes], self.committed[lanes] - newest)
        return self._take(self.completed)

    def drain(self, lanes: Array) -> Iterator[tuple[Work, Array]]:
        """Take all work of some lanes, committed or not."""
        limits = self.completed.copy()
        limits[lanes] = self.committed[lanes] + 1
        return self._take(limits)

    def _take(self, limits: Array) -> Iterator[tuple[Work, Array]]:
        for work, lanes, groups, pending in self._pending:
            ended = pending & (groups < limits[lanes])
            if ended.any():
                pending &= ~ended
                yield work, ended
        self._pending = [each for each in self._pending if each[3].any()]
