"""A *team* is the threads that share a row: some lanes of a warp, a block, or a cluster."""

import abc
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kaio

Step = Callable[..., Any]


class Team(NamedTuple):
    #: The team's threads in each block, a power of two. If they fit a warp, teams share a block.
    lanes: int
    blocks: int = 1

    @property
    def block_threads(self) -> int:
        return self.lanes if self.lanes > kaio.warp.size else 128

    @property
    def per_block(self) -> int:
        return self.block_threads // self.lanes

    def lane(self) -> Any:
        return kaio.thread_idx.x % self.lanes

    def within_block(self) -> Any:
        """Return the number of this thread's team among those of its block."""
        return kaio.thread_idx.x // self.lanes if self.per_block > 1 else 0

    def sums(self, values: tuple[Any, ...]) -> Any:
        if self.lanes <= kaio.warp.size:
            return tuple(self._within_warp(operator.add, value) for value in values)
        return kaio.cluster.sum(values) if self.blocks > 1 else tuple(map(kaio.block.sum, values))

    def max(self, value: Any) -> Any:
        if self.lanes <= kaio.warp.size:
            return self._within_warp(kaio.math.fmax, value)
        return (kaio.cluster if self.blocks > 1 else kaio.block).max(value)

    def _within_warp(self, combine: Callable[[Any, Any], Any], value: Any) -> Any:
        for bit in range(self.lanes.bit_length() - 1):
            value = combine(value, kaio.warp.shuffle_xor(value, 1 << bit))
        return value


class Spread(abc.ABC):
    """Items that are spread over a team. A `step(total, *item)` adds one item to a total."""

    team: Team

    @abc.abstractmethod
    def fold(self, steps: Sequence[Step], initial: float) -> tuple[Any, ...]:
        """Return each step's total over this thread's items."""

    def sums(self, *steps: Step) -> Any:
        return self.team.sums(self.fold(steps, 0.0))

    def sum(self, step: Step) -> Any:
        return self.sums(step)[0]

    def max(self, step: Step, least: float) -> Any:
        return self.team.max(*self.fold([step], least))
