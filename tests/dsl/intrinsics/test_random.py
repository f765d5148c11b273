"""kaio.random, in kernels and on the host."""

import math

import numpy as np
import pytest

import kaio
import kaio.random
from kaio import Array, Array2D, f16, f32, f64, i8, i64, u32, u64
from tests.dsl.intrinsics.support import FLOATS
from tests.dsl.oracle import assert_same

# The "philox4x32 10" lines of tests/kat_vectors in D. E. Shaw Research's Random123, read from the
# copy of that file in github.com/KaroshiBee/randii. Each has a counter, a key and the result.
KNOWN_ANSWERS = [
    [int(word, 16) for word in line.split()]
    for line in (
        "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    )
]


@pytest.mark.parametrize("words", KNOWN_ANSWERS)
def test_known_answers(words):
    @kaio.kernel
    def generate(given: Array[u32], out: Array2D[u32]):
        out[0] = kaio.random.philox(given.load(0, 4), given.load(4, 2))
        out[1] = kaio.random.philox(words[:4], words[4:6])

    out = np.zeros((2, 4), np.uint32)
    generate[1, 1](np.array(words, np.uint32), out)
    assert out.tolist() == [words[6:]] * 2
    assert list(kaio.random.philox(words[:4], words[4:6])) == words[6:]


def test_seed_and_counter_fill_the_words_low_first():
    seed, counter = 0x299F31D0A4093822, (0x85A308D3243F6A88, 0x0370734413198A2E)
    assert list(kaio.random.bits(seed, counter, size=4)) == KNOWN_ANSWERS[2][6:]
    assert kaio.random.bits(seed, counter, u64) == 0x94FDCCEBD16CFE09
    assert kaio.random.uniform(seed, counter) == 0xD16CFE / 2**24
    assert kaio.random.bits(-1, (-1, -1)) == KNOWN_ANSWERS[1][6]
    assert kaio.random.bits(5, 7) == kaio.random.bits(np.int8(5), (7, 0))


def on_device(draw, dtype, size, threads):
    @kaio.kernel
    def generate(seed: i64, out):
        i = kaio.global_idx.x
        if i < len(out):
            drawn = draw(seed, i - 3, size=size)
            assert drawn[0].dtype == dtype
            out[i] = drawn

    out = np.zeros((threads, size), dtype.dtype)
    generate.over(threads)(-(2**40) + 9, out)
    return out


def on_host(draw, size, threads):
    return np.array([draw(-(2**40) + 9, i - 3, size=size) for i in range(threads)])


def drawing(function, *args):
    return lambda seed, counter, size: function(seed, counter, *args, size=size)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(kaio.random.uniform, t) for t in FLOATS] + [(kaio.random.bits, t) for t in (i8, u32, i64)],
)
def test_the_host_reproduces_a_stream(function, dtype):
    draw, size = drawing(function, dtype), 2 if dtype.bits == 64 else 4
    assert_same(on_device(draw, dtype, size, 20), on_host(draw, size, 20))


@pytest.mark.parametrize("dtype", [f16, f32, f64], ids=str)
def test_the_host_reproduces_normal_numbers_closely(dtype):
    draw, size = drawing(kaio.random.normal, dtype), 2 if dtype is f64 else 4
    expected = on_host(draw, size, 50)
    assert expected.dtype == dtype.dtype
    tolerance = 16 * np.finfo(dtype.dtype).eps
    np.testing.assert_allclose(on_device(draw, dtype, size, 50), expected, tolerance, 1e-7)


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (0, 2**63), (-(2**63), 2**63 - 1)])
def test_integers(low, high):
    draw = drawing(kaio.random.integers, low, high)
    drawn = on_device(draw, i64, 2, 50)
    assert_same(drawn, on_host(draw, 2, 50))
    sevenths = {(number - low) * 7 // (high - low) for number in drawn.ravel().tolist()}
    assert sevenths == set(range(7))


@pytest.mark.sim
def test_integers_with_run_time_bounds():
    @kaio.kernel
    def generate(out: Array[i64], high: kaio.i32):
        out[0] = kaio.random.integers(1, 2, -5, high)

    out = np.zeros(1, np.int64)
    generate[1, 1](out, 1000)
    assert out[0] == kaio.random.integers(1, 2, -5, 1000)
    with pytest.raises(kaio.KernelError, match="no integer is from -5 up to -5"):
        generate[1, 1](out, -5)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize(
    ("function", "cdf"),
    [(kaio.random.uniform, float), (kaio.random.normal, lambda x: math.erfc(-x / 2**0.5) / 2)],
    ids=["uniform", "normal"],
)
def test_distribution(function, cdf, dtype):
    drawn = on_device(drawing(function, dtype), dtype, 16 // dtype.itemsize, 8192)
    for column in drawn.T:
        levels = np.sort([cdf(x) for x in column.tolist()])
        distance = np.abs(levels - np.linspace(0, 1, len(levels))).max()
        assert distance * len(levels) ** 0.5 < 1.95  # Kolmogorov and Smirnov's test, at 0.1%
    assert np.abs(np.corrcoef(drawn.T) - np.eye(drawn.shape[1])).max() < 0.04


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_never_rounds_up_to_one(dtype):
    drawn = on_device(drawing(kaio.random.uniform, dtype), dtype, 2, 8192).astype(np.float64)
    assert 0 <= drawn.min() < 0.01 and 0.99 < drawn.max() < 1


def test_an_f32_draw_has_no_f64_instruction():
    @kaio.kernel
    def generate(out: Array[f32]):
        out[0] = kaio.random.normal(1, len(out)) + kaio.random.uniform(2, len(out))

    assert "f64" not in generate.ptx()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: kaio.random.uniform(1.5, 0), "the seed must be an integer"),
        (lambda: kaio.random.uniform(1, (1, 2, 3)), "a counter must be an integer"),
        (lambda: kaio.random.uniform(2**64, 0), "does not fit in 64 bits"),
        (lambda: kaio.random.uniform(1, 0, u32), "not u32"),
        (lambda: kaio.random.normal(1, 0, f64, size=4), "from 1 to 2"),
        (lambda: kaio.random.bits(1, 0, f32), "not f32"),
        (lambda: kaio.random.integers(1, 0, 3, 3), "can't draw from 3 up to 3"),
        (lambda: kaio.random.integers(1, 0, 0, 2**63 + 1), "within i64"),
        (lambda: kaio.random.philox(1, (0, 0)), "a tuple of 4 words"),
        (lambda: kaio.random.philox((0, 0, 0, 2**32), (0, 0)), "from 0 to"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong():
        use()

    with pytest.raises(kaio.CompileError, match=message):
        wrong.ptx()
    with pytest.raises(kaio.ArgumentError, match=message):
        use()
