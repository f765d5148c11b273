"""Compiled programs stay right when later calls differ in ways that torch and JAX don't notice."""

import contextlib

import pytest

import kaio

torch = pytest.importorskip("torch")

SCALE = 2


@kaio.kernel
def increment(x):
    if kaio.global_idx.x < len(x):
        x[kaio.global_idx.x] += 1


@kaio.elementwise
def scaled(x):
    return x * SCALE


increment_op = kaio.torch.custom_op(increment, over=lambda c: len(c.x))


def before_and_after(x):
    before = x.clone()
    increment_op(x)
    return before * x


def written_in_part(x):
    increment_op(x[1, 1:])
    return x


WRITES = {
    "out, a row": lambda cache: kaio.ops.cumsum(cache[0], out=cache[1]),
    "out, a slice": lambda cache: scaled(cache[1:3], out=cache[1:3]),
    "in place, a column": lambda cache: increment_op(cache[:, 1]),
    "in place, two views": lambda cache: (increment_op(cache[0]), increment_op(cache[2, 1:])),
    "another dtype": lambda cache: increment_op(cache.view(torch.int32)[1]),
    "old values are used later": lambda cache: cache[3].add_(before_and_after(cache[1])),
    "an intermediate": lambda cache: cache.copy_(written_in_part(cache.T * 2).T),
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("layers", [(0, 1, 2), (2, 0)])
@pytest.mark.parametrize("write", WRITES)
def test_a_view_of_one_layer_of_a_cache_is_written(place, compiled, write, layers, mode):
    def step(cache):
        WRITES[write](cache)

    with mode():
        caches, expected = (torch.arange(36.0, device=place).reshape(3, 4, 3) for _ in "ab")
        function = compiled(step)
        for layer in layers:
            function(caches[layer])
            step(expected[layer])
    assert caches.tolist() == expected.tolist() != torch.arange(36.0).reshape(3, 4, 3).tolist()


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_changed_global_never_goes_into_the_old_dtype(request, place, monkeypatch, framework):
    if framework == "torch":
        function, x = request.getfixturevalue("compiled")(scaled), torch.tensor([3], device=place)
    else:
        jax, _ = pytest.importorskip("jax"), request.getfixturevalue("jax_device")
        function, x = jax.jit(scaled), jax.numpy.array([3])
    assert function(x).tolist() == [6]
    for scale in 5, 1.5:
        monkeypatch.setitem(globals(), "SCALE", scale)
        # As with their own operations, torch compiles again, and JAX keeps what it traced.
        assert function(x).tolist() == [3 * scale if framework == "torch" else 6]
    assert scaled(x).tolist() == [4.5]


def test_out_in_a_layer_of_dynamic_shape_whose_old_values_are_needed(place, compiled):
    def step(cache):
        old = cache * 2
        kaio.ops.cumsum(cache[:, 0], out=cache[:, 2])
        return old + cache

    caches, expected = (torch.arange(100.0, device=place).reshape(4, 5, 5) for _ in "ab")
    function = compiled(step, dynamic=True)
    for layer in 1, 0, 3:
        assert function(caches[layer]).tolist() == step(expected[layer]).tolist()
    assert caches.tolist() == expected.tolist()


@kaio.kernel
def copy_and_clear(x, y):
    if kaio.global_idx.x < len(x):
        y[kaio.global_idx.x] = x[kaio.global_idx.x] * SCALE
        if SCALE == 0:
            x[kaio.global_idx.x] = 0


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_changed_global_never_writes_what_was_only_read(request, place, monkeypatch, framework):
    launch = {"over": lambda c: len(c.x), "outputs": {"y": "x"}}
    if framework == "torch":
        op, x = kaio.torch.custom_op(copy_and_clear, **launch), torch.tensor([3], device=place)
        function = request.getfixturevalue("compiled")(lambda x: op(x))
    else:
        jax, _ = pytest.importorskip("jax"), request.getfixturevalue("jax_device")
        function, x = jax.jit(kaio.jax.custom_op(copy_and_clear, **launch)), jax.numpy.array([3])
    assert function(x).tolist() == [6]
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert function(x).tolist() == [15]
    monkeypatch.setitem(globals(), "SCALE", 0)
    with pytest.raises(Exception, match=r"now writes 'x'|'x'.* read-only"):
        function(x).tolist()
    assert x.tolist() == [3]
