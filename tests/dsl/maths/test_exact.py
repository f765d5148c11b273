"""Functions with one right answer give NumPy's or Python's, bit for bit and in the same type."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import kaio
import kaio.math
from benchmarks import accuracy

FLOATS = [np.float16, np.float32, np.float64]
INTEGERS = [np.int8, np.uint16, np.int32, np.int64, np.uint64]


@pytest.fixture(autouse=True)
def _no_float_warnings():
    with np.errstate(all="ignore"):
        yield


def flat(results):
    return [each for item in results for each in (item if isinstance(item, tuple) else (item,))]


def check(functions, inputs, references=None):
    """Apply all the functions in one kernel, and compare with their references on the host."""
    expected = flat([reference(*inputs) for reference in references or functions])
    found = tuple(np.zeros_like(each) for each in expected)

    @kaio.kernel
    def every(inputs, outputs):
        i = kaio.global_idx.x
        if i < len(inputs[0]):
            results = flat([function(*[each[i] for each in inputs]) for function in functions])
            for result, out in zip(results, outputs, strict=True):
                assert result.dtype == out.dtype
                out[i] = result

    every.over(len(inputs[0]))(tuple(inputs), found)
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        bits = f"u{ours.itemsize}"
        wrong = (ours.view(bits) != theirs.view(bits)) & ~((ours != ours) & (theirs != theirs))
        arguments = [each[wrong][:3] for each in inputs]
        assert not wrong.any(), (position, arguments, ours[wrong][:3], theirs[wrong][:3])


def floats(dtype, arity):
    rng = np.random.default_rng(0)
    inputs = accuracy.independent(arity)(rng, dtype, 2000)
    quarters = [(rng.integers(-40, 40, 500) / 4).astype(dtype) for _ in inputs]
    return accuracy.with_edges(np.concatenate([inputs, quarters], axis=1), rng)


def integers(dtype, arity):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, 2, 6, info.max // 3], dtype)
    grid = [each.ravel() for each in np.meshgrid(*[edges] * arity)]
    shifts = rng.integers(0, info.bits, (arity, 500)).astype(dtype)
    random = accuracy.any_bits(rng, dtype, 500 * arity).reshape(arity, -1) >> shifts
    return list(np.concatenate([grid, random], axis=1))


def each_of(function, dtype):
    return lambda *inputs: np.array(list(map(function, *(x.tolist() for x in inputs))), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ufuncs_of_one_float(dtype):
    functions = [np.abs, np.fabs, np.negative, np.positive, np.sign, np.square, np.reciprocal]
    functions += [np.rint, np.floor, np.ceil, np.trunc, np.modf, np.sqrt, np.logical_not]
    check([*functions, np.isnan, np.isinf, np.isfinite], floats(dtype, 1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ufuncs_of_two_floats(dtype):
    functions = [np.add, np.subtract, np.multiply, np.divide, np.less, np.less_equal, np.greater]
    functions += [np.greater_equal, np.equal, np.not_equal, np.logical_and, np.logical_or]
    check([*functions, np.logical_xor, lambda a, b: np.where(a, a, b)], floats(dtype, 2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_signs_and_neighbours(dtype):
    a, b = floats(dtype, 2)
    keep = ~np.isnan(b) & ((a != 0) | (b != 0))  # a NaN's sign, and the order of zeros, are open
    functions = [np.copysign, np.nextafter, np.minimum, np.maximum, np.fmin, np.fmax]
    check([*functions, lambda a, b: np.signbit(b)], [a[keep], b[keep]])
    check([np.minimum, np.maximum, np.fmin, np.fmax, np.nextafter], [b[keep], a[keep]])


@pytest.mark.parametrize("dtype", FLOATS)
def test_remainders(dtype):
    check([np.fmod, np.divmod, lambda a, b: a // b, lambda a, b: a % b], floats(dtype, 2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_remainders_by_one_and_near_whole_periods(dtype):
    a, b = floats(dtype, 2)
    check([lambda a: np.divmod(a, 1), lambda a: a % 1.0, lambda a: a // 1], [a])
    periods = np.resize(dtype([-77, -1, -0.999, -1e-4, -0.0, 0, 0.5, 1, 1.999, 3, 499]), len(b))
    with np.errstate(all="ignore"):
        check([np.divmod], [periods * b, b])


def test_remainders_of_bf16():
    inputs = [each.astype(ml_dtypes.bfloat16) for each in floats(np.float32, 2)]

    def through_f32(a, b):
        results = np.divmod(a.astype(np.float32), b.astype(np.float32))
        return tuple(each.astype(a.dtype) for each in results)

    check([divmod], inputs, [through_f32])


@pytest.mark.parametrize("dtype", FLOATS)
def test_nearest_remainder_and_closeness(dtype):
    def remainder(a, b):
        return math.nan if math.isinf(a) or b == 0 else math.remainder(a, b)

    def close(a, b):
        return math.isclose(a, b, rel_tol=0.25, abs_tol=2**-10)

    references = [each_of(remainder, dtype), each_of(close, bool)]
    check([math.remainder, close], floats(dtype, 2), references)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exponents(dtype):
    (x,), reach = floats(dtype, 1), 3 * np.finfo(dtype).maxexp
    n = np.random.default_rng(1).integers(-reach, reach, len(x))
    n[-4:] = 2**31 - 1, -(2**31), 2**40, -(2**40)
    constants = [lambda x, n, by=by: np.ldexp(x, by) for by in (0, 3, -126, -140, 200, -1070)]
    check([np.ldexp, *constants], [x, n])
    check([math.frexp], [x[np.isfinite(x)]], [np.frexp])
    check([math.frexp], [x[~np.isfinite(x)]], [lambda x: (x, np.zeros(len(x), np.int32))])


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(dtype):
    a, b = np.random.default_rng(2).uniform(1, 2, (2, 300)).astype(dtype)
    exact = each_of(lambda a, b, c: float(Fraction(a) * Fraction(b) + Fraction(c)), dtype)
    check([kaio.math.fma], [a, b, -(a * b)], [exact])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ufuncs_of_integers(dtype):
    a, b = integers(dtype, 2)
    functions = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.gcd]
    functions += [np.right_shift, np.minimum, np.fmax, np.less, np.fmod]
    # On narrow integers these are exact, so they agree with NumPy once they are wrapped.
    growing = np.add, np.multiply, np.left_shift, np.floor_divide
    for function in (*growing, lambda a, b: np.abs(a), lambda a, b: np.square(a)):
        functions.append(lambda a, b, function=function: function(a, b).astype(dtype))
    functions.append(lambda a, b: np.divmod(a, b)[1])
    for unary in (np.sign, np.invert, np.isnan, np.isfinite, np.signbit):
        functions.append(lambda a, b, unary=unary: unary(a))
    check([*functions, lambda a, b: np.clip(a, 3, 100)], [a[b != 0], b[b != 0]])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_isqrt(dtype):
    (n,) = integers(dtype, 1)
    squares = each_of(lambda n: math.isqrt(n) ** 2, dtype)(n[n > 0])
    check(
        [math.isqrt],
        [np.concatenate([n[n >= 0], squares, squares - 1])],
        [each_of(math.isqrt, dtype)],
    )


def test_gcd_of_several():
    a, b = (each // 2 for each in integers(np.int32, 2))

    def function(a, b):
        return math.gcd(720720, a, b), math.gcd(a), math.gcd(a, 0)

    check([function], [a, b], [lambda a, b: (np.gcd(np.gcd(a, b), 720720), abs(a), abs(a))])
