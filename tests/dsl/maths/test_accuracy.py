"""Errors in ulp, on random and edge arguments. A wrong special value is an infinite error."""

import math

import ml_dtypes
import numpy as np
import pytest

import kaio
import kaio.fast
import kaio.math
from benchmarks import accuracy
from benchmarks.accuracy import CASES, evaluate, ulp_errors

needs_long_double = pytest.mark.skipif(
    not accuracy.HAS_LONG_DOUBLE, reason="the reference needs a wide long double"
)
FLOATS = [np.float32, pytest.param(np.float64, marks=needs_long_double)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_within_the_bound(name, dtype, device):
    error, arguments = accuracy.worst_error(CASES[name], dtype, 4000, device)
    assert error <= accuracy.BOUND, arguments


def test_the_measure_sees_every_kind_of_error():
    tiny, largest = 2.0**-149, float(np.finfo(np.float32).max)
    found, exact, expected = zip(
        (1 + 2**-21, 1.0, 4),
        (3 * tiny, tiny / 2, 2.5),
        (math.inf, largest, 1),
        (math.inf, 1e300, 0),
        (math.nan, math.nan, 0),
        *((a, b, math.inf) for a, b in [(0.0, -0.0), (tiny, 0.0), (largest, math.inf)]),
        *((a, b, math.inf) for a, b in [(math.nan, 1.0), (1.0, math.nan)]),
        strict=True,
    )
    assert ulp_errors(np.array(found, np.float32), np.array(exact)).tolist() == list(expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_with_a_constant_operand(dtype, device):
    constants = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, 7.0, 2.5, math.inf, -math.inf, math.nan]
    moderate = accuracy.moderate(np.random.default_rng(1), dtype, 200)
    x = np.concatenate([accuracy.edge_values(dtype), moderate])

    @kaio.kernel
    def powers(x, out):
        i = kaio.global_idx.x
        if i < len(x):
            for at, c in enumerate(constants):
                out[at, 0, i], out[at, 1, i] = c ** x[i], x[i] ** c

    out = np.zeros((len(constants), 2, len(x)), dtype)
    powers.over(len(x))(x, out)
    wide = x.astype(accuracy.WIDER[dtype])
    with np.errstate(all="ignore"):
        for c, (as_base, as_exponent) in zip(constants, out, strict=True):
            full = np.full_like(wide, c)
            assert ulp_errors(as_base, np.float_power(full, wide)).max() <= 4, c
            assert ulp_errors(as_exponent, np.float_power(wide, full)).max() <= 4, c


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_results_are_exact(dtype, device):
    def check(function, expected, *inputs):
        assert evaluate(function, [np.array(each, dtype) for each in inputs]).tolist() == expected

    info = np.finfo(dtype)
    exponents = list(range(info.minexp - info.nmant, info.maxexp))
    check(math.exp2, [2.0**n for n in exponents], exponents)
    check(math.log2, exponents, [2.0**n for n in exponents])
    check(math.log10, list(range(11)), [10**n for n in range(11)])
    check(math.cbrt, list(range(-255, 256)), [n**3 for n in range(-255, 256)])
    check(math.gamma, [math.factorial(n) for n in range(14)], range(1, 15))
    cases = [(b, n) for b in range(-99, 100) for n in range(25) if abs(b**n) < 2**24]
    check(math.pow, [b**n for b, n in cases], *zip(*cases, strict=True))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh"])
def test_half_precision_is_f32_rounded_once(name, dtype, device):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = evaluate(CASES[name].function, [x.astype(np.float32)]).astype(dtype)
        found = evaluate(CASES[name].function, [x], dtype=np.float32)
        np.testing.assert_array_equal(found, expected.astype(np.float32))


@pytest.mark.parametrize("name", accuracy.APPROXIMATIONS)
def test_approximations_are_close(name, device):
    relative, absolute = accuracy.approximation_errors(name, 2000, device)
    if name in ("log", "log2", "sin", "cos", "erf"):
        assert absolute < 2e-6
    else:
        assert relative < (2**-10 if name == "tanh" else 2e-6)


def test_approximations_of_an_f64_are_accurate(device):
    x = np.random.default_rng(2).uniform(0.1, 9, 100)
    names = [name for name in accuracy.APPROXIMATIONS if name != "divide"]

    @kaio.kernel
    def every(x, out):
        i = kaio.thread_idx.x
        for at, name in enumerate(names):
            out[at, i] = getattr(kaio.fast, name)(x[i])
        out[-1, i] = kaio.fast.divide(3, x[i])

    out = np.zeros((len(names) + 1, len(x)))
    every[1, len(x)](x, out)
    expected = [accuracy.APPROXIMATIONS[name][0](x) for name in names] + [3 / x]
    np.testing.assert_allclose(out, expected, rtol=1e-15)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("rsqrt", "exp")])
def test_the_gpu_and_the_simulator_give_the_same_bits(name, dtype, device):
    rng, case = np.random.default_rng(3), CASES[name]
    with np.errstate(all="ignore"):
        inputs = accuracy.with_edges(case.sample(rng, dtype, 4000), rng)
    real, simulated = (evaluate(case.function, inputs, on) for on in (device, kaio.Device("sim")))
    np.testing.assert_array_equal(real, simulated)
    assert (np.signbit(real) == np.signbit(simulated))[~np.isnan(real)].all()
