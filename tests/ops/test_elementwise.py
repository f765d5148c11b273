"""`@kaio.elementwise` gives what NumPy would, whatever the layout."""

import dataclasses
import math
import pickle
from typing import TypeVar

import numpy as np
import pytest

import kaio
from kaio import Const, bf16, f16, f32, f64, i32, i64, u8
from kaio.ops import _axes, matmul
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    PADDED,
    TRANSPOSED,
    Placed,
    assert_same,
    integers,
    new_out,
    restrided,
    rounded,
)

T = TypeVar("T")
FACTOR = 2


@kaio.elementwise
def axpy(x, y, a=3):
    """Scale and add."""
    return a * x + y


@kaio.elementwise
def sum_and_order(x, y):
    return x + y, x < y


def check(device, dtype, shapes, layouts=(DENSE,) * 3):
    x, y = (integers(shape, seed) for seed, shape in enumerate(shapes))
    out = new_out(device, (3 * x + y).shape, dtype, layouts[2])
    given = [
        Placed(device, v, dtype, each).buffer for v, each in zip((x, y), layouts, strict=False)
    ]
    assert axpy(*given, out=out.buffer) is out.buffer
    out.assert_holds(3 * x + y, (shapes, layouts))


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [
        *((f32, [shape] * 2) for shape in [(), (1,), (511,), (512,), (3, 7, 101), (4, 0)]),
        (bf16, [(37, 72), (72,)]),
        (f16, [(37, 71), (71,)]),
        (f32, [(37, 72), (37, 1)]),
        (f64, [(37, 1), (1, 70)]),
        (f32, [(), (1100,)]),
        (f32, [(3, 1, 5, 1, 12), (4, 1, 2, 12)]),
    ],
)
def test_broadcasting(device, dtype, shapes):
    check(device, dtype, shapes)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(device, name):
    check(device, f32, [(2, 21, 70)] * 2, (LAYOUTS[name], PADDED, DENSE))
    check(device, f32, [(2, 21, 68)] * 2, (DENSE, LAYOUTS[name], LAYOUTS[name]))


def test_a_transposed_input_beside_a_broadcast_one(each_target):
    check(each_target, bf16, [(2, 70, 37), (70, 1)], (TRANSPOSED, DENSE, PADDED))


def test_channels_last(device):
    values, bias = integers((2, 5, 4, 24)), integers((24, 1, 1), 1)
    x = restrided(device.alloc_from(values, f32), (2, 24, 5, 4), (480, 1, 96, 24))
    assert_same(axpy(x, device.alloc_from(bias, f32)), 3 * values.transpose(0, 3, 1, 2) + bias)


def test_indices_of_64_bits(device, monkeypatch):
    monkeypatch.setattr(_axes, "_WIDE_INDEX_SIZE", 0)
    check(device, f32, [(7, 9, 13), (7, 1, 13)])


@pytest.mark.parametrize("bits", [31, 63])
def test_division_is_exact_to_the_end_of_its_range(device, bits):
    @kaio.kernel
    def split(numbers, inner, out):
        out[kaio.thread_idx.x] = _axes.unravel(numbers[kaio.thread_idx.x], inner)

    for size in (1, 3, 7, 1024, 1025, 2**bits // 3, 2**bits - 1):
        shape = (2**bits - 1) // size, size
        numbers = np.array([0, size - 1, size, math.prod(shape) - 1, math.prod(shape) - size])
        out = np.zeros((5, 2), np.int64)
        split[1, 5](numbers, _axes.divisors(shape), out)
        assert out.tolist() == [list(divmod(n, size)) for n in numbers.tolist()]


def test_several_results_and_in_place(device):
    x, y = integers(1500), integers(1500, 1)
    total, less = sum_and_order(x.astype(np.float32), y.astype(np.float32))
    assert (type(total), total.dtype, less.dtype) == (np.ndarray, np.float32, bool)
    assert_same(total, x + y)
    np.testing.assert_array_equal(less, x < y)
    x_, y_, flags = device.alloc_from(x, f32), device.alloc_from(y, f32), device.alloc_from(~less)
    for trips in (1, 2, 3):
        sum_and_order(x_, y_, out=(x_, flags))
        assert_same(x_, x + trips * y)
    (alone,) = kaio.elementwise(lambda v: (-v,))(y_[:5])
    assert_same(alone, -y[:5])


@pytest.mark.parametrize(
    ("dtypes", "a", "result"),
    [
        ((f16, f16), 0.5, f16),
        ((bf16, bf16), 2, bf16),
        ((f16, bf16), 0.5, f32),
        ((f16, f16), np.float32(0.5), f32),
        ((f64, f64), 0.1, f64),
        ((u8, u8), 100, u8),
        ((i32, i32), 0.5, f32),
        ((i32, f16), True, f16),
    ],
)
def test_a_python_number_widens_nothing(dtypes, a, result):
    x = np.arange(9)
    made = axpy(x.astype(dtypes[0].dtype), np.zeros(9, dtypes[1].dtype), a=a)
    assert made.dtype == result
    assert_same(made, rounded(a * x, result))


def test_a_python_integer_can_stand_for_a_float():
    made = kaio.elementwise(lambda x, low=0: x if x > low else low)(np.array([-1, 2], np.float16))
    assert (made.dtype, made.tolist()) == (np.float16, [0, 2])


def test_an_object_that_changes():
    @dataclasses.dataclass
    class Scale:
        factor: float

        def __call__(self, x):
            return x * self.factor

    scaled, x = kaio.elementwise(scale := Scale(2)), np.arange(3)
    assert scaled(x).tolist() == [0, 2, 4]
    scale.factor = 0.5
    assert scaled(x).tolist() == [0, 0.5, 1]


def test_numbers_are_run_time_values(device, monkeypatch):
    x = device.alloc_from(np.arange(5), f32)
    axpy(x, 0.0, 1.5)
    monkeypatch.setattr("kaio._jit._kernel.trace", None)
    for a in (2.5, -1.0, 4.0):
        assert_same(axpy(x, a + 1, a), a * np.arange(5) + a + 1)


def test_halves_compute_in_f32_unless_annotated():
    def narrow(x: T, big: T):
        return x + big - big

    x = np.array([0.25, -1], np.float16)
    wide = kaio.elementwise(lambda x, big: (x + big - big) * (1 if x > 0 else 1 / big))(x, 4096)
    assert (wide.dtype, wide.tolist()) == (np.float16, [0.25, -(2**-12)])
    assert kaio.elementwise(narrow)(x, 4096).tolist() == [0, 0]
    decayed = kaio.elementwise(lambda x, beta: (1 - beta) * x)(np.ones(1, bf16.dtype), 0.999)
    assert_same(decayed, rounded([0.001], bf16))


def test_annotations_constants_and_keywords():
    @kaio.elementwise
    def power(x: f32, n: Const[int], /, bias=None, *, shift: i64 = 0) -> tuple[f64, float]:
        return math.prod([x] * n) + (0 if bias is None else bias), shift + 1

    x = np.arange(4, dtype=np.uint8)
    cubes, shifted = power(x, 3, shift=999)
    assert (cubes.dtype, cubes.tolist()) == (np.float64, [0, 1, 8, 27])
    assert (shifted.dtype, shifted.tolist()) == (np.float32, [1000] * 4)
    assert power(x, 2, bias=x)[0].tolist() == [0, 2, 6, 12]


def test_any_callable_and_any_control_flow():
    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps

    n = np.arange(1, 30)
    assert kaio.elementwise(collatz)(n).tolist() == list(map(collatz, range(1, 30)))
    assert kaio.elementwise(lambda *xs: sum(xs))(n, 2, n).tolist() == (2 * n + 2).tolist()
    assert kaio.elementwise(np.maximum)(n, 7).tolist() == np.maximum(n, 7).tolist()
    assert kaio.elementwise(lambda x, f: f(x))(n, lambda v: 1).tolist() == [1] * 29


def test_the_result_follows_a_changed_global(device, monkeypatch):
    scaled, x = kaio.elementwise(lambda v: v * FACTOR), device.alloc_from(np.arange(4), i32)
    for factor, dtype in (2, i32), (0.5, f32), (2, i32), (3, i32):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        for _ in range(3):
            made = scaled(x)
            assert (made.dtype, made.to_host().tolist()) == (dtype, [factor * n for n in range(4)])


def test_it_stays_a_function_of_scalars(device, monkeypatch):
    @kaio.elementwise
    def half(v: f32):
        return v / 2

    @kaio.kernel
    def inside(x):
        x[0] = axpy(x[0], y=half(x[1]))

    x = np.array([1, 5], np.float32)
    inside[1, 1](x)
    assert x[0] == 5.5 == axpy(1, half(5))
    assert kaio.elementwise(lambda v: axpy(*sum_and_order(v, 1)))(x).tolist() == [19.5, 18]
    a = integers((4, 4))
    assert_same(matmul(a, a, epilogue=axpy, operands=(a,)), 3 * a @ a + a)
    half(x)
    monkeypatch.setattr(
        "kaio._jit._kernel.trace", None
    )  # using it on arrays changed nothing for this
    inside[1, 1](x)


def test_it_looks_like_the_function():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "Scale and add.")
    assert pickle.loads(pickle.dumps(kaio.elementwise(math.sqrt)))(4) == 2


def whole(n: i32):
    return n


def alike(x: T, y: T):
    return x


ONES, BYTES = np.ones(4, np.float32), np.ones(4, np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: axpy(ONES, ONES[:3]), r"axpy: .* 'x' has \(4,\), 'y' has \(3,\)"),
        (lambda: axpy(ONES), r"axpy\(x, y, a\) missing .* 'y'"),
        (lambda: axpy(ONES, [1.0]), "'y' must be an array"),
        (lambda: axpy(ONES, 1j), "'y' must be an array, or an integer"),
        (lambda: axpy(BYTES, 1, 300), "'a' is 300, outside the range of u8"),
        (lambda: axpy(ONES, 1, out=BYTES), "'out' must be of f32"),
        (lambda: axpy(ONES[:3], 1, out=ONES[1:]), "'out' overlaps 'x'"),
        (lambda: axpy(ONES, ONES[:1], out=ONES), "'out' overlaps 'y'"),
        (lambda: sum_and_order(ONES, 1, out=ONES), "must hold 2 arrays"),
        (lambda: kaio.elementwise(whole)(ONES), "'n' is annotated i32, which can't hold every f32"),
        (lambda: kaio.elementwise(alike)(ONES, BYTES), "both are annotated with T"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call()


def test_bad_functions():
    with pytest.raises(kaio.CompileError, match=r"test_elementwise.py:\d+: .* not None"):
        kaio.elementwise(lambda x: None)(ONES)
    with pytest.raises(kaio.CompileError, match=r"^\S*test_elementwise.py:\d+: .*\n.*x << 1"):
        kaio.elementwise(lambda x: x << 1)(ONES)
    with pytest.raises(kaio.CompileError, match=r"test_elementwise.py:\d+: .*f32 on one side"):
        kaio.elementwise(lambda x, n: x if x > 0 else n)(ONES, BYTES)
    with pytest.raises(kaio.CompileError, match="named 'out'"):
        kaio.elementwise(lambda x, out: x)
