"""Python's own numbers, narrow integers, totals and annotations, against CPython."""

import dataclasses
import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import kaio
from kaio import Array, bf16, f16, f32, f64, i8, i32, i64, u8, u16, u32, u64
from tests.dsl.oracle import assert_same, launch

RANGES = {
    "unrolled": range,
    "real": kaio.range,
    "forced": lambda *bounds: kaio.unroll(range(*bounds)),
}
each_loop = pytest.mark.parametrize("loop", RANGES.values(), ids=RANGES)


def in_python(function, x, out, *rest):
    """Run on lists, so that every number is Python's own."""
    results = out.tolist()
    function(x.tolist(), results, *rest)
    return np.array(results, out.dtype)


def check(function, x, out, loop):
    got = launch(function, x, out, loop, fma=False)[1]
    assert_same(got, in_python(function, x, out, range))


@each_loop
def test_counters_have_64_bits(loop):
    def kernel(x, out, loop):
        h, total, down, state = 1, 0, 0, [1]
        for k in loop(40):
            h = (h * 31 + x[k % 4]) % 1_000_000_007
            total += k**9 + k * x[0]
            down -= 1 << k
            state[0] = state[0] * 1_000_003 % 2_147_483_647
            out[4] = max(k, 2) * x[0] + abs(k - 50) * x[1] + int(k * 0.5) * x[0]
        out[0], out[1], out[2], out[3] = h, total, down // 7 + down % 5, state[0] * x[0]

    check(kernel, np.int32([2**31 - 1, -(2**31), 7, -9]), np.zeros(5, np.int64), loop)


@each_loop
def test_a_masked_hash_uses_all_64_bits(loop):
    def kernel(x, out, loop):
        h, s = 0xCBF29CE484222325, 1
        for k in loop(4):
            h = ((h ^ x[k]) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
            s = (s * 6364136223846793005 + 1442695040888963407) % 2**64
            out[k] = h >> 3 ^ s % len(x) ^ (h > 2**63) ^ h % (x[3] - 300) + 300 ^ min(h, s)
        out[4] = h // 10

    check(kernel, np.uint8([200, 1, 255, 17, 3, 3, 3]), np.zeros(5, np.uint64), loop)


@each_loop
def test_floats_of_counters_are_pythons(loop):
    def kernel(x, out, loop):
        t, scale = 0.0, 1
        for k in loop(30):
            t += 0.1 * k + 1 / (k + 3)
            scale /= 3
            out[2] = 2**-k + 10 ** (k - 3) * 0
        out[0], out[1] = t, scale

    want = in_python(kernel, np.zeros(1), np.zeros(3), range)
    got = launch(kernel, np.zeros(1), np.zeros(3), loop, default_float=f32)[1]
    assert_same(got, want)


@each_loop
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_a_counter_joins_an_unsigned_hash(loop, dtype):
    def kernel(x, out, loop):
        h = x[0]
        for k in loop(20):
            h = (h * 2654435761 + k) ^ (h >> 7)
        out[0], out[1] = h >> 1, h.dtype == x.dtype

    x, want = np.array([12345], dtype), np.zeros(2, np.int64)
    with np.errstate(over="ignore"):
        kernel(x, want, range)
    assert_same(launch(kernel, x, np.zeros(2, np.int64), loop)[1], want)


@each_loop
def test_a_large_counter_is_divided_before_it_joins_a_u32(loop):
    def kernel(x, out, loop):
        for k in loop(1, 4):
            out[k] = (k << 40) % x[0] + min(-k, x[0])

    check(kernel, np.uint32([1000]), np.zeros(4, np.uint32), loop)


@each_loop
def test_a_captured_f64_table_yields_in_any_loop(loop):
    table = np.array([0.1, 1 / 3, 2.7])

    def kernel(x, out, loop):
        for k in loop(3):
            out[k], out[3 + k] = table[k] * x[k], x[k] == table[k]

    x = np.float32([0.1, 3, 7])
    got = launch(kernel, x, np.zeros(6), loop)[1]
    assert got.tolist() == [*(table.astype(np.float32) * x).tolist(), 0, 0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda k: kaio.bitcast(k, f32),
        kaio.bits.leading_zeros,
        lambda k: kaio.bits.rotate_left(k, 3),
        lambda k: kaio.bits.mul_high(k, 3),
    ],
)
@each_loop
def test_functions_of_width_refuse_a_python_integer(function, loop):
    def kernel(x):
        for k in loop(2):
            x[k] = function(k)

    with pytest.raises(kaio.CompileError, match=r"(?s)width.*Convert it first"):
        launch(kernel, np.zeros(2, np.float32))


def test_collectives_of_counters_do_not_wrap():
    @kaio.kernel(block=64)
    def kernel(x, out):
        count = 0
        for _ in range(x[0]):
            count += 2**29
        out[0], out[1] = kaio.block.sum(count), kaio.block.sum(0.1 if x[0] else 0.0) > 6

    kernel[1, 64](np.int32([3]), out := np.zeros(2, np.int64))
    assert out.tolist() == [64 * 3 * 2**29, 1]


NARROW = np.uint8, np.int8, np.uint16, np.int16
GROWING = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    lambda a, b: a**3 - b,
    lambda a, b: a << (b & 31),
    lambda a, b: -a * 100_000 + abs(b),
    lambda a, b: (a + b) // 2,
    lambda a, b: a * a * b * 1000,
)


@pytest.mark.parametrize("types", list(itertools.combinations_with_replacement(NARROW, 2)))
def test_narrow_integers_are_exact(types):
    @kaio.kernel
    def kernel(a, b, out):
        i = kaio.thread_idx.x
        out[i] = [function(a[i], b[i]) for function in GROWING]

    edges = (
        [np.iinfo(t).min or 1, np.iinfo(t).max, 3, -1 if np.iinfo(t).min else 2] for t in types
    )
    pairs = list(itertools.product(*edges))
    a, b = (np.array(column, t) for column, t in zip(zip(*pairs, strict=True), types, strict=True))
    kernel[1, len(a)](a, b, out := np.zeros((len(a), len(GROWING)), np.int64))
    assert out.tolist() == [[function(*pair) for function in GROWING] for pair in pairs]


def test_a_sobel_filter_of_bytes():
    @kaio.kernel
    def sobel(image, out):
        y, x = kaio.global_idx.y + 1, kaio.global_idx.x + 1
        left = image[y - 1, x - 1] + 2 * image[y, x - 1] + image[y + 1, x - 1]
        right = image[y - 1, x + 1] + 2 * image[y, x + 1] + image[y + 1, x + 1]
        out[y - 1, x - 1] = min(abs(right - left), 255)

    image = np.random.default_rng(0).integers(0, 256, (10, 10), np.uint8)
    sobel[1, (8, 8)](image, out := np.zeros((8, 8), np.uint8))
    smooth = image[:-2] + 2 * image[1:-1].astype(int) + image[2:]
    assert out.tolist() == np.minimum(abs(smooth[:, 2:] - smooth[:, :-2]), 255).tolist()


@each_loop
def test_a_variable_that_starts_narrow_stays_so(loop):
    def crc16(data, out, loop):
        crc, (low, high) = u16(0xFFFF), (np.uint8(0), kaio.u8(0))
        tagged: u8 = 0
        for byte in data:
            crc ^= byte << 8
            for _ in loop(8):
                shifted = crc << 1
                crc = shifted ^ 0x1021 if crc & 0x8000 else shifted
            low += byte
            high = high + low
            tagged = tagged * 3 + byte
            reused = byte + byte + 200
            out[4] = reused
            reused = u8(reused)
        out[:4] = crc, low, high, tagged

    data = np.frombuffer(b"123456789", np.uint8).copy()
    sums = list(itertools.accumulate(data.tolist()))
    tagged = functools.reduce(lambda t, b: t * 3 + b, data.tolist())
    want = [0x29B1, sums[-1] % 256, sum(sums) % 256, tagged % 256, 314]
    assert launch(crc16, data, np.zeros(5, np.int64), loop)[1].tolist() == want


def test_a_variable_that_starts_narrow_on_one_path_only_is_not_wrapped():
    def kernel(x, out):
        if x[0] == 0:
            v = u8(x[1])
        else:
            v = x[0] + x[1]
        v = v * 2
        out[0] = v

    assert launch(kernel, np.uint8([200, 200]), np.zeros(1, np.int64))[1][0] == 800


def test_elementwise_keeps_numpys_dtype_and_computes_exactly():
    mean = kaio.elementwise(lambda a, b: ((a + b) // 2, a + b, sum((a, b))))
    a, b = np.uint8([200, 255]), np.uint8([100, 255])
    halves, *wrapped = mean(a, b)
    assert_same(halves, np.uint8([150, 255]))
    for each in wrapped:
        assert_same(each, a + b)


@dataclasses.dataclass
class Tally:
    total: float = 0


@pytest.mark.parametrize(
    ("x", "want"),
    [
        (np.ones(4096, bf16.dtype), 4096),
        (np.full(4096, 100, np.float16), 409600),
        (np.full(300, 2**30, np.int32), 300 * 2**30),
        (np.full(300, -100, np.int8), -30000),
    ],
)
def test_totals_are_wide(x, want):
    def kernel(x, out):
        a, b, c, d, items, tally = 0, 0, 0, 0, [0], Tally()
        for v in x:
            a += v
            b, c = b + v, v + c
            d -= v * 1
            items[0] = items[0] + v
            tally.total += v
        out[:] = a, b, c, -d, items[0], tally.total, sum(x), sum(v for v in x)

    assert launch(kernel, x, np.zeros(8), default_float=f32)[1].tolist() == [want] * 8


def test_a_total_is_wide_outside_a_loop_too():
    def kernel(x, out):
        t = 0
        t += x[0]
        t += x[0]
        out[0] = t

    assert launch(kernel, np.int32([2**31 - 1]), np.zeros(1, np.int64))[1][0] == 2**32 - 2


COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
WHOLE = 0, 1, -1, 257, 2049, 2**24 + 1, 2**31 - 1, -(2**31), 2**53 + 1, 2**63 - 1, 2**64 - 1
REAL = 0.5, -1.0, 256.0, 2048.0, 2.0**24, 2.0**31, 2.0**53, 2.0**63, 2.0**64, math.inf, math.nan


@pytest.mark.parametrize("real", [f16, bf16, f32, f64])
@pytest.mark.parametrize("whole", [i8, i32, u32, i64, u64])
def test_an_integer_compares_with_a_float_exactly(whole, real):
    @kaio.kernel
    def kernel(a, b, out):
        i, j = kaio.thread_idx.x, kaio.thread_idx.y
        out[i, j] = [[op(a[i], b[j]), op(b[j], a[i])] for op in COMPARISONS]

    a = np.array([n for n in WHOLE if whole.min <= n <= whole.max], whole.dtype)
    b = np.array([real.cast(x) for x in REAL], real.dtype)
    kernel[1, (len(a), len(b))](a, b, out := np.zeros((len(a), len(b), 6, 2), bool))
    pairs = [[(n, float(x)) for x in b] for n in a.tolist()]
    want = [[[[op(n, x), op(x, n)] for op in COMPARISONS] for n, x in row] for row in pairs]
    assert out.tolist() == want


@pytest.mark.parametrize(
    ("x", "literals"),
    [(np.int64(WHOLE[:-1]), REAL), (np.float32(REAL), WHOLE), (np.float16(REAL[:4]), WHOLE)],
)
def test_literals_compare_exactly_with_the_other_kind(x, literals):
    @kaio.kernel
    def kernel(x, out):
        i = kaio.thread_idx.x
        out[i] = [[op(x[i], c) for op in COMPARISONS] for c in literals]

    kernel[1, len(x)](x, out := np.zeros((len(x), len(literals), 6), bool))
    want = [[[op(v, c) for op in COMPARISONS] for c in literals] for v in x.tolist()]
    assert out.tolist() == want


def test_a_chosen_literal_keeps_its_value_and_costs_no_f64():
    def kernel(x: Array[f32], out: Array[f32]):
        v = x[0]
        step = 0.1 if v > 0 else 0.2 if v < 0 else 0.3
        out[0] = x[1] * step

    def into_f64(x, out):
        step = 0.1
        if x[0] > 0:
            step, out[1] = 0.7, 1
        out[0] = step

    assert "f64" not in kaio.kernel(kernel).ptx()
    assert launch(kernel, np.float32([1, 3]), np.zeros(1, np.float32))[1][0] == f32(3) * 0.1
    assert launch(into_f64, np.float32([1]), np.zeros(2), default_float=f32)[1][0] == 0.7


@pytest.mark.parametrize("kind", [float, np.float64])
def test_a_float_argument_is_seen_whole(kind):
    def kernel(x, out, stamp, tiny, tenth: float):
        out[0], out[1], out[2] = int(stamp), round(math.log(tiny)), stamp > 1_700_000_000
        out[3], out[4], out[5] = x[0] == tenth, x[0] > tenth, tiny > 0
        x[1] = x[1] * tenth

    x, given = np.float32([0.1, 3]), (kind(1_700_000_001), kind(1.1e-68), kind(0.1))
    want_x, want = x.copy(), np.zeros(6, np.int64)
    kernel(want_x, want, *given)
    got_x, got, *_ = launch(kernel, x, np.zeros(6, np.int64), *given)
    assert_same(got, want)
    assert got_x[1] == x[1] * np.float32(0.1)


def test_a_float_argument_does_not_make_arithmetic_f64():
    @kaio.kernel
    def kernel(a, x):
        x[0] = a * x[0] + a

    text = kernel.specialize(a=np.float64(2), x=Array[f32]).ptx()
    assert "fma.rn.f32" in text
    assert [
        line.split()[0] for line in text.splitlines() if ".f64 %" in line and "reg" not in line
    ] == [
        "ld.param.f64",
        "cvt.rn.f32.f64",
    ]


def test_elementwise_sees_a_float_argument_whole():
    later = kaio.elementwise(lambda stamp, limit: stamp > limit)
    assert later(np.int64([1_700_000_000, 1_700_000_002]), 1_700_000_001.0).tolist() == [0, 1]


def test_a_fraction_is_refused_and_not_unequal():
    def kernel(x):
        x[0] = x[0] == Fraction(1, 2)

    with pytest.raises(kaio.CompileError, match="Fraction"):
        launch(kernel, np.float32([0.5]))


def _square(v: i64):
    return v * v


def _quoted(v: "kaio.u8", offset: int = 1) -> "tuple[f16, np.int8]":
    v += offset
    return v + 2048, v + 200


def test_annotations_are_honoured():
    def kernel(x, out):
        wide: i64 = x[0]
        wide *= 4
        exact: f64
        exact = x[1]
        exact = exact + 1
        label: str = "ignored"
        unknown: NotImportedHere = 5  # noqa: F821

        def half(v: f32 | None) -> i32:
            return v / 2

        out[:] = wide, exact, _square(x[0]), *_quoted(x[2]), half(x[2]), unknown

    got = launch(kernel, np.int32([2**30, 2**24 + 1, 256]), np.zeros(7), default_float=f32)[1]
    assert got.tolist() == [2**32, 2**24 + 2, 2**60, 2048, -55, 128, 5]


def test_whole_numbers_made_of_large_integers_are_pythons():
    def kernel(x, out):
        i, n = x[0], x[1]
        out[:4] = int(i / n), math.ceil(i / 32), round(0.5 * i + 0.25), int(math.sqrt(i - 1))
        out[4], out[5] = math.floor(float(i) * 0.1), int(math.log2(i - 1) * 1e6)

    x, want = np.int64([5001**2 * 4, 7]), np.zeros(6, np.int64)
    kernel(x, want)
    assert_same(launch(kernel, x, np.zeros(6, np.int64))[1], want)


def test_rounding_keeps_its_digits_where_a_variable_is_updated():
    def kernel(x, out):
        i, j, k, step = x[0], x[0], x[0], x[1]
        i = int(i + 0.5)
        j = round(0.5 * step + j)
        k = 3 * math.floor(k - step / 4 + 1)
        out[3] = x[0]
        out[3] = math.ceil(out[3] + 0.25)
        out[:3] = i, j, k

    x, out = np.int64([2**30 + 1, 7]), np.zeros(4, np.int64)
    assert_same(launch(kernel, x, out)[1], in_python(kernel, x, out))


def test_a_large_integer_is_not_infinite_beside_an_f16():
    def kernel(x, n):
        x[:] = x[0] / n, x[1] * n, x[0] * x[2] + n

    got = launch(kernel, np.float16([2**15, 2**-10, -1]), 2**16)[0]
    assert got.tolist() == [0.5, 64, 2**15]


@each_loop
def test_what_plainly_is_no_u32_keeps_its_bits_beside_one(loop):
    def kernel(x, out, loop):
        signed, plain = x
        stamp, total, h = 1_700_000_000_000, 0, 0xCBF29CE484222325
        for k in loop(2):
            stamp += plain[k]
            total += 2 * signed[k] * plain[k]
            h = ((h ^ plain[k]) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
            out[k] = (k << 32) | plain[k]
        out[2:] = stamp, total, h >> 1, (signed[0] - signed[1]) * plain[0]

    x, want = (np.int16([-10, 30]), np.uint32([5, 2**32 - 1])), [0] * 6
    kernel([each.tolist() for each in x], want, range)
    assert launch(kernel, x, np.zeros(6, np.int64), loop)[1].tolist() == want


@each_loop
def test_a_literal_assigned_to_a_counter_is_one(loop):
    def kernel(x, out, loop):
        factor = 100_000
        for k in loop(6):
            if k > 3:
                factor = 200_000
            out[k] = x[0] * factor

    check(kernel, np.int32([40_000]), np.zeros(6, np.int64), loop)


@each_loop
def test_a_variable_that_starts_as_an_i32_stays_one(loop):
    def kernel(x, out, loop):
        h = np.int32(17)
        for k in loop(20):
            h = (h * 31 + k) ^ x[0]
            out[k] = h

    want = np.zeros(20, np.int64)
    with np.errstate(over="ignore"):
        kernel(np.int32([5]), want, range)
    assert_same(launch(kernel, np.int32([5]), np.zeros(20, np.int64), loop)[1], want)


@each_loop
@pytest.mark.parametrize("options", [{}, {"gpu_code": True}], ids=str)
def test_floats_of_integers_past_64_bits(loop, options):
    def kernel(out, loop):
        halves, e, thirds, factorial = 0.0, 0.0, 0.0, 1
        for k in loop(1, 100):
            factorial *= k
            halves, e, thirds = halves + 1 / 2**k, e + 1 / factorial, thirds + 2.0**k / 3**k
        out[:] = halves, e, thirds, math.log(factorial)

    kaio.kernel(kernel).configure(1, 1, device=kaio.Device("sim", **options))(
        got := np.zeros(4), loop
    )
    kernel(want := np.zeros(4), range)
    np.testing.assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize(
    "use", [lambda h: h % (2**61 - 1), lambda h: h >> 64, lambda h: h > 5, lambda h: min(h, 3)]
)
def test_lost_bits_that_would_matter_are_reported(use):
    def kernel(x):
        h = 1
        for v in x:
            h = h * 1_000_000_007 + v
        x[0] = use(h)

    assert launch(kernel, np.int32([0, 0]), check=True)[0][0] == i32(use(1_000_000_007**2))
    with pytest.raises(kaio.KernelError, match="does not fit in 64 bits"):
        launch(kernel, np.int32([0, 0, 0]), check=True)


def test_a_64_bit_hash_of_an_i64():
    def splitmix(x, out):
        z = (x[0] + 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & 0xFFFFFFFFFFFFFFFF
        out[0], out[1] = z ^ (z >> 31), (x[1] * 31 & 0xFFFFFFFFFFFFFFFF) >> 3

    x, out = np.int64([2**62 + 5, -7]), np.zeros(2, np.uint64)
    assert_same(launch(splitmix, x, out)[1], in_python(splitmix, x, out))


def test_time_stamps_keep_their_digits_beside_a_python_float():
    def kernel(x, out, start):
        first = math.inf
        for v in x:
            first = min(first, v)
        elapsed, of_day = x[0] - start, x[0] % 86400.0
        out[:] = int(first), int(elapsed), int(of_day)

    x, want = np.int64([1_700_000_000_456, 1_700_000_000_123]), np.zeros(3, np.int64)
    kernel(x, want, 1.7e12)
    assert_same(launch(kernel, x, np.zeros(3, np.int64), 1.7e12)[1], want)


@each_loop
def test_a_counters_float_meets_a_long_integer_alike_in_any_loop(loop):
    def kernel(x, out, loop):
        for k in loop(6):
            out[k], out[6 + k] = x[0] + k * 0.1, x[1] - k * 3.4e8

    x = np.int32([2**24 + 1, 1_700_000_123])
    got, want = (launch(kernel, x, np.zeros(12, np.float32), each)[1] for each in (loop, range))
    assert_same(got, want)
    assert got[-1] == 123


def test_a_constant_past_64_bits_may_be_masked():
    def kernel(x, out):
        out[0] = (0xCBF29CE484222325 * 0x100000001B3 + x[0]) & 0xFFFFFFFFFFFFFFFF
        out[1] = (x[0] in {"a": 7}.values()) + 2 * int(x[0] in iter((1, 2)))

    x, out = np.uint8([7]), np.zeros(2, np.uint64)
    assert_same(launch(kernel, x, out)[1], in_python(kernel, x, out))
