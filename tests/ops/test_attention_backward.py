"""Attention's log-sum-exp and gradients agree with torch's in f64, on each of its kernels."""

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import attention
from kaio.ops._attention._arguments import Options
from kaio.ops._attention._backward import gradients
from tests.ops.compiled import assert_compiles_cleanly
from tests.ops.products import DENSE, LAYOUTS, PADDED, Placed, new_out, rounded, to_f64
from tests.ops.test_attention import inputs

torch = pytest.importorskip("torch")

#: Of the largest element of a gradient. The result, the weights and their gradients are rounded.
TOLERANCES = {f16: 5e-3, bf16: 2e-2, f32: 2e-5, f64: 1e-13}


def reference(q, k, v, causal=False, scale=None):
    """Return the result and the log-sum-exp, of tensors."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * ((q.shape[3] or 1) ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[2:]
    is_seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if causal else keys)
    sees_any = is_seen.any(1, keepdim=True)
    scores = scores.masked_fill(~is_seen & sees_any, -np.inf)
    lse = scores.logsumexp(3).masked_fill(~sees_any[:, 0], -np.inf)
    return scores.softmax(3) * sees_any @ v, lse


def expected_gradients(values, upstream, *options):
    """Return the log-sum-exp, and the gradients of q, k and v."""
    leaves = [torch.tensor(each, requires_grad=True) for each in values]
    made = reference(*leaves, *options)
    found = torch.autograd.grad(made[: len(upstream)], leaves, [*map(torch.tensor, upstream)])
    return made[1].detach().numpy(), [each.numpy() for each in found]


def upstream_for(values, dtype):
    rng, shape = np.random.default_rng(1), (*values[0].shape[:3], values[2].shape[3])
    return [rounded(rng.standard_normal(each), dtype) for each in (shape, shape[:3])]


def assert_close(found, expected, dtype):
    for name, each, exact in zip("qkv", found, expected, strict=True):
        bound = TOLERANCES[dtype] * np.abs(exact).max(initial=1)
        np.testing.assert_allclose(each, exact, rtol=0, atol=bound, err_msg=name, strict=True)


def check(device, dtype, values, causal=False, scale=None, layout=DENSE, deterministic=True):
    """Run both passes on a device's buffers, and return the gradients."""
    upstream, wide = upstream_for(values, dtype), f64 if dtype is f64 else f32
    expected_lse, expected = expected_gradients(values, upstream, causal, scale)
    q, k, v, grad = (Placed(device, x, dtype, layout).buffer for x in (*values, upstream[0]))
    out, lse = attention(q, k, v, causal, scale, return_lse=True)
    assert lse.dtype.itemsize == wide.itemsize
    np.testing.assert_allclose(to_f64(lse), expected_lse, TOLERANCES[wide], TOLERANCES[wide])
    grad_lse = Placed(device, upstream[1], wide, layout).buffer
    binary_scale = None if scale is None else float(scale * np.log2(np.e))
    saved = {"q": q, "k": k, "v": v, "scale": binary_scale, "out": out, "lse": lse}
    made = gradients(grad, grad_lse, *Options(causal, True, deterministic), wanted=(), **saved)
    assert_close(found := [to_f64(made[name]) for name in "qkv"], expected, dtype)
    return found


@pytest.mark.sim
@pytest.mark.parametrize("target", ["sim:sm_70", "sim:sm_80"])
def test_grouped_heads_under_a_causal_mask(processors, target):
    processors(device := kaio.Device(target), 1)
    keys = 35 if target == "sim:sm_70" else 67  # two tiles
    check(device, f16, inputs(f16, 1, 2, 1, 21, keys, 8, 16), True, layout=PADDED)


@pytest.mark.parametrize(
    ("dtype", "layout", "causal"), [(bf16, "reversed", False), (f64, "transposed", True)]
)
def test_any_layout_and_head_size(device, dtype, layout, causal):
    check(device, dtype, inputs(dtype, 1, 2, 1, 21, 19, 13, 7), causal, -0.3, LAYOUTS[layout])


@pytest.mark.parametrize(
    ("sizes", "blocks", "causal", "deterministic"),
    [
        pytest.param((1, 2, 1, 66, 131, 72), 1, True, True, id="grouped heads, fewer queries"),
        pytest.param((1, 1, 1, 260, 130, 16, 40), 2, True, True, id="queries that see no key"),
        pytest.param((1, 2, 1, 9, 131, 8), 2, False, False, id="unordered, heads shared out"),
    ],
)
def test_several_tiles_of_keys_add_to_each_query(
    device, processors, sizes, blocks, causal, deterministic
):
    processors(device, blocks)
    check(device, bf16, inputs(bf16, *sizes), causal, deterministic=deterministic)


def test_a_head_too_wide_for_one_pass(device):
    check(device, bf16, inputs(bf16, 1, 1, 1, 5, 7, 256, 8))


@pytest.mark.parametrize("dtype", [bf16, f32])
def test_the_lse_of_split_keys_and_packed_heads(device, dtype):
    values = inputs(dtype, 1, 2, 1, 3, 515, 8)
    values[0][0, 0, 0] *= 2**24
    out, lse = new_out(device, (1, 2, 3, 8), dtype, DENSE), new_out(device, (1, 2, 3), f32, DENSE)
    given = [device.alloc_from(x, dtype) for x in values]
    _, lse = attention(*given, True, return_lse=True, out=(out.buffer, lse.buffer))
    np.testing.assert_allclose(to_f64(lse), reference(*map(torch.tensor, values), True)[1], 1e-5)


@pytest.mark.parametrize("axis", range(6))
def test_empty_inputs(device, axis):
    batch, heads, queries, keys, dim, value_dim = (0 if n == axis else 8 for n in range(6))
    shapes = [(heads // 4, queries, dim), (1, keys, dim), (1, keys, value_dim)]
    rng = np.random.default_rng(0)
    values = [rounded(rng.standard_normal((batch // 8, *x)), f16) for x in shapes]
    check(device, f16, values)


@pytest.mark.parametrize(
    ("target", "dtype", "dim", "causal"),
    [("sm_90a", bf16, 128, False), ("sm_90a", bf16, 64, True)],
)
def test_no_kernel_spills_or_draws_a_note(target, dtype, dim, causal):
    def call(empty):
        q, k = (empty((2, heads, 4096, dim), dtype) for heads in (32, 8))
        lse = empty(q.shape[:3], f32)
        options = Options(causal)
        gradients(q, lse, *options, out=q, lse=lse, wanted=(), q=q, k=k, v=k, scale=None)

    assert_compiles_cleanly(target, call)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(32))
def test_random_shapes(device, seed):
    rng = np.random.default_rng(seed)
    dtype = [f16, bf16, bf16, f16, bf16, f16, f32, f64][seed % 8]
    dim = rng.choice([64, 128, 64, 128, 80, 32, 192, 256, 36])
    queries, keys = rng.choice([1, 64, 200, 777, 1100]), rng.choice([2, 127, 128, 700, 1025])
    key_heads, group = rng.choice([1, 3]), rng.choice([1, 4])
    sizes = map(int, (seed % 2 + 1, key_heads * group, key_heads, queries, keys, dim))
    layout = LAYOUTS["strided"] if seed % 7 == 0 else DENSE
    check(device, dtype, inputs(dtype, *sizes), seed % 5 < 3, None, layout, seed % 3 > 0)


@pytest.mark.gpu
@pytest.mark.parametrize(("dim", "causal"), [(64, True), (128, False)])
def test_gradients_repeat_with_heads_innermost_and_in_a_graph(device, dim, causal):
    def run():
        leaves = [x.requires_grad_() for x in stored.transpose(1, 2).split([16, 8, 8], 1)]
        return torch.autograd.grad(attention(*leaves, causal).sum(), leaves)

    stored = torch.randn(3, 2100, 32, dim, device=str(device), dtype=torch.bfloat16)
    first = run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        again = run()
    for _ in range(20):
        graph.replay()
        assert all(map(torch.equal, first, again))
    last = [
        x[-1:, -n:]
        for x, n in zip(stored.transpose(1, 2).split([16, 8, 8], 1), (2, 1, 1), strict=True)
    ]
    values = [x.double().cpu().numpy() for x in last]
    expected = expected_gradients(values, [np.ones_like(values[0])], causal)[1]
    found = [x[-1:, -n:].double().cpu().numpy() for x, n in zip(first, (2, 1, 1), strict=True)]
    assert_close(found, expected, bf16)
