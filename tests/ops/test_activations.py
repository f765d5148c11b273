"""GELU and the SiLU gate are accurate relative to the result, however small that is."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import gelu, matmul, silu_gate

#: In units of the result's last place.
BOUNDS = {f16: 0.55, bf16: 0.55, f32: 8, f64: 8}
OPS = {
    "gelu": gelu,
    "tanh": lambda x: gelu(x, approximate="tanh"),
    "silu": lambda x: silu_gate(x, np.ones_like(x)),
}


def formula(name, x, library, number):
    if name == "gelu":
        return x * library.erfc(-x / library.sqrt(2)) / 2
    z = x if name == "silu" else library.sqrt(8 / library.pi) * (x + number("0.044715") * x**3)
    return x / (1 + library.exp(-z)) if z > 0 else x * library.exp(z) / (1 + library.exp(z))


def arguments(name, dtype):
    if dtype.bits == 16:
        x = np.arange(2**16, dtype=np.uint16).view(dtype.dtype)
        return x[np.isfinite(x.astype(np.float32))]
    rng, count = np.random.default_rng(0), 400 if dtype is f64 else 10_000
    end = {"gelu": (15, 37.4), "tanh": (12, 22), "silu": (110, 750)}[name][dtype is f64]
    sizes = 10 ** rng.uniform(-44, 38, count) * rng.choice([-1, 1], count)
    x = np.concatenate([rng.uniform(-end, 8, count), rng.normal(0, 2, count), sizes])
    return (x[abs(x) < 1e4] if dtype is f64 else x).astype(dtype.dtype)


def worst_error(name, dtype):
    x = arguments(name, dtype)
    made, info = OPS[name](x), ml_dtypes.finfo(dtype.dtype)
    assert made.dtype == dtype
    library, number = (mpmath, mpmath.mpf) if dtype is f64 else (math, float)
    with mpmath.workdps(30):
        exact = np.array([formula(name, number(v), library, number) for v in x.tolist()])
        exponents = np.frexp(np.maximum(abs(exact.astype(float)), float(info.tiny)))[1]
        return (abs(made.astype(float) - exact) / np.ldexp(float(info.eps), exponents - 1)).max()


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("name", OPS)
def test_accuracy(name, dtype):
    assert worst_error(name, dtype) <= BOUNDS[dtype]
    made = OPS[name](np.array([np.inf, -np.inf, np.nan, 0.0, -0.0], dtype.dtype)).astype(float)
    np.testing.assert_array_equal(made, [np.inf, np.nan, np.nan, 0, 0])
    assert np.signbit(made[3:]).tolist() == [False, True]


def test_the_halves_of_one_array_in_place(each_target):
    values = np.random.default_rng(0).normal(0, 3, (37, 80)).astype(np.float16)
    both = each_target.alloc_from(values)
    silu_gate(both[:, :40], both[:, 40:], out=both[:, :40])
    gate, up = np.split(values.astype(float), 2, axis=1)
    expected = np.hstack([gate / (1 + np.exp(-gate)) * up, up])
    np.testing.assert_allclose(both.to_host(), expected, rtol=2**-10.9, atol=2**-24.9)


@pytest.mark.parametrize("dtype", [f16, f32, f64])
def test_they_take_scalars_in_kernel_code(dtype):
    @kaio.elementwise
    def each(x):
        return gelu(x), gelu(x, approximate="tanh"), silu_gate(x, 1)

    x = np.linspace(-4, 4, 9).astype(dtype.dtype)
    for made, name in zip(each(x), OPS, strict=True):
        assert made.dtype == dtype
        expected = [formula(name, value, math, float) for value in x.tolist()]
        np.testing.assert_allclose(made, expected, rtol=max(4 * np.finfo(x.dtype).eps, 1e-13))


def test_gelu_is_an_epilogue(device):
    a = np.linspace(-4, 4, 64).astype(np.float16).reshape(8, 8)
    made = matmul(a, np.eye(8, dtype=a.dtype), epilogue=gelu)
    np.testing.assert_allclose(made, gelu(a), rtol=2**-10)


def test_bad_arguments():
    x = np.ones(4, np.float32)
    assert gelu(x[:0]).shape == (0,)
    for call, message in [
        (lambda: gelu(x, approximate=True), 'must be "none" or "tanh"'),
        (lambda: gelu(x.astype(int)), "'x' must be of f16, bf16, f32 or f64"),
        (lambda: silu_gate(x, x.astype(float)), "'up' is of f64, but 'gate' is of f32"),
        (lambda: silu_gate(x, x[:3]), "don't broadcast"),
        (lambda: silu_gate(x, 2.0), "'up' must be an array"),
    ]:
        with pytest.raises(kaio.ArgumentError, match=message):
            call()
