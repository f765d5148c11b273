"""Long containers under run-time branches, and loops that unroll to near the limit."""

import numpy as np
import pytest

import kaio
from kaio.dsl._host._identities import LONG, differing

SIZE = LONG + 44


@pytest.mark.parametrize("size", [3, LONG, SIZE])
def test_equal_items_that_are_not_the_same_differ(size):
    old = [1] * size
    assert differing(old, [1.0, *old[2:], True]) == [0, size - 1]
    assert differing(old, old.copy()) == []


@pytest.mark.parametrize("make", [list, lambda items: dict(enumerate(items))], ids=["list", "dict"])
def test_a_long_container_and_those_in_it_follow_branches(make):
    def program(x, out):
        v = make(x[n] for n in range(SIZE))
        if x[0] > 0:
            v[5] += 100
        v[7] = inner = [x[1]]
        if x[1] > 0:
            v[7][0] += 1000
        else:
            v[SIZE - 1] = -v[5]
        del inner
        if x[2] > 0:
            v[7][0] *= 2
        v[7] = v[7][0]
        for n in kaio.unroll(range(SIZE)):
            out[n] = v[n]

    kernel = kaio.kernel(program)
    for signs in np.ndindex(2, 2, 2):
        x = np.arange(1, SIZE + 1, dtype=np.int32)
        x[:3] *= 2 * np.array(signs, np.int32) - 1
        out, expected = np.zeros_like(x), np.zeros_like(x)
        kernel[1, 1](x, out)
        program(x, expected)
        assert out.tolist() == expected.tolist()


def just_past_in_a_loop(x):
    for i in kaio.unroll(range(101_000)):
        x[0] = x[i]


def just_past_in_a_comprehension(x):
    x[0] = sum([x[i] * 2 for i in range(101_000)])


@pytest.mark.parametrize("body", [just_past_in_a_loop, just_past_in_a_comprehension])
def test_a_loop_just_past_the_limit_is_refused_after_few_trips(body):
    @kaio.kernel
    def kernel(x: kaio.Array[kaio.f32]):
        body(x)

    with pytest.raises(kaio.CompileError, match="unrolling the 101,000 trips"):
        kernel.ptx()


def test_a_loop_whose_later_trips_cost_less_is_not_refused():
    @kaio.kernel
    def kernel(x: kaio.Array[kaio.f32]):
        for i in kaio.unroll(range(150_000)):
            x[i] = x[i + 1]
            if i == 5500:
                break

    assert kernel.ptx().count("st.global") == 5501
