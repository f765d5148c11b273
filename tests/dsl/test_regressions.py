"""Programs that once gave a wrong result, or were refused though they are ordinary."""

import collections
import itertools

import numpy as np
import pytest

import kaio
from kaio import f16, u8, u32, u64
from tests.dsl.oracle import agrees, launch

SIGNS = [1, 2, 3, 4], [-1, 2, -3, 0]


def clamp_first(items, limit):
    if limit < 0:
        return
    items[0] = limit


@agrees(*SIGNS)
def test_a_helper_returns_early_from_changing_a_comprehensions_item(x, out):
    out[:2] = [clamp_first(items, x[0]) or items[0] for items in ([7], [8])]


@agrees(*SIGNS)
def test_a_conditional_expression_changes_a_comprehensions_item(x, out):
    out[:2] = [(x[0] > 0 and items.reverse(), items[0])[1] for items in ([7, 8], [5, 6])]


@agrees(*SIGNS)
def test_an_unfinished_expression_holds_a_container_that_a_call_changes_and_drops(x, out):
    items = [1, 2]

    def retire():
        nonlocal items
        items[0] = 5
        items = [3, 4]

    def maybe_retire():
        if x[0] > 0:
            retire()

    old, _ = items, maybe_retire()
    out[0], out[1] = old[0], items[0]


def _replaced_by_the_right_side(x):
    items = [1, 2]

    def replace():
        nonlocal items
        if x[0] < 0:
            items = [3, 4]
        return 10

    items[0] += replace()
    x[0] = items[0]


def _changed_by_the_index(x):
    a, b = [1, 2], [3, 4]

    def change():
        a[0] = 9
        return 0

    x[0] = (a if x[0] > 0 else b)[change()]


def _changed_behind_an_iterator(x):
    a, b = [1, 2], [3, 4]
    for at, item in enumerate(a if x[0] > 0 else b):
        a[1], x[at] = 9, item


def _replaced_behind_an_iterator(x):
    items = [1, 2]
    for at, item in enumerate(items):
        x[2 + at] = item
        if x[0] < 0:
            items = [3, 4]
        items[1] = 9


@pytest.mark.parametrize(
    "kernel",
    [
        _replaced_by_the_right_side,
        _changed_by_the_index,
        _changed_behind_an_iterator,
        _replaced_behind_an_iterator,
    ],
)
def test_an_alias_that_no_variable_holds_is_never_read_stale(kernel):
    with pytest.raises(kaio.CompileError, match="may or may not have been changed"):
        launch(kernel, np.int32([1, 2, 3, 4]))


@agrees(*SIGNS)
def test_a_chosen_list_can_be_reordered_once_the_others_are_done_with(x, out):
    a, b = [1, 2, 3], [4, 5, 6]
    chosen = a if x[0] > 0 else b
    chosen.reverse()
    chosen[1:] = chosen[:2]
    out[:3] = chosen


@agrees(*SIGNS)
def test_a_container_can_be_iterated_while_branches_change_its_values(x, out):
    totals, queue = {"a": 0, "b": 0, "c": 0, "d": 0}, collections.deque([1, 2, 3])
    ordered = collections.OrderedDict(a=0, b=0)
    del totals["a"]
    for mapping in (totals, ordered):
        for key in mapping:
            if x[0] > 0:
                mapping[key] += x[1]
    for item in queue:
        if x[0] > 0:
            queue[0] += item
    out[:6] = *totals.values(), *ordered.values(), queue[0]


@agrees(*SIGNS)
def test_an_iterators_own_list_is_not_merged(x, out):
    for k, item in zip(range(5), itertools.cycle([1, 2])):
        if x[0] < k:
            break
        out[k] = item


def test_enumerating_a_long_range_of_large_numbers():
    def kernel(out):
        for position, number in enumerate(range(0, 2**40, 2**30)):
            out[0], out[1] = position, number

    assert launch(kernel, np.zeros(2, np.int64))[0].tolist() == [1023, 2**40 - 2**30]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_reversed_and_len_of_a_range_as_wide_as_its_type(dtype):
    def kernel(x, out):
        out[0] = len(range(x[0], x[1], x[2]))
        for number in reversed(range(x[0], x[1], x[2])):
            out[1] = out[1] * 3 + number

    bounds = [np.iinfo(dtype).min, np.iinfo(dtype).max, 2**62 + 1]
    x, want = np.array(bounds, dtype), np.zeros(2, dtype)
    with np.errstate(all="ignore"):
        kernel(x, want)
    assert launch(kernel, x, np.zeros(2, dtype))[1].tolist() == want.tolist()


def test_the_larger_of_a_u64_and_a_negative_python_number():
    def kernel(x):
        x[0] = max(x[0], -1 if x[1] else 9)

    assert launch(kernel, np.uint64([5, 1]))[0][0] == 5


@agrees([3, 1, 1, 1], [0, 1, 1, 1])
def test_a_first_trips_constant_raises_no_error_of_any_kind(x, out):
    count = 0
    for k in range(x[0]):
        if k > 0:
            out[k] = 1 << count - 1
        count += 1
    count = 0
    for k in range(x[0]):
        if k > 0:
            out[4 + k] = u8(x[1]) + (count - 1)
        count += 1


@agrees([3, 200, 1, 1])
def test_working_around_a_first_trips_constant_changes_no_other_type(x, out):
    count, total = 0, 0
    for k in range(x[0]):
        if k > 0:
            out[k] = 12 // count
        count += 1
        total += u32(x[1]) << 24
    out[0] = total


@agrees(*SIGNS)
def test_both_arms_bitcast_the_same_value(x, out):
    half = f16(x[1])
    if x[0] > 0:
        out[1] = 0
        bits = kaio.bitcast(kaio.bitcast(half, kaio.bf16), f16)
    else:
        bits = kaio.bitcast(kaio.bitcast(half, kaio.bf16), f16)
    out[0] = int(bits + bits)


def test_a_negative_python_number_is_no_u64():
    def kernel(x):
        chosen = x[0]
        if x[1]:
            chosen = -1 if x[0] else -2
        x[0] = u64(chosen < 0)

    with pytest.raises(kaio.CompileError, match="chosen can't be used here"):
        launch(kernel, np.uint64([5, 1]))


@agrees(*SIGNS, [3, 1, 4, 1, 5, 9, 2])
def test_a_loops_body_takes_items_from_its_own_iterator(x, out):
    out[:] = 0
    items = iter(x)
    for first in items:
        out[0] = out[0] * 100 + first * 10 + next(items, 7)
    pairs = enumerate(x)
    for at, first in pairs:
        for _, second in pairs:
            out[1] += second
            if second > first:
                break
        out[2] += at + 1
    backwards = reversed(x[:4].reshape(2, 2)[0])
    for first in backwards:
        out[3] += first * next(backwards, 7) if first > 0 else 1


@agrees([50000, 7, 8, 9], [2**30 + 5, 7, 8, 9], [1, 7, 8, 9])
def test_an_index_is_clamped_to_a_negative_bound_after_it_overflowed(x, out):
    size = x[0] & 0x7FFFFFFF
    out[0], out[1] = x[min(max(size * size, -2), 1)], x[min(max(-2, size + size), 1)]


@agrees(*SIGNS, out="float64", size=48)
def test_a_quotient_of_large_python_integers_is_rounded_once(x, out):
    top = 2**53 + 1 if x[0] > 0 else -(2**62) - 1
    unsigned = 2**64 - 1 if x[0] > 0 else 2**63 + 1025
    for k in range(len(x) * 3):
        out[k], out[12 + k] = (top + 2 * k) / (k + 3), (k - 5) / (top - k)
        out[24 + k], out[36 + k] = unsigned / (2 * k - 7), top / unsigned
