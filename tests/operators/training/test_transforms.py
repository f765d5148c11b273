"""Ops under the transforms of torch and JAX, against their own plain gradients."""

import numpy as np
import pytest

import kaio
from kaio import ops
from kaio._operators._planned import PlannedOperator
from tests.operators.gradients import from_jax, randoms, to_jax, torch
from tests.operators.training.trainable import loss_of, ops_with, plain_gradients, slow, tensors


def assert_close(made, expected):
    torch.testing.assert_close(
        made, expected, rtol=1e-4, atol=1e-4, check_dtype=False, check_device=False
    )


@pytest.fixture
def runs(monkeypatch):
    """The names of the operators that torch or JAX runs."""
    names, run = [], PlannedOperator.run
    monkeypatch.setattr(PlannedOperator, "run", lambda *a: (names.append(a[0].name), run(*a)))
    return names


def samples(name, place):
    """Return two samples of the first tensor, the other tensors, and each sample's gradients."""
    (x, *shared), rest = tensors(name, place)
    xs = torch.stack([x, x.flip(0) / 2])
    found = [plain_gradients(name, [each, *shared], rest) for each in xs]
    return xs, shared, rest, [torch.stack(each) for each in zip(*found, strict=True)]


def summed_over_samples(gradients):
    return [gradients[0], *(each.sum(0) for each in gradients[1:])]


@ops_with("matmul", "cross_entropy")
def test_compiled_with_checkpoints(name, place, compiled):
    from torch.utils.checkpoint import checkpoint

    (floats, rest), loss = tensors(name, place), loss_of(name)
    expected = plain_gradients(name, floats, rest)

    def step(*floats):
        return checkpoint(lambda *x: loss(x, rest), *floats, use_reentrant=False)

    floats = [x.requires_grad_() for x in floats]
    for run in step, compiled(step):
        assert_close(list(torch.autograd.grad(run(*floats), floats)), expected)


@ops_with("matmul", "elementwise", "max", "cumsum", "rms_norm", "rope", "cross_entropy")
def test_torch_func(name, place, runs):
    xs, shared, rest, expected = samples(name, place)

    def loss(x, shared):
        return loss_of(name)([x, *shared], rest)

    gradients = torch.func.grad(lambda floats: loss_of(name)(floats, rest))
    assert_close(torch.vmap(lambda x: gradients([x, *shared]))(xs), expected)
    runs.clear()
    mapped = torch.vmap(loss, (0, None))
    mapped(xs, shared)
    assert len(runs) == 1
    first, others = torch.func.vjp(lambda *x: mapped(*x).sum(), xs, shared)[1](xs.new_ones(()))
    assert_close([first, *others], summed_over_samples(expected))


@ops_with("matmul", "sum", "rms_norm", "attention", "cross_entropy")
def test_jax_vmap_has_no_loop(name, jax_device):
    import jax

    xs, shared, rest, expected = samples(name, "cpu")
    rest = [jax.numpy.asarray(x.numpy()) for x in rest]
    loss = jax.checkpoint(lambda x, shared: loss_of(name)([x, *shared], rest))
    gradients = jax.jit(jax.grad(lambda *x: jax.vmap(loss, (0, None))(*x).sum(), (0, 1)))
    lowered = gradients.lower(given := to_jax(xs), shared := [*map(to_jax, shared)])
    assert "stablehlo.while" not in lowered.as_text()
    first, others = lowered.compile()(given, shared)
    assert_close([*map(from_jax, (first, *others))], summed_over_samples(expected))


@ops_with("rms_norm", among=["matmul", "rms_norm", "attention", "linear_cross_entropy"])
def test_jax_gradients_of_each_sample(name, jax_device):
    import jax

    xs, shared, rest, expected = samples(name, "cpu")
    rest = [jax.numpy.asarray(x.numpy()) for x in rest]
    gradients = jax.grad(lambda x, shared: loss_of(name)([x, *shared], rest), (0, 1))
    first, others = jax.jit(jax.vmap(gradients, (0, None)))(to_jax(xs), [*map(to_jax, shared)])
    assert_close([*map(from_jax, (first, *others))], expected)


@ops_with("matmul", among=["matmul", "rms_norm", "attention"])
def test_shard_map(name):
    jax = pytest.importorskip("jax")
    from jax.sharding import NamedSharding, PartitionSpec

    floats, _ = tensors(name)
    mesh = jax.make_mesh((2,), ("batch",), devices=jax.devices("cpu")[:2])
    specs = [PartitionSpec("batch") if len(x) == 4 else PartitionSpec() for x in floats]

    @jax.shard_map(mesh=mesh, in_specs=(specs,), out_specs=PartitionSpec())
    def loss(floats):
        return jax.lax.psum(loss_of(name)(floats, []), "batch")

    pairs = zip(floats, specs, strict=True)
    given = [jax.device_put(x.numpy(), NamedSharding(mesh, spec)) for x, spec in pairs]
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(loss))(given)
    assert_close([*map(from_jax, found)], plain_gradients(name, floats, []))


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ([(3, 8), (8, 2)], (None, 1)),
        slow([(2, 8), (4, 8, 5)], (0, None)),
        ([(2, 8), (8, 2)], (0, 1)),
        slow([(4, 3, 8), (8, 2, 5)], (None, 1)),
        ([(0, 3, 8), (0, 8)], (0, 0)),
    ],
    ids=str,
)
def test_vmap_of_products(shapes, axes, place):
    inputs = [x.requires_grad_() for x in randoms(shapes, torch.float32, place)]
    made, expected = (torch.vmap(op, axes)(*inputs) for op in (ops.matmul, torch.matmul))
    assert_close(made, expected)
    assert_close(*(torch.autograd.grad((y**2).sum(), inputs) for y in (made, expected)))


def test_a_transform_takes_parameters_that_need_gradients_themselves(place):
    (x, weight), _ = tensors("rms_norm", place)
    expected = plain_gradients("rms_norm", [x, weight], [])[0]
    weight.requires_grad_()

    def loss(x):
        return loss_of("rms_norm")([x, weight], [])

    assert_close(torch.vmap(torch.func.grad(loss))(x), expected)
    assert_close(torch.func.vjp(loss, x)[1](x.new_ones(()))[0], expected)


@kaio.kernel
def square_kernel(x, y):
    if (i := kaio.global_idx.x) < len(x):
        y[i] = x[i] * x[i]


def test_a_derived_backward_under_transforms(place):
    settings = {"over": lambda c: len(c.x), "outputs": {"y": "x"}, "backward": "auto"}
    square, (x,) = kaio.torch.custom_op(square_kernel, **settings), randoms([(2, 3)], place=place)
    slope = torch.func.grad(lambda x: square(x).sum())
    assert_close(torch.vmap(slope)(x), 2 * x)
    with pytest.raises(kaio.ArgumentError, match="no second derivative"):
        torch.func.grad(lambda x: slope(x).sum())(x[0])


def test_vmap_loops_over_an_argument_that_has_no_batch_axis(place):
    x, weights = randoms([(3, 8), (2, 8)], torch.float32, place)
    normed = torch.vmap(lambda weight: ops.rms_norm(x, weight))
    assert_close(normed(weights), ops.rms_norm(x) * weights[:, None])
    assert normed(weights[:0]).shape == (0, 3, 8)


def test_vmap_of_whole_arrays(place):
    (x,) = randoms([(4, 3, 8)], torch.float32, place)
    assert_close(torch.vmap(ops.sum, 1)(x), x.sum((0, 2)))
    assert_close(torch.vmap(ops.cumsum)(x), x.flatten(1).cumsum(1))
    assert_close(torch.vmap(lambda one: ops.cumsum(one, 0))(x[0, 0]), x[0, 0])


def test_a_transform_within_torch_compile(place, compiled):
    xs, shared, rest, expected = samples("matmul", place)
    gradient = torch.func.grad(lambda x: loss_of("matmul")([x, *shared], rest))
    assert_close(compiled(torch.vmap(gradient))(xs), expected[0])


def test_what_a_transform_cannot_follow_is_refused(place):
    (x,) = randoms([(3, 8)], torch.float32, place)
    slope = torch.func.grad(lambda x: (ops.softmax(x) ** 2).sum())
    for call, message in [
        (lambda: torch.vmap(ops.softmax)(x[0]), "has no axes"),
        (lambda: torch.vmap(lambda row: ops.softmax(row, out=x[0]))(x), "writes into 'out'"),
        (lambda: torch.func.jvp(ops.softmax, (x,), (x,)), "no forward-mode"),
        (lambda: torch.func.grad(lambda x: slope(x).sum())(x), "softmax_backward has no backward"),
    ]:
        with pytest.raises(kaio.ArgumentError, match=message):
            call()


@ops_with("matmul", "max", "cumsum", "rope", "rms_norm", "cross_entropy")
def test_a_second_derivative_is_right_or_refused(name, place):
    (x, *shared), rest = tensors(name, place)

    def slope(x, create_graph=False):
        loss = loss_of(name)([x.requires_grad_(), *shared], rest)
        return torch.autograd.grad(loss, x, create_graph=create_graph)[0]

    if name not in ("matmul", "sum", "max", "cumsum", "rope"):
        with pytest.raises(kaio.ArgumentError, match="second derivative"):
            slope(x, True).sum().backward()
    else:
        step = x / 2  # the losses are quadratic, and a scaling moves no maximum
        (found,) = torch.autograd.grad(slope(x, True), x, step)
        assert_close(found, slope(x.detach() + step) - slope(x.detach()))


@ops_with("matmul", among=["matmul", "attention", "linear_cross_entropy"])
def test_autocast_narrows_the_operands_of_products(name, place, compiled):
    (floats, rest), loss = tensors(name, place), loss_of(name)
    expected = plain_gradients(name, [x.bfloat16() for x in floats], rest)
    floats = [x.requires_grad_() for x in floats]
    for run in loss, compiled(loss):
        with torch.autocast(floats[0].device.type, torch.bfloat16):
            total = run(floats, rest)
        for found, wanted in zip(torch.autograd.grad(total, floats), expected, strict=True):
            assert found.dtype == torch.float32
            torch.testing.assert_close(found, wanted.float(), rtol=0.02, atol=0.1)


def test_autocast_leaves_f64_and_out_alone(place):
    a, b = randoms([(3, 8), (8, 5)], torch.float32, place)
    with torch.autocast(a.device.type, torch.bfloat16):
        assert ops.matmul(a, b).dtype == torch.bfloat16
        assert ops.matmul(a.double(), b.double()).dtype == torch.float64
        written = ops.matmul(a, b, out=a.new_empty(3, 5))
    np.testing.assert_array_equal(written.cpu(), ops.matmul(a, b).cpu())
