"""Fragment layouts, written as the manual gives them: g is `laneid >> 2` and t is `laneid % 4`."""

import re

import ml_dtypes
import numpy as np
import pytest

from kaio import BarrierError
from kaio.ir import isa
from tests.sim.harness import run

DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "s32": np.int32,
    "s8": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def accumulator(g, t, i):
    return g + 8 * (i >= 2), t * 2 + (i & 1)


LAYOUTS = {
    "m8n8k4.row.col.f64.f64.f64.f64": (lambda g, t, i: (g, t), lambda g, t, i: (t, g)),
    "m16n8k16.row.col.f64.f64.f64.f64": (
        lambda g, t, i: (g + 8 * (i % 2), i * 2 + t - 2 * (i % 2)),
        lambda g, t, i: (t + i * 4, g),
    ),
    "m16n8k8.row.col.f16.f16.f16.f16": (
        lambda g, t, i: (g + 8 * (i >= 2), t * 2 + (i & 1)),
        lambda g, t, i: (t * 2 + i, g),
    ),
    "m8n8k16.row.col.s32.s8.s8.s32": (
        lambda g, t, i: (g, t * 4 + i),
        lambda g, t, i: (t * 4 + i, g),
    ),
    "m16n8k32.row.col.s32.s4.s4.s32": (
        lambda g, t, i: (g + 8 * (i >= 8), t * 8 + (i & 7)),
        lambda g, t, i: (t * 8 + (i & 7), g),
    ),
    "m16n8k32.row.col.f32.e4m3.e5m2.f32": (
        lambda g, t, i: (g + 8 * (i % 8 >= 4), t * 4 + (i & 3) + 16 * (i >= 8)),
        lambda g, t, i: (t * 4 + (i & 3) + 16 * (i >= 4), g),
    ),
}
LANE = np.arange(32)[:, None]


def encode(values, element):
    if element == "s4":
        return (values[:, ::2] & 15 | values[:, 1::2] << 4).astype(np.uint8, order="C")
    return values.astype(np.float64).astype(DTYPES[element], order="C")


def multiply(suffix, a, b, c, block=32):
    """Run an mma on each lane's elements, and return each lane's elements of the result."""
    form = isa.form(f"mma.sync.aligned.{suffix}")
    fragments = (np.zeros_like(c), a, b, c)
    arrays = [encode(x, form.modifiers[name]) for name, x in zip("DABC", fragments, strict=True)]
    loads, stores, operands = [], [], []
    for n, spec in enumerate(form.operands):
        bits, names = spec.type.bits, [f"%m{n}_{j}" for j in range(spec.count)]
        loads.append(f".reg .b{bits} {', '.join(names)};")
        loads.append(f"mad.wide.u32 %e{n}, %i, {spec.count * bits // 8}, %a{n};")
        for j, name in enumerate(names):
            loads.append(f"ld.global.b{bits} {name}, [%e{n}+{j * bits // 8}];")
            stores.append(f"st.global.b{bits} [%e{n}+{j * bits // 8}], {name};")
        operands.append(f"{{{', '.join(names)}}}")
    body = "\n".join([*loads, f"{form.mnemonic} {', '.join(operands)};", *stores])
    return run(body, *arrays, block=block)[0].astype(np.float64)


@pytest.mark.parametrize("suffix", LAYOUTS)
def test_fragments(suffix):
    m, n, k = map(int, re.findall(r"\d+", suffix)[:3])
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-4, 5, shape) for shape in ((m, k), (k, n), (m, n)))

    def fragment(matrix, layout):
        return matrix[layout(LANE >> 2, LANE % 4, np.arange(matrix.size // 32)[None])]

    got = multiply(suffix, *map(fragment, (a, b, c), (*LAYOUTS[suffix], accumulator)))
    np.testing.assert_array_equal(got, fragment(a @ b + c, accumulator))


@pytest.mark.parametrize("layouts", ["row.col", "col.row"])
def test_voltas_four_products(layouts):
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-4, 5, (4, *shape)) for shape in ((8, 4), (4, 8), (8, 8)))
    q, t, high, i, j = LANE % 16 // 4, LANE % 4, 4 * (LANE >= 16), np.arange(4), np.arange(8)
    if layouts == "row.col":
        inputs = a[q, t + high, i], b[q, i, t + high]
    else:
        inputs = a[q, i + high, t], b[q, t, i + high]
    got = multiply(f"m8n8k4.{layouts}.f32.f16.f16.f16", *inputs, c[q, t + high, j])
    want = (a @ b + c)[q, (LANE & 1) + (j & 2) + high, (j & 4) + (LANE & 2) + (j & 1)]
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("flag", "expected"), [("", 15 - 2**31), (".satfinite", 2**31 - 1)])
def test_integer_overflow(flag, expected):
    ones, top = np.ones((32, 4), int), np.full((32, 2), 2**31 - 1)
    assert (multiply(f"m8n8k16.row.col{flag}.s32.s8.s8.s32", ones, ones, top) == expected).all()


def test_a_partial_warp_is_refused():
    ones = np.ones((32, 4), int)
    with pytest.raises(BarrierError, match="needs all 32 threads"):
        multiply("m8n8k16.row.col.s32.s8.s8.s32", ones, ones, ones[:, :2], block=31)
