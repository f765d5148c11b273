"""Operators, methods and NumPy's functions give what they give for NumPy's arrays."""

import dataclasses
import operator

import numpy as np
import pytest

import kaio
from kaio import bf16, block, f16, f32, i32
from tests.dsl.fragments.support import TEAMS, agrees, counting, numbers, same

SPECIAL = np.float32([np.nan, -np.inf, -2.5, -0.0, 0.0, 1e-40, 0.5, 3, np.inf])
each_team = pytest.mark.parametrize("team", TEAMS)


@each_team
def test_arithmetic_on_every_pair_of_special_floats(team):
    def results(a, b):
        return a + b, a - b, a * b, a / b, -a, +a, abs(a), 2 - a, 1 / b, a**2

    agrees(results, SPECIAL[:, None], SPECIAL, team=team)


def test_comparisons_and_choices_with_special_floats():
    def results(a, b):
        tests = a < b, a <= b, a > b, a >= b, a == b, a != b, np.isnan(a), np.signbit(b)
        return *tests, np.where(a < b, a, b), np.where(a > 0, 1.5, b), np.copysign(a[1:], b)

    agrees(results, SPECIAL[:, None], SPECIAL)


def test_extremes_treat_nan_as_numpy_does():
    def results(a, b):
        return np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), a.clip(-1, 2), np.clip(b, 1, None)

    agrees(results, SPECIAL[SPECIAL != 0][:, None], SPECIAL[SPECIAL != 0])


def test_integers_round_down_and_padding_divides_by_nothing():
    def results(a, b):
        bits = a & b, a | b, a ^ b, ~a, a << 3, a >> 1, 1 << abs(b), (a > 0) & ~(b > 0)
        return a // b, a % b, 100 // b, 100 % b, *bits

    agrees(results, numbers((7, 13), np.int32), numbers(13, np.int32, seed=1) | 1)


def test_ufuncs():
    def results(a):
        rounded = np.floor(a), np.round(a), np.add(a, a), np.square(a)
        return np.exp(a), np.log(a), np.sqrt(a), np.tanh(a), np.arctan2(a, 2), *rounded

    agrees(results, counting(37) / 4, rtol=1e-6)


def test_fast_maths():
    agrees(
        lambda a: (kaio.fast.exp2(a), kaio.fast.rcp(a), kaio.fast.divide(3, a)),
        counting(37) / 4,
        reference=lambda a: (np.exp2(a), 1 / a, 3 / a),
        rtol=1e-5,
    )


def test_conversions():
    def results(a):
        types = np.float16, bf16.dtype, np.float64, np.int8, np.int64, np.bool_
        return *[a.astype(each) for each in types], np.astype(a, np.int32)

    agrees(results, numbers((5, 9)) / 3)


@pytest.mark.parametrize("convert", [f16, np.float16], ids=["kaio", "numpy"])
def test_a_type_converts_a_whole_fragment(convert):
    agrees(lambda a: (convert(a),), counting(9) / 3, reference=lambda a: (np.float16(a),))


@pytest.mark.parametrize("dtype", [np.float16, bf16.dtype], ids=["f16", "bf16"])
def test_halves_are_rounded_after_each_operator(dtype):
    a, b = ((numbers((6, 35), seed=seed, most=999) / 7).astype(dtype) for seed in (0, 1))
    agrees(lambda a, b: (a + b, a * b, -a, a - b[0], a.astype(np.float32) + b), a, b)


def test_a_captured_array_is_an_operand():
    weights = counting(11)
    agrees(lambda a: (a * weights, weights - a, a + np.float32(2)), numbers((3, 11)))


@each_team
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_reductions_leave_out_the_padding(team, axis):
    def results(a):  # all are negative, so a zero from the padding would be the greatest
        found = a.sum(axis), a.max(axis), (-a).min(axis), a.argmax(axis), (-a).argmin(axis)
        return *found, (a < 0).all(axis), (a > -2).any(axis), a.max(axis, keepdims=True)

    agrees(results, -1 - abs(numbers((7, 37))), team=team)


def test_reductions_over_several_axes_as_numpys_functions():
    def results(a):
        found = np.sum(a, (0, 2)), np.max(a, 1, keepdims=True), np.amin(a, (1, 2)), np.amax(a, 0)
        return *found, np.min(a), np.argmax(a, 1), np.argmin(a), np.any(a, 2), np.all(a, 0)

    agrees(results, numbers((3, 5, 6)))


def test_nan_wins_and_so_does_the_first_of_equals():
    a = numbers((6, 70), most=1)
    a[0, [69, 40]], a[1, 3], a[2], a[3], a[4, :2] = (
        np.nan,
        np.nan,
        -np.inf,
        np.inf,
        (np.inf, -np.inf),
    )
    agrees(lambda a: (a.max(1), a.min(1), a.argmax(1), a.argmin(1), a.sum(1), a.argmax()), a)


def test_padding_keeps_the_sign_of_zeros():
    agrees(lambda a: (a.max(), a.min(), a.cumsum(), a.prod()), np.full(37, -0.0, np.float32))


def test_the_types_of_totals():
    def results(large, small, halves):
        counts = (small > 0).sum(), (small > 0).cumsum(), small.sum(dtype=np.int8)
        return large.sum(), large.cumsum(), small.sum(), np.prod(small[:9]), halves.sum(), *counts

    def reference(large, small, halves):
        found = [*results(large, small, halves)]
        found[4] = np.float16(2048 + 100)  # in f16, every 1 would be lost
        return found

    halves = np.float16([2048] + [1] * 100)
    agrees(
        results,
        np.full(50, i32.max, np.int32),
        np.full(50, 99, np.int8),
        halves,
        reference=reference,
    )


def test_averages():
    def results(a):
        return a.mean(), a.mean(0), np.mean(a, 1), a.var(1), np.var(a, ddof=1), a.std(0), np.std(a)

    agrees(results, 1000 + numbers((5, 21)), rtol=1e-5)


@each_team
def test_scans(team):
    def results(a, twos):
        return a.cumsum(0), a.cumsum(1), np.cumsum(a), twos.cumprod(), np.cumprod(twos[::-1], 0)

    agrees(results, numbers((5, 37)) + 0.5, np.float32([2, 0.5, -1] * 15), team=team)


def then(first, second):
    """Compose the maps x -> a * x + b, which is associative and not commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@each_team
def test_a_users_function_gets_the_elements_in_order(team):
    def results(a, b):
        first = b.reduce(lambda x, _: x, 0, keepdims=True)
        return *a.scan(then, 1, others=[b]), *a.reduce(then, 1, others=[b]), first, b.scan(max)

    def reference(a, b):
        states = b.copy()
        for t in range(1, b.shape[1]):
            states[:, t] += a[:, t] * states[:, t - 1]
        gains = a.cumprod(1, np.int32)
        return gains, states, gains[:, -1], states[:, -1], b[:1], np.maximum.accumulate(b.ravel())

    signs = np.where(numbers((3, 75)) < 0, -1, 1).astype(np.int32)
    agrees(results, signs, numbers((3, 75), np.int32, seed=1), team=team, reference=reference)


@each_team
def test_indexing(team):
    def results(a):
        first, *_, last = a
        parts = a[2], a[:, -1], a[1:4, 3:20:2], a[::-1, ::-3], a[None, ..., None], a[3, 4]
        return *parts, first - last

    agrees(results, counting(5, 22), team=team)


def test_changes_of_shape():
    def results(a):
        turned = a.T, a.transpose(1, 0, 2), np.transpose(a, (2, 0, 1)), np.swapaxes(a, 0, 1)
        flat = (
            a.reshape(6, -1),
            a.reshape((7, 12)),
            np.reshape(a.T, (4, 21)),
            a.ravel(),
            np.ravel(a.T),
        )
        assert (a.ndim, a.size, len(a)) == (3, 84, 3)
        return *turned, *flat, np.expand_dims(a, 1), np.broadcast_to(a[:, :1], (2, 3, 5, 7))

    agrees(results, counting(3, 4, 7))


def test_joining_and_splitting():
    def results(a, b):
        joined = np.concatenate([a, b]), np.concatenate((a, b, a), -1), np.concatenate([a, b], None)
        return *joined, np.stack([a, b], 1), *np.split(a, 2), *np.split(b, [3, 4], 1)

    agrees(results, counting(4, 9), -counting(4, 9, dtype=np.float16))


def test_moves_within_a_fragment():
    def results(a):
        rolled = np.roll(a, 3), np.roll(a, -20, 1), np.roll(a, (1, 2), (0, 1))
        return *rolled, np.flip(a), np.flip(a, 0), np.tril(a), np.triu(a, 2), a + a.T, np.copy(a)

    agrees(results, counting(13, 13))


@each_team
def test_places_that_are_known_at_run_time(team):
    def results(a, picks):
        n = picks[0, 0]
        looked_up = np.take_along_axis(a, picks, 1), a[picks[:, 1] // 2, picks[:, 2]]
        return *looked_up, a[:, n], np.roll(a, n, 1), np.roll(a, 100 * n, 0)

    agrees(results, counting(6, 10), numbers((6, 4), np.int32), team=team)


def test_fragments_like_others():
    def results(a):
        return np.zeros_like(a), np.ones_like(a, np.int8), np.full_like(a, -0.0), np.outer(a, a)

    agrees(results, counting(9))


@each_team
def test_constants_and_ranges(team):
    module = TEAMS[team][0]

    def results(a):
        ranges = module.arange(37), module.arange(9, -9, -4), module.arange(2, 7, dtype=f16)
        filled = module.zeros(3), module.zeros((2, 5), i32), module.full((4, 1), a[1])
        return *ranges, *filled, module.arange(5)[:, None] * 2**40 - module.arange(3)

    def reference(a):
        ranges = np.arange(37), np.arange(9, -9, -4), np.arange(2, 7, dtype=np.float16)
        filled = np.zeros(3, np.float32), np.zeros((2, 5), np.int32), np.full((4, 1), a[1])
        return *ranges, *filled, np.arange(5)[:, None] * 2**40 - np.arange(3)

    agrees(results, counting(3), team=team, reference=reference)


def test_the_methods_for_matrices():
    def results(a):
        rows, columns = a.indices()
        return rows, columns, a.mask_columns(rows + 2, -1), a.reduce_rows(operator.add)

    def reference(a):
        rows, columns = np.indices(a.shape, np.int32, sparse=True)
        return rows, columns, np.where(columns < rows + 2, a, -1), a.sum(1, keepdims=True)

    agrees(results, counting(5, 11), reference=reference)


@dataclasses.dataclass
class State:
    total: kaio.Fragment
    count: kaio.Fragment


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_branches_and_loops_carry_fragments(trips):
    def results(a, n):
        state, left = State(np.zeros_like(a), a), n[0]
        while left > 0:
            state.total = state.total.T + a if left % 2 else state.total * 2
            state.count, left = np.roll(state.count, 1, 0), left - 1
        return state.total, state.count

    agrees(results, counting(9, 9), np.int32([trips]))


def steps_to_one(n, limit):
    steps = i32(0)
    while n != 1 and steps < limit:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps, n


@each_team
def test_map_may_branch_loop_and_return_a_tuple(team):
    agrees(
        lambda a, limits: a.map(steps_to_one, limits),
        counting(11, dtype=np.int32),
        np.int32([[0], [4], [50]]),
        team=team,
        reference=np.vectorize(steps_to_one, [np.int32, np.int32]),
    )


def test_map_reaches_bits_and_random_numbers():
    def draw(i):
        return kaio.random.uniform(7, i)

    agrees(
        lambda a: (a.map(lambda v: kaio.bitcast(v, i32)), block.arange(9).map(draw)),
        SPECIAL,
        reference=lambda a: (a.view(np.int32), np.float32([*map(draw, range(9))])),
    )


@each_team
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (7, 45)], ids=str)
def test_a_function_that_writes_runs_once_for_each_element(team, shape):
    module, threads, teams, _ = TEAMS[team]

    @kaio.kernel(block=threads)
    def visit(x, seen, calls):
        values = module.load(x, (0, 0), shape)
        values.for_each(lambda value, *index: kaio.atomic.add(seen, index, value))
        values.map(lambda _: kaio.atomic.add(calls, 0, 1))

    x, seen, calls = counting(*shape), np.zeros(shape, np.float32), np.zeros(1, np.int32)
    visit[1, threads](x, seen, calls)
    same(seen, teams * x)
    assert calls[0] == teams * x.size


@each_team
def test_crossing_from_threads_and_back(team):
    module, threads, teams, _ = TEAMS[team]

    @kaio.kernel(block=threads)
    def cross(x, out):
        i = kaio.thread_idx.x
        out[i, 0] = module.from_threads(x[i, 0]).cumsum().to_threads()
        out[i, 1:] = module.from_threads((x[i, 1], x[i, 2]))[::-1].to_threads()

    x, out = counting(threads, 3), np.zeros((threads, 3), np.float32)
    cross[1, threads](x, out)
    x, out = x.reshape(teams, -1, 3), out.reshape(teams, -1, 3)
    same(out[..., 0], x[..., 0].cumsum(1))
    same(out[..., 1:], x[:, ::-1, 1:])


def test_a_block_of_several_axes_is_one_team():
    @kaio.kernel(block=(8, 4, 2))
    def number(out):
        at = kaio.thread_idx
        block.from_threads(f32(at.x + 8 * at.y + 32 * at.z)).cumsum().store(out)

    out = np.zeros(64, np.float32)
    number[1, (8, 4, 2)](out)
    same(out, np.arange(64).cumsum())
