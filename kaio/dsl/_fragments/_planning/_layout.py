"""Which elements of a fragment each thread holds.

The index along each axis is written as a mixed-radix number. Some of its *digits* are digits of the
thread's number too, and the others count the thread's registers. A digit of the thread's number
that no axis uses tells apart *copies*. An index past the end of an axis is *padding*.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kaio.ir._targets import WARP_SIZE

Shape = tuple[int, ...]
#: For each axis of one fragment, the axis of another that it corresponds to, if any.
AxisMap = tuple[int | None, ...]

#: The accesses of a warp are merged in lines of this many bytes.
_LINE_BYTES = 128


class Digit(NamedTuple):
    """`index // weight % size` is `thread // stride % size`. The size is a prime."""

    weight: int
    size: int
    stride: int


def primes(number: int) -> list[int]:
    """Return the prime factors, least first."""
    factor = next((n for n in range(2, number + 1) if number % n == 0), None)
    return [factor, *primes(number // factor)] if factor else []


def digits(weight: int, size: int, stride: int) -> tuple[Digit, ...]:
    """Return the digits that give `size` threads, `stride` apart, indices `weight` apart."""
    found = []
    for factor in primes(size):
        found.append(Digit(weight, factor, stride))
        weight, stride = weight * factor, stride * factor
    return tuple(found)


class Axis(NamedTuple):
    size: int
    #: Lowest first. An axis of size 1 has none, so every thread has its element.
    digits: tuple[Digit, ...] = ()

    def resized(self, size: int) -> "Axis":
        return Axis(size, self.digits if size > 1 else ())

    @property
    def offsets(self) -> tuple[int, ...]:
        """The indices that a thread holds, counted from its first."""
        return _offsets(self)

    @property
    def run(self) -> int:
        """A thread's elements come in runs of this many consecutive ones."""
        return math.gcd(self.size, self.digits[0].weight) if self.digits else self.size

    @property
    def period(self) -> int:
        """Elements that are this far apart are in the same threads."""
        return self.digits[-1].weight * self.digits[-1].size if self.digits else 1

    @property
    def is_padded(self) -> bool:
        last = sum(digit.weight * (digit.size - 1) for digit in self.digits)
        return last + self.offsets[-1] >= self.size


@functools.lru_cache(1024)
def _offsets(axis: Axis) -> tuple[int, ...]:
    indices = np.arange(axis.size)
    for digit in axis.digits:
        indices = indices[indices // digit.weight % digit.size == 0]
    return tuple(indices.tolist())


class Layout(NamedTuple):
    #: The size of the team.
    threads: int
    axes: tuple[Axis, ...]

    @classmethod
    def copied(cls, threads: int, shape: Shape) -> "Layout":
        """The layout in which every thread has every element."""
        return cls(threads, tuple(map(Axis, shape)))

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def counts(self) -> Shape:
        """The shape of one thread's part."""
        return tuple(len(axis.offsets) for axis in self.axes)

    @property
    def T(self) -> "Layout":
        return Layout(self.threads, self.axes[::-1])

    @property
    def is_padded(self) -> bool:
        return any(axis.is_padded for axis in self.axes)

    def resized(self, shape: Shape) -> "Layout":
        return Layout(self.threads, tuple(map(Axis.resized, self.axes, shape)))

    def picked(self, axes: AxisMap, shape: Shape) -> "Layout":
        """Return the layout of `shape`, whose axes are laid out as these of ours are."""
        chosen = (Axis(1) if at is None else self.axes[at] for at in axes)
        return Layout(self.threads, tuple(map(Axis.resized, chosen, shape)))

    def copies(self) -> list[tuple[int, int]] | None:
        """Return the stride and size of each part of a thread's number that no axis uses.

        The result is None if two axes use the same part, which no fragment can.
        """
        used = sorted((d.stride, d.size) for axis in self.axes for d in axis.digits)
        unused, reached = [], 1
        for stride, size in [*used, (self.threads, 1)]:
            if stride % reached:
                return None
            unused += [(reached, stride // reached)] * (stride > reached)
            reached = stride * size
        return unused

    def table(self) -> np.ndarray[Any, Any]:
        """For each thread and register, the element's position in C order, or -1 for padding."""
        thread = np.arange(self.threads).reshape(-1, *[1] * len(self.axes))
        place, is_real = np.zeros_like(thread), np.ones_like(thread, bool)
        for axis, offsets in zip(self.axes, np.ix_(*(a.offsets for a in self.axes)), strict=True):
            index = offsets + sum(thread // d.stride % d.size * d.weight for d in axis.digits)
            place, is_real = place * axis.size + index, is_real & (index < axis.size)
        return np.where(is_real, place, -1).reshape(self.threads, -1)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """Return the layout in which a reshaped fragment keeps its registers, if there is one."""
        inner = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        found: list[list[Digit]] = [[] for _ in shape]
        for number, axis in reversed(list(enumerate(self.axes))):
            for digit in axis.digits:
                weight = digit.weight * math.prod(self.shape[number + 1 :])
                at = next(n for n, size in enumerate(inner) if size <= weight)
                moved = digit._replace(weight=weight // inner[at])
                if weight % inner[at] or moved.weight % Axis(0, tuple(found[at])).period:
                    return None
                found[at].append(moved)
        axes = (Axis(0, tuple(each)).resized(n) for n, each in zip(shape, found, strict=True))
        return Layout(self.threads, tuple(axes))

    def __str__(self) -> str:
        return " by ".join(f"{axis.size} = {_in_words(axis)}" for axis in self.axes)


def levels(axis: Axis) -> list[tuple[str, int, int]]:
    """Return the owner, size and stride of all its digits, lowest first, with neighbours joined."""
    found: list[tuple[str, int, int]] = []
    reached = 1
    for weight, size, stride in axis.digits:
        found += [("registers", weight // reached, 0)] * (weight > reached)
        owner, reached = "lanes" if stride < WARP_SIZE else "warps", weight * size
        if found and found[-1][0] == owner and found[-1][1] * found[-1][2] == stride:
            found[-1] = owner, found[-1][1] * size, found[-1][2]
        else:
            found.append((owner, size, stride))
    return found + [("registers", -(-axis.size // reached), 0)] * (axis.size > reached)


def _in_words(axis: Axis) -> str:
    return " x ".join(f"{size} {owner}" for owner, size, _ in levels(axis)) or "1 register"


def inverse(axes: AxisMap, rank: int) -> AxisMap:
    return tuple(axes.index(at) if at in axes else None for at in range(rank))


def axis_order(rank: int, fastest: int) -> list[int]:
    """Return the axes from the fastest to the slowest."""
    return sorted(range(rank), key=lambda at: (at != fastest % rank, -at))


def blocked(
    threads: int, shape: Shape, fastest: int = -1, run: int = 1, itemsize: int = 4
) -> Layout:
    """Return a layout in which neighbouring threads have neighbouring runs of the fastest axis."""
    fastest %= max(len(shape), 1)
    order = axis_order(len(shape), fastest)
    while run > 1 and (shape[fastest] % run or math.prod(shape) < run * threads):
        run //= 2
    reached = [run if at == fastest else 1 for at in range(len(shape))]
    found: list[list[Digit]] = [[] for _ in shape]
    stride = 1
    for factor in primes(threads):
        left = {at: -(-shape[at] // reached[at]) for at in order if shape[at] > reached[at]}
        is_narrow = fastest in left and stride < WARP_SIZE
        is_narrow = is_narrow and reached[fastest] * itemsize < _LINE_BYTES // 2
        if left:
            at = fastest if is_narrow else _least_padded(left.items(), factor)
            found[at].append(Digit(reached[at], factor, stride))
            reached[at] *= factor
        stride *= factor
    return Layout(threads, tuple(map(Axis, shape, map(tuple, found))))


def _least_padded(lengths: Iterable[tuple[int, int]], factor: int) -> int:
    """Return the first axis that can be shared among `factor` threads with the least waste."""
    return min(lengths, key=lambda each: -each[1] % factor / each[1])[0]


def spread(threads: int, rest: Sequence[int] = ()) -> Layout:
    """Return the layout in which item `i` of the first axis is thread `i`'s."""
    return Layout(threads, (Axis(threads, digits(1, threads, 1)), *map(Axis, rest)))
