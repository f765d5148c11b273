"""Bounds the totals of loops whose number of trips is bounded, so that they may take 32 bits.

Where numbers go round a loop through nothing but sums and choices, none can move further than all
the terms that are ever added to it.
"""

import math
from collections.abc import Iterator, Sequence

from kaio.dsl._finish._integer_passes._intervals import read
from kaio.dsl._finish._integer_passes._solver import Node

#: Within this of zero, no sum has wrapped.
_FARTHEST = 2**62


def bound_totals(nodes: Sequence[Node]) -> bool:
    """Set the limits of 64-bit phis, and return whether any got one."""
    carried = dict.fromkeys(node.phi for node in nodes if node.phi and node.is_carried)
    trips: dict[object, int] = {}
    for phi in carried:
        if phi.merge and (count := _most_trips(phi)):
            trips[phi.merge] = min(count, trips.get(phi.merge, count))
    wide = [phi for phi in carried if phi.bits == 64 and phi.merge in trips and _width(phi) >> 31]
    found = False
    for component in _components(wide):
        if len(component) == 1:
            component[0].tighten()
        elif limit := _limit(component, trips):
            found = True
            for node in component:
                node.value = node.limit = limit
    return found


def _width(node: Node) -> int:
    return node.range[1] - node.range[0]


def _original(node: Node) -> Node:
    while node.kind == "copy":
        node = node.inputs[0]
    return node


def _most_trips(phi: Node) -> int | None:
    """A counter that moves one way in each trip can do so only as often as its range allows."""
    backs = [each for each in phi.inputs if each.is_carried]
    step = _original(backs[0])
    if len(backs) > 1 or step.kind not in ("add", "sub") or _original(step.inputs[0]) is not phi:
        return None
    least, most = read(step.inputs[1].range, phi.bits, signed=True)
    if least * most <= 0 or _width(phi) + max(most, -least) >= 1 << phi.bits:
        return None
    return _width(phi) // min(abs(least), abs(most)) + 1


def _sources(node: Node) -> list[Node]:
    """Return the nodes whose value this one takes on, with or without a term added."""
    counts = {"phi": len(node.inputs), "add": 2, "choice": 2, "sub": 1, "copy": 1}
    return [each for each in node.inputs[: counts.get(node.kind, 0)] if each.bits == node.bits]


def _limit(component: list[Node], trips: dict[object, int]) -> tuple[int, int] | None:
    members = set(component)
    #: For each loop that the numbers go round, the first and the last node on the way.
    spans: dict[object, tuple[int, int]] = {}
    for node in component:
        if node.phi and node.is_carried and node.phi in members:
            if node.phi.merge not in trips:
                return None
            start = node.phi.readers[0].number
            first, last = spans.get(node.phi.merge, (start, node.number))
            spans[node.phi.merge] = min(first, start), max(last, node.number)
    if len(spans) > 8:  # so many loops would leave no useful bound, and take quadratic time
        return None
    ends, fall, rise = list[int](), 0, 0
    for node in component:
        is_sum = node.kind in ("add", "sub")
        others = node.inputs if is_sum else _sources(node)
        outside = [read(each.range, 64, signed=True) for each in others if each not in members]
        if not is_sum:
            ends += (end for each in outside for end in each)
        elif len(outside) != 1:
            return None
        else:
            least, most = outside[0] if node.kind == "add" else (-outside[0][1], -outside[0][0])
            times = math.prod(trips[at] for at, (a, b) in spans.items() if a <= node.number <= b)
            fall, rise = fall + times * min(least, 0), rise + times * max(most, 0)
    lo, hi = min(ends, default=-_FARTHEST) + fall, max(ends, default=_FARTHEST) + rise
    return (lo, hi) if -_FARTHEST < lo <= hi < _FARTHEST else None


def _components(roots: list[Node]) -> Iterator[list[Node]]:
    """Yield the strongly connected components behind `roots`, sources first, as Tarjan does."""
    lowest: dict[Node, float] = {}
    open_nodes: list[Node] = []
    path: list[tuple[Node | None, int, Iterator[Node]]] = [(None, 0, iter(roots))]
    while path:
        node, place, pending = path[-1]
        source = next(pending, None)
        if source is not None and source not in lowest:
            lowest[source] = len(open_nodes)
            path.append((source, len(open_nodes), iter(_sources(source))))
            open_nodes.append(source)
            continue
        if source is None:
            path.pop()
            if node is not None and lowest[node] == place:
                yield (component := open_nodes[place:])
                del open_nodes[place:]
                lowest.update(dict.fromkeys(component, math.inf))
            source, node = node, path[-1][0] if path else None
        if node is not None and source is not None:
            lowest[node] = min(lowest[node], lowest[source])
