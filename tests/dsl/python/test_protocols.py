"""The less common parts of Python mean in a kernel what they mean outside."""

import array
import collections
import contextlib
import dataclasses
import enum
import functools
import math
import operator
from typing import Generic, TypeVar

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D
from tests.dsl.oracle import agrees, launch

INPUTS = [3, -7, 5, 0, 9, 2], [-2, 4, 1, 8, 0, 6], [3, 4, 4, 3, -1, 0]
T = TypeVar("T")


def positive(v):
    return v if v > 0 else 0


@dataclasses.dataclass
class Point:
    x: int
    y: int


class Colour(enum.IntEnum):
    RED = 0
    GREEN = 3


@agrees(*INPUTS)
def test_every_kind_of_pattern(x, out):
    match Point(x[0], x[1]):
        case Point(3, y) if y > 0:
            out[0] = y
        case Point(x=a, y=4) | Point(Colour.GREEN, a):
            out[0] = 100 + a
    match x[0], x[1], x[2]:
        case (3, *rest):
            out[1] = rest[1]
        case (*_, 1) as whole:
            out[1] = whole[1]
    match {"a": x[0], "b": x[2]}:
        case {"c": _}:
            out[2] = -1
        case {"a": 3, **others}:
            out[2] = others["b"]
        case {"a": np.int32() as v}:
            out[2] = v
    match x[4], 1:
        case (float() | str(), _):
            out[3] = -1
        case (np.integer() as n, int(step)) if (n := n + step) > 0:
            out[3] = n


@agrees(*INPUTS)
def test_a_pattern_binds_only_if_it_matches(x, out):
    a = b = 50
    match x[0], x[1]:
        case (a, 4):
            out[0] = 1
        case (b, -7) if b > 100:
            out[0] = 2
    out[1], out[2] = a, b


@agrees(*INPUTS)
def test_a_walrus_binds_in_any_kind_of_function(x, out):
    total = 0

    def outer():
        nonlocal total
        return (total := x[0])

    def generator():
        yield (total := x[1])
        yield total

    out[0], out[1] = outer(), sum(generator())
    out[2], out[3] = (lambda v: (total := v * 2) + total)(x[2]), total


class Clamped:
    def __get__(self, instance, owner):
        return positive(instance.raw)

    def __set__(self, instance, value):
        instance.raw = value if value < 4 else 4


class Base(Generic[T]):
    clamped = Clamped()

    def __init__(self, v):
        self.clamped = v

    @property
    def level(self):
        return 1 if self.raw > 0 else 2

    @functools.cached_property
    def first_seen(self):
        return positive(self.raw)


class Derived(Base):
    @property
    def level(self):
        return super().level * 10

    def __getattr__(self, name):
        return len(name) if self.raw > 0 else -1

    def __setattr__(self, name, value):
        super().__setattr__(name, value if value > -5 else -5)


@agrees(*INPUTS)
def test_attributes_follow_pythons_protocol(x, out):
    base, derived = Base[int](x[4]), Derived(x[1])
    out[0], out[1], out[2], out[3] = base.clamped, derived.level, derived.missing, derived.raw
    out[4] = base.first_seen
    base.raw = 77
    out[5] = base.first_seen


@dataclasses.dataclass(slots=True, frozen=True)
class Size:
    value: int
    least: dataclasses.InitVar[int] = 0

    def __post_init__(self, least):
        if self.value < least:
            object.__setattr__(self, "value", least)


@functools.total_ordering
class Ranked:
    def __init__(self, v):
        self.v = v

    def __lt__(self, other):
        return self.v < other.v

    def __eq__(self, other):
        return self.v == other.v


@functools.singledispatch
def leftmost(item):
    return positive(item)


@leftmost.register
def _(item: tuple):
    return leftmost(item[0])


@contextlib.contextmanager
def bracketing(out, v):
    out[4]: int = max(v, 0)
    try:
        assert v < 100
        yield v
    finally:
        out[5] = min(v, 0)


@agrees(*INPUTS)
def test_the_standard_librarys_wrappers_are_seen_through(x, out):
    out[0], out[1] = Size(x[1], 2).value, dataclasses.replace(Size(1), value=x[0]).value
    out[2], out[3] = Ranked(x[1]) >= Ranked(x[2]), leftmost(((x[0], 1), 2))
    with bracketing(out, x[1]) as v:
        out[6] = v


class Span(collections.namedtuple("Span", "low high")):
    def __new__(cls, a, b):
        return super().__new__(cls, *((a, b) if a < b else (b, a)))


@agrees(*INPUTS)
def test_a_tuple_with_its_own_constructor(x, out):
    out[0], out[1] = Span(x[0], x[1])


class Indexed:
    def __init__(self, *items):
        self.items = items

    def __getitem__(self, at):
        return positive(self.items[at])

    def __index__(self):
        return int(abs(self.items[0]))


@agrees(*INPUTS)
def test_sequences_of_run_time_values(x, out):
    items = [x[0], x[1], x[2], x[3]]
    out[0], out[1] = items.count(x[0]), items.index(x[2])
    items.sort(key=abs, reverse=True)
    out[2], out[3] = items[0], sum(Indexed(x[0], x[1]))
    out[4], out[5] = x[Indexed(x[0])], sum(map(int, items))
    out[6] = operator.contains(items, 5) + 2 * operator.truth(x[3]) + 4 * ("a" in "cat")


@agrees(*INPUTS)
def test_folds_over_an_array_are_loops(x, out):
    out[0], out[1] = max(abs(v) for v in x), min((v * v for v in x[:0]), default=7)
    out[2], out[3] = sum((v for v in x if v > 0), 100), math.prod(v | 1 for v in x)
    out[4], out[5] = sum(map(operator.mul, x, x[1:])), functools.reduce(operator.sub, x)
    out[6] = functools.reduce(max, x, 7)
    squares = [n * n for n in range(300)]
    out[7] = max(squares[n] for n in range(300))


@agrees(*INPUTS)
def test_what_numpy_says_of_scalars_and_arrays(x, out):
    out[0], out[1] = x[0].astype(np.uint8) ^ 4, x[1].item()
    out[2], out[3] = x.dtype.kind == "i", x.dtype.type(x[0] / 2)
    out[4], out[5] = np.isscalar(x[0]), isinstance(x, np.ndarray)
    out[6], out[7] = int(np.round(x[0] / 2)), x.itemsize + x[0].ndim


@agrees(np.arange(12, dtype=np.int32).reshape(4, 3))
def test_a_row_can_be_unpacked(x, out):
    for at, (a, b, c) in enumerate(x):
        out[at] = a * b - c
    out[4], out[5] = x[1, 1:]


@pytest.mark.sim
@pytest.mark.parametrize("length", [1, 3])
def test_unpacking_checks_the_length(length):
    def swap(x):
        x[1], x[0] = x

    with pytest.raises(kaio.KernelError, match="can't unpack x into 2 values"):
        launch(swap, np.ones(length))


def test_an_array_is_an_instance_of_its_annotation():
    def kinds(x):
        x[0], x[1] = isinstance(x, Array), isinstance(x, Array2D)

    assert launch(kinds, np.int32([7, 7]))[0].tolist() == [1, 0]


@agrees([1] * 12, [1] * 11 + [0], [0] + [1] * 11, [1] * 6 + [0] * 6)
def test_a_long_chain_stops_where_python_does(x, out):
    def seen(at):
        out[at] = 1
        return x[at]

    if (
        seen(0)
        and seen(1)
        and seen(2)
        and seen(3)
        and seen(4)
        and seen(5)
        and seen(6)
        and seen(7)
        and seen(8)
        and seen(11)
    ):
        out[10] = 1


@kaio.kernel
def other(x):
    x[0] = 1


TABLE = np.arange(3)


def adds_to_a_table(x):
    table = TABLE
    table += 1


def fills_a_table(x):
    TABLE.fill(0)


def grows_a_user_list(x):
    items = collections.UserList()
    if x[0]:
        items.append(1)


def grows_an_array(x):
    items = array.array("i")
    if x[0]:
        items.append(1)


def labels_a_list(x):
    items = type("Labelled", (list,), {})()
    if x[0]:
        items.label = 1


def counts_attributes(x):
    point = Point(1, 2)
    if x[0]:
        point.z = 1
    x[0] = len(vars(point))


def reads_a_property_too_early(x):
    match Base(x[0]):
        case Base(raw=1, level=level):
            x[0] = level


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: other(x), "another kernel can't call or launch"),
        (lambda x: other[1, 1](x), "another kernel can't call or launch"),
        (lambda x: print(locals()), "can't see the variables"),
        (lambda x: print(globals()), "can't see the variables"),
        (lambda x: print(eval("x")), "can't see the variables"),
        (lambda x: print(pow(x[0], 2, 5)), "modulus"),
        (adds_to_a_table, "read-only"),
        (fills_a_table, "read-only"),
        (grows_a_user_list, "would depend on what happens"),
        (grows_an_array, "would depend on what happens"),
        (labels_a_list, "setting an attribute of a Labelled"),
        (counts_attributes, "point.z can't be used"),
        (reads_a_property_too_early, "Put that part first"),
    ],
)
def test_what_would_differ_is_refused(function, message):
    with pytest.raises(kaio.CompileError, match=message):
        launch(function, np.int32([1]))
    assert TABLE.tolist() == [0, 1, 2]


def test_a_captured_buffer_must_be_an_argument(device):
    buffer = device.alloc_zeros(4, np.int32)
    with pytest.raises(kaio.CompileError, match="Pass it as an argument"):
        launch(lambda x: print(buffer[x[0]]), np.int32([1]))


def test_a_generator_that_never_yields_meets_the_limit(monkeypatch):
    def spinning():
        while True:
            pass
        yield

    monkeypatch.setattr("kaio.dsl._flow._state.MAX_STEPS", 1000)
    with pytest.raises(kaio.CompileError, match="limit"):
        launch(lambda x: print(*spinning()), np.int32([1]))
