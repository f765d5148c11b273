"""What the generator knows about an expression, so that it means the same to Python and kaio.

A type's name, such as "u8", is a sort: the value has exactly that type in both. The other scalar
sorts have the same value in both, but perhaps not the same type, which limits how they are used.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

SIGNED, UNSIGNED = ("i8", "i16", "i32", "i64"), ("u8", "u16", "u32", "u64")
NARROW, SHORT_FLOATS = ("i8", "i16", "u8", "u16"), ("f16", "bf16")
INTEGERS, FLOATS = SIGNED + UNSIGNED, (*SHORT_FLOATS, "f32", "f64")
EXACT = INTEGERS + FLOATS
NUMPY = {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in EXACT if name != "bf16"}
NUMPY |= {"bf16": np.dtype(ml_dtypes.bfloat16), "boolean": np.dtype(bool)}

#: Python's bool or NumPy's.
BOOL = "boolean"
#: A Python integer that is made of literals and counters, so that its floats are Python's too.
COUNT = "count"
#: A Python integer that comes from a typed one. Beside a Python float it is the default float.
DERIVED = "derived"
#: A Python integer that is surely no literal, and so stays exact beside an i32.
WIDE = "wide"
#: The variable of a range that starts at a literal.
COUNTER = "counter"
#: Any of those four.
WHOLE = "whole"
#: A Python integer that can't be negative, and may need all 64 bits.
HASH = "hash"
#: A Python float, and one that is an unannotated argument of the kernel.
REAL, ARGUMENT = "real", "argument"
#: A Python number that floats are added to, which makes it an f32.
TOTAL = "total"
PYTHON = COUNT, DERIVED, WIDE, WHOLE, HASH, REAL, TOTAL
#: An integer from -3 to 3, of a signed type or Python's own.
OFFSET = "offset"
#: Its type depends on the path taken.
ANY_INTEGER, ANY_FLOAT = "any integer", "any float"
#: It may be unset, or no number. Only wild programs have these.
DOUBTFUL = "doubtful"

_INCLUDED = {COUNT: (COUNTER,), WIDE: (COUNTER, DERIVED), WHOLE: (COUNT, COUNTER, DERIVED, WIDE)}


def includes(sort: "Sort", other: "Sort") -> bool:
    """Whether a value of the sort `other` is one of `sort`."""
    return other == sort or other in _INCLUDED.get(sort, ())


def widest_float(names: set[str]) -> str:
    names = names | {"f32"} if names >= set(SHORT_FLOATS) else names
    return max(names.intersection(FLOATS), key=FLOATS.index)


#: For each type, the pairs of different types that promote to it.
PROMOTING = {name: [] for name in EXACT}
for _a, _b in itertools.permutations((*EXACT, BOOL), 2):
    if _a in FLOATS or _b in FLOATS:
        PROMOTING[widest_float({_a, _b})].append((_a, _b))
    elif (_joint := np.result_type(NUMPY[_a], NUMPY[_b])).kind != "f":
        PROMOTING[f"{_joint.kind}{8 * _joint.itemsize}"].append((_a, _b))

REALS = 0.1, 0.1, 0.5, -2.5, 1 / 3, 1e-3, 0.0, 7.0, 255.5, 2049.0000001, 16777217.0
FLOAT_EDGES = 0.0, -0.0, 1.0, -1.0, 0.5, 0.1, -2.5, 3.0, 4.0, 255.5, 2049.0, 65504.0, 65520.0
FLOAT_EDGES += 16777217.0, 2.0**31, -(2.0**63), 2.0**64, 6e-8, 2.0**-15, 1e-40, 2.0**127, 1e300


def limits(name: str) -> tuple[int, int]:
    info = np.iinfo(NUMPY[name])
    return int(info.min), int(info.max)


def integer_of(rng, name: str) -> int:
    """Draw a number that fits the type: small, at the edge of some type, or anywhere."""
    lo, hi = limits(name)
    roll = rng.random()
    if roll < 0.5:
        return max(lo, rng.randint(-3, 9))
    if roll < 0.6:
        return rng.randint(lo, hi)
    edge = rng.choice(limits(rng.choice(INTEGERS))) if roll < 0.85 else 1 << rng.randrange(64)
    return min(max(edge + rng.randint(-1, 1), lo), hi)


class Group(NamedTuple):
    """A container whose items all have one sort."""

    kind: str
    item: "Sort"
    size: int = 2

    @property
    def has_own_slots(self) -> bool:
        return self.kind not in ("tuple", "Pair")

    def accessors(self) -> list[str]:
        if self.kind == "dict":
            return ["['a']", "['b']"]
        if self.kind in ("Pair", "Box"):
            return [".a", ".b"]
        return [f"[{at}]" for at in (*range(self.size - 1), -1)]

    def display(self, items: list[str]) -> str:
        if self.kind == "dict":
            return "{{'a': {}, 'b': {}}}".format(*items)
        opening, closing = {"list": "[]", "tuple": "()"}.get(self.kind, (f"{self.kind}(", ")"))
        return opening + ", ".join(items) + closing


class View(NamedTuple):
    """A one-dimensional array of at least four elements."""

    dtype: str
    space: str


class Stream(NamedTuple):
    """An iterator. If it is numbered, it gives pairs of a counter and an item."""

    item: str
    is_numbered: bool = False


Sort = str | Group | View | Stream


def is_mutable(sort: Sort) -> bool:
    return isinstance(sort, Group) and (sort.has_own_slots or is_mutable(sort.item))


class Place(NamedTuple):
    """A variable, or an item of one."""

    text: str
    sort: Sort
    assignable: bool = True
    #: It may still hold the Python literal that it started with, in place of a typed value.
    literal: bool = False
    #: Other names may refer to its containers. Where the rules are kept, those aren't replaced.
    aliased: bool = False
    #: It is annotated, and so converts any number that it is given.
    annotated: bool = False
    #: It started as `u8(...)` or the like, and so wraps a Python integer that it is given.
    keeps_type: bool = False

    def read(self) -> str:
        """Its value, which is the same whether or not a literal has taken its type yet."""
        if self.sort == TOTAL:
            return f"f32({self.text})"
        return f"{self.sort}({self.text})" if self.literal else self.text

    def with_items(self) -> Iterator["Place"]:
        yield self
        if isinstance(group := self.sort, Group):
            assignable = group.has_own_slots and not (self.aliased and is_mutable(group.item))
            for accessor in group.accessors():
                item = Place(self.text + accessor, group.item, assignable, aliased=self.aliased)
                yield from item.with_items()


class Function(NamedTuple):
    name: str
    parameters: tuple[Sort, ...]
    result: Sort
    #: Whether its scalar types are written as annotations, which convert.
    annotated: bool = False
