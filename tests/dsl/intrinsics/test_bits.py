"""kaio.bits, against the same operations on strings of binary digits."""

import numpy as np
import pytest

import kaio
from kaio import Array, bits, f32, i32, u32, u64
from tests.dsl.intrinsics.support import INTEGERS, sample


def apply_all(x, y, turn, start, length):
    counts = bits.popcount(x), bits.leading_zeros(x), bits.trailing_zeros(x)
    same_type = (
        *(bits.reverse(x), bits.rotate_left(x, turn), bits.rotate_right(x, turn)),
        *(bits.mul_high(x, y), bits.extract(x, start, length), bits.insert(x, start, length, y)),
    )
    for each in same_type:
        assert each.dtype == x.dtype
    return *counts, x.bit_count(), x.bit_length(), *same_type


def reference(dtype, x, y, turn, start, length):
    width = dtype.bits
    digits, others = (f"{value % 2**width:0{width}b}" for value in (x, y))

    def number(text):
        return int(text or "0", 2) - (dtype.is_signed and text[:1] == "1") * 2 ** len(text)

    left, right, end = turn % width, -turn % width, width - start
    return [
        *(digits.count("1"), width - len(digits.lstrip("0")), width - len(digits.rstrip("0"))),
        *(x.bit_count(), x.bit_length(), number(digits[::-1])),
        *(number(digits[left:] + digits[:left]), number(digits[right:] + digits[:right])),
        *(x * y >> width, number(digits[end - length : end])),
        number(digits[: end - length] + others[width - length :] + digits[end:]),
    ]


def cases(dtype, count):
    rng = np.random.default_rng(3)
    x, y = sample(dtype, (2, count))
    x >>= rng.integers(0, dtype.bits, count).astype(x.dtype) * (np.arange(count) % 2 == 0)
    x[:4] = 0, dtype.min, dtype.max, dtype(-1)
    start = rng.integers(0, dtype.bits, count, endpoint=True)
    length = rng.integers(0, dtype.bits - start, endpoint=True)
    start[:4], length[:4] = (0, 0, dtype.bits, 1), (1, dtype.bits, 0, 0)
    return x, y, rng.integers(-200, 200, count), start, length


def expected(dtype, columns):
    return [reference(dtype, *row) for row in zip(*(c.tolist() for c in columns), strict=True)]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_at_run_time(dtype):
    @kaio.kernel
    def run(x, y, turn, start, length, out):
        i = kaio.thread_idx.x
        out[i] = apply_all(x[i], y[i], turn[i], start[i], length[i])

    columns, out = cases(dtype, 200), np.zeros((200, 11), np.uint64 if dtype is u64 else np.int64)
    run[1, 200](*columns, out)
    assert out.tolist() == expected(dtype, columns)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_constants_fold(dtype):
    columns = cases(dtype, 12)
    rows = list(zip(*columns, expected(dtype, columns), strict=True))

    @kaio.kernel
    def fold(out: Array[i32]):
        for x, y, turn, start, length, answers in rows:
            results = apply_all(dtype(x), dtype(y), int(turn), int(start), int(length))
            for result, answer in zip(results, answers, strict=True):
                assert result == answer
        out[0] = 1

    assert "bra" not in fold.ptx()


def test_permute_bytes():
    @kaio.kernel
    def permute(selectors: Array[u32], out: Array[u32]):
        assert bits.permute_bytes(0x83020100, 0x07060504, 0x7B40) == 0x07FF0400
        i = kaio.thread_idx.x
        out[i] = bits.permute_bytes(0x83020100, 0x07060504, selectors[i])

    out = np.zeros(3, np.uint32)
    permute[1, 3](np.array([0x0123, 0x7B40, 0x8654], np.uint32), out)
    assert out.tolist() == [0x00010283, 0x07FF0400, 0x00060504]


def test_counts_mix_with_any_integer():
    @kaio.kernel
    def normalise(x: Array[u64]):
        x[1] = x[0] >> bits.trailing_zeros(x[0])
        x[2] = 1 << x[0].bit_length()

    x = np.array([5 << 40, 0, 0], np.uint64)
    normalise[1, 1](x)
    assert x.tolist() == [5 << 40, 5, 1 << 43]


@pytest.mark.sim
def test_a_field_outside_the_value_is_reported():
    @kaio.kernel
    def take(x: Array[i32]):
        x[0] = bits.extract(x[0], x[1], 8)

    with pytest.raises(kaio.KernelError, match="8 bits from bit 25 is outside i32"):
        take[1, 1](np.array([0, 25], np.int32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: bits.popcount(f32(x)), "takes integers, not an f32"),
        (lambda x: f32(x).bit_length(), "takes integers, not an f32"),
        (lambda x: bits.rotate_left(x, None), "takes integers, not None"),
        (lambda x: bits.insert(x, 30, 3, 0), "within the 32 bits of i32"),
        (lambda x: bits.permute_bytes(u64(x), 0, 0), "at most 32 bits"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong(x: i32):
        use(x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.ptx()
