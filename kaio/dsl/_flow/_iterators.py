"""Iterators that make run-time loops. Like Python's own, they are used up as they go."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import attrs

from kaio.dsl._core._refusal import Poison, usable
from kaio.dsl._core._traced_object import TracedObject
from kaio.dsl._flow._steps import Steps


class UsedInItsLoop(BaseException):
    """The body of a loop uses the loop's own iterator, so its trips can't be counted ahead."""

    def __init__(self, cursor: "Cursor") -> None:
        self.cursor = cursor


@attrs.frozen(eq=False, repr=False)
class Cursor(TracedObject):
    """An iterator over `item(k) for k in range(length)`."""

    length: Any
    item: Callable[[Any], Any]
    #: Holds how many items are gone. As a list, it is carried through branches and loops.
    taken: list[Any] = attrs.Factory(lambda: [0])
    #: The loop that is counting through the items by itself, if there is one.
    counted_by: list[object] = attrs.Factory(list)

    def describe_in_kernel(self) -> str:
        return "an iterator"

    def containers(self) -> tuple[Any, ...]:
        return self.taken, self.item

    @property
    def start(self) -> Any:
        if self.counted_by:
            raise UsedInItsLoop(self)
        return usable(self.taken[0])

    def take(self, position: Any) -> Any:
        self.taken[0] = position + 1
        return self.item(position)

    def hand_over(self) -> None:
        """Mark this iterator as used up, since another one has taken over its remaining items."""
        self.taken[0] = Poison(
            "this iterator was given to zip(), enumerate() or map(), and can't be used beside "
            "the one that they made\nUse only that one, or loop over a range and index."
        )

    def __iter__(self) -> Iterator[Any]:
        # Something else may take items between any two of these.
        while rest := list(islice(Steps(self.start, self.length, item=self.take), 1)):
            yield rest[0]
