import numpy as np
import pytest

import kaio
from tests.operators import kernels
from tests.operators.kernels import Line, length

jax = pytest.importorskip("jax")
jnp, custom_op = jax.numpy, kaio.jax.custom_op
same = np.testing.assert_array_equal


def scale_backward(grad, x, alpha, square):
    return {"x": scale(grad, alpha) * (2 * x if square else 1)}


scale = custom_op(kernels.scale, over=length, outputs={"y": "x"}, backward=scale_backward)
forward_only = custom_op(kernels.scale, over=length, outputs={"y": "x"})
add_to_either = custom_op(kernels.add_to_either, over=lambda c: len(c.a))
reverse_into = custom_op(kernels.reverse, grid=1, block=1)
increment = custom_op(kernels.tuned_increment, grid=kernels.tuned_grid)
histogram = custom_op(
    kernels.histogram,
    over=length,
    outputs={
        "counts": lambda c: jnp.zeros(4, jnp.int32),
        "doubled": lambda c: jax.ShapeDtypeStruct(c.x.shape, jnp.int32),
    },
)
VALUES = np.arange(1, 38, dtype=np.float32)


@pytest.fixture
def x(jax_device):
    return jax.device_put(VALUES, jax_device)


@pytest.mark.parametrize("either", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_outputs_scalars_constants_and_defaults(x, either):
    def run(x):
        halves = scale(x.astype(jnp.bfloat16), 0.5)
        return scale(x + 1, 3, square=True), halves, scale(x[:0]), *histogram(jnp.int32(x) % 4)

    squares, halves, empty, counts, doubled = either(run)(x)
    same(squares, 3 * (VALUES + 1) ** 2)
    same(halves.astype(jnp.float32), VALUES / 2)
    same(counts, [9, 10, 9, 9])
    same(doubled, 2 * (VALUES % 4))
    assert (empty.shape, squares.devices()) == ((0,), x.devices())


def test_written_arguments_come_back_as_new_arrays(x):
    def run(a, b):
        return add_to_either(a, b, 1, 0.5), add_to_either(a, b, 0, 1), increment(a), a

    for made in run(x, 2 * x), jax.jit(run)(x, 2 * x):
        same(np.stack(made), [3 * VALUES + 0.5, 3 * VALUES + 1, VALUES + 1, VALUES])
    same(x, VALUES)


def test_one_array_that_is_both_read_and_written(x):
    same(jax.jit(lambda x: reverse_into(y := x + 1, y))(x), VALUES[::-1] + 1)


def test_a_donated_array_is_written_in_place(x):
    given = x + 0
    address = given.unsafe_buffer_pointer()
    made = jax.jit(increment, donate_argnums=0)(given)
    assert made.unsafe_buffer_pointer() == address
    same(made, VALUES + 1)


def test_structures_vmap_and_loops(x):
    on_line = custom_op(kernels.on_line, over=length, outputs={"y": "x"})
    rows = jax.vmap(lambda row: on_line(row, Line(x, 1.0), abs))(jnp.stack([x, -x]))
    same(rows, [VALUES**2 + 1, VALUES**2 - 1])
    same(jax.lax.fori_loop(0, 3, lambda _, x: forward_only(x), x), 8 * VALUES)


def test_backward(x):
    gradient = jax.grad(lambda x: scale(x + 1, 3.0, square=True).sum())
    same(jax.jit(gradient)(x), 6 * (VALUES + 1))
    same(jax.grad(jax.jit(lambda x: scale(x).sum()))(x), np.full(37, 2))
    same(jax.grad(lambda x: gradient(x).sum())(x), np.full(37, 6))


def test_no_gradient_is_dropped(x):
    with pytest.raises(kaio.ArgumentError, match="scale has no backward"):
        jax.grad(jax.jit(lambda x: forward_only(x).sum()))(x)
    same(jax.grad(lambda x: (x * forward_only(jax.lax.stop_gradient(x))).sum())(x), 2 * VALUES)
    op = custom_op(kernels.scale, over=length, outputs={"y": "x"}, backward=lambda grad: {})
    with pytest.raises(kaio.ArgumentError, match="no gradient for 'x'"):
        jax.grad(lambda x: op(x).sum())(x)


def test_an_error_while_it_runs_is_reported(x):
    @kaio.kernel(check=True)
    def past_the_end(x):
        x[len(x)] = 0

    with pytest.raises(Exception, match="OutOfBoundsError"):
        jax.jit(custom_op(past_the_end, over=1))(x).block_until_ready()
    same(jax.jit(forward_only)(x), 2 * VALUES)


def test_bad_calls(x):
    with pytest.raises(kaio.ArgumentError, match=r"'alpha' is a JAX array.*static_argnames"):
        jax.jit(scale)(x, 2.0)
    with pytest.raises(kaio.ArgumentError, match="must have rank 1"):
        scale(x[None])
    with pytest.raises(kaio.ArgumentError, match=r"must be a jax\.ShapeDtypeStruct"):
        custom_op(kernels.scale, over=1, outputs={"y": lambda c: c.x.shape})(x)
    with pytest.raises(kaio.ArgumentError, match="writes no array"):
        custom_op(kaio.kernel(lambda x: None), over=1)(x)


@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_a_sum_of_unsigned_integers_stays_unsigned(name):
    x, op = jnp.full(3, 10**9, jnp.uint32), getattr(kaio.ops, name)
    for function in (op, jax.jit(op)):
        same(function(x), getattr(jnp, name)(x), strict=True)
