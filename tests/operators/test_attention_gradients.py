"""torch and JAX differentiate attention, through its result and its log-sum-exp."""

import numpy as np
import pytest

import kaio
from kaio import f32
from kaio.ops import attention
from tests.ops.test_attention import inputs
from tests.ops.test_attention_backward import assert_close, expected_gradients, torch, upstream_for

VALUES = inputs(f32, 1, 2, 1, 5, 7, 8)
UPSTREAM = upstream_for(VALUES, f32)


def loss(q, k, v, upstream):
    if len(upstream) == 1:
        return (attention(q, k, v, True, 0.4) * upstream[0]).sum()
    out, lse = attention(q, k, v, True, 0.4, return_lse=True)
    return (out * upstream[0]).sum() + (lse * upstream[1]).sum()


def tensors(values, place):
    return [torch.tensor(each, dtype=torch.float32, device=place) for each in values]


@pytest.mark.parametrize(("outputs", "is_compiled"), [(1, False), (2, False), (1, True)])
def test_torch(place, compiled, outputs, is_compiled):
    leaves = [each.requires_grad_() for each in tensors(VALUES, place)]
    function = compiled(loss) if is_compiled else loss
    function(*leaves, tensors(UPSTREAM[:outputs], place)).backward()
    expected = expected_gradients(VALUES, UPSTREAM[:outputs], True, 0.4)[1]
    assert_close([each.grad.double().cpu().numpy() for each in leaves], expected, f32)


@pytest.mark.parametrize("outputs", [1, 2])
def test_jax(jax_device, outputs):
    import jax

    values, upstream = ([*map(np.float32, each)] for each in (VALUES, UPSTREAM[:outputs]))
    found = jax.jit(jax.grad(loss, (0, 1, 2)))(*values, upstream)
    expected = expected_gradients(VALUES, UPSTREAM[:outputs], True, 0.4)[1]
    assert_close([np.asarray(each, float) for each in found], expected, f32)


def test_a_second_derivative_is_refused(place):
    q, k, v = tensors(VALUES, place)
    total = loss(q.requires_grad_(), k, v, tensors(UPSTREAM, place))
    with pytest.raises(kaio.ArgumentError, match=r"attention_backward.* has no backward"):
        torch.autograd.grad(torch.autograd.grad(total, q, create_graph=True)[0].sum(), q)


def test_no_gradient_passes_through_out(place):
    q, k, v = tensors(VALUES, place)
    with pytest.raises(kaio.ArgumentError, match="writes into 'out'"):
        attention(q.requires_grad_(), k, v, out=torch.empty_like(q))
