"""Floating-point results against exact fractions, on operands chosen to be hard to round."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.harness import evaluate

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = ("rn", "rz", "rm", "rp")
COUNT = 384
EXACT = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "fma": lambda a, b, c: a * b + c,
}


def rounded(exact, name, mode):
    info = ml_dtypes.finfo(DTYPES[name])
    if exact == 0:
        return 0.0
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    to_integer = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    result, sign = to_integer(exact / unit) * unit, 1 if exact > 0 else -1
    if abs(result) > Fraction(float(info.max)):
        return sign * (math.inf if mode in ("rn", "rp" if sign > 0 else "rm") else float(info.max))
    return float(result)


def awkward(generator, name, exponents):
    """Return non-zero numbers with few bits set or few clear, which make ties and near ties."""
    info = ml_dtypes.finfo(DTYPES[name])
    bits = 1 << generator.integers(0, info.nmant, (2, COUNT))
    digits = (1 << info.nmant) + (bits[0] | bits[1]) * generator.integers(0, 2, COUNT)
    digits = np.where(generator.random(COUNT) < 0.3, (2 << info.nmant) - bits[0], digits)
    exponents = np.clip(exponents, info.minexp - info.nmant, info.maxexp - 1)
    signs = generator.choice([-1.0, 1.0], COUNT)
    return np.ldexp(signs * digits, exponents - info.nmant).astype(DTYPES[name])


def operands(op, name, seed):
    """Aim a third of the results at underflow, a third at overflow and a third near one."""
    generator, info = np.random.default_rng(seed), ml_dtypes.finfo(DTYPES[name])
    near = lambda spread: generator.integers(-spread, spread + 1, COUNT)
    goal = generator.choice([info.minexp - info.nmant // 2, 0, info.maxexp - 1], COUNT)
    goal = goal + near(info.nmant // 2 + 3)
    first = goal // 2 + near(3)
    addend = goal + near(info.nmant + 3) * generator.choice([0, 1, 1, 2, 9], COUNT)
    exponents = {
        "add": (goal, addend),
        "mul": (first, goal - first),
        "div": (first, first - goal),
        "fma": (first, goal - first, addend),
    }[op]
    return [awkward(generator, name, exponent) for exponent in exponents]


def check(op, name, mode, seed=0):
    sources = operands(op, name, seed)
    got = evaluate(f"{op}.{mode}.{name}", DTYPES[name], *sources).astype(np.float64)
    rows = zip(*(source.astype(np.float64).tolist() for source in sources), strict=True)
    want = [rounded(EXACT[op](*map(Fraction, row)), name, mode) for row in rows]
    np.testing.assert_array_equal(got, want, err_msg=f"{op}.{mode}.{name}")


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("op", EXACT)
def test_arithmetic_rounds_once(op, name):
    if name in ("f32", "f64"):
        for mode in MODES:
            check(op, name, mode)
    elif op != "div":
        check(op, name, "rn")


@pytest.mark.parametrize(
    ("name", "a", "b", "c"),
    [
        ("f32", 1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80),
        ("f32", 2.0**-75 * (1 + 2.0**-23), 2.0**-75 * (1 - 2.0**-23), 2.0**-127 + 2.0**-149),
        ("f64", 2.0**-537 * (1 + 2.0**-52), 2.0**-538 * (1 - 2.0**-52), 2.0**-1074),
        ("f64", 1.5e308, 2.0, -1.7e308),
    ],
)
def test_fma_where_rounding_twice_would_differ(name, a, b, c):
    sources = [np.array([x], DTYPES[name]) for x in (a, b, c)]
    want = rounded(Fraction(a) * Fraction(b) + Fraction(c), name, "rn")
    assert float(evaluate(f"fma.rn.{name}", DTYPES[name], *sources)[0]) == want


@pytest.mark.parametrize("name", DTYPES)
def test_64_bit_integers_round_once(name):
    bits = 1 << np.random.default_rng(0).integers(0, 62, (3, COUNT))
    integers = bits[0] - bits[1] + bits[2] % 5
    for mode in MODES:
        got = evaluate(f"cvt.{mode}.{name}.s64", DTYPES[name], integers).astype(np.float64)
        assert got.tolist() == [rounded(Fraction(x), name, mode) for x in integers.tolist()]


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_narrowing_rounds_once(name):
    generator, info = np.random.default_rng(0), ml_dtypes.finfo(DTYPES[name])
    exponents = generator.integers(info.minexp - info.nmant - 2, info.maxexp + 2, COUNT)
    nudges = generator.choice([0, 2.0**-50, -(2.0**-50)], COUNT)
    ties = 1 + generator.integers(0, 4, COUNT) * 2.0 ** -(info.nmant + 1)
    doubles = np.ldexp((ties + nudges) * generator.choice([-1, 1], COUNT), exponents)
    for mode in MODES:
        got = evaluate(f"cvt.{mode}.{name}.f64", DTYPES[name], doubles).astype(np.float64)
        assert got.tolist() == [rounded(Fraction(x), name, mode) for x in doubles.tolist()]


@pytest.mark.parametrize(("target", "expected"), [("sm_13", 0), ("sm_20", 2)])
def test_code_for_the_first_gpus_flushes_subnormals(device, target, expected):
    ptx = f""".version 2.3 .target {target} .address_size 64
    .entry k(.param .u64 p) {{ .reg .f32 %f; .reg .u64 %a; ld.param.u64 %a, [p];
    ld.global.f32 %f, [%a]; add.f32 %f, %f, %f; st.global.f32 [%a], %f; }}"""
    smallest = device.alloc_from(np.ones(1, np.uint32))
    device.load_ptx(ptx).function("k")[1, 1](smallest)
    assert smallest.to_host()[0] == expected
