"""A loop with a constant count is unrolled by its size, and gives the same results either way."""

import math
from unittest import mock

import numpy as np
import pytest

import kaio
from kaio import Array, f16, f32
from kaio.dsl._flow import _unroll_cost
from kaio.dsl._python import _loops
from tests.dsl.oracle import assert_same, launch


def heavy(t):
    """About a hundred instructions, of which one is a square root."""
    for k in kaio.unroll(range(20)):
        t = (t * 0.75 + 0.01 * k - 0.125) * 0.5 * 1.5 + 1
    return math.sqrt(abs(t))


def copies(function):
    """How often `heavy` is in the code. The results must be those of unrolling every loop."""
    x = np.linspace(0.1, 3, 200, dtype=np.float32)
    with mock.patch.object(_unroll_cost, "UNROLL_BUDGET", math.inf):
        (want,) = launch(function, x)
    assert_same(launch(function, x)[0], want)
    return kaio.kernel(function).ptx("sm_90").count("sqrt.rn.f32")


def plain(x: Array[f32]):
    t = x[0]
    for k in range(3, 120, 3):
        t = heavy(t + k)
        if t > 100:
            break
    else:
        x[1] = k
    x[0] = t


def counting_while(x: Array[f32]):
    k = 0
    while k < 40:
        x[k] = heavy(x[k])
        k += 1


def over_a_view(x: Array[f32]):
    x[0] = sum((heavy(v) for v in x[:40].reshape(40)), x[1])


def through_adapters(x: Array[f32]):
    for n, (k, v) in enumerate(zip(reversed(range(40)), x[50:90].reshape(40), strict=True), 3):
        x[k] = heavy(v + n)


def few_trips(x: Array[f32]):
    for k in range(8):
        x[k] = heavy(x[k])


def asked_for(x: Array[f32]):
    for k in kaio.unroll(range(40)):
        x[k] = heavy(x[k])


def starts_as_a_python_float(x: Array[f32]):
    t = 0.1
    for k in range(40):
        t = heavy(t * t / 3 + x[k])
    x[0] = t


def widens_late(x: Array[f32]):
    a = b = f16(x[1])
    for k in range(40):
        a, b = b * b / 7, heavy(x[k] + a)
    x[0] = a


def indexes_a_list(x: Array[f32]):
    values = [x[k] for k in range(40)]
    for k in range(40):
        x[k] = heavy(values[k])


def appends(x: Array[f32]):
    values = []
    for k in range(40):
        values.append(heavy(x[k]))
    x[0] = sum(values)


def count_is_needed_later(x: Array[f32]):
    count = 0
    for k in range(40):
        x[k] = heavy(x[k])
        count += 1
    x[0] = list(range(50))[count]


def takes_from_an_iterator(x: Array[f32]):
    terms = iter([0.5 * k for k in range(40)])
    for k in range(40):
        x[k] = heavy(x[k] + next(terms))


def has_maths_of_its_counter(x: Array[f32]):
    for k in range(100):
        x[k] = heavy(x[k] + math.sin(k))


def passes_64_bits(x: Array[f32]):
    power = 1
    for k in range(100):
        power *= 3
        x[k] = heavy(x[k] + power % 7)


def chooses_a_type_by_its_counter(x: Array[f32]):
    for k in range(40):
        v = f16(x[k]) if k % 2 else x[k]
        x[k] = heavy(f32(v * v))


def declares_shared_memory(x: Array[f32]):
    for k in range(40):
        cell = kaio.shared(f32, 1)
        cell[0] = x[k]
        x[k] = heavy(cell[0])


def fills_a_local_array(x: Array[f32]):
    own = kaio.local(f32, 40)
    for k in range(40):
        own[k] = heavy(x[k])
    x[0] = own[3] + own[39]


def only_the_outer_counter_is_needed(x: Array[f32]):
    starts = x[0], x[1], x[2]
    for channel in range(30):
        t = starts[channel % 3]
        for _ in range(30):
            t = heavy(t + starts[channel % 2])
        x[channel] = t


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (plain, 1),
        (counting_while, 1),
        (through_adapters, 1),
        (few_trips, 8),
        (asked_for, 40),
        (starts_as_a_python_float, 2),
        (widens_late, 3),
        (indexes_a_list, 40),
        (appends, 40),
        (count_is_needed_later, 40),
        (takes_from_an_iterator, 40),
        (has_maths_of_its_counter, 100),
        (passes_64_bits, 100),
        (chooses_a_type_by_its_counter, 40),
        (declares_shared_memory, 40),
        (fills_a_local_array, 40),
        (only_the_outer_counter_is_needed, 30),
        (over_a_view, 1),
    ],
)
def test_copies_of_a_large_body(function, expected):
    assert copies(function) == expected


def test_an_effect_on_the_host_happens_once_a_trip():
    seen = []

    def notes(x: Array[f32]):
        for k in range(40):
            x[k] = heavy(x[k])
            seen.append(k)

    with mock.patch.object(_unroll_cost, "UNROLL_BUDGET", math.inf):
        kaio.kernel(notes).ptx("sm_90")
    unrolled = seen.copy()
    seen.clear()
    kaio.kernel(notes).ptx("sm_90")
    assert seen == unrolled


@pytest.mark.parametrize("start", [0.0, None])
def test_a_nest_of_large_loops_is_not_traced_exponentially_often(start):
    def nest(t, x, depth):
        if not depth:
            return heavy(t + x[1])
        for _ in range(3):
            t = nest(t, x, depth - 1)
        return t

    def loops_traced(depth):
        def kernel(x: Array[f32]):
            x[0] = nest(x[0] if start is None else start, x, depth)

        with (
            mock.patch.object(_unroll_cost, "UNROLL_BUDGET", 100),
            mock.patch.object(_loops, "LoopStatement", wraps=_loops.LoopStatement) as statements,
        ):
            assert kaio.kernel(kernel).ptx("sm_90").count("sqrt.rn.f32") <= depth + 1
        return statements.call_count

    assert loops_traced(6) <= 6 * loops_traced(3)
