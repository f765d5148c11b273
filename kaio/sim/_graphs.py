"""Finds the cycles of a directed graph."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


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
