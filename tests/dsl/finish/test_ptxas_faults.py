"""Programs whose plain PTX ptxas compiles wrongly. Only a GPU can show a wrong value."""

import itertools
import re

import numpy as np
import pytest

import kaio
from kaio import i16, i64, u8, u32


def down_to_a_negation(start, n, row):
    for k in range(start, -n, -1):
        row[k] = 1


def down_to_a_product(start, n, row):
    for k in range(start, n * -1, -1):
        row[k] = 1


def down_by_twos(start, n, row):
    for k in range(start, -n, -2):
        row[k] = 1


def while_above(start, n, row):
    while start > -n:
        row[start] = 1
        start -= 1


def while_not_below(start, n, row):
    k = int(start)
    while -n <= k:
        row[k] = 1
        k -= 1


def up_from_a_negation(start, n, row):
    for k in range(-n, start):
        row[k] = 1


def up_to_a_negation(start, n, row):
    for k in range(start - 12, -n):
        row[k] = 1


def backwards(start, n, row):
    for k in reversed(range(1 - n, start)):
        row[k] = 1


LOOPS = [down_to_a_negation, down_to_a_product, down_by_twos, while_above, while_not_below]
LOOPS += [up_from_a_negation, up_to_a_negation, backwards]


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_with_a_negated_bound_makes_every_trip(loop, dtype):
    @kaio.kernel
    def run(bounds, rows):
        t = kaio.thread_idx.x
        loop(bounds[t, 0], bounds[t, 1], rows[t])

    bounds = np.array(list(itertools.product(range(-3, 11), range(-6, 12))), dtype)
    got, want = np.zeros((2, len(bounds), 32), "i4")
    for (start, n), row in zip(bounds.tolist(), want, strict=True):
        loop(start, n, row)
    run[1, len(bounds)](bounds, got)
    np.testing.assert_array_equal(got, want)


def mirrored_bounds(r, limit, trips):
    ends = r, r + 1, -r, -r - 1, 2 - r, abs(r), abs(r) + 1, -abs(r)
    for at, (start, stop, step) in enumerate(itertools.product(ends, ends, (1, -1))):
        for k in range(start, stop, step):
            if k == limit:
                break
            trips[at] += 1


def negated_size(x, limit, out):
    low = -abs(x)
    out[:4] = low < -2, low > -2, low == -3, max(low, -4) == -3
    out[4:6] = 1 - abs(x) - 1 < -2, abs(x) * -1 < limit


def inverted_constant(x, other, out):
    if x == 0:
        out[:3] = ~x, x ^ -1, ~x & other
    elif x == 5:
        out[:3] = ~x | other, (-1 - x) & other, ~x ^ other
    out[3] = ~x % x if x else ~x


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
@pytest.mark.parametrize("function", [mirrored_bounds, negated_size, inverted_constant])
def test_a_number_is_not_taken_for_its_negation_size_or_inversion(function, dtype, check):
    @kaio.kernel(check=check)
    def run(pairs, rows):
        t = kaio.thread_idx.x
        function(pairs[t, 0], pairs[t, 1], rows[t])

    pairs = np.array(list(itertools.product(range(-5, 6), (-3, 2, 99))), dtype)
    got, want = np.zeros((2, len(pairs), 128), "i4")
    for (first, second), row in zip(pairs.tolist(), want, strict=True):
        function(first, second, row)
    run[1, len(pairs)](pairs, got)
    np.testing.assert_array_equal(got, want)


def quotient_less_wide(a, wide):
    return u8(a) // 5 - wide


def quotient_plus_negation(a, wide):
    return -wide + i16(a & 255) // 3


def high_half_less_wide(a, wide):
    return i64(kaio.bits.mul_high(u32(a), 2**31)) - wide


DIFFERENCES = {
    quotient_less_wide: lambda a, wide: a // 5 - wide,
    quotient_plus_negation: lambda a, wide: a // 3 - wide,
    high_half_less_wide: lambda a, wide: a // 2 - wide,
}


def applied(function):
    @kaio.kernel
    def run(pairs, out):
        t = kaio.thread_idx.x
        out[t] = function(pairs[t, 0], pairs[t, 1])

    return run


@pytest.mark.parametrize("function", DIFFERENCES)
def test_a_quotient_less_a_number_whose_low_word_is_zero(function):
    pairs = np.array(list(itertools.product([0, 4, 77, 255], [0, 1, -1, 2**32, -(2**40), 51])))
    out = np.zeros(len(pairs), "i8")
    applied(function)[1, len(pairs)](pairs, out)
    assert out.tolist() == [DIFFERENCES[function](*pair) for pair in pairs.tolist()]


@pytest.mark.parametrize("function", DIFFERENCES)
def test_no_high_half_goes_into_a_wide_difference(function):
    text = applied(function).specialize(pairs=np.zeros((1, 2), "i8"), out=np.zeros(1, "i8")).ptx()
    assert "mul.wide.u32" in text
    assert "mul.hi.u32" not in text


@pytest.mark.parametrize(
    "loop", [down_to_a_negation, down_to_a_product, while_above, up_from_a_negation]
)
def test_no_plain_negation_bounds_a_loop(loop):
    @kaio.kernel
    def run(bounds, row):
        loop(bounds[0], bounds[1], row)

    text = run.specialize(bounds=np.zeros(2, "i4"), row=np.zeros(32, "i4")).ptx()
    assert "not.b32" in text
    assert not re.search(r"sub\.s32 %\w+, 0,|mul\.lo\.s32 .*, -1;", text)


def test_no_plain_inversion_follows_a_test_for_equality():
    kernel = applied(lambda a, wide: wide if a else ~a & wide)
    text = kernel.specialize(pairs=np.zeros((1, 2), "i4"), out=np.zeros(1, "i8")).ptx()
    assert re.search(r"not\.b32 (%\w+), %\w+;\s+add\.s32 %\w+, \1, 1;", text)
    assert "xor" not in text


def test_no_plain_absolute_value_is_negated():
    kernel = applied(lambda a, wide: -abs(a) < -8)
    text = kernel.specialize(pairs=np.zeros((1, 2), "i8"), out=np.zeros(1, "i8")).ptx()
    assert "max.s64" in text
    assert "abs.s64" not in text
