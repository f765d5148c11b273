"""Ops and custom ops on several devices, held to JAX's own functions. The devices are CPUs."""

import types

import numpy as np
import pytest

import kaio
from kaio import Array, f32, ops
from tests.operators import kernels
from tests.operators.kernels import length
from tests.runtime.conftest import driver  # noqa: F401

jax = pytest.importorskip("jax")
jnp, custom_op = jax.numpy, kaio.jax.custom_op
P, AxisType = jax.sharding.PartitionSpec, jax.sharding.AxisType
eager_and_jit = pytest.mark.parametrize("either", [lambda f: f, jax.jit], ids=["eager", "jit"])
X, W = np.sin(np.arange(24, dtype=np.float32)).reshape(8, 3), np.float32([1, 2, 3])


@kaio.kernel
def weigh_kernel(x: kaio.Array2D[f32], w: Array[f32], y: kaio.Array2D[f32], z: kaio.Array2D[f32]):
    if (i := kaio.global_idx.x) < len(x):
        for j in range(len(w)):
            y[i, j], z[i, j] = x[i, j] * w[j], x[i, j] + w[j]


def weigh_backward(of_y, of_z, x, w):
    return {"x": of_y * w + of_z, "w": (of_y * x + of_z).sum(0)}


def weigh_with(backward):
    return custom_op(weigh_kernel, over=length, outputs={"y": "x", "z": "x"}, backward=backward)


weigh = weigh_with(weigh_backward)


def mesh_of(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.devices("cpu"))


def put(array, mesh, *spec):
    return jax.device_put(array, jax.sharding.NamedSharding(mesh, P(*spec)))


def close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)


def test_the_gradient_beside_an_op_is_summed_over_shards():
    def gradient(softmax):
        def loss(w, x):
            return jax.lax.pmean(((softmax(x) @ w) ** 2).mean(), "a")

        spread = jax.shard_map(loss, mesh=mesh_of(), in_specs=(P(), P("a")), out_specs=P())
        return jax.jit(jax.grad(spread))(W, X)

    close(gradient(ops.softmax), gradient(jax.nn.softmax))


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("w_spec", [P(), P("b")], ids=["shared", "along another axis"])
def test_gradients_through_a_custom_op(w_spec, checked):
    def gradients(function):
        def loss(x, w):
            return jax.lax.psum((function(x, w)[0] ** 2).sum(), ("a", *w_spec))

        specs = {"in_specs": (P("a"), w_spec), "out_specs": P(), "check_vma": checked}
        spread = jax.shard_map(loss, mesh=mesh_of(), **specs)
        return jax.jit(jax.grad(spread, (0, 1)))(X, np.append(W, W**2) if w_spec else W)

    close(gradients(weigh), gradients(lambda x, w: (x * w, x + w)))


def test_a_backward_that_sums_over_shards_itself_or_gives_plain_zeros():
    def backward(of_y, of_z, x):
        return {"x": jnp.zeros(x.shape), "w": jax.lax.psum((of_y * x + of_z).sum(0), "a")}

    @jax.shard_map(mesh=mesh_of(), in_specs=(P("a"), P()), out_specs=P("a"))
    def spread(x, w):
        return weigh_with(backward)(x, w)[0]

    found = jax.jit(jax.grad(lambda x, w: spread(x, w).sum(), (0, 1)))(X, W)
    close(found, (0 * X, X.sum(0)))


@eager_and_jit
def test_loops_carry_results_and_each_shard_has_its_own(either):
    increment = custom_op(kernels.tuned_increment, grid=kernels.tuned_grid)

    @jax.shard_map(mesh=mesh_of(), in_specs=P("a"), out_specs=P("a"))
    def spread(x):
        weighed = jax.lax.fori_loop(0, 2, lambda _, x: weigh(ops.cumsum(x, 1), W)[0], x)
        return weigh(weighed, W)[1], jax.vmap(increment)(x), ops.sum(x > 0, 1)

    close(either(spread)(X), ((X.cumsum(1) * W).cumsum(1) * W + W, X + 1, (X > 0).sum(1)))


def test_a_result_is_not_taken_to_be_the_same_on_all_shards():
    with pytest.raises(ValueError, match="replication"):
        jax.shard_map(ops.softmax, mesh=mesh_of(), in_specs=P("a"), out_specs=P())(X)


@eager_and_jit
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_sharded_arrays(kind, either):
    x = put(X, mesh := mesh_of(kind), "a")
    made = either(lambda x: (ops.cumsum(x, 0), ops.matmul(x, W), weigh(x, W)[1]))(x)
    close(made, (X.cumsum(0), X @ W, X + W))
    assert all(each.devices() == x.devices() for each in made)
    if kind is AxisType.Explicit or either is not jax.jit:
        assert all(made[n].sharding.is_equivalent_to(x.sharding, 2) for n in (0, 2))

    def loss(x, w):
        return jax.lax.fori_loop(0, 2, lambda _, x: weigh(x, w)[0], x).sum()

    with jax.set_mesh(mesh):
        found = either(jax.grad(loss, (0, 1)))(x, put(W, mesh))
    close(found, (np.tile(W**2, (8, 1)), 2 * W * X.sum(0)))


def test_the_gradient_of_a_reduced_input_is_summed_later():
    mesh, reduced = mesh_of(AxisType.Explicit), P(reduced={"a"})

    @jax.shard_map(mesh=mesh, in_specs=(P("a"), reduced), out_specs=P("a"))
    def spread(x, w):
        return weigh(x, w)[0]

    gradient = jax.grad(lambda x, w: spread(x, jax.sharding.reshard(w, reduced)).sum(), 1)
    with jax.set_mesh(mesh):
        found = jax.jit(lambda x, w: jax.sharding.reshard(gradient(x, w), P()))(
            put(X, mesh, "a"), W
        )
    close(found, X.sum(0))


def test_parts_of_a_sum_are_refused():
    @jax.shard_map(mesh=mesh_of(AxisType.Explicit), in_specs=P("a"), out_specs=P("a"))
    def spread(x):
        return ops.gelu(jax.lax.pcast(x, "a", to="unreduced"))

    with pytest.raises(kaio.ArgumentError, match="unreduced"):
        jax.jit(spread)(put(X, mesh_of(AxisType.Explicit), "a"))


def test_a_sharded_checkpoint_is_checked_and_packed():
    integers, scales = put(np.int8(7 * X), mesh_of(), "a"), W[None]
    close(ops.dequantize(ops.pack_weight(integers, scales, bits=4)), np.int8(7 * X) * W)
    with pytest.raises(kaio.ArgumentError, match="out of range"):
        ops.pack_weight(2 * integers, scales, bits=4)


def test_results_stay_on_their_inputs_device():
    first, second = jax.devices("cpu")[:2]
    with jax.default_device(first):
        x, w = jnp.asarray(X), jax.device_put(W, second)
        for made in ops.softmax(w), ops.matmul(x, w), *weigh(x, w):
            assert (made.devices(), made.committed) == ({second}, True)
        assert not ops.softmax(x).committed


def test_tracing_for_a_gpu_opens_none(driver, monkeypatch):  # noqa: F811
    own = types.SimpleNamespace(platform="gpu", compute_capability="9.0")
    monkeypatch.setattr(jax.extend.backend, "get_default_device", lambda: own)
    assert jax.eval_shape(weigh, X, W)[0].shape == X.shape
    assert driver.calls == []


def test_a_program_from_another_process_runs_no_other_call(monkeypatch):
    from kaio._operators._jax import _calls

    def start_afresh():
        monkeypatch.setattr(_calls, "_calls", {})
        monkeypatch.setattr(_calls, "_numbers", {})

    start_afresh()
    program = jax.jit(lambda x: ops.softmax(x)).lower(X).compile()
    start_afresh()
    jax.jit(lambda x: ops.gelu(x)).lower(X)
    with pytest.raises(Exception, match="traced by another process"):
        program(X).block_until_ready()
