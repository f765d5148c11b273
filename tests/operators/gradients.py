"""Compares an op's gradients, in torch and in JAX, with those of a reference in torch's f64."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

#: The error allowed in each dtype, as a share of a gradient's largest element.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
TOLERANCES[torch.float8_e4m3fn] = 7e-2


def randoms(shapes, dtype=torch.float64, place="cpu"):
    generator = torch.Generator().manual_seed(len(shapes))
    return [torch.randn(shape, generator=generator).to(place, dtype) for shape in shapes]


def several(made):
    return made if isinstance(made, tuple) else (made,)


def assert_close(made, expected, *dtypes):
    assert made.shape == expected.shape
    largest = expected.abs().max().item() if expected.numel() else 0
    limit = max(map(TOLERANCES.get, dtypes)) * largest
    torch.testing.assert_close(made.double().cpu(), expected.cpu(), rtol=0, atol=limit)


def expected_gradients(reference, inputs, upstream):
    exact = [x.detach().double().requires_grad_() for x in inputs]
    return torch.autograd.grad(
        several(reference(*exact)), exact, [g.to(exact[0]) for g in upstream]
    )


def check_in_torch(op, reference, inputs):
    """Return the op's gradients, once they are found to be right."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    made = several(op(*inputs))
    upstream = randoms([each.shape for each in made], made[0].dtype, made[0].device)
    found = torch.autograd.grad(made, inputs, upstream)
    for x, own, expected in zip(
        inputs, found, expected_gradients(reference, inputs, upstream), strict=True
    ):
        assert own.dtype == x.dtype
        assert_close(own, expected, x.dtype, upstream[0].dtype)
    return found


def to_jax(tensor):
    import jax

    return jax.numpy.asarray(tensor.double().cpu().numpy(), str(tensor.dtype).split(".")[1])


def from_jax(array):
    return torch.from_numpy(np.array(array, np.float64))


def check_in_jax(op, reference, inputs):
    import jax

    arrays = [*map(to_jax, inputs)]
    made = jax.eval_shape(lambda *x: several(op(*x)), *arrays)
    upstream = randoms([each.shape for each in made], getattr(torch, str(made[0].dtype)))
    pull_back = jax.jit(lambda x, g: jax.vjp(lambda *x: several(op(*x)), *x)[1](g))
    found = pull_back(arrays, tuple(map(to_jax, upstream)))
    for x, own, expected in zip(
        inputs, found, expected_gradients(reference, inputs, upstream), strict=True
    ):
        assert f"torch.{own.dtype}" == str(x.dtype)
        assert_close(from_jax(own), expected, x.dtype, upstream[0].dtype)
