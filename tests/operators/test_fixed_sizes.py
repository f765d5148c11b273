"""A custom op whose kernel is compiled for an array's size follows that size from call to call."""

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32

SHAPES = (5, 3), (5, 2), (9, 3), (9, 4), (5, 2)


@kaio.kernel
def centred(x: Array2D[f32], y: Array2D[f32]):
    for i in range(kaio.global_idx.x, len(x), kaio.global_dim.x):
        y[i] = x[i] - x[i].max()


@kaio.kernel
def to_either(x: Array[f32], short: Array[f32], long: Array[f32]):
    doubled = x * 2
    (short if len(doubled) < 3 else long)[0] = doubled.sum()


def points(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    return x, x - x.max(-1, keepdims=True)


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch(dynamic, is_tuned, place, compiled):
    torch = pytest.importorskip("torch")
    kernel = kaio.autotune({"block": [32, 64]})(centred) if is_tuned else centred
    op = kaio.torch.custom_op(
        kernel, grid=1, outputs={"y": "x"}, **{} if is_tuned else {"block": 4}
    )
    for function in op, compiled(lambda x: op(x), dynamic=dynamic):
        for x, want in map(points, SHAPES):
            assert np.array_equal(function(torch.tensor(x, device=place)).cpu(), want)


def test_the_size_decides_what_is_written(place, compiled):
    torch = pytest.importorskip("torch")
    op = kaio.torch.custom_op(to_either, grid=1, block=1)
    for function in op, compiled(lambda *given: op(*given), dynamic=True):
        for count in 2, 4, 2:
            short, long = (torch.zeros(1, device=place) for _ in range(2))
            function(torch.ones(count, device=place), short, long)
            assert (short.item(), long.item()) == ((4, 0) if count == 2 else (0, 8))


def test_a_size_past_the_limit(place):
    torch = pytest.importorskip("torch")
    op = kaio.torch.custom_op(centred, grid=1, block=1, outputs={"y": "x"})
    with pytest.raises(kaio.CompileError, match=r"up to 64, and x.shape\[1\] is larger"):
        op(torch.ones(2, 65, device=place))


def test_jax(jax_device):
    jax = pytest.importorskip("jax")
    op = kaio.jax.custom_op(centred, grid=1, block=4, outputs={"y": "x"})
    for function in op, jax.jit(op):
        for x, want in map(points, SHAPES):
            assert np.array_equal(function(jax.numpy.asarray(x)), want)
    x, want = points((2, 5, 3))
    assert np.array_equal(jax.vmap(op)(jax.numpy.asarray(x)), want)
