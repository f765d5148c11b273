"""A JAX custom op checks each scalar as it is traced, and not when XLA runs the program."""

import pytest

import kaio
from tests.operators import kernels

jax = pytest.importorskip("jax")


def test_a_scalar_out_of_range_is_refused_after_one_in_range():
    scale = kaio.jax.custom_op(kernels.scale, over=kernels.length, outputs={"y": "x"})
    x = jax.ShapeDtypeStruct((4,), "float32")
    jax.eval_shape(lambda x: scale(x, 2.0), x)
    with pytest.raises(kaio.ArgumentError, match="too large for f32"):
        jax.eval_shape(lambda x: scale(x, 1e300), x)
