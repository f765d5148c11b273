"""Kernels with fragments as ops. On sm_90a their tensor maps are made for each call's arrays."""

import numpy as np
import pytest

import kaio
from tests.fragment_kernels import matmul, tiles

A, B = (np.arange(72 * 136).reshape(shape) % 5 for shape in [(72, 136), (136, 72)])


def test_in_torch(place, compiled):
    torch = pytest.importorskip("torch")
    outputs = {"c": lambda call: call.a.new_empty(len(call.a), call.b.shape[1], dtype=torch.float)}
    op = kaio.torch.custom_op(matmul, grid=tiles, block=128, outputs=outputs)
    a, b = (torch.tensor(each, dtype=torch.half, device=place) for each in (A, B))

    def run(a, b):
        # TMA can't read the last two pairs, which are transposed and unaligned.
        return op(a, b), op(a + 1, b), op(b.T, a.T), op(a[:, 1:], b[1:])

    expected = A @ B, (A + 1) @ B, B.T @ A.T, A[:, 1:] @ B[1:]
    for results in run(a, b), compiled(run)(a, b):
        np.testing.assert_array_equal(torch.stack(results).cpu(), expected)


def test_in_jax(jax_device):
    jax = pytest.importorskip("jax")
    outputs = {"c": lambda call: jax.ShapeDtypeStruct((len(call.a), call.b.shape[1]), np.float32)}
    op = kaio.jax.custom_op(matmul, grid=tiles, block=128, outputs=outputs)
    a, b = (jax.device_put(each.astype(np.float16), jax_device) for each in (A, B))

    def run(a, b):
        return op(a, b), op(a + 1, b), op(a[:, 1:], b[1:])

    for results in run(a, b), jax.jit(run)(a, b):
        np.testing.assert_array_equal(results, [A @ B, (A + 1) @ B, A[:, 1:] @ B[1:]])
