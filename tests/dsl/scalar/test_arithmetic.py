"""Every operator and conversion against NumPy, at run time and through the constant folder."""

import itertools
import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest

import kaio
from kaio import (
    Array,
    bf16,
    boolean,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from tests.dsl.oracle import agrees, assert_same, launch

INTEGERS = [i8, i16, i32, i64, u8, u16, u32, u64]
FLOATS = [f16, bf16, f32, f64]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
each = lambda dtypes: pytest.mark.parametrize("dtype", dtypes, ids=str)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def samples(dtype):
    if dtype is boolean:
        return np.array([False, True])
    if dtype.is_float:
        numbers = [
            0.0,
            1.0,
            0.1,
            0.5,
            2.5,
            3.5,
            7.5,
            255.5,
            3e9,
            1e19,
            6e-8,
            1e-40,
            1e300,
            math.inf,
        ]
        return np.array([math.nan, *numbers, *(-n for n in numbers)]).astype(dtype.dtype)
    numbers = [0, 1, 2, 3, 7, 31, 32, 40, 64, 100, -1, -2, -7, -36, 2**24 + 1, 2**32, 2**60 + 1]
    numbers += [dtype.min, dtype.min + 1, dtype.max - 1, dtype.max, dtype.max // 3]
    return np.array(sorted({n for n in numbers if dtype.min <= n <= dtype.max}), dtype.dtype)


def apply(functions, dtype, *inputs, device=None):
    """Return one row for each function, applied to the inputs element by element."""
    out = np.zeros((len(functions), len(inputs[0])), dtype)

    @kaio.kernel
    def kernel(out, inputs):
        i = kaio.global_idx.x
        if i < out.shape[1]:
            for row, function in enumerate(functions):
                out[row, i] = function(*(each[i] for each in inputs))

    kernel.configure(grid=kaio.cdiv(out.shape[1], 128), block=128, device=device)(out, inputs)
    return out


def all_pairs(left, right):
    a, b = np.meshgrid(samples(left), samples(right))
    return a.ravel(), b.ravel()


@each(INTEGERS)
def test_integer_operators(dtype):
    a, b = all_pairs(dtype, dtype)
    a, b = a[b != 0], b[b != 0]
    functions = [*ARITHMETIC, *BITWISE, lambda a, b: -a, lambda a, b: ~a, lambda a, b: abs(a)]
    assert_same(apply(functions, dtype, a, b), np.array([f(a, b) for f in functions]))
    assert_same(apply([min, max], dtype, a, b), np.array([np.minimum(a, b), np.maximum(a, b)]))
    assert_same(apply([operator.pow], dtype, a, b & 31)[0], a ** (b & 31))


@each(INTEGERS)
def test_integer_operators_with_a_constant(dtype):
    rng = np.random.default_rng(0)
    a = np.append(samples(dtype), rng.integers(dtype.min, dtype.max, 200, dtype.dtype))
    constants = [int(n) for n in samples(dtype) if n and n % 5 != 2] + [10, 14]
    for operators in (ARITHMETIC, BITWISE):
        pairs = list(itertools.product(operators, constants))
        functions = [lambda a, op=op, n=n: op(a, n) for op, n in pairs]
        assert_same(apply(functions, dtype, a), np.array([f(a) for f in functions]))


@each([i8, i32, i64, u32, u64, f16, f32, f64])
def test_the_constant_folder_agrees(dtype):
    operators = [
        *ARITHMETIC[:3],
        *([operator.truediv] if dtype.is_float else ARITHMETIC[3:] + BITWISE),
    ]
    pairs = [
        (a, b) for a in samples(dtype)[::3] for b in samples(dtype)[1::4] if b or dtype.is_float
    ]
    cases = list(itertools.product(operators, pairs))

    def fold(out):
        for at, (op, (a, b)) in enumerate(cases):
            out[at] = op(dtype(a), dtype(b))

    (got,) = launch(fold, np.zeros(len(cases), dtype))
    assert_same(got, np.array([op(a, b) for op, (a, b) in cases]))


@each([boolean, *INTEGERS])
def test_integers_compare_exactly_across_types(dtype):
    for other in (i8, u32, i64, u64):
        a, b = all_pairs(dtype, other)
        exact = [[op(int(x), int(y)) for x, y in zip(a, b, strict=True)] for op in COMPARISONS]
        assert apply(COMPARISONS, bool, a, b).tolist() == exact
    literals = [lambda a, n=n: a < n for n in (-1, 300, 2**63, 2**70, -(2**70))]
    assert apply(literals, bool, a).tolist() == [[f(int(x)) for x in a] for f in literals]


@each(FLOATS)
def test_float_operators(dtype):
    a, b = all_pairs(dtype, dtype)
    functions = [*ARITHMETIC[:3], operator.truediv, lambda a, b: -a, lambda a, b: abs(a)]
    functions += [lambda a, b: a / a.dtype.type(4) if isinstance(a, np.ndarray) else a / 4]
    assert_same(apply(functions, dtype, a, b), np.array([f(a, b) for f in functions]))
    assert_same(apply(COMPARISONS, bool, a, b), np.array([f(a, b) for f in COMPARISONS]))
    python = [[f(x, y) for x, y in zip(a, b, strict=True)] for f in (min, max)]
    assert_same(apply([min, max], dtype, a, b), np.array(python, dtype))


def converted(value, dtype):
    """The rule, worked out with exact fractions and independently of kaio's own folder."""
    value = value.item()
    if dtype is boolean:
        return bool(value)
    if dtype.is_integer and isinstance(value, float):
        return 0 if math.isnan(value) else int(max(dtype.min, min(dtype.max, value)))
    if dtype.is_integer:
        return np.array(value % 2**dtype.bits, f"u{dtype.itemsize}").view(dtype.dtype)[()]
    guess = np.array(float(value)).astype(dtype.dtype)
    if not np.isfinite(guess) or guess == 0:
        return guess[()]
    bits = int(guess.view(f"u{dtype.itemsize}"))
    near = [
        np.array(n, f"u{dtype.itemsize}").view(dtype.dtype)[()] for n in (bits, bits - 1, bits + 1)
    ]
    return min(filter(np.isfinite, near), key=lambda n: abs(Fraction(float(n)) - Fraction(value)))


EVERY_TYPE = [boolean, *INTEGERS, *FLOATS, f8e4m3, f8e5m2]
ANY_DEVICE = pytest.mark.parametrize("where", [None, "sim:sm_70"])


@ANY_DEVICE
@each(EVERY_TYPE)
def test_conversions(dtype, where):
    inputs = [samples(source) for source in EVERY_TYPE]
    # Just above a tie in bf16, and lost by anything that rounds to f32 first.
    inputs += [np.array([2**40 + 2**32 + 1], np.int64), np.array([1 + 2**-8 + 2**-40])]
    size = max(map(len, inputs))
    inputs = [np.resize(values, size) for values in inputs]
    functions = [lambda *values, at=at: dtype(values[at]) for at in range(len(inputs))]
    want = np.array([[converted(v, dtype) for v in values] for values in inputs], dtype)
    assert_same(apply(functions, dtype, *inputs, device=where and kaio.Device(where)), want)
    assert_same(np.array([[dtype(v) for v in values] for values in inputs]), want)


@ANY_DEVICE
@each([f8e4m3, f8e5m2, bf16])
def test_every_f16_converts_as_ml_dtypes_does(dtype, where):
    device = where and kaio.Device(where)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    narrow = halves.astype(np.float32).astype(dtype.dtype)
    assert_same(apply([dtype], dtype, halves, device=device)[0], narrow)
    assert_same(apply([f32], f32, narrow, device=device)[0], narrow.astype(np.float32))


@pytest.mark.parametrize("where", ["sim:sm_70", "sim:sm_80"])
def test_bf16_is_the_same_on_targets_without_the_instructions(where):
    a, b, c = np.random.default_rng(0).normal(size=(3, 5000)).astype(bf16.dtype)
    functions = [lambda a, b, c: a * b + c, lambda a, b, c: a * b, lambda a, b, c: a - c]
    assert_same(
        apply(functions, bf16, a, b, c, device=kaio.Device(where)), apply(functions, bf16, a, b, c)
    )


@each([f8e4m3, i8, f16, bf16, i16, f32, u32, f64])
def test_bitcast(dtype):
    values = samples(dtype)[1:]
    for other in [t for t in EVERY_TYPE if t.bits == dtype.bits and t is not boolean]:
        got = apply([lambda v: kaio.bitcast(v, other)], other, values)[0]
        assert got.tobytes() == values.tobytes()


def result_type(expression, *dtypes, **options):
    found = []

    def probe(arrays):
        found.append(expression(*(array[0] for array in arrays)).dtype)

    launch(probe, tuple(np.ones(1, dtype) for dtype in dtypes), **options)
    return found[0]


@pytest.mark.parametrize(
    ("expression", "dtypes", "expected"),
    [
        (operator.mul, (i32, f32), f32),
        (operator.mul, (i64, f16), f16),
        (operator.add, (f16, bf16), f32),
        (operator.add, (f8e4m3, f16), f16),
        (operator.add, (i32, u32), i64),
        (operator.xor, (u8, i8), i16),
        (operator.add, (u8, i8), i64),
        (operator.add, (u8, i32), i32),
        (operator.or_, (boolean, u8), u8),
        (operator.truediv, (i64, i32), f32),
        (lambda a, b: a / a, (i32, f64), f64),
        (lambda a: a & 1, (i8,), i8),
        (lambda a: a + 1, (i32,), i32),
        (lambda a: 0.5 + a, (f16,), f16),
        (lambda a: a * 0.5, (i64,), f32),
        (lambda a: a * (1 / np.float64(3)), (f16,), f16),
        (lambda a: a * np.float32(3), (f16,), f32),
        (lambda a: 1 if a else 2, (i8,), i32),
        (lambda a: 1 if a else 2**40, (i8,), i64),
        (lambda a: 1 if a else 0.5, (i8,), f32),
        (lambda a, b: a if a else b, (i8, u32), i64),
        (lambda a: a if a else 0, (u8,), u8),
        (round, (f16,), i64),
        (math.floor, (f32,), i64),
        (int, (i8,), i64),
        (float, (f16,), f32),
        (float, (i64,), f32),
    ],
)
def test_result_types(expression, dtypes, expected):
    assert result_type(expression, *dtypes) is expected


def test_the_default_float_can_be_chosen():
    assert result_type(lambda a: a / 3, i32, default_float=f64) is f64


@agrees([-7, 2], [7, -2], [-36, 5], [-(2**31), -1])
def test_division_floors(x, out):
    a, b = x[0], x[1]
    out[0], out[1] = a // b, a % b
    out[2], out[3] = divmod(a, b)
    out[4], out[5] = 7 // -b, 7 % -b
    out[6], out[7], out[8] = a << 32, a >> 40, a >> -b


def test_cdiv_is_the_same_on_host_and_device():
    a, b = (
        each.ravel()
        for each in np.meshgrid(np.int32([-36, -5, 0, 36, 2**31 - 1]), np.int32([5, -5, 8]))
    )
    want = [math.ceil(Fraction(int(x), int(y))) for x, y in zip(a, b, strict=True)]
    assert apply([kaio.cdiv], i32, a, b)[0].tolist() == want == list(map(kaio.cdiv, a, b))


@agrees([2.5, 3.5, -0.5, -7.5, 0.25, 1e10])
def test_rounding_to_integers(x, out):
    out[0], out[1], out[2], out[3] = round(x[0]), round(x[1]), round(x[2]), int(x[5])
    out[4], out[5], out[6], out[7] = math.floor(x[3]), math.ceil(x[3]), int(x[3]), bool(x[4])


@agrees([-7.5, 2.0, 0.0], [7.0, 2.0, -0.0], out="float32")
def test_float_division(x, out):
    out[0], out[1], out[2], out[3] = x[0] % x[1], x[0] // x[1], x[0] / x[1], 1.0 / x[2]
    out[4], out[5] = x[0] ** 2, max(math.nan, x[1])
    out[6] = max(x[1], math.nan)


def test_nan_and_large_floats_become_integers_by_saturating():
    values = np.float32([math.nan, 3e9, 1e30, -math.inf])
    assert apply([int], i64, values)[0].tolist() == [0, 3_000_000_000, i64.max, i64.min]


def test_literals_reach_f64_unrounded_and_u64_stays_exact():
    def kernel(x, a, out):
        s = 0.1
        out[0], out[1], out[2] = x[0] + s, x[0] + 0.1, a[0] + 1 > a[0]

    *_, out = launch(kernel, np.zeros(1), np.uint64([2**60]), np.zeros(3))
    assert out.tolist() == [0.1, 0.1, 1]


def test_booleans_are_stored_as_one():
    def kernel(v, mask):
        mask[0], mask[1], mask[2] = v[0], v[0] > 0, v[0] * 0.001

    _, mask = launch(kernel, np.int32([512]), np.zeros(3, bool))
    assert mask.view(np.uint8).tolist() == [1, 1, 1]


def test_an_augmented_assignment_evaluates_everything_once():
    def kernel(calls, out):
        def counted(result):
            calls[0] += 1
            return result

        out[counted(0)] += counted(5)

    assert [each.tolist() for each in launch(kernel, np.int32([0]), np.int32([1]))] == [[2], [6]]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_a_hash_can_be_reduced_by_a_signed_number(dtype):
    def kernel(hashes, sizes, out):
        for i, h in enumerate(hashes):
            out[i, -1] = h % len(sizes)
            for j, size in enumerate(sizes):
                out[i, j] = h % size

    hashes, ends = [0, 5, 2**63, 2**64 - 1], np.iinfo(dtype)
    sizes = [1, 7, -7, ends.min, ends.max]
    got = launch(kernel, np.uint64(hashes), dtype(sizes), np.zeros((4, 6), np.int64))[2]
    assert got.tolist() == [[h % size for size in (*sizes, 5)] for h in hashes]


def test_a_square_is_fused_into_a_sum_that_has_no_product():
    def kernel(x, out):
        a, c, total = x[0], -x[1], -x[1]
        total += a**2
        out[:] = a**2 + c, c + a**2, total, f32(a**2 + c), a**2 - -c, a**2 + c * 1.0, a**2.0 + c

    x = np.float32([1 + 2**-12, 1 + 2**-11])
    assert launch(kernel, x, np.ones(7, np.float32))[1].tolist() == [2.0**-24] * 4 + [0] * 3
    assert not launch(kernel, x, np.ones(7, np.float32), fma=False)[1].any()


def test_the_products_that_sum_takes_from_a_generator_are_fused():
    def kernel(x, out):
        c, sum_ = -x[1], sum
        out[0], out[1] = sum((v * v for v in x[:1]), c), sum((v**2 for v in (x[0],)), start=c)
        out[2], out[3] = sum([v * v for v in (x[0],)], c), sum_((v * v for v in (x[0],)), c)

    def shadowed(x, out):
        def sum(items):
            return max(items) - x[1]

        out[0] = sum(v * v for v in (x[0], x[0]))

    x = np.float32([1 + 2**-12, 1 + 2**-11])
    assert launch(kernel, x, np.ones(4, np.float32))[1].tolist() == [2.0**-24] * 2 + [0] * 2
    assert not launch(kernel, x, np.ones(4, np.float32), fma=False)[1].any()
    assert not launch(shadowed, x, np.ones(1, np.float32))[1].any()


def test_only_a_product_written_as_an_operand_is_fused():
    def kernel(x, out):
        a, b, c = x[0], x[1], x[2]
        held, total = a * b, c
        total -= a * b
        out[:6] = a * b - c, c - a * b, total, a * b - c * 1.0, held - c, held * 1.0 - c
        out[6] = c * 1.0 - a * b

    x = np.float32([1 + 2**-12, 1 + 2**-12, 1 + 2**-11])
    tiny = 2.0**-24
    assert launch(kernel, x, np.ones(7, np.float32))[1].tolist() == [
        tiny,
        -tiny,
        -tiny,
        tiny,
        0,
        0,
        0,
    ]
    assert not launch(kernel, x, np.ones(7, np.float32), fma=False)[1].any()


def test_code_quality():
    @kaio.kernel
    def kernel(x: Array[f32], n: Array[i32], y: Array[f32]):
        i = kaio.thread_idx.x
        y[i] = (x[i] + x[i + 1] + x[i + 2]) / 4.0 * 0.5 + (2 * 3 + 1)
        n[i] = n[i] // 7 + n[i] % 8 + 1

    ptx = kernel.ptx()
    assert not re.search(r"\b(div|rem)\.|\.f64|add\.s64", ptx)
    assert len(re.findall(r"ld\.global\.nc\.f32 %f\d+, \[%rd\d+(\+4|\+8)?\]", ptx)) == 3
    assert "+8]" in ptx and "fma.rn.f32" in ptx and "0f40E00000" in ptx
