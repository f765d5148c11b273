"""Functions that are applied to each sum, and when they are compiled again."""

import dataclasses
import functools
import math

import numpy as np
import pytest

import kaio
from kaio import bf16, boolean, f16, f32, f64, i32
from kaio._jit._kernel import Kernel
from kaio.ops import matmul
from tests.ops.products import (
    LAYOUTS,
    PADDED,
    UNTOUCHED,
    Placed,
    assert_same,
    integers,
    new_out,
    rounded,
    to_f64,
)

FACTOR = 2


def inputs(device, dtype=bf16, a_shape=(70, 72), b_shape=(72, 40)):
    a, b = integers(a_shape, 1), integers(b_shape, 2)
    return Placed(device, a, dtype, PADDED).buffer, Placed(device, b, dtype, PADDED).buffer, a @ b


def affine(total, by_row, by_column, full, single, number):
    return (total + by_row) * single + by_column * number - full


def check_affine(device, a_shape, b_shape, out_layout=PADDED):
    a, b, product = inputs(device, bf16, a_shape, b_shape)
    *_, m, n = product.shape
    values = [integers(shape, 3) for shape in [(m, 1), (n,), product.shape, ()]]
    operands = [Placed(device, each, bf16).buffer for each in values]
    out = new_out(device, product.shape, bf16, out_layout)
    matmul(a, b, out=out.buffer, epilogue=affine, operands=(*operands, 0.25))
    out.assert_holds(rounded(affine(product, *values, 0.25), bf16))


def test_operands_of_every_shape(each_target):
    check_affine(each_target, (70, 72), (72, 41))


@pytest.mark.parametrize(
    "shapes",
    [((3, 2059), (2059, 40)), ((2, 35, 24), (24, 40))],
    ids=["few rows and a long k", "batch"],
)
def test_operands_follow_the_result(device, shapes):
    check_affine(device, *shapes)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(2100, 2056, 136), (16, 4096, 4096), (130, 70, 16389)], ids=str)
def test_operands_of_large_products(device, sizes, layout):
    m, n, k = sizes
    check_affine(device, (m, k), (k, n), LAYOUTS[layout])


def test_a_vector_of_empty_sums_gets_its_epilogue():
    bias = integers(7, 3)
    assert_same(matmul(np.ones((7, 0)), np.ones(0), epilogue=max, operands=[bias]), bias.clip(0))


def test_branches_and_operands_of_other_types_and_layouts(device):
    def choose(total, keep, shift, scale):
        if not keep:
            return -1
        if total < 0:
            return total * scale
        return total + shift

    a, b, product = inputs(device, f16)
    keep, shift, scale = integers((70, 40), 3) > -5, integers(40, 4), integers((70, 40), 5) / 8
    operands = (
        device.alloc_from(keep, boolean),
        device.alloc_from(shift[::-1].astype(int), i32)[::-1],
        Placed(device, scale, f32, LAYOUTS["transposed and misaligned"]).buffer,
    )
    expected = np.where(keep, np.where(product < 0, product * scale, product + shift), -1)
    assert_same(matmul(a, b, epilogue=choose, operands=operands), rounded(expected, f16))


def test_bias_and_gelu(device):
    def gelu(total, bias):
        x = total / 64 + bias
        return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))

    a, b, product = inputs(device)
    bias = integers(40, 3) / 8
    result = matmul(a, b, epilogue=gelu, operands=(device.alloc_from(bias, bf16),))
    expected = np.vectorize(gelu)(product, bias)
    np.testing.assert_allclose(to_f64(result), expected, rtol=2**-8, atol=2e-6)


def test_out_as_an_operand_of_a_sum_that_is_not_yet_rounded(device):
    a, b, product = inputs(device)
    coarse = rounded(product, bf16)
    assert (product != coarse).any()
    out = Placed(device, coarse, bf16, PADDED, UNTOUCHED)
    matmul(a, b, out=out.buffer, epilogue=lambda x, old: x - old, operands=(out.buffer,))
    out.assert_holds(product - coarse)


def small(**options):
    """The epilogue of a product that is 3, on the kernel that is quickest to simulate."""
    return matmul(np.ones((1, 3)), np.ones((3, 1)), **options).item()


def test_out_as_an_operand_in_another_shape():
    out = np.ones((1, 1))
    assert small(out=out, epilogue=lambda x, old: x + old, operands=(out[0],)) == 4


def test_python_numbers_keep_the_precision_of_f64():
    result = small(epilogue=lambda x, y, z: x * 0.1 + y * z, operands=(1 / 3, 2**40 + 1))
    assert result == pytest.approx(3 * 0.1 + (2**40 + 1) / 3, rel=1e-15)


@pytest.fixture
def traces(monkeypatch):
    """Has an item for each time that a kernel is compiled."""
    seen, trace = [], Kernel._trace

    def recording(self, *arguments, **options):
        seen.append(self)
        return trace(self, *arguments, **options)

    monkeypatch.setattr(Kernel, "_trace", recording)
    return seen


def scaled(total, factor):
    return total * factor


def twice(function):
    return lambda total: function(function(total))


@dataclasses.dataclass
class Scale:
    factor: float

    def __call__(self, total):
        return total * self.factor


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: twice(lambda x: x + 1), 5),
        (lambda: functools.partial(scaled, factor=2), 6),
    ],
    ids=["lambdas", "partial"],
)
def test_a_function_made_anew_is_compiled_once(traces, make, expected):
    assert small(epilogue=make()) == expected
    assert traces
    traces.clear()
    assert small(epilogue=make()) == expected
    assert not traces


def test_other_values_of_operands_compile_nothing(traces):
    assert small(epilogue=scaled, operands=(2.0,)) == 6
    traces.clear()
    assert small(epilogue=scaled, operands=(-0.5,)) == -1.5
    assert not traces


def test_closures_with_other_values_are_told_apart():
    def times(factor):
        return lambda x: x * factor

    results = [small(epilogue=times(factor)) for factor in (0.0, -0.0)]
    assert np.signbit(results).tolist() == [False, True]


def test_a_changed_variable_or_global_is_seen(monkeypatch):
    def epilogue(total):
        return total * FACTOR + shift

    shift = 1
    assert small(epilogue=epilogue) == 7
    shift = 2
    assert small(epilogue=epilogue) == 8
    monkeypatch.setitem(globals(), "FACTOR", 10)
    assert small(epilogue=epilogue) == 32


def test_an_object_that_is_called_and_changed():
    scale = Scale(2)
    assert small(epilogue=scale) == 6
    scale.factor = 3
    assert small(epilogue=scale) == 9


def test_a_recursive_function():
    def power(total, n=2):
        return total if n == 1 else total * power(total, n - 1)

    assert small(epilogue=power) == 9


def test_an_error_in_the_epilogue_names_its_line(device):
    def faulty(total):
        return total.no_such_thing

    with pytest.raises(kaio.CompileError, match=r"return total\.no_such_thing"):
        matmul(*inputs(device, f64)[:2], epilogue=faulty)
