"""NumPy's operators and functions on views and on a thread's own arrays, against NumPy itself."""

import math

import ml_dtypes
import numpy as np
import pytest

import kaio

WEIGHTS = np.array([0.5, -2, 3])
#: Each takes two vectors of three and a 3 x 3 matrix.
EXPRESSIONS = [
    lambda u, v, m: (u + v, u - 1, 2 * v, u / v, u // v, u % v, -u, abs(v), u**2, +u),
    lambda u, v, m: (m + v, m * v[:, None], u[:, None] - v, m.T - m, m[::-1, 1:] * 2),
    lambda u, v, m: (u * WEIGHTS, WEIGHTS - u[0], u + [1, 2, 3], (4, 5, v[0]) - u, *divmod(u, v)),
    lambda u, v, m: (u < v, u == u[1], (u > 0) & (v > 0), ~(m >= 1), u[1] in v, u[1] in m - m + u),
    lambda u, v, m: (np.sqrt(abs(u)), np.maximum(u, v), np.arctan2(m, u), np.sin([u[0], 1])),
    lambda u, v, m: (np.where(u > v, u, 0), np.clip(m, -1, v[0] ** 2), u.clip(max=1), *np.modf(u)),
    lambda u, v, m: (np.floor(u / 2), np.round(m / 4), (u / 8).round(1), np.isnan(u), np.sign(m)),
    lambda u, v, m: (u @ v, m @ v, u @ m, m @ m.T, np.dot(u, v), m.dot(m), np.dot(2, u)),
    lambda u, v, m: (WEIGHTS @ m, WEIGHTS.dot(v), np.matmul(np.stack([m, m.T]), m), u @ (1, 0, 2)),
    lambda u, v, m: (np.cross(u, v), np.cross(m, u), np.outer(u, v[:2]), np.trace(m)),
    lambda u, v, m: (np.linalg.norm(u - v), np.linalg.norm(m), np.linalg.norm(m, axis=1)),
    lambda u, v, m: (np.linalg.norm(u, 1), np.linalg.norm(v, np.inf), np.linalg.norm([u[0], 4])),
    lambda u, v, m: (np.linalg.det(m), np.linalg.inv(m), np.linalg.solve(m, u)),
    lambda u, v, m: (
        np.linalg.solve(m, m.T[:, :2]),
        np.linalg.det(m[:2, 1:]),
        np.linalg.inv(m[:1, :1]),
    ),
    lambda u, v, m: (m.sum(), m.sum(0), np.sum(m, axis=-1, keepdims=True), (u * v).sum(), u.prod()),
    lambda u, v, m: (m.mean(), m.mean(1), m.var(), u.std(ddof=1), np.std(m + 1, axis=0)),
    lambda u, v, m: (
        m.min(),
        np.max(m, 0),
        m.argmax(),
        m.T.argmin(),
        (m + 0).argmin(1),
        np.amin(u),
    ),
    lambda u, v, m: (u.any(), (u > 9).any(), np.all(m > -2, 1), np.count_nonzero(m > 0), sum(m)),
    lambda u, v, m: (u.cumsum(), np.cumsum(m, 1), np.array_equal(u, v), np.array_equal(u, u + 0)),
    lambda u, v, m: (np.array([u[0], 1, v[2]]), np.array([u, v]), np.array([[u[0]], [2]]).T),
    lambda u, v, m: (np.concatenate([u, v[1:], [7]]), np.stack([u, v], 1), np.vstack([m, u])),
    lambda u, v, m: (np.roll(u, 1), np.flip(m + 0, 0), np.tile(u, 2), np.diag(u), np.diag(m)),
    lambda u, v, m: (m.T.flatten(), (m * 1).T.ravel(), (m + 0).reshape(1, -1), np.transpose(m)),
    lambda u, v, m: (np.zeros_like(u) + 1, np.full(2, u[0]), np.full_like(m, 3), np.eye(len(u))),
    lambda u, v, m: ((m + 0)[[2, 0]], (m + 0)[..., None, 1], (m + 0)[1:, ::2], u[:1].item()),
    lambda u, v, m: (u.astype(np.int64), np.array(u, np.float64), math.hypot(*u), max(u + v)),
    lambda u, v, m: (np.sort(u), np.sort(m, 0), m.argsort(), np.sort(m, None), np.median(m, 1)),
    lambda u, v, m: (np.median(m[:2]), np.diff(u), np.diff(m, 2, 0), np.ptp(m, 1), v.cumprod()),
    lambda u, v, m: (np.isclose(u, u + v * 1e-6), np.allclose(u, v), np.isclose(u[0], 3.5)),
    lambda u, v, m: (np.append(u, 1), np.append(m, [v], 0), np.vdot(m, m), np.inner(m, m + 1)),
    lambda u, v, m: (np.tril(m), np.triu(m, 1), (m + 1).diagonal(), np.take(m, [8, 0])),
    lambda u, v, m: (np.einsum("ij,j", m, u), np.einsum("ii", m), np.einsum("i,j->ji", u, v)),
    lambda u, v, m: (m[[2, 0]], m[:, u.argsort()], m[v.argsort(), [0, 1, 1]], WEIGHTS[u.argsort()]),
    lambda u, v, m: (m[..., None][u.argsort()[:2], :, 0], m[None][:, v.argmax(), u.argsort()]),
    lambda u, v, m: (
        u[:0] * 2,
        u[WEIGHTS > 0],
        (u + 1)[3:].sum(),
        u[:0] @ (v + 1)[:0],
        m[:, :0] @ m[:0],
    ),
    lambda u, v, m: (np.concatenate([u[:0], v]), (m + 1)[:0].prod(0), (u > 0)[:0].all()),
    lambda u, v, m: (np.flip(m), np.moveaxis(m[None], 0, 2), np.broadcast_to(u, (2, 3))),
    lambda u, v, m: (np.linspace(u[0], 2, 4), np.linspace(u, v, 2, False), np.arange(len(u))),
    lambda u, v, m: (np.linalg.matrix_power(m, 3), m[np.ix_(u.argsort(), [1, 0])], m.diagonal(1)),
    lambda u, v, m: ((u @ v).sum(), u[0].clip(0, 1), (u[1] > 0).any(), np.linalg.cross(u, v)),
    lambda u, v, m: (
        np.float32([u[0], 1]),
        np.float32([0.5, 1, 2]) + v,
        np.int32(m),
        np.float64(u),
    ),
    lambda u, v, m: (sum(k * row for k, row in zip(u, m, strict=True)), math.prod([u, v])),
]


def flat(results):
    return np.concatenate([np.ravel(each) for each in results]).astype(np.float64)


def on_device(function, arrays, size, **options):
    """Return the elements of a function's results, each followed by its shape."""

    def kernel(arrays, out):
        at = 0
        for result in function(*arrays):
            is_array = isinstance(result, np.ndarray)
            for value in (*result.flatten(), *result.shape) if is_array else [result]:
                out[at] = value
                at += 1

    kaio.kernel(**options)(kernel)[1, 1](tuple(arrays), out := np.full(size, 99.0))
    return out


def agree(function, *arrays, tolerance=0.0, **options):
    with np.errstate(all="ignore"):
        results = function(*(each.copy() for each in arrays))
    want = flat([part for each in results for part in (each, np.shape(each))])
    got = on_device(function, arrays, len(want), **options)
    np.testing.assert_allclose(got, want, tolerance, tolerance)


@pytest.mark.parametrize("function", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 3e-6), ("f8", 1e-14), ("i4", 3e-6)])
def test_as_in_numpy(function, dtype, tolerance):
    u, v = np.array([[3.5, -2.25, 0], [1.5, 4, -7]]).astype(dtype)
    m = np.array([[1, -3.5, 2], [6.25, 2, -1], [-3, 8, 4.5]]).astype(dtype)
    agree(function, u, v, m, tolerance=tolerance)


def reductions(x):
    extremes = x.min(), np.max(x), x.argmin(), np.argmax(x)
    return *extremes, x.sum(), x.mean(), x.std(), np.linalg.norm(x), np.count_nonzero(x), x.all()


@pytest.mark.parametrize("shape", [(1,), (128,), (129,), (1000,), (3, 200), (2, 70, 3)])
@pytest.mark.parametrize("dtype", ["f4", "u1", "i8"])
def test_a_view_of_any_size_is_reduced_by_a_loop(shape, dtype):
    x = (np.random.default_rng(0).random(shape) * 250).astype(dtype)
    agree(reductions, x, tolerance=2e-6)


@pytest.mark.sim
def test_one_variant_reduces_every_length():
    @kaio.kernel(any_size=True)
    def lengths(a, b, out):
        out[:] = a.sum(), a @ b, np.linalg.norm(a) ** 2

    for count in 0, 3, 300:
        a = np.arange(count, dtype=np.float64)
        lengths[1, 1](a, a + 1, out := np.ones(3))
        assert np.allclose(out, [a.sum(), a @ (a + 1), a @ a])
    assert len(lengths._compiled) == 1
    with pytest.raises(kaio.KernelError, match="can't multiply vectors of 300 and 299"):
        lengths[1, 1](a, a[1:], out)


def test_a_nan_is_the_extreme():
    x = np.float32([2, np.nan, -5, np.nan, 9])
    agree(lambda x: (*reductions(x), *reductions(x + 0)), x, tolerance=1e-6)


@pytest.mark.sim
def test_an_empty_view_has_no_extreme():
    with pytest.raises(kaio.KernelError, match="an empty array has no least"):
        on_device(lambda x: [x[4:].max()], [np.ones(4)], 1)


def test_long_sums_and_narrow_ones_stay_accurate():
    tenths, ones = np.full(40_000, 0.1, np.float32), np.ones(4096, ml_dtypes.bfloat16)
    got = on_device(lambda a, b: (a.sum(), b.sum(), b @ b), [tenths, ones], 3)
    assert abs(got[0] - 4000) < 0.02 and got[1:].tolist() == [4096, 4096]


def test_narrow_integers_are_exact_as_their_scalars_are():
    a, b = np.uint8([200, 3]), np.uint8([100, 9])
    got = on_device(lambda a, b: ((a + b) // 2, a - b, a @ b, a.sum() - 300), [a, b], 8)
    assert got.tolist() == [150, 6, 2, 100, -6, 2, 20027, -97]


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
def test_systems_that_need_pivots(size, scale):
    rng = np.random.default_rng(size)
    m = (np.roll(np.eye(size), 1, 0) + rng.normal(0, 1e-9, (size, size))).astype(np.float32) * scale
    sides = rng.normal(0, scale, size).astype(np.float32)

    def function(m, sides):
        return np.linalg.solve(m, sides), np.linalg.inv(m) * scale, np.linalg.det(m / scale)

    agree(function, m, sides, tolerance=1e-6)


@pytest.mark.sim
def test_a_singular_matrix():
    m = np.float32([[0.1, 0.7, 0.3], [5, 1, 2], [0.1, 0.7, 0.3]])
    got = on_device(
        lambda m: (np.linalg.det(m), np.linalg.det(m * 0), np.cross(m[0], m[2])), [m], 6
    )
    assert got.tolist() == [0, 0, 0, 0, 0, 3]
    with pytest.raises(kaio.KernelError, match="the matrix is singular"):
        on_device(lambda m: [np.linalg.inv(m)], [m], 11)


def test_a_product_of_arrays_is_fused_as_one_of_scalars_is():
    def function(x):
        product = x[:1] * x[:1]
        return x[:1] * x[:1] - x[1], -x[1:] + x[0] * x[0], product - x[1]

    x = np.float32([1 + 2**-12, 1 + 2**-11])
    assert on_device(function, [x], 6).tolist() == [2.0**-24, 1, 2.0**-24, 1, 0, 1]
    assert on_device(function, [x], 6, fma=False).tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m: m + m[0, :2], r"the shapes \(3, 3\) and \(2,\) don't broadcast"),
        (lambda m: m @ m[:2], r"can't multiply matrices of the shapes \(3, 3\) and \(2, 3\)"),
        (lambda m: np.cross(m[0, :2], m[1, :2]), "needs vectors of 3"),
        (lambda m: np.linalg.inv(m[:2]), r"one square matrix of up to 4 rows here, not .*\(2, 3\)"),
        (lambda m: np.outer(m, m), r"up to 64 elements, and this has the shape \(9, 9\)"),
        (lambda m: np.array([m[0], m[1, :2]]), "must all have one shape"),
        (lambda m: 1 if m > 0 else 2, r"one number is needed here(?s:.*)\.any\(\)"),
        (lambda m: math.sqrt(m + 1), "takes single numbers"),
        (lambda m: np.sum(m, out=m), "numpy.sum.* unexpected keyword argument 'out'"),
        (lambda m: np.linalg.norm(m, 2), "takes no ord=2 here"),
        (lambda m: np.percentile(m + 1, 5), "not available for an array of run-time values"),
        (lambda m: (m + 1)[int(m[0, 0]) :], "no run-time slices"),
        (lambda m: (m + 1)[m > 0], "a mask picks"),
        (lambda m: (m + 1)[3], "out of bounds"),
        (lambda m: (m + 1).nothing, "has no attribute 'nothing'"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(kaio.CompileError, match=f"test_functions.py:.*{message}"):
        on_device(lambda m: [function(m)], [np.ones((3, 3))], 99)
