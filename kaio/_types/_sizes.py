"""Size classes: what a variant of a kernel may assume about the numbers in its launch.

Sizes and indices mean 64 bits, but a GPU computes in 32. Most launches have only small numbers, so
they get a variant that takes 32 bits wherever that gives the same result.
"""

from typing import NamedTuple

#: The largest small number. It leaves a 32-bit integer room for the sum of two.
SMALL = 2**30
#: An axis up to this long, if it is not the first, mostly holds coordinates or colours.
SHORT_AXIS = 4


class SizeClasses(NamedTuple):
    """Which of a launch's numbers are small. Arguments are named by their paths."""

    #: The arrays in which no size, and no distance between two elements, is over SMALL.
    arrays: frozenset[str]
    #: Whether the grid has at most SMALL threads along x. Along y and z it always has.
    grid: bool
    #: The integers that are at most SMALL, each with its lower bound: 0 or -SMALL.
    integers: tuple[tuple[str, int], ...]
    #: The short axes: an array, an axis and its exact size.
    short_axes: frozenset[tuple[str, int, int]] = frozenset()

    def covering(self, other: "SizeClasses") -> "SizeClasses":
        """Return these classes, widened to hold the integers and the short axes of `other` too."""
        lowest = dict(other.integers)
        shared = ((path, min(low, lowest[path])) for path, low in self.integers if path in lowest)
        return self._replace(integers=tuple(shared), short_axes=self.short_axes & other.short_axes)
