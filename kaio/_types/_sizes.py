"""Size classes: what a variant of a kernel may assume about the numbers in its launch.

Sizes and indices mean 64 bits, but a GPU computes in 32. Most launches have only small numbers, so
they get a variant that takes 32 bits wherever that gives the same result. Many also keep their row
lengths and radii from launch to launch, so those are constants until they are seen to change.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

#: The largest small number. It leaves a 32-bit integer room for the sum of two.
SMALL = 2**30
#: The sum of two squares of numbers below this fits 32 bits.
TINY = 2**15
#: An integer argument up to this is likely to be a radius, a width or a mode.
_LARGEST_SETTING = 16
#: An axis up to this long mostly holds coordinates or colours, whatever the other sizes do.
_SHORT_AXIS = 4
#: A kernel that needs an axis's size as a constant is compiled for each size up to this.
LONGEST_FIXED = 64

#: An argument's path, and one of its axes.
Axis = tuple[str, int]
#: Returns the size of an axis as `capped` does, or None if it is not known.
SizeOf = Callable[[Axis], int | None]


def capped(size: int) -> int:
    """All sizes past the longest that can be fixed count as one."""
    return LONGEST_FIXED + 1 if size > LONGEST_FIXED else int(size)


def fixed_condition(name: str, size: int) -> str:
    return f"{name} >= {size}" if size > LONGEST_FIXED else f"{name} == {size}"


class Bounds(NamedTuple):
    """The least and the most that an integer argument, or the size of an array's axis, can be."""

    path: str
    axis: int | None
    least: int
    most: int

    def __str__(self) -> str:
        name = self.path if self.axis is None else f"{self.path}.shape[{self.axis}]"
        return self.condition(name).replace(str(SMALL), "2**30")

    def condition(self, name: str) -> str:
        is_exact = self.least == self.most
        return f"{name} == {self.most}" if is_exact else f"{self.least} <= {name} <= {self.most}"

    def holds(self, other: "Bounds | None") -> bool:
        return other is not None and self.least <= other.least and other.most <= self.most


def integer_bounds(path: str, number: int) -> Iterator[Bounds]:
    if 0 <= number <= _LARGEST_SETTING:
        yield Bounds(path, None, number, number)
    elif abs(number) <= SMALL:
        yield Bounds(path, None, 0 if number > 0 else -SMALL, SMALL)


def shape_bounds(path: str, shape: tuple[int, ...]) -> Iterator[Bounds]:
    """The first axis mostly counts items, and is the likeliest to change, so it is never exact."""
    if len(shape) > 1 and 0 not in shape:
        if shape[0] < TINY:
            yield Bounds(path, 0, 0, TINY - 1)
        yield from (Bounds(path, axis, n, n) for axis, n in enumerate(shape) if axis)


class SizeClasses(NamedTuple):
    """Which of a launch's numbers are small. Arguments are named by their paths."""

    #: The arrays in which no size, and no distance between two elements, is over SMALL.
    arrays: frozenset[str]
    #: Whether the grid has at most SMALL threads along x. Along y and z it always has.
    grid: bool
    bounds: tuple[Bounds, ...]

    def broken_by(self, launch: "SizeClasses") -> list[Bounds]:
        found = {each[:2]: each for each in launch.bounds}
        return [each for each in self.bounds if not each.holds(found.get(each[:2]))]

    def widened_for(self, launch: "SizeClasses") -> "SizeClasses":
        """Return classes that hold another launch too, and most of those that may follow it."""
        broken, found = self.broken_by(launch), {each[:2]: each for each in launch.bounds}
        shapes_vary, kept = any(each.axis is not None for each in broken), []
        for each in self.bounds:
            if each not in broken:
                kept += [each] * (each.axis is None or not shapes_vary or each.most <= _SHORT_AXIS)
            elif each.axis is None and (other := found.get(each[:2])):
                kept.append(Bounds(each.path, None, min(each.least, other.least, 0), SMALL))
        return self._replace(bounds=tuple(kept))
