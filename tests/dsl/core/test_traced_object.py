"""A new value type is one class: the tracer needs no change to support it."""

import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest

import kaio


# The tracer traces a user's methods, but runs those of its own modules as they are.
@pytest.fixture(params=["users_module", "kaio.dsl._compound._complex"], name="Complex")
def complex_class(request):
    path = Path(__file__).with_name("complex_pair.py")
    spec = importlib.util.spec_from_file_location(request.param, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Complex


def assert_same_as_python(function, Complex, *inputs):
    """`function(make, x)` must give the same number with `Complex` as with Python's `complex`."""

    @kaio.kernel
    def kernel(x, out):
        z = function(Complex, x)
        out[:] = z.real, z.imag

    for x in inputs:
        out = np.zeros(2, np.float32)
        kernel[1, 1](np.array(x, np.float32), out)
        assert complex(*out) == function(complex, x)


def test_operators_and_attributes(Complex):
    def compute(make, x):
        z, w = make(x[0], x[1]), make(x[2], x[3])
        z += 2 * w - z * w.conjugate()
        return (1 - z * z + x[0] * x[1]) / make(0, 2) + np.float32(3) * -w + np.square(w)

    assert_same_as_python(compute, Complex, [1, 2, 3, -4], [0.5, -1, 2, 0])


def test_a_run_time_branch(Complex):
    def choose(make, x):
        z = make(x[0], 1)
        held = {"best": z}
        if x[1] > 0:
            held["best"] = z * z
        elif x[1] < 0:
            return -z
        return held["best"] if x[0] > 1 else make(7, 8)

    assert_same_as_python(choose, Complex, [2, 1], [2, -1], [2, 0], [1, 1])


def test_a_run_time_loop(Complex):
    def iterate(make, x):
        z, c = make(0, 0), make(x[0], x[1])
        for _ in range(int(x[2])):
            z = z * z + c
            if z.real > 20:
                break
        return z

    assert_same_as_python(iterate, Complex, [0, 1, 0], [0, 1, 5], [0.5, 0.5, 3], [2, 1, 9])


def test_print_and_register_names(Complex, capsys):
    @kaio.kernel
    def kernel(x):
        z = Complex(x[0], x[1])
        print(z, [z.conjugate()], f"z = {z}")

    x = np.array([1.5, 2], np.float32)
    kernel[1, 1](x)
    assert capsys.readouterr().out == "(1.5 + 2.0j) [(1.5 + -2.0j)] z = (1.5 + 2.0j)\n"
    assert "%z_real" in (ptx := kernel.specialize(x=x).ptx()) and "%z_imag" in ptx


def test_a_shuffle(Complex):
    @kaio.kernel(block=2)
    def swap(x):
        i = kaio.thread_idx.x
        z = kaio.warp.shuffle_xor(Complex(x[i, 0], x[i, 1]), 1)
        x[i] = z.real, z.imag

    x = np.array([[1, 2], [3, 4]], np.float32)
    swap[1, 2](x)
    assert x.tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda z: 1 if z else 0, "is several numbers"),
        (lambda z: z == 0, "is several numbers"),
        (lambda z: z.leaves, "has no attribute 'leaves'"),
        (lambda z: z[0], "can't be indexed"),
        (lambda z: setattr(z, "real", 0), "can't be set"),
        (lambda z: math.sin(z), "takes single numbers, not a complex number"),
        (lambda z: (z if z.real > 0 else 1.0) + 1, "it is a complex number on one side"),
    ],
)
def test_what_it_does_not_define_is_refused(Complex, misuse, message):
    @kaio.kernel
    def kernel(x):
        misuse(Complex(x[0], x[1]))

    with pytest.raises(kaio.CompileError, match=message):
        kernel[1, 1](np.zeros(2, np.float32))
