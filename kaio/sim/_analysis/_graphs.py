"""Graph algorithms: reachability, cycles, and an order of the nodes that respects loops."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
#: Each level of nested loops costs a pass over its nodes. Loops nested deeper than this are left in
#: the order of their numbers.
_DEEPEST_LOOP = 32


def reachable(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the roots and all the nodes that they lead to."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += successors(node)
    return found


def components(
    roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> list[list[Node]]:
    """Return the strongly connected components that the roots reach, by Tarjan's method.

    Each comes after all that it leads to, and starts with the node through which it was entered.
    """
    found: list[list[Node]] = []
    pending: list[Node] = []
    #: For each pending node, the first position in `pending` that it is known to reach.
    lowest: dict[Node, int] = {}
    seen: set[Node] = set()
    for root in roots:
        path = [] if root in seen else [(root, 0, iter(successors(root)))]
        while path:
            node, position, onward = path[-1]
            if node not in seen:
                seen.add(node)
                lowest[node] = position
                pending.append(node)
            for successor in onward:
                if successor not in seen:
                    path.append((successor, len(pending), iter(successors(successor))))
                    break
                lowest[node] = min(lowest[node], lowest.get(successor, position))
            else:
                path.pop()
                if lowest[node] < position:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                found.append(pending[position:])
                del pending[position:]
                for member in found[-1]:
                    del lowest[member]
    return found


def flow_order(edges: Sequence[Sequence[int]]) -> list[int]:
    """Order the nodes so that each loop is in one piece, and only edges to its head lead back.

    `edges` has each node's successors, and node 0 is the entry. Ties go to the lower number.
    """
    nodes = list(range(len(edges)))
    if all(node < successor for node in nodes for successor in edges[node]):
        return nodes
    return _flow_order(nodes, edges, 0)


def _flow_order(nodes: list[int], edges: Sequence[Sequence[int]], depth: int) -> list[int]:
    """`nodes` is a loop with its head first, or the whole graph."""
    if len(nodes) == 1 or depth > _DEEPEST_LOOP:
        return [nodes[0], *sorted(nodes[1:])]
    inside = set(nodes[1:] if depth else nodes)
    inner = {node: [each for each in edges[node] if each in inside] for node in nodes}
    parts = {min(part): part for part in components(nodes, inner.__getitem__)}
    part_of = {node: key for key, part in parts.items() for node in part}
    onward: dict[int, list[int]] = {key: [] for key in parts}
    waiting = dict.fromkeys(parts, 0)
    for node, successors in inner.items():
        for successor in successors:
            if part_of[successor] != part_of[node]:
                onward[part_of[node]].append(part_of[successor])
                waiting[part_of[successor]] += 1
    ready, ordered = sorted(key for key, count in waiting.items() if not count), []
    while ready:
        key = heapq.heappop(ready)
        ordered += _flow_order(parts[key], edges, depth + 1)
        for later in onward[key]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, later)
    return ordered
