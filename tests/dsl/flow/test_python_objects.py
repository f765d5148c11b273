"""Helpers, closures and containers, with their state carried through run-time control flow."""

import copy
import dataclasses
import functools
import math
import operator
import types
from typing import NamedTuple

import attrs

from tests.dsl.oracle import agrees

MIXED = [0, 0, 0, 0], [3, 1, 4, 1], [-2, 7, -1, 5], [2, -9, 2, 0]


@agrees(*MIXED)
def test_lists_and_dicts_are_carried(x, out):
    sums, stats = [[0, 0], [0, 0]], {"low": x[0], "high": x[0]}
    same = sums[1]
    for k in range(len(x)):
        if x[k] > 0:
            sums[0][0] += x[k]
            same[1] += 1
        stats["low"], stats["high"] = min(stats["low"], x[k]), max(stats["high"], x[k])
    out[0], out[1], out[2], out[3] = sums[0][0], sums[1][1], *stats.values()


@agrees(*MIXED)
def test_whole_containers_can_be_rebound(x, out):
    acc, other = [0, 1], [5, 6]
    for k in range(len(x)):
        acc = [a + x[k] for a in acc]
        if x[k] & 1:
            acc, other = other, acc
        acc[0] += 1
    out[0:4] = acc + other


@agrees(*MIXED)
def test_a_chosen_container_can_change_once_the_others_are_done_with(x, out):
    a, b = [1, 2], [3, 4]
    chosen = a if x[0] > 0 else b
    out[0] = a[0] + b[0]
    chosen[0] += 10
    out[1], out[2], out[3] = chosen[0], chosen[1], a[1]


@agrees(*MIXED)
def test_both_arms_may_append(x, out):
    items = []
    for k in range(4):
        if x[k] > 0:
            items.append(x[k])
        else:
            items.append(-k)
    out[:4] = items


@agrees(*MIXED)
def test_closures_share_their_variables(x, out):
    def make_counter():
        count = 0

        def bump(by=1):
            nonlocal count
            if by > 0:
                count += by
            return count

        return bump

    first, second, total = make_counter(), make_counter(), 0

    def add(v):
        nonlocal total
        total += v

    for k in range(len(x)):
        add(first(x[k]))
        if x[k] < 2:
            second()
    out[0], out[1], out[2] = first(0), second(by=0), total


class Vec(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vec(scale * self.x, scale * self.y)

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __abs__(self):
        return max(abs(self.x), abs(self.y))

    @property
    def larger(self):
        return self.x if self.x > self.y else self.y


@agrees(*MIXED)
def test_named_tuples_with_operators(x, out):
    v = Vec(0, 1)
    for k in range(len(x)):
        v = v + int(x[k]) * Vec(1, 2)
        if abs(v) > 5:
            v = -v._replace(x=v.larger)
    out[0], out[1] = v
    out[2], out[3], out[4] = v == (0, 1), v < Vec(3, 0), x[0] in (2, 3)


@dataclasses.dataclass
class Running:
    total: int = 0
    count: int = 0
    peak: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.peak = self.total if self.total > 0 else 0

    def __iadd__(self, value):
        self.total += value
        self.count += 1
        if self.total > self.peak:
            self.peak = self.total
        return self

    def __bool__(self):
        return bool(self.total != 0)


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Best:
    score: int
    at: int


@agrees(*MIXED)
def test_dataclasses(x, out):
    running, best = Running(x[0]), Best(-100, -1)
    for k, value in enumerate(x):
        running += value
        best = max(best, Best(value, k))
    moved = dataclasses.replace(best, at=best.at + 1)
    out[:7] = (
        running.total,
        running.count,
        running.peak,
        not running,
        best.score,
        moved.at,
        best == moved,
    )


class Shape:
    sides = 0

    def __init__(self, size):
        self.__size = size if size > 0 else 1

    @property
    def size(self):
        return self.__size

    @size.setter
    def size(self, value):
        self.__size = min(value, 6)

    def perimeter(self):
        return self.sides * self.size

    @staticmethod
    def clamp(v):
        return 0 if v < 0 else v

    @classmethod
    def unit(cls):
        return cls(1)


class Square(Shape):
    sides = 4

    def perimeter(self):
        return super().perimeter() + (1 if self.size > 2 else 0)

    def __call__(self, k):
        return self[k] + len(self)

    def __getitem__(self, k):
        return self.size if k > 0 else -self.size

    def __len__(self):
        return 4


@attrs.define
class Point:
    x: int


@agrees(*MIXED)
def test_ordinary_classes(x, out):
    square, point, bag = Square(x[0]), Point(x[1]), types.SimpleNamespace(n=0)
    for k in range(x[2]):
        square.size += k
        point.x += Shape.clamp(x[3])
        bag.n += 2
    out[:5] = square.perimeter(), Square.unit().perimeter(), square(x[1]), point.x, bag.n


@agrees(*MIXED)
def test_comprehensions_and_generators(x, out):
    def pairs(items):
        for k in range(len(items) - 1):
            if k != 1:
                yield items[k], items[k + 1]

    values = [x[k] if x[k] > 0 else 0 for k in range(4)]
    table = {k: v * 2 for k, v in enumerate(values) if k % 2}
    first, *rest = values
    out[0], out[1], out[2] = sum(values), table[3], sum(a * b for a, b in pairs(values)) + first
    out[3] = sum(x[k] for k in range(len(x)) if x[k] > 0)
    out[4], out[5] = any(v < 0 for v in x), all(k >= 4 or x[k] != 1 for k in range(6))
    out[6], out[7], out[8] = max(x), min(rest, key=lambda v: -v), math.prod(rest)
    out[9:12] = sorted(rest, reverse=True)


@agrees(*MIXED)
def test_iterating_arrays(x, out):
    total = 0
    for k, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False), start=1):
        total = total * 2 + k * a - b
    for a, weight in zip((x[0], x[1]), (5, 7), strict=True):
        total += a * weight
    out[0], out[1], out[2] = total, 4 in x, x[0] in range(-2, 9, 2)


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@twice
def halve_if_even(v):
    return v // 2 if v % 2 == 0 else v


def power(base, exponent):
    return 1 if exponent == 0 else base * power(base, exponent - 1)


relu = lambda v: v if v > 0 else 0


@agrees(*MIXED)
def test_functions_as_values(x, out):
    values = [x[k] for k in range(4)]
    out[0] = functools.reduce(operator.add, map(relu, values))
    out[1] = functools.partial(power, exponent=3)(x[1])
    out[2] = halve_if_even(v=x[2])
    out[3] = functools.reduce(max, copy.copy(values))
    out[4] = isinstance(x[0], tuple) + 2 * (x[0] is None)


@agrees([3])
def test_a_counter_has_only_the_attributes_of_pythons_int(x, out):
    for k in range(x[0]):
        out[k] = hasattr(k, "dtype") + 2 * hasattr(k, "bit_length") + 4 * hasattr(x[0], "dtype")
        out[k + 3] = getattr(k * 0.5, "itemsize", 7)
