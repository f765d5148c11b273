"""f16x2 and bf16x2."""

import re
from fractions import Fraction

import numpy as np
import pytest

import kaio
import kaio.warp
from kaio import Array, bf16, bf16x2, f16, f16x2, f32, i32, u32
from tests.dsl.intrinsics.support import sample
from tests.dsl.oracle import assert_same

PAIRS = pytest.mark.parametrize("pair", [f16x2, bf16x2], ids=["f16x2", "bf16x2"])
TARGETS = pytest.mark.parametrize(
    "where", [None, *(pytest.param(f"sim:sm_{sm}", marks=pytest.mark.sim) for sm in (70, 80))]
)


def operands(dtype):
    edges = [0.0, -0.0, 1.0, np.inf, np.nan, -(2.0**-24 if dtype is f16 else 2.0**-133)]
    corners = np.array(np.meshgrid(edges, edges, edges)).reshape(3, -1)
    return np.hstack([corners, np.random.default_rng(4).normal(size=(3, 296))]).astype(dtype.dtype)


def run(function, pair, inputs, results, where=None, **options):
    @kaio.kernel(**options)
    def apply(x, out):
        i = 2 * kaio.thread_idx.x
        for row, result in enumerate(function(*(pair(*x.load((k, i), 2)) for k in range(3)))):
            out.store((row, i), result)

    out = np.zeros((results, inputs.shape[1]), inputs.dtype)
    apply.configure(grid=1, block=inputs.shape[1] // 2, device=kaio.Device(where))(inputs, out)
    return out


def fma(a, b, c, dtype):
    def exact(x, y, z):
        rough = x * y + z
        if not np.isfinite(rough) or rough == 0:
            return rough
        error = Fraction(x) * Fraction(y) + Fraction(z) - Fraction(rough)
        # Where a double lost the smaller term, a step toward it breaks a tie the right way.
        return np.nextafter(rough, np.inf if error > 0 else -np.inf) if error else rough

    columns = (each.astype(np.float64).tolist() for each in np.broadcast_arrays(a, b, c))
    return np.array([dtype(exact(*row)) for row in zip(*columns, strict=True)])


@PAIRS
@TARGETS
@np.errstate(all="ignore")
def test_arithmetic(pair, where):
    def plain(a, b, c):
        return a + b, a - b, a * b, -a, abs(a), 2 - a, a * 0.5, pair.dtype.dtype.type(3) * a

    x = operands(pair.dtype)
    a, b, _ = x
    two, half, three = map(pair.dtype, (2, 0.5, 3))
    expected = a + b, a - b, a * b, -a, abs(a), two - a, a * half, three * a
    assert_same(run(plain, pair, x, 8, where), np.array(expected))


@PAIRS
@TARGETS
@np.errstate(all="ignore")
def test_products_fuse(pair, where):
    def fusing(a, b, c):
        total = c
        total += a * b
        return a.fma(b, c), a * b + c, total, a * b - c, c - a * b, a * b + c * c, a * b + 1

    x, dtype = operands(pair.dtype), pair.dtype
    a, b, c = x
    expected = [(a, b, c)] * 3 + [(a, b, -c), (-a, b, c), (a, b, c * c), (a, b, dtype(1))]
    assert_same(run(fusing, pair, x, 7, where), np.array([fma(*e, dtype) for e in expected]))
    unfused = run(fusing, pair, x, 7, where, fma=False)
    assert_same(unfused[:2], np.array([fma(a, b, c, dtype), a * b + c]))


@PAIRS
@TARGETS
@np.errstate(all="ignore")
def test_min_and_max(pair, where):
    x = operands(pair.dtype)
    a, b, _ = x
    least, most = run(lambda a, b, _: (a.min(b), a.max(b)), pair, x, 2, where)
    assert_same(least, np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b)))
    assert_same(most, np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b)))


@PAIRS
@TARGETS
def test_making_and_taking_apart(pair, where):
    @kaio.kernel
    def convert(x: Array[f32], out, word: Array[u32]):
        made = pair(x[0], x[1])
        lo, hi = made
        assert lo.dtype == pair.dtype
        word[0] = made.packed_bits
        out[:] = lo, hi, made[-1], *pair.from_bits(word[0]), *pair(0.1, i32(x[1])), *pair(3, -0.5)

    x, out = np.array([0.1, -7.3], np.float32), np.zeros(9, pair.dtype.dtype)
    word = np.zeros(1, np.uint32)
    convert.configure(grid=1, block=1, device=kaio.Device(where))(x, out, word)
    assert_same(out, np.array([0.1, -7.3, -7.3, 0.1, -7.3, 0.1, -7, 3, -0.5], out.dtype))
    assert_same(word.view(out.dtype), out[:2])


@PAIRS
def test_carried_through_branches_and_loops(pair):
    def wander(a, b, c):
        state = {"total": pair(0, 1), "both": (a, b)}
        for trip in range(kaio.thread_idx.x % 4):
            state["both"] = state["both"][::-1]
            state["total"] += c if trip == 1 else state["both"][0]
        return state["total"], kaio.warp.shuffle_xor(state["both"][0], 1)

    x = sample(pair.dtype, (3, 64))
    (a, b, c), trips = x.astype(np.float32), np.arange(64) // 2 % 4
    total, first = run(wander, pair, x, 2)
    assert (total == np.arange(64) % 2 + np.choose(trips, [0, b, b + c, b + c + b])).all()
    assert (first == np.where(trips % 2, b, a)[np.arange(64) ^ 2]).all()


def test_a_loop_keeps_a_pair_in_one_register():
    @kaio.kernel
    def horner(x: Array[f16], n: i32):
        point, total = f16x2(*x.load(0, 2)), f16x2(0, 0)
        for _ in range(n):
            total = total * point + 1
        x.store(0, total)

    loop = re.search(r"(?s)\n(\$for\w*):(.*)bra \1;", horner.ptx())[2]
    assert loop.count("fma.rn.f16x2") == 1
    assert "%h" not in loop


def test_asm_and_print(capsys):
    @kaio.kernel
    def show(x: f16):
        pair = f16x2(x, 0.25)
        print(f16x2.from_bits(kaio.asm("add.rn.sat.f16x2", pair, pair)), x * x + pair)

    show[1, 1](3.0)
    kaio.Device().synchronize()
    assert capsys.readouterr().out == "(1.0, 0.5) (12.0, 9.25)\n"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda v, x: v * x, "an f16x2 can't be combined with an f32"),
        (lambda v, x: x * x + v, "an f16x2 can't be combined with an f32"),
        (lambda v, x: v * v + bf16x2(x, x), "can't be combined with a bf16x2"),
        (lambda v, x: v + bf16(x), "can't be combined with a bf16"),
        (lambda v, x: v == v, "is two numbers"),
        (lambda v, x: max(v, v), "is two numbers"),
        (lambda v, x: 1 if v else 0, "is two numbers"),
        (lambda v, x: v / 2, "is two numbers"),
        (lambda v, x: v[2], "has no item 2"),
        (lambda v, x: v[i32(x)], "at compile time"),
        (lambda v, x: f16x2(v, 0), "expected a number here, not an f16x2"),
        (lambda v, x: f16x2.from_bits(x), "takes a u32, not an f32"),
        (lambda v, x: -(v if x > 0 else bf16x2(x, x)), "an f16x2 .* but a bf16x2"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong(x: f32):
        use(f16x2(x, x), x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.ptx()
