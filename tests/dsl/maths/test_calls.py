"""How calls reach the library: names, types, compile-time numbers and refusals."""

import math

import numpy as np
import pytest

import kaio
import kaio.fast
import kaio.math
from benchmarks.accuracy import evaluate, mapping_kernel
from kaio import Array, bf16, f16, f32, f64, i32

X = np.array([0.25, 0.5, 0.75], np.float32)


def ptx_of(function, arity=1, dtype=np.float32):
    example = {"inputs": np.zeros((arity, 4), dtype), "out": np.zeros(4, np.float32)}
    return mapping_kernel(function, arity).specialize(**example).ptx("sm_80")


@pytest.mark.parametrize(
    "name",
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh "
    "asinh acosh atanh hypot pow fmod copysign fabs nextafter degrees radians".split(),
)
def test_numpy_and_math_give_the_same_code(name):
    ufunc = getattr(np, name)
    assert ptx_of(ufunc, ufunc.nin) == ptx_of(getattr(math, name), ufunc.nin)


def test_result_types():
    @kaio.kernel
    def single(h: f16, b: bf16, x: f32, n: i32):
        assert math.exp(h).dtype == f16 and math.sin(b).dtype == bf16
        assert math.atan2(h, b).dtype == f32 and math.hypot(h, n, 2.5).dtype == f16
        assert math.sqrt(n).dtype == f32 and math.pow(n, 2).dtype == f32
        assert np.power(n, 2).dtype == i32 and np.floor(n).dtype == i32
        assert np.floor(x).dtype == f32 and np.where(x > 0, 1, 2.5).dtype == f32
        assert isinstance(math.isnan(x), bool) and isinstance(np.isnan(x), np.bool_)

    @kaio.kernel
    def double(x: f64, y: f32, n: i32):
        assert math.sqrt(n).dtype == f64 and math.exp(y).dtype == f32
        assert math.atan2(x, y).dtype == f64

    single.ptx(), double.ptx()


def test_numpy_scalars_on_the_left(device):
    def function(x):
        return np.where(np.float32(0.4) < x, np.float32(3) / x, np.float64(2) - x)

    np.testing.assert_array_equal(evaluate(function, [X]), [1.75, 6, 4])


def test_typed_constants_give_what_run_time_values_give(device):
    functions = [math.exp, math.log, math.tan, math.cbrt, math.erfc, math.asinh, math.lgamma]
    functions += [lambda x: math.sin(x * 1e30), lambda x: x**x, lambda x: 1e20 % x, np.rint]

    @kaio.kernel
    def both(x: f32, out):
        for at, function in enumerate(functions):
            out[0, at], out[1, at] = function(x), function(f32(2.7))

    out = np.zeros((2, len(functions)), np.float32)
    both[1, 1](2.7, out)
    np.testing.assert_array_equal(out[0], out[1])


def test_python_numbers_stay_python_numbers_and_never_raise(device):
    @kaio.kernel
    def constants(out: Array[f64]):
        assert type(math.sqrt(2)) is float and math.factorial(5) == 120
        assert np.exp(np.zeros(3))[1] == 1
        values = [math.log(0), math.exp(1e9), math.sinh(-1e9), math.pow(-0.0, -1), math.gamma(0)]
        values += [math.ldexp(-1.0, 9999), math.log(2, 1), math.exp(10**400), np.log(0.0)]
        values += [math.sqrt(-1), math.acos(2), math.fmod(1, 0), math.gamma(-1), math.sqrt(2)]
        for at, value in enumerate(values):
            out[at] = value

    out = np.zeros(14)
    constants[1, 1](out)
    infinities = [sign * math.inf for sign in (-1, 1, -1, -1, 1, -1, 1, 1, -1)]
    np.testing.assert_array_equal(out, [*infinities, *[math.nan] * 4, math.sqrt(2)])


def test_several_arguments_and_results(device):
    @kaio.kernel
    def several(x: f32, out: Array[f32]):
        out[0] = math.dist((x, 1, 2), [x * 2, 5, 14])
        out[1] = math.dist((x * n for n in (1, 2)), (0, 2))
        out[2] = math.log(x + 5, 2) + math.log(x * 0 + 1000, 10) + math.hypot(-x)
        out[3] = np.clip(x, None, 2) + np.clip(x, min=4) + np.clip(7, 0, x)
        sine, cosine = kaio.math.sincos(x)
        out[4] = abs(sine - math.sin(x)) + abs(cosine - math.cos(x))
        out[5] = kaio.math.fmin(x, math.nan) + kaio.math.fmax(x, 4) + kaio.math.rint(x - 0.5)

    out = np.zeros(6, np.float32)
    several[1, 1](3, out)
    assert out.tolist() == [13, 5, 9, 9, 0, 9]


def test_rare_paths_inside_branches_loops_and_before_barriers(device):
    @kaio.kernel(block=64)
    def walk(x: Array[f32], steps: i32, out: Array[f32]):
        i, seen = kaio.thread_idx.x, kaio.shared(f32, 64)
        angle, total = x[i], f32(0)
        for _ in range(steps):
            if i % 3:
                total += math.sin(angle)
            seen[i] = math.cos(angle) + angle % 3
            kaio.barrier()
            total += seen[63 - i]
            kaio.barrier()
            angle *= 16
        out[i] = total

    x, out = (1.7 ** np.arange(64)).astype(np.float32), np.zeros(64, np.float32)
    walk[1, 64](x, 5, out)
    angles = x * 16.0 ** np.arange(5)[:, None]
    expected = np.sin(angles) * (np.arange(64) % 3 > 0) + (np.cos(angles) + angles % 3)[:, ::-1]
    np.testing.assert_allclose(out, expected.sum(0), atol=1e-5)


def test_on_the_host():
    assert kaio.math.fma(0.1, 10, -1) == 2.0**-54
    assert kaio.math.fma(1e308, 10, -math.inf) == -math.inf
    assert kaio.math.fma(1e308, -10, 1) == -math.inf
    assert math.copysign(1, kaio.math.fma(-0.0, 1, -0.0)) == -1
    assert (kaio.math.rsqrt(4), kaio.math.rsqrt(0), kaio.math.exp10(2)) == (0.5, math.inf, 100)
    assert (kaio.math.fmin(math.nan, 2), kaio.math.fmax(2**60 + 1, 0)) == (2, 2**60 + 1)
    assert (kaio.math.rint(2.5), kaio.math.sincos(0)) == (2, (0, 1))
    assert (kaio.fast.exp2(3), kaio.fast.divide(1, 0), kaio.fast.rcp(4)) == (8, math.inf, 0.25)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: math.factorial(int(x)), r"math.factorial\(\) is not available(.|\n)*table"),
        (lambda x: math.fsum(x * n for n in (1, 2)), r"math.fsum\(\) is not(.|\n)*Use sum"),
        (lambda x: np.logaddexp(x, x), r"np.logaddexp\(\) is not(.|\n)*log1p"),
        (lambda x: np.exp(x, dtype=np.float64), "takes no `dtype`"),
        (lambda x: np.exp(x, x), r"np.exp\(\) takes 1 argument here, not 2"),
        (lambda x: math.atan2(x), r"math.atan2\(\) takes 2 arguments here, not 1"),
        (lambda x: math.exp([x, x]), "single numbers, not a list of 2"),
        (lambda x: math.exp(kaio.local(f32, 4)), "one element at a time"),
        (lambda x: math.exp(np.ones(3) * x), "single numbers"),
        (lambda x: math.ldexp(x, x), "integer exponent, not an f32"),
        (lambda x: math.gcd(x, 2), "needs integers, not an f32"),
        (lambda x: math.dist((x, x), (x,)), "same number of coordinates"),
        (lambda x: math.isclose(x, 1, rel_tol=-1), "can't be negative"),
        (lambda x: np.reciprocal(int(x)), "Write 1 / x"),
        (lambda x: math.exp(kaio.f8e4m3(x)), "only for storage"),
        (lambda x: kaio.math.rsqrt("4"), "expected a number"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(kaio.CompileError, match=message) as caught:
        ptx_of(function)
    assert "test_calls.py:" in str(caught.value)
