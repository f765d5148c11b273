"""`reduce` and `scan` of kaio.warp and kaio.block, against functools, itertools and NumPy."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, Const, bf16, boolean, f8e4m3, f16, f32, f64, i8, i32, i64, u8, u32, u64
from tests.dsl.core.complex_pair import Complex
from tests.dsl.intrinsics.support import SCALARS, bits_of, sample, with_oldest_target
from tests.dsl.intrinsics.test_collectives import TEAMS, launcher, rank, teams_of
from tests.dsl.oracle import assert_same

BLOCKS = [1, 2, 19, 32, 33, 64, (5, 3, 7), (16, 14), 256, 288, 300, 993, 1024]
DECLARED = pytest.mark.parametrize("declared", [True, False], ids=["declared", "undeclared"])


def threads_of(block):
    return math.prod(block) if isinstance(block, tuple) else block


def flat(item):
    return [leaf for part in item for leaf in flat(part)] if isinstance(item, tuple) else [item]


def run(team, make, function, x, block, declared=True, where=None, initial=None, dtype=np.int64):
    """Return each thread's total and prefix, and with `initial`, both prefixes that start there."""

    def combining(x, out):
        i = rank()
        value = make(x[i], i)
        results = [team.reduce(value, function), team.scan(value, function)]
        for exclusive in () if initial is None else (False, True):
            results.append(team.scan(value, function, initial=initial, exclusive=exclusive))
        for row, result in enumerate(results):
            out[row, i] = flat(result)

    out = np.zeros((2 if initial is None else 4, len(x), len(flat(make(x[0], 0)))), dtype)
    launcher(combining, block, declared, where)(x, out)
    return out


def check(team, make, function, x, block, initial=None, **options):
    """Compare with CPython. The values are Python's own numbers there, so they never wrap."""
    out = run(team, make, function, x, block, initial=initial, **options)
    values = [make(v, i) for i, v in enumerate(x.tolist())]
    for part in teams_of(team, threads_of(block)):
        own = values[part]
        rows = [[functools.reduce(function, own)] * len(own), itertools.accumulate(own, function)]
        if initial is not None:
            started = list(itertools.accumulate(own, function, initial=initial))
            rows += started[1:], started[:-1]
        assert out[:, part].tolist() == [list(map(flat, row)) for row in rows]


def itself(v, i):
    return v


def then(f, g):
    """Compose two maps `x -> a * x + b`, which is associative but not commutative."""
    return f[0] * g[0] % 65521, (f[1] * g[0] + g[1]) % 65521


@TEAMS
@DECLARED
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_operands_are_combined_in_thread_order(team, declared, block):
    x = sample(u8, 2 * threads_of(block)).astype(np.int64)
    check(team, lambda v, i: (v + 1, i), then, x, block, initial=(3, 5), declared=declared)


@TEAMS
@pytest.mark.parametrize("exclusive", [False, True])
def test_only_the_first_threads_initial_counts(team, exclusive):
    @kaio.kernel
    def scan(x, starts):
        i = kaio.thread_idx.x
        x[i] = team.scan(x[i], operator.add, initial=starts[i], exclusive=exclusive)

    x, starts = np.ones(70, np.float32), np.arange(1, 71, dtype=np.float32) * 100
    scan[1, 70](x, starts)
    place = np.arange(70) % (32 if team is kaio.warp else 70)
    assert x.tolist() == (starts[np.arange(70) - place] + place + (not exclusive)).tolist()


@TEAMS
@DECLARED
@pytest.mark.sim
@pytest.mark.parametrize("block", [50, 128, 352])
def test_the_code_that_a_gpu_gets(team, declared, block):
    x, where = sample(u8, 2 * block).astype(np.int64), kaio.Device("sim", gpu_code=True)
    check(team, lambda v, i: (v + 1, i), then, x, block, (3, 5), declared=declared, where=where)


@TEAMS
@DECLARED
@pytest.mark.parametrize("block", [7, 96, 100, 320, 333])
def test_the_function_sees_only_neighbours(team, declared, block):
    def join(a, b):
        assert a[1] == b[0]
        return a[0], b[1]

    check(team, lambda v, i: (i, i + 1), join, np.zeros(2 * block), block, declared=declared)


@TEAMS
@with_oldest_target
@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_every_type(team, dtype, where):
    def extremes(x, out):
        i = rank()
        most, running = team.reduce(x[i], max), team.scan(x[i], min)
        assert most.dtype == running.dtype == x.dtype
        out[0, i], out[1, i] = most, running

    block = 75 if where else 128
    x, out = sample(dtype, 2 * block), np.zeros((2, 2 * block), dtype.dtype)
    launcher(extremes, block, not where, where)(x, out)
    for part in teams_of(team, block):
        assert_same(out[0, part], x[part].max())
        assert_same(out[1, part], np.minimum.accumulate(x[part]))


def first_greatest(a, b):
    return b if b[0] > a[0] else a


@TEAMS
@pytest.mark.parametrize(("block", "declared"), [(160, True), (512, True), (77, False)])
def test_argmax_keeps_the_first_of_equals(team, block, declared):
    x = sample(f32, 2 * block)
    out = run(team, lambda v, i: (v, i), first_greatest, x, block, declared, dtype=np.float64)
    for part in teams_of(team, block):
        assert (out[0, part] == (x[part].max(), part.start + x[part].argmax())).all()


@TEAMS
@pytest.mark.parametrize(
    ("make", "function"),
    [
        (itself, operator.add),
        (itself, operator.xor),
        (itself, np.maximum),
        (itself, lambda a, b: a or b),
        (itself, lambda a, b: b),
        (itself, functools.partial(min, key=abs)),
        (lambda v, i: (v, -i), max),
        (lambda v, i: v != 0, operator.and_),
    ],
    ids=["add", "xor", "ufunc", "or", "last", "partial", "max of tuples", "booleans"],
)
def test_kinds_of_function(team, make, function):
    check(team, make, function, sample(i8, 140).astype(np.int32) // 16, 70)


@TEAMS
@pytest.mark.parametrize(("block", "declared"), [(96, True), (300, False)])
def test_a_function_with_loops_and_early_returns(team, block, declared):
    def gcd(a, b):
        if a == 0:
            return b
        while b:
            a, b = b, a % b
        return a

    x = 6 * 7 ** (sample(u8, 2 * block).astype(np.int32) % 5) * (np.arange(2 * block) % 32 > 2)
    check(team, itself, gcd, x.astype(np.int32), block, initial=84, declared=declared)


@TEAMS
def test_a_function_that_captures_run_time_values(team):
    def products(x, moduli, out):
        for row, modulus in enumerate(moduli):
            out[row, rank()] = team.scan(x[rank()], lambda a, b: a * b % modulus)

    x, out = sample(u8, 140) % 10 + 1, np.zeros((2, 140), np.int64)
    launcher(products, 70, declared=False)(x, np.array([11, 1009]), out)
    for part in teams_of(team, 70):
        exact = list(itertools.accumulate(x[part].tolist(), operator.mul))
        assert out[:, part].tolist() == [[n % modulus for n in exact] for modulus in (11, 1009)]


def test_a_kernel_with_no_source():
    names = {"kaio": kaio, "first_greatest": first_greatest}
    text = "i = kaio.thread_idx.x; x[i] = kaio.block.reduce((x[i], i), first_greatest)[1]"
    exec(f"def argmax(x): {text}", names)
    x = sample(i32, 50)
    want = x.argmax()
    kaio.kernel(names["argmax"])[1, 50](x)
    assert (x == want).all()


class Moments(NamedTuple):
    count: int
    mean: float
    squares: float

    def merge(self, other):
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / count
        squares = self.squares + other.squares + step * step * self.count * share
        return Moments(count, self.mean + step * share, squares)


def moments(team, x, block, declared, where=None):
    options = {"declared": declared, "where": where, "dtype": np.float64}
    return run(team, lambda v, i: Moments(1, v, 0), Moments.merge, x, block, **options)


@TEAMS
@pytest.mark.parametrize(("dtype", "error"), [(i8, 1e-5), (f32, 1e-5), (f64, 1e-13)], ids=str)
def test_running_statistics(team, dtype, error):
    x = sample(dtype, 400)
    out, wide = moments(team, x, 200, True), x.astype(np.float64)
    for part in teams_of(team, 200):
        seen = [wide[part][: n + 1] for n in range(len(wide[part]))]
        want = np.array([(len(each), each.mean(), each.var() * len(each)) for each in seen])
        np.testing.assert_allclose(out[1, part], want, error, 100 * error)
        np.testing.assert_allclose(out[0, part], want[[-1] * len(seen)], error, 100 * error)


@TEAMS
@pytest.mark.parametrize("block", [45, 224, 416])
def test_floats_depend_on_neither_lane_nor_target_nor_declaration(team, block):
    x = np.random.default_rng(1).normal(size=2 * block).astype(np.float32)
    out = moments(team, x, block, True)
    assert_same(out, moments(team, x, block, False, "sim:sm_70"))
    for part in teams_of(team, block):
        assert len(np.unique(bits_of(out[0, part]), axis=0)) == 1


@TEAMS
@pytest.mark.parametrize(("block", "declared"), [(64, True), (192, True), (290, False)])
def test_nested_tuples_of_mixed_types(team, block, declared):
    def mixed(x, out):
        i = rank()
        v = x[i]
        value = v > 99, (u8(v), (f16(v), i64(v) << 40), ()), Moments(f8e4m3(v), f64(v), bf16(v))

        def keep(a, b):
            narrow, (half, wide), _ = a[1]
            middle = narrow ^ b[1][0], (max(half, b[1][1][0]), wide + b[1][1][1]), ()
            return a[0] or b[0], middle, a[2]._replace(mean=a[2].mean + b[2].mean, squares=b[2][2])

        for row, result in enumerate([team.reduce(value, keep), team.scan(value, keep)]):
            assert type(result[2]) is Moments
            assert [each.dtype for each in flat(result)] == [each.dtype for each in flat(value)]
            out[row, i] = flat(result)

    x, out = sample(i8, 2 * block), np.zeros((2, 2 * block, 7))
    launcher(mixed, block, declared)(x, out)
    for part in teams_of(team, block):
        v = x[part].astype(np.int64)
        first = np.full(len(v), float(f8e4m3.dtype.type(v[0])))
        columns = np.logical_or.accumulate(v > 99), np.bitwise_xor.accumulate(v & 255)
        columns += np.maximum.accumulate(v), v.cumsum() << 40, first, v.cumsum(), v
        assert (out[1, part] == np.transpose(columns)).all()
        assert (out[0, part] == out[1, part][-1]).all()


@TEAMS
def test_packed_pairs_and_other_numbers(team):
    def pairs(x, out):
        i = rank()
        value = kaio.f16x2(x[i], -x[i]), Complex(x[i], 1)
        pair, number = team.reduce(value, lambda a, b: (a[0].max(b[0]), a[1] + b[1]))
        out[i] = *pair, number.real, number.imag

    x, out = sample(f32, 160), np.zeros((160, 4), np.float32)
    launcher(pairs, 80, declared=True)(x, out)
    for part in teams_of(team, 80):
        assert (out[part] == (x[part].max(), -x[part].min(), x[part].sum(), len(x[part]))).all()


def swap_in(a, b):
    """Each call widens one more item, so one look at the result's types is not enough."""
    return a[0] + b[0], a[1] + b[1] + a[0] * b[0], a[2] + b[2] + a[1] * b[0] + a[0] * b[1]


@TEAMS
@pytest.mark.parametrize(
    ("dtype", "make", "function", "initial"),
    [
        (u8, itself, operator.add, 2**40),
        (i32, itself, lambda a, b: int(a) + b, -1),
        (boolean, itself, lambda a, b: int(a) + int(b), 0),
        (u8, lambda v, i: 2**30, operator.add, 0),
        (u8, lambda v, i: (v, 0, 0), swap_in, (0, 0, 0)),
        (u8, itself, max, -1),
        (u8, itself, min, 1000),
    ],
    ids=["bytes", "words", "booleans", "literal", "in turn", "signed start", "large start"],
)
def test_integers_that_outgrow_their_type(team, dtype, make, function, initial):
    check(team, make, function, sample(dtype, 600), 300, initial=initial)


@TEAMS
def test_a_product_masked_to_64_bits(team):
    x = sample(u8, 200) | 1
    check(team, itself, lambda a, b: a * b & 2**64 - 1, x, 100, dtype=np.uint64)


@pytest.mark.sim
def test_a_python_integer_past_64_bits_is_reported():
    with pytest.raises(kaio.KernelError, match="does not fit in 64 bits"):
        run(kaio.warp, itself, operator.mul, np.full(64, 200, np.uint8), 32)


@TEAMS
@pytest.mark.parametrize(
    ("dtype", "function", "result"),
    [
        (f16, operator.add, f16),
        (f16, lambda a, b: f32(a) + b, f32),
        (bf16, lambda a, b: f64(a) + b, f64),
        (i32, math.hypot, f32),
        (u32, operator.add, u32),
        (u32, lambda a, b: u64(a) + b, u64),
        (i64, lambda a, b: i32(a) & i32(b), i64),
        (f16, lambda a, b: 0.0, f16),
    ],
)
def test_the_type_of_the_result(team, dtype, function, result):
    seen = []

    @kaio.kernel
    def typed(x: Array[dtype]):
        seen.extend(each(x[0], function).dtype for each in (team.reduce, team.scan))

    typed.ptx()
    assert set(seen) == {result}


@TEAMS
def test_halves_are_widened_before_they_are_added(team):
    x = np.full(200, 60000, np.float16)
    check(team, itself, lambda a, b: float(a) + b, x, 100, initial=0, dtype=np.float32)


@pytest.mark.parametrize(
    ("block", "declared"), [(32, True), (128, True), (512, True), (100, False)]
)
def test_loops_and_branches(block, declared):
    """Rounds of several sizes share scratch memory, where the simulator would report any race."""

    def rounds(x, out):
        t, carry, extra = kaio.thread_idx.x, (1, 0), 0
        for trip in range(len(x)):
            value = x[trip, t] + 1, trip + t
            out[0, trip, t] = kaio.block.scan(value, then, initial=carry, exclusive=True)
            carry = then(carry, kaio.block.reduce(value, then))
            if trip % 3 == 1:
                extra += kaio.block.sum(value[0]) + kaio.block.reduce(i32(value[0]), max)
                extra += kaio.block.reduce((*value, trip), max)[2]
            out[1, trip, t] = carry[1], extra

    x, out = sample(u8, (5, block)).astype(np.int64), np.zeros((2, 5, block, 2), np.int64)
    launcher(rounds, block, declared, grid=1)(x, out)
    values = [(v + 1, trip + t) for trip, row in enumerate(x.tolist()) for t, v in enumerate(row)]
    want = np.array(list(itertools.accumulate(values, then, initial=(1, 0))))
    assert (out[0].reshape(-1, 2) == want[:-1]).all()
    assert (out[1, :, :, 0].T == want[block::block, 1]).all()
    assert (out[1, -1, :, 1] == sum((x[n] + 1).sum() + x[n].max() + 1 + n for n in (1, 4))).all()


@pytest.mark.sim
@pytest.mark.parametrize("options", [{}, {"checks": False, "gpu_code": True}], ids=str)
@pytest.mark.parametrize("name", ["warp.reduce", "warp.scan", "block.reduce", "block.scan"])
def test_missing_threads_are_reported(name, options):
    collective = operator.attrgetter(name)(kaio)

    @kaio.kernel(block=64)
    def early(x: Array[f32]):
        i = kaio.thread_idx.x
        if i < len(x):
            x[i] = collective((x[i], i), first_greatest)[0]

    with pytest.raises(kaio.KernelError, match=rf"{name} needs all \d+ threads .* only (29|61)"):
        early.configure(1, device=kaio.Device("sim", **options))(np.ones(61, np.float32))


@TEAMS
@pytest.mark.parametrize("block", [32, 100, 256, 512, None])
def test_a_loop_that_a_reduction_ends_is_unchecked(team, block):
    @kaio.kernel(block=block)
    def converge(x: Array[f32]):
        i = kaio.thread_idx.x
        while team.reduce((x[i], i), first_greatest)[1] > 0:
            x[i] /= 2

    assert "kaio_log" not in converge.ptx()


@pytest.mark.parametrize("scan", [kaio.warp.cumsum, lambda v: kaio.warp.scan(v, operator.add)])
def test_a_scan_of_equal_values_still_differs_between_threads(scan):
    @kaio.kernel(block=32)
    def some(x: Array[f32]):
        if scan(1) < 5:
            x[0] = kaio.warp.sum(x[0])

    assert "kaio_log" in some.ptx()


def test_a_declared_block_gets_tight_code():
    @kaio.kernel(block=256)
    def argmax(x: Array[f32], out: Array[i32]):
        i = kaio.thread_idx.x
        out[i] = kaio.block.reduce((x[i] - kaio.block.sum(x[i]), i), first_greatest)[1]

    ptx = argmax.ptx("sm_80")
    assert [ptx.count(word) for word in ("shfl.", "bar.", ".shared .align")] == [15, 2, 1]
    assert ptx.count("bra ") == 2  # round each store to shared memory


def with_a_barrier(a, b):
    kaio.barrier()
    return a + b


@TEAMS
@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda t, x: t.reduce(max, x[0]), "second argument of .* must be a function, not an f32"),
        (lambda t, x: t.scan(x[0], "max"), "must be a function, not 'max'"),
        (lambda t, x: t.reduce(x, max), "value is a 1-d global array"),
        (lambda t, x: t.reduce([x[0], 1], max), "value is a list of 2"),
        (lambda t, x: t.reduce((), max), "value is a tuple of 0"),
        (lambda t, x: t.reduce((1, Moments(1, None, 0)), max), r"value\[1\].mean is None"),
        (lambda t, x: t.reduce(x[0], lambda a, b: None), "returns None where value is an f32"),
        (lambda t, x: t.reduce(x[0], lambda a, b: (a, b)), "returns a tuple of 2 where value is"),
        (lambda t, x: t.reduce((x[0], 1), operator.add), "tuple of 4 where value is a tuple of 2"),
        (lambda t, x: t.reduce((x[0], 1), lambda a, b: a[0]), "returns an f32 where value is a t"),
        (lambda t, x: t.scan(Moments(1, 2, 3), lambda a, b: (*a,)), "where value is a Moments"),
        (lambda t, x: t.scan((1, (2, 3)), lambda a, b: (1, 2)), r"2 where value\[1\] is a tuple"),
        (lambda t, x: t.reduce(x[0], lambda a, b: a if a > b else None), "can't be used here"),
        (lambda t, x: t.reduce(x[0], lambda a: a), "takes 1 positional argument but 2"),
        (lambda t, x: t.reduce(x[0], lambda a, b: int(a + b)), "an i64 where value is a float"),
        (lambda t, x: t.reduce(i32(x[0]), lambda a, b: u64(a)), "holds both u64 and i32"),
        (lambda t, x: t.reduce(i8(x[0]), lambda a, b: a * b & 2**64 - 1), "may be negative"),
        (lambda t, x: t.reduce(x[0], with_a_barrier), "can't use a barrier"),
        (lambda t, x: t.scan(x[0], lambda a, b: kaio.warp.sum(a)), "can't use a barrier or a warp"),
        (lambda t, x: t.scan(x[0], max, exclusive=True), "needs `initial`"),
        (lambda t, x: t.scan(x[0], max, initial=0, exclusive=x[0] > 0), "True or False at compile"),
        (lambda t, x: t.scan((x[0], 1), max, initial=0), "`initial` .* has 0 where value is a tup"),
        (lambda t, x: t.scan(i32(x[0]), max, initial=-math.inf), "-inf where value is no float"),
    ],
)
def test_refusals(team, use, message):
    @kaio.kernel(block=1)
    def wrong(x: Array[f32], use: Const[object]):
        use(team, x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.specialize(use=use).ptx()


@pytest.mark.parametrize("collective", [kaio.warp.scan, kaio.block.reduce])
def test_outside_a_kernel(collective):
    with pytest.raises(kaio.CompileError, match="only inside a kernel"):
        collective(1, max)
