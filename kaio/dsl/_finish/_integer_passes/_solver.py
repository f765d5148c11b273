"""Solves for the ranges of a graph, in which each follows from others and loops lead back."""

import heapq
from collections.abc import Callable
from functools import reduce

from kaio._types._sizes import SMALL
from kaio.dsl._finish._integer_passes import _intervals as intervals
from kaio.dsl._finish._integer_passes._intervals import whole, wrapped
from kaio.dsl._finish._integer_passes._steps import Interval

#: A bound that a loop moves jumps to the next of these, so that it is settled in a few rounds.
_UPPER_BOUNDS = 0, SMALL, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**65
_LOWER_BOUNDS = 0, -SMALL, -(2**31), -(2**63)


class Node:
    """A range, and how it follows from others. That of a phi is the hull of its inputs."""

    def __init__(self, bits: int, value: Interval | None = None, kind: str = "") -> None:
        self.bits, self.value = bits, value
        #: "phi", "add", "sub", "copy" of its first input, "choice" among its first two, or "".
        self.kind = kind
        #: For a phi, the block where its paths meet.
        self.merge: object = None
        #: A range that is known to hold by other means.
        self.limit: Interval | None = None
        self.rule: Callable[[list[Interval]], Interval] | None = None
        self.inputs: list[Node] = []
        self.readers: list[Node] = []
        #: The phi that it is written to, and whether a loop takes it back to an earlier reader.
        self.phi: Node | None = None
        self.is_carried = False
        self.number = 0

    @property
    def range(self) -> Interval:
        return self.value or whole(self.bits)

    def computed(self) -> Interval:
        if self.rule is None:
            return self.range
        return wrapped(*self.rule([each.range for each in self.inputs]), self.bits)

    def tighten(self) -> None:
        """Compute the range again, from those of the inputs."""
        if self.kind == "phi":
            value = wrapped(
                *reduce(intervals.hull, (each.range for each in self.inputs)), self.bits
            )
        else:
            value = self.computed()
        if self.limit:
            lo, hi = intervals.read(value, self.bits, signed=True)
            lo, hi = max(lo, self.limit[0]), min(hi, self.limit[1])
            value = (lo, hi) if lo <= hi else self.limit
        self.value = value


def grow(nodes: list[Node]) -> None:
    """Grow the ranges until they hold for every trip of every loop."""
    pending = list(range(len(nodes)))
    is_pending = [True] * len(nodes)
    while pending:
        node = nodes[heapq.heappop(pending)]
        is_pending[node.number] = False
        value = node.computed()
        if value == node.value:
            continue
        node.value, readers = value, node.readers
        if (phi := node.phi) and not (phi.value and intervals.within(value, phi.value)):
            phi.value = _widened(phi, value, node.is_carried)
            readers = readers + phi.readers
        for each in readers:
            if not is_pending[each.number]:
                is_pending[each.number] = True
                heapq.heappush(pending, each.number)


def _widened(phi: Node, value: Interval, is_carried: bool) -> Interval:
    if phi.value is None:
        return value
    lo, hi = intervals.hull(phi.value, value)
    if is_carried and lo < phi.value[0]:
        lo = next(each for each in _LOWER_BOUNDS if each <= lo)
    if is_carried and hi > phi.value[1]:
        hi = next(each for each in _UPPER_BOUNDS if each >= hi)
    # The whole range is kept in both its forms, signed and not, so that it holds any other.
    half = 1 << phi.bits - 1
    return (lo, hi) if hi - lo < 2 * half - 1 else (-half, 4 * half)


def tighten(nodes: list[Node]) -> None:
    """Compute each range once more, which takes back most of what widening overshot."""
    for node in nodes:
        if node.phi and node is node.phi.inputs[-1]:
            node.phi.tighten()
    for node in nodes:
        node.tighten()
        if node.phi and node is node.phi.inputs[-1]:
            node.phi.tighten()
