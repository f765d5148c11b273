"""`kaio.grad` and its kin, against finite differences and known values."""

import dataclasses
import math

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, i32
from kaio.dsl._maths import _dispatch


def slopes(function, *columns, dtype=np.float64):
    """Return the gradient by each argument, for each row of the columns."""
    wrt = tuple(range(len(columns)))

    @kaio.kernel
    def differentiate(x, out):
        if (i := kaio.global_idx.x) < len(x):
            out[i] = kaio.grad(function, wrt)(*[x[i, n] for n in wrt])

    x = np.stack(columns, 1).astype(dtype)
    out = np.full_like(x, 99)
    differentiate.over(len(x))(x, out)
    return out.T


def differences(function, *columns):
    """Differentiate the function as it runs in a kernel, so that NumPy need not have it."""
    on_arrays, step = kaio.elementwise(lambda *x: function(*x)), 1e-6
    moves = step * np.eye(len(columns))[:, :, None]
    ends = [on_arrays(*(np.array(columns) + sign * moves).swapaxes(0, 1)) for sign in (1, -1)]
    return (ends[0] - ends[1]) / (2 * step)


def agree(function, *columns):
    columns = [np.array(each, float) for each in columns]
    np.testing.assert_allclose(
        slopes(function, *columns), differences(function, *columns), 1e-6, 1e-7
    )


ONLY_FOR_INTEGERS = "gcd isqrt left_shift right_shift bitwise_and bitwise_or bitwise_xor invert"
COUNTS = {"fma": 3, "where": 3, "clip": 3, "dist": 0, "ldexp": 0}
COUNTS |= dict.fromkeys("atan2 copysign fmod isclose nextafter pow remainder hypot".split(), 2)
COUNTS |= dict.fromkeys(("divide", "fmin", "fmax"), 2)
MODULES = {math: _dispatch._MATH, np: _dispatch._NUMPY, kaio.fast: kaio.fast.__all__}
MODULES[kaio.math] = kaio.math.__all__


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_maths_function_has_a_derivative(device, module):
    names = [e for e in MODULES[module] if e not in ONLY_FOR_INTEGERS.split() and COUNTS.get(e, 1)]
    names = [name for name in names if hasattr(module, name)]
    functions = [getattr(module, name) for name in names]
    counts = [getattr(e, "nin", COUNTS.get(n, 1)) for e, n in zip(functions, names, strict=True)]

    def one(name, function, values):
        made = function(values[0] + 1 if "cosh" in name else values[0], *values[1:])
        return (
            sum(float(e) * (n + 1) for n, e in enumerate(made))
            if type(made) is tuple
            else float(made)
        )

    @kaio.kernel
    def differentiate(x, values, gradients):
        point = tuple(x[kaio.thread_idx.x, n] for n in range(3))
        for at, (name, function, count) in enumerate(zip(names, functions, counts, strict=True)):
            value, pull_back = kaio.vjp(lambda p: one(name, function, p[:count]), point)
            values[kaio.thread_idx.x, at] = value
            gradients[kaio.thread_idx.x, at] = pull_back(1)[0]

    moves = 1e-6 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    x = np.vstack([moves + (0.62, 0.27, 0.45), moves + (0.33, 0.81, 0.9)])
    values, gradients = np.zeros((14, len(names))), np.zeros((14, len(names), 3))
    differentiate[1, 14](x, values, gradients)
    for at in (0, 7):
        expected = (values[at + 1 : at + 4] - values[at + 4 : at + 7]).T / 2e-6
        close = np.isclose(gradients[at], expected, 1e-6, 1e-8).all(1)
        assert not [name for name, is_close in zip(names, close, strict=True) if not is_close]


def power_by_loop(x, y):
    total = 1.0
    for _ in range(int(y) + 2):
        total *= x + y
    return total


def newton(x, y):
    root = x
    while True:
        new = 0.5 * (root + x * y / root)
        if abs(new - root) < 1e-14:
            return new
        root = new


def with_a_table(x, y):
    table = kaio.local(x.dtype, 6)
    table[0], table[1] = x, y
    for n in kaio.range(2, 6):
        table[n] = table[n - 1] * math.sin(table[n - 2]) if n != 4 else 2.0
    return table[int(y) % 2 + 2] * table[5]


@dataclasses.dataclass
class Point:
    x: float
    y: float


def swapping(x, y):
    p = Point(x, y)
    for n in range(int(y * 3)):
        if n == 1:
            continue
        p.x, p.y = p.y * 0.5, p.x + math.tanh(p.y)
    return np.linalg.norm(np.cross(np.array([p.x, p.y, 1]), [x, 2, y]))


@pytest.mark.parametrize(
    "function",
    [
        power_by_loop,
        newton,
        with_a_table,
        swapping,
        lambda x, y: x**y + y**3 + 2**x + x**-1 + x % y + divmod(y, x)[1] + x // y,
        lambda x, y: max(x, y) - min(x, 1.0) * abs(y - 1) + round(x) * y + round(y, 1),
        lambda x, y: math.dist((x, 1), (y, x * y)) + math.ldexp(x, 3) + math.log(x, y + 2),
        lambda x, y: math.gamma(-x) + math.lgamma(40 * y) + np.clip(x, max=y),
    ],
)
def test_branches_loops_and_operators(device, function):
    agree(function, [0.3, 1.7, 2.4], [1.33, 0.52, 3.61])


def test_the_edges_have_their_stated_slopes(device):
    def chosen(x, y):
        return np.where(x > 0, math.sqrt(x), 0) + 0 * math.log(y) + abs(y)

    assert slopes(chosen, [0, -1, 4], [0, -0.0, 1]).tolist() == [[0, 0, 0.25], [0, 0, 1]]
    assert slopes(max, [1], [1]).tolist() == [[1], [0]]
    assert slopes(np.maximum, [1], [1]).tolist() == [[0.5], [0.5]]
    assert slopes(lambda x, y: x**y + math.hypot(x, x), [0, 0], [0, 2]).tolist() == [[0, 0], [0, 0]]
    assert slopes(lambda x: x * i32(x) + x * kaio.stop_gradient(x), [2.5]).tolist() == [[4.5]]


@pytest.mark.parametrize("dtype", [f16, bf16, f32])
@pytest.mark.parametrize("target", ["device", pytest.param("sim:sm_75", marks=pytest.mark.sim)])
def test_narrow_floats_pass_gradients(monkeypatch, dtype, target):
    if target != "device":
        monkeypatch.setenv("KAIO_DEVICE", target)
    found = slopes(lambda x, y: -abs(x) * y + x / y + f16(bf16(x)), [-3], [2], dtype=dtype.dtype)
    assert found.astype(float).tolist() == [[3.5], [-2.25]]


def test_a_supplied_derivative_replaces_the_derived_one(device):
    def straight_through(x, steps):
        return kaio.bitcast(kaio.bitcast(f32(x), i32) & -steps, f32)

    @kaio.derivative(straight_through)
    def _(x, steps):
        return 1, None

    assert slopes(lambda x: 3 * straight_through(x * x, 256), [2]).tolist() == [[12]]


def test_vjp_takes_tuples_arrays_and_integers(device):
    @kaio.kernel
    def pulled(x, out):
        results, pull_back = kaio.vjp(lambda v, n: (v * v[0] * n, v.sum() > 0, v @ v), x[0], 2)
        out[0], none = pull_back((x[1], None, 10))
        out[1, 0] = results[2] + (none is None)

    x, out = np.array([[1.0, 2, 3], [1, 0, 1]]), np.zeros((2, 3))
    pulled[1, 1](x, out)
    assert out.tolist() == [[30, 40, 62], [15, 0, 0]]


def through_shared(x):
    memory = kaio.shared(f32, 1)
    memory[0] = x
    return memory[0]


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda x: f32(kaio.bitcast(x, i32)), "can't pass through the bits of a float"),
        (lambda x: kaio.asm("sin.approx.f32 {}, {}", x, result=f32), "through `sin.approx.f32`"),
        (lambda x: kaio.grad(math.sin)(x), "no second derivatives"),
        (through_shared, "through shared memory"),
        (lambda x: (x, x), "returns one number"),
    ],
)
def test_what_has_no_derivative_is_refused(function, says):
    with pytest.raises(kaio.CompileError, match=says) as caught:
        slopes(function, [1], dtype=np.float32)
    assert str(caught.value).startswith(__file__)


def test_a_singular_matrix_has_its_cofactors():
    @kaio.kernel
    def cofactors(m, out):
        out[:] = kaio.grad(np.linalg.det)(m.copy())

    m, out = np.float32([[0, 1, 2], [0, 3, 5], [0, 4, 4]]), np.ones((3, 3), np.float32)
    cofactors[1, 1](m, out)
    assert np.allclose(out, [[-8, 0, 0], [4, 0, 0], [-1, 0, 0]])


def test_a_gradient_at_a_constant_array():
    @kaio.kernel
    def slope(x):
        x[:] = kaio.grad(lambda v: (v * v) @ x)(np.array([1.0, 2.0]))

    slope[1, 1](x := np.float32([3, 5]))
    assert x.tolist() == [6, 20]


def test_a_gradient_stays_in_its_thread():
    @kaio.kernel(block=32)
    def across(x: kaio.Array[kaio.f32]):
        x[0] = kaio.grad(lambda v: kaio.warp.sum(v * v))(x[1])

    with pytest.raises(kaio.CompileError, match="are for one thread"):
        across.ptx("sm_80")


def test_equal_elements_share_an_extremes_gradient_evenly():
    found = slopes(lambda *x: np.array(x).max(), [2, 1], [2, 3], [1, 3], [2, -math.inf])
    np.testing.assert_allclose(found.T, [[1 / 3, 1 / 3, 0, 1 / 3], [0, 0.5, 0.5, 0]])
