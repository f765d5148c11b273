"""The PTX of the maths functions."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest

import kaio
import kaio.fast
import kaio.math
from benchmarks.accuracy import CASES, evaluate

BINARY = [math.pow, math.atan2, math.hypot, math.fmod, math.remainder, math.nextafter, np.minimum]
UNARY = [case.function for name, case in CASES.items() if hasattr(math, name)]
UNARY = [function for function in UNARY if function not in BINARY] + [kaio.math.exp10]


def kernel_of(unary, binary=(), dtype=np.float32, **options):
    @kaio.kernel(**options)
    def every(x):
        a, b = x[0], x[1]
        for at, result in enumerate([f(a) for f in unary] + [f(a, b) for f in binary]):
            x[at] = result

    return every.specialize(x=np.zeros(64, dtype))


def opcodes(ptx):
    return re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]*)[ ;\t]", ptx, re.MULTILINE)


@pytest.mark.parametrize("target", ["sm_70", "sm_75", "sm_80", "sm_90", "sm_120"])
def test_f32_needs_no_f64_and_no_approximation_but_exps(target):
    ptx = kernel_of(UNARY, BINARY).ptx(target)
    assert "fma.rn.f32" in ptx
    ptx = ptx.replace("ex2.approx.ftz.f32", "", 1)
    assert not re.search(r"\.f64|approx|\.full|\.ftz|\bcall\b", ptx)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, kaio.bf16.dtype])
def test_other_types_compile_for_the_oldest_target(dtype):
    assert kernel_of(UNARY, BINARY, dtype).ptx("sm_70").count("approx") == (dtype is not np.float64)


def test_the_fma_option_changes_nothing():
    assert kernel_of(UNARY, BINARY, fma=False).ptx() == kernel_of(UNARY, BINARY).ptx()


@pytest.mark.sim
def test_the_oldest_target_gives_the_same_results():
    x = np.array([np.nan, -np.inf, -104, -90, -0.0, 0.3, 2, 88.7, 200, np.inf], np.float32)

    for function in (math.exp, lambda x: np.minimum(x, 1), math.tanh):
        old, new = (evaluate(function, [x], kaio.Device(name)) for name in ("sim:sm_70", "sim"))
        np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (math.exp, 10),
        (math.log, 32),
        (math.sqrt, 1),
        (kaio.math.rsqrt, 1),
        (kaio.fast.exp, 2),
        (kaio.fast.tanh, 1),
        (lambda x: x**0.5, 4),
        (lambda x: x**-2, 2),
        (lambda x: 2.0**x, 24),
    ],
)
def test_common_functions_are_short_and_straight(function, most):
    found, overhead = (opcodes(kernel_of([f]).ptx("sm_80")) for f in (function, lambda x: x))
    assert 0 < len(found) - len(overhead) <= most
    assert "bra" not in found


def test_large_angles_are_reduced_once_and_out_of_line():
    usual, rare = kernel_of([math.sin, math.cos, math.tan]).ptx().split("ret;")
    assert opcodes(usual).count("bra") == 1
    assert "mul.hi" in rare and "mul.hi" not in usual


def test_fast_tanh_falls_back_before_sm_75():
    assert "tanh.approx" in kernel_of([kaio.fast.tanh]).ptx("sm_75")
    assert kernel_of([kaio.fast.tanh]).ptx("sm_70") == kernel_of([math.tanh]).ptx("sm_70")


def test_only_the_family_in_use_is_imported():
    program = (
        "import sys, kaio.math\n"
        "@kaio.kernel\n"
        "def k(x: kaio.Array[kaio.f32]): x[0] = kaio.math.exp10(x[0])\n"
        "k.ptx(); print(*sys.modules)"
    )
    command = [sys.executable, "-c", program]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "_maths._exponential" in modules and "_maths._logarithm" not in modules


@pytest.mark.parametrize(
    ("argument", "flushes"),
    [
        (lambda x: x, False),
        (lambda x: x + 1e-42, False),
        (lambda x: (x + 1) * 1e-40, False),
        (lambda x: x + 1e-5, True),
        (lambda x: x * x + 0.01, True),
    ],
)
def test_rsqrt_flushes_only_where_no_argument_is_subnormal(argument, flushes):
    function = lambda x: kaio.math.rsqrt(argument(x))
    assert (".ftz" in kernel_of([function]).ptx()) is flushes
    x = np.float32([1e-40, 1, 9])
    np.testing.assert_allclose(evaluate(function, [x], kaio.Device()), argument(x) ** -0.5, 1e-6)
