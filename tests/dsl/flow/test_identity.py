"""Identity, truth, membership and iterators, where they depend on run-time data."""

import functools
import operator

import numpy as np
import pytest

import kaio
from tests.dsl.oracle import agrees, launch

COUNTS = [0, 5, 6], [1, 5, 6], [4, 0, 6], [5, 2, 0]


@agrees(*COUNTS)
def test_arrays_swap(x, out):
    a, b, c = out[:2], out[2:4], out[4:6]
    current = a
    for _ in range(x[0]):
        current[0] += 1
        current = b if current is a else c if current is b else a
    out[6], out[7], out[8] = current is a, current is not b, operator.is_(current, c)
    out[9], out[10] = current is out, out[:2] is a


def test_one_array_passed_twice_is_itself():
    @kaio.kernel
    def kernel(a, b, out):
        chosen = a if out[0] else b
        out[:] = a is b, chosen is a, chosen is b

    a, b = (kaio.Device().alloc_zeros(2, kaio.i32) for _ in "ab")
    for pair, want in (((a, a), [1, 1, 1]), ((a, b), [0, 0, 1]), ((a, a[:1]), [0, 0, 1])):
        kernel[1, 1](*pair, out := np.zeros(3, np.int32))
        assert out.tolist() == want


class Node:
    def __init__(self, value):
        self.value = value


def _view_of_each_trip(x):
    last = x
    for _ in range(x[0]):
        view = x[1:]
        x[1] += view is last
        last = view


def _chosen(use):
    def kernel(x):
        a, b = Node(1), Node(2)
        x[0] = use(a if x[0] else b, a, b)

    return kernel


def _tuples(x):
    a, b = (x[0], 1), (x[1], 2)
    x[0] = (a if x[0] else b) is a


def _axes(x):
    x[0] = kaio.thread_idx == 0


def _ranges(x):
    x[0] = range(x[0]) == range(x[1])


def _two_iterators(x):
    items = iter(x)
    for a, b in zip(items, x, strict=False):
        x[0] = a + b
    x[1] = sum(items)


@pytest.mark.parametrize(
    "kernel",
    [
        _view_of_each_trip,
        _tuples,
        _axes,
        _ranges,
        _two_iterators,
        _chosen(lambda one, a, b: one is a),
        _chosen(lambda one, a, b: one == a),
        _chosen(lambda one, a, b: one != a),
        _chosen(lambda one, a, b: one in [a]),
        _chosen(lambda one, a, b: one in {a}),
        _chosen(lambda one, a, b: a in {one}),
        _chosen(lambda one, a, b: a in set([one])),
        _chosen(lambda one, a, b: {a: 1, b: 2}[one]),
        _chosen(lambda one, a, b: {(a, 1): 1}.get((one, 1), 0)),
        _chosen(lambda one, a, b: [a, b].index(one)),
        _chosen(lambda one, a, b: id(one) == id(a)),
        _chosen(lambda one, a, b: hash(one) == hash(a)),
    ],
)
def test_what_has_no_one_answer_is_refused(kernel):
    with pytest.raises(kaio.CompileError, match=r"chosen|same object|\.x|bounds|`is`|only that"):
        launch(kernel, np.int32([1, 2]))


@agrees(*COUNTS)
def test_the_truth_of_a_range(x, out):
    out[0], out[1], out[2] = bool(range(x[0])), not range(x[1], 2), isinstance(range(x[0]), range)


SEQUENCES = [7, 0, 1, 2, 9], [0, 3], [4, 4, 4]


@pytest.mark.parametrize(
    "make",
    [
        iter,
        reversed,
        lambda x: map(lambda v: v + 1, x),
        lambda x: map(sum, enumerate(x)),
        lambda x: map(sum, zip(x, x[::-1], strict=True)),
        lambda x: reversed(range(len(x))),
        lambda x: iter(range(300)),
    ],
)
def test_iterators_are_used_up(make):
    @agrees(*SEQUENCES)
    def test(x, out):
        items = make(x)
        out[0] = next(items)
        for v in items:
            if v < 2:
                break
        out[1] = next(items, -5)
        out[2], out[3] = sum(items), sum(items)
        out[4] = max(items, default=-7)
        items = make(x)
        for k in range(x[0]):
            out[5 + k] = functools.reduce(operator.add, items, 0)

    test()


@agrees(np.zeros((3, 3), np.int32), np.zeros((2, 3), np.int32), size=54)
def test_a_sequence_broadcasts(x, out):
    cubes = out.reshape(6, 3, 3)[:, : len(x)]
    cubes[0] = (255, 128, x[0, 0])
    cubes[1] = [(5,)]
    cubes[2, :2] = [[1], [2]]
    cubes[3:5] = np.array([7, 8, 9])
    cubes[5, 0] = range(3)


@pytest.mark.parametrize("values", [(1, 2), [(1, 2, 3)] * 2, [[(1, 2, 3)]] * 3])
def test_a_sequence_that_does_not_broadcast_is_refused(values):
    def kernel(x):
        kaio.local(kaio.i32, (3, 3))[:] = values

    with pytest.raises(kaio.CompileError, match="values"):
        launch(kernel, np.zeros(1))
