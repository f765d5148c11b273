import contextlib
import enum
import re

import numpy as np
import pytest

import kaio
from kaio import Array, i32
from tests.dsl.oracle import agrees, launch

MIXED = [0, 0, 0, 0], [3, 1, 4, 1], [-2, 7, -1, 5], [9, -9, 2, 0], [5, 5, 5, 5]


@agrees(*MIXED)
def test_if_elif_else(x, out):
    for i in range(4):
        if x[i] < 0:
            kind = -1
        elif x[i] == 0:
            kind = 0
        elif x[i] < 5:
            kind = x[i] * 10
        else:
            kind = 1000
        out[i] = kind


@agrees(*MIXED)
def test_break_continue_and_else(x, out):
    total = 0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 6:
            break
        total += x[i]
    else:
        total += 100
    out[0], total = total, 0
    for i in range(4):
        if x[i] < 0:
            continue
        if x[i] > 6:
            break
        total += x[i]
    else:
        total += 100
    out[1], out[2] = total, i


@agrees(*MIXED)
def test_while_with_else_and_a_break_from_it(x, out):
    for outer in range(x[0] + 3):
        n = x[1] + outer
        while n > 0:
            n -= 2
            if n == 3:
                break
        else:
            out[0] = outer
            if n < 0:
                break
            continue
        out[1] = outer


@agrees(*MIXED)
def test_while_true_sets_names_for_later(x, out):
    n = abs(x[0])
    while True:
        last = n
        n //= 2
        if n == 0:
            break
    out[0] = last


@agrees(*MIXED)
def test_return_from_the_kernel(x, out):
    if x[0] < 0:
        return
    for i in range(len(x)):
        if x[i] == 4:
            return None
        out[i] = 0


def find(x, wanted):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] == wanted:
                return i, j
    return -1, -1


@agrees(*MIXED)
def test_return_from_a_helpers_nested_loops(x, out):
    out[0], out[1] = find(x, 5)
    out[2], out[3] = find(x, 10)


@agrees([6, 0, -2], [0, 7, 3], [3, 3, 1], [0, 5, -1], [-5, -20, -7])
def test_run_time_and_negative_steps(x, out):
    total = 0
    for k in range(x[0], x[1], x[2]):
        total = total * 3 + k
    for k in range(x[0], -1, -2):
        total += k
    for k in reversed(range(x[0], x[1], x[2])):
        total = total * 3 + k
    out[0], out[1] = total, len(range(x[0], x[1], x[2]))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "uint8"])
def test_loops_end_at_the_edges_of_their_type(dtype):
    def count(x, out):
        for _ in range(x[1] - 10, x[1], 4):
            out[0] += 1
        for _ in range(x[1] - 3, x[1]):
            out[1] += 1
        for _ in range(x[0] + 10, x[0], -4):
            out[2] += 1
        for _ in range(x[1] - 10, x[1], x[2]):
            out[3] += 1
        for _ in range(x[0], x[1], x[1]):
            out[4] += 1

    lo, hi = np.iinfo(dtype).min, np.iinfo(dtype).max
    _, out = launch(count, np.array([lo, hi, 7], dtype), np.zeros(5, "int32"))
    assert out.tolist() == [3, 3, 3, 2, len(range(lo, hi, hi))]


@agrees(*MIXED)
def test_the_body_cannot_change_the_trip_count(x, out):
    n, trips, i = x[0], 0, -5
    for i in range(n):
        n, trips = 100, trips + 1
        i += 10
    out[0], out[1] = trips, i
    for i in range(3):
        pass
    out[2] = i


@agrees([0])
def test_an_unrolled_loops_variable_serves_a_later_loop(x, out):
    s = x[0]
    for k in range(3):
        s += k
    k = 0
    while k < 2:
        s += 5
        k += 1
    out[0] = s


@agrees([2], [0], [7])
def test_back_edge_moves_are_parallel(x, out):
    p, q, r = 3, 4, 5
    for _ in range(x[0]):
        p, q, r = q, p + q, p
    out[0], out[1], out[2] = p, q, r
    out[0], out[1] = out[1], out[0]
    previous = -1
    for k in range(x[0]):
        out[3] = previous
        previous = k


@agrees([4, 1, 2, 3], [1, 5, 0, 0], [2, 0, -3, 0])
def test_guards_guard(x, out):
    i = x[0]
    out[0] = 1 if i < len(x) and x[i] > 0 else 0
    out[1] = 1 if i >= len(x) or x[i] > 0 else 0
    out[2] = x[i] if 0 <= i < 4 else -1
    out[3] = x[1] and 7 // x[1]
    out[4] = x[2] or x[3] or 8
    out[5] = not x[2]
    out[6] = 1 if x[1] and x[0] * 0.5 else 0


@agrees([9], [2], [-1])
def test_a_chain_evaluates_its_middle_once(x, out):
    out[0] = 0

    def middle():
        out[0] += 1
        return x[0]

    out[1] = 0 <= middle() < 4
    out[2] = 0 <= 9 < 4
    out[3] = -5 < x[0] <= middle() != 2


class Mode(enum.IntEnum):
    ADD = 3


@agrees(*MIXED)
def test_match(x, out):
    for i in range(4):
        match x[i]:
            case 0:
                out[i] = 10
            case 1 | 2 | -2:
                out[i] = 20
            case Mode.ADD:
                continue
            case big if big > 5:
                out[i] = big
            case _:
                out[i] = -1
    match x[0], x[1]:
        case (0, _) | (_, 1):
            out[4] = 1
        case (a, 7):
            out[4] = a
    match {"mode": "fast"}:
        case {"mode": str(name)}:
            out[5] = len(name)


@agrees(*MIXED)
def test_walrus(x, out):
    if (v := x[0]) > 0 and (v := v + x[1]) > 4:
        out[0] = v
    while (v := v - 3) > 0:
        out[1] = v
    out[2] = v


@agrees([0.5, 1.25, -3.0], out="float32")
def test_a_python_number_yields_to_the_type_that_it_meets(x, out):
    s, seen = 0, 0
    for k in range(len(x)):
        s += x[k]
        if seen > 1:
            seen = x[k]
        else:
            seen += 1
    out[0], out[1] = s, seen


@agrees([1, 2, 3])
def test_a_first_trips_constant_is_no_error_on_a_path_that_it_skips(x, out):
    count = 0
    for k in range(len(x)):
        if k > 0:
            out[k] = 12 // count
        count += 1


@agrees([3], [0])
def test_long_constant_loops_become_real_ones(x, out):
    total = x[0]
    for k in range(1000):
        last = total
        total += k % 7
    k = 0
    while k < 1000:
        k += 3
    out[0], out[1], out[2] = total, last, k


@agrees(*MIXED)
def test_a_while_stays_unrolled_if_its_body_needs_that(x, out):
    weights, k = [2, 3, 5, 7], 0
    while k < 4:
        if x[k] < 0:
            break
        out[k] = weights[k] * x[k]
        k += 1
    out[4] = k


@agrees([2])
def test_deep_nests(x, out):
    total = 0
    for a in range(x[0]):
        for b in range(x[0]):
            for c in range(x[0]):
                for d in range(x[0]):
                    for e in range(x[0]):
                        for f in range(x[0]):
                            for g in range(x[0]):
                                for h in range(x[0]):
                                    total += a + b + c + d + e + f + g + h
    out[0] = total


@agrees(*MIXED)
def test_try_and_with_work_at_compile_time(x, out):
    try:
        scale = {}["scale"]
    except KeyError:
        scale = 3
    with contextlib.nullcontext(4) as offset:
        if x[0] > 0:
            offset += x[0]
    try:
        out[0] = scale * offset
    finally:
        out[1] = 1


def loops_in(kernel):
    return len(re.findall(r"^\$for_[a-z]+:", kernel.ptx(), re.MULTILINE))


def test_unrolling_can_be_chosen():
    def summing(make_range, trips):
        @kaio.kernel
        def kernel(x: Array[i32]):
            for k in make_range(trips):
                x[k] += 1

        x = np.zeros(300, np.int32)
        kernel[1, 1](x)
        assert x.sum() == trips
        return kernel

    assert loops_in(summing(range, 256)) == 0
    assert loops_in(summing(range, 257)) == 1
    assert loops_in(summing(kaio.range, 4)) == 1
    assert loops_in(summing(lambda n: kaio.unroll(range(n)), 300)) == 0
    assert '.pragma "nounroll"' in summing(lambda n: kaio.range(n, unroll=False), 4).ptx()


def test_the_outermost_loop_of_a_large_nest_becomes_real():
    @kaio.kernel
    def kernel(x: Array[i32]):
        sums = [0] * 4
        for i in range(200):
            for j in range(200):
                for k in range(4):
                    sums[k] += i * j % (k + 2)
        x.store(0, sums)

    assert loops_in(kernel) == 1


def test_threads_diverge_and_meet_again():
    @kaio.kernel
    def collatz(steps: Array[i32]):
        i = kaio.global_idx.x
        if i >= len(steps):
            return
        n, count = i + 1, 0
        while n != 1:
            n = 3 * n + 1 if n & 1 else n >> 1
            count += 1
        steps[i] = count

    def expected(n):
        return 0 if n == 1 else 1 + expected(3 * n + 1 if n & 1 else n >> 1)

    steps = np.zeros(300, np.int32)
    collatz.over(300)(steps)
    assert steps.tolist() == [expected(n) for n in range(1, 301)]


def test_a_name_assigned_after_and_is_set_where_both_hold():
    def first_small(x, out):
        i = 0
        while i < len(x) and (v := x[i]) != 9:
            if v > 0 and (t := v * 2) < 5 and (u := t + 1):
                out[i] = t + u
            elif v < 0 and (w := -v) > 1:
                out[i] = w
            else:
                out[i] = 7
            i += 1

    x = np.int32([1, 3, -1, -4, 2, 9, 1])
    found, expected = np.zeros((2, 7), np.int32)
    kaio.kernel(first_small)[1, 1](x, found)
    first_small(x, expected)
    assert found.tolist() == expected.tolist()
