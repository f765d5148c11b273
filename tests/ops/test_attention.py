"""Attention agrees with an f64 reference, on each of its kernels."""

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import attention
from tests.ops.compiled import assert_compiles_cleanly
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    PADDED,
    UNTOUCHED,
    Placed,
    broadcast,
    new_out,
    restrided,
    rounded,
    to_f64,
)

#: Of the largest value. The weights are rounded to the inputs' type, and so is the result.
TOLERANCES = {f16: 8e-4, bf16: 6e-3, f32: 2e-6, f64: 1e-14}


def reference(q, k, v, causal=False, scale=None):
    k, v = (each.repeat(q.shape[1] // k.shape[1], axis=1) for each in (k, v))
    with np.errstate(all="ignore"):
        scores = q @ k.swapaxes(2, 3) * ((q.shape[3] or 1) ** -0.5 if scale is None else scale)
        queries, keys = scores.shape[2:]
        if causal:
            scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
        totals = weights.sum(-1, keepdims=True)
        return weights @ v / np.where(totals == 0, 1, totals)


def inputs(dtype, batch, heads, key_heads, queries, keys, dim, value_dim=None):
    rng = np.random.default_rng(0)
    shapes = [(heads, queries, dim), (key_heads, keys, dim), (key_heads, keys, value_dim or dim)]
    q, k, v = (rng.standard_normal((batch, *shape)) for shape in shapes)
    # With scores this far apart, a key too many or too few changes some rows a lot.
    return [rounded(each, dtype) for each in (3 * q, k, v)]


def check(device, dtype, values, layout=DENSE, slack=1, **options):
    expected = reference(*values, **options)
    given = [Placed(device, each, dtype, layout).buffer for each in values]
    out = new_out(device, expected.shape, dtype, layout)
    assert attention(*given, **options, out=out.buffer) is out.buffer
    largest = np.abs(values[2][np.isfinite(values[2])]).max(initial=0)
    found = to_f64(out.buffer)
    np.testing.assert_allclose(found, expected, rtol=0, atol=slack * TOLERANCES[dtype] * largest)
    out.assert_holds(found, f"guard of {UNTOUCHED}")


def test_grouped_heads_under_a_causal_mask(each_target, processors):
    processors(each_target, 2)
    check(each_target, f16, inputs(f16, 1, 2, 1, 131, 150, 72), PADDED, causal=True)


def test_decoding_splits_the_keys(each_target):
    check(each_target, bf16, inputs(bf16, 1, 4, 2, 3, 515, 40, 24), causal=True)


@pytest.mark.parametrize(
    ("dtype", "sizes", "causal"),
    [
        pytest.param(
            bf16, (1, 1, 1, 460, 330, 64), True, id="pairs of tiles, and rows with no keys"
        ),
        pytest.param(f16, (2, 2, 2, 70, 260, 128), False, id="several tiles in a block"),
        pytest.param(bf16, (1, 1, 1, 66, 70, 256), False, id="the widest head"),
        pytest.param(
            f16, (1, 1, 1, 200, 150, 256), True, id="turns, where one consumer skips keys"
        ),
    ],
)
def test_the_configurations_for_large_inputs(device, processors, dtype, sizes, causal):
    processors(device, 2)
    check(device, dtype, inputs(dtype, *sizes), causal=causal)


@pytest.mark.parametrize(
    ("dtype", "layout"), [(f16, "reversed"), (f32, "transposed"), (f64, "strided")]
)
def test_any_layout_and_head_size(device, dtype, layout):
    check(device, dtype, inputs(dtype, 2, 2, 1, 5, 37, 13, 67), LAYOUTS[layout], slack=4)


def test_a_batch_shares_one_copy_of_its_keys_and_has_heads_innermost(device):
    q, k, v = inputs(bf16, 2, 4, 2, 3, 130, 40, 24)
    k, v = k[:1], v[:1]
    stored = device.alloc_from(np.ascontiguousarray(q.swapaxes(1, 2)), bf16)
    shared = [broadcast(device.alloc_from(x, bf16), (2, *x.shape[1:])) for x in (k, v)]
    found = to_f64(attention(restrided(stored, q.shape, (480, 40, 160, 1)), *shared, True))
    bound = TOLERANCES[bf16] * np.abs(v).max()
    np.testing.assert_allclose(found, reference(q, k, v, True), rtol=0, atol=bound)


@pytest.mark.parametrize("scale", [0.0, -0.3])
def test_a_scale_that_turns_or_flattens_the_order(device, scale):
    check(device, f16, inputs(f16, 1, 1, 1, 9, 20, 16), causal=True, scale=scale)


@pytest.mark.parametrize("dtype", [bf16, f32])
def test_infinities_nan_and_huge_scores(device, dtype):
    q, k, v = inputs(dtype, 1, 1, 1, 8, 140, 16)
    k[..., 0] = np.abs(k[..., 0]) + 1
    k[0, 0, 3, 1], k[0, 0, 135, 1] = 64, -64
    q[0, 0, :3, 0] = np.nan, np.inf, -np.inf
    q[0, 0, 3:7, 1] = 3e5, -3e9, 3e20, -3e30
    values = [rounded(each, dtype) for each in (q, k, v)]
    assert np.isnan(reference(*values)).any(axis=-1).ravel().tolist() == [True] * 2 + [False] * 6
    check(device, dtype, values, slack=4, scale=0.3)


def check_masked_values(device, dtype, sizes, layout=DENSE):
    """Values that are not finite reach the queries that see them, and no others."""
    q, k, v = inputs(dtype, *sizes)
    expected, queries = reference(q, k, v, causal=True), q.shape[2]
    bound = 2 * TOLERANCES[dtype] * np.abs(v).max()
    for back, column, value in (min(queries, k.shape[2]) // 3 + 1, -1, np.nan), (2, 5, -np.inf):
        v[0, 0, -back, column] = value
        expected[0, : q.shape[1] // k.shape[1], -back:, column] = np.nan
    k[..., -1, :] = v[..., -1, :] = expected[..., -1, :] = np.nan
    out = new_out(device, expected.shape, dtype, layout)
    attention(*[Placed(device, x, dtype, layout).buffer for x in (q, k, v)], True, out=out.buffer)
    found = to_f64(out.buffer)
    np.testing.assert_allclose(np.where(np.isinf(found), np.nan, found), expected, 0, bound)
    out.assert_holds(found, f"guard of {UNTOUCHED}")


def test_masked_values_reach_no_query(each_target):
    check_masked_values(each_target, f16, (1, 1, 1, 7, 5, 16, 40), PADDED)


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        pytest.param(bf16, (1, 2, 1, 3, 513, 8), id="split keys and packed heads"),
        pytest.param(f16, (1, 1, 1, 200, 7, 8), id="several warpgroups"),
        pytest.param(f64, (1, 1, 1, 6, 35, 8), id="f64"),
    ],
)
def test_masked_values_in_other_forms(device, processors, dtype, sizes):
    processors(device, 2 if sizes[3] < 64 else 1)
    check_masked_values(device, dtype, sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [DENSE, LAYOUTS["strided"]], ids=["dense", "strided"])
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        (bf16, (2, 16, 4, 1100, 1100, 128)),
        (f16, (2, 16, 16, 777, 1000, 64)),
        (bf16, (1, 16, 8, 700, 700, 256)),
        (f16, (1, 8, 2, 5, 2049, 128)),
        (f32, (1, 2, 1, 200, 150, 80)),
    ],
    ids=str,
)
def test_masked_values_in_large_inputs(device, dtype, sizes, layout):
    check_masked_values(device, dtype, sizes, layout)


def test_a_large_mean_of_the_scores_is_harmless(device):
    q, k, v = inputs(f16, 1, 1, 1, 8, 140, 16)
    q[..., 0], k[..., 0] = [-40, 40] * 4, 40
    check(device, f16, [q, k, v], scale=0.3)


@pytest.mark.parametrize("axis", range(6))
def test_empty_inputs(device, axis):
    batch, heads, queries, keys, dim, value_dim = (0 if n == axis else 2 for n in range(6))
    shapes = [(heads, queries, dim), (2, keys, dim), (2, keys, value_dim)]
    q, k, v = (np.ones((batch, *shape), np.float16) for shape in shapes)
    expected = np.full((batch, heads, queries, value_dim), keys > 0, np.float16)
    np.testing.assert_array_equal(attention(q, k, v), expected, strict=True)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 4, 8), (2, 4, 8), (2, 4, 8)], r"\[batch, heads, length, dim\]"),
        ([(1, 2, 4, 8), (1, 2, 5, 8), (1, 2, 4, 8)], "only in their last size"),
        ([(1, 2, 4, 8), (1, 2, 4, 16), (1, 2, 4, 8)], "must agree"),
        ([(2, 2, 4, 8), (1, 2, 4, 8), (1, 2, 4, 8)], "must agree"),
        ([(1, 3, 4, 8), (1, 2, 4, 8), (1, 2, 4, 8)], "must be a multiple"),
        ([(1, 3, 4, 8), (1, 0, 4, 8), (1, 0, 4, 8)], "must be a multiple"),
        ([(1, 1, 4, 8), (1, 1, 4, 8), (1, 1, 4, 257)], "at most 256"),
    ],
)
def test_shapes_that_do_not_go_together(shapes, message):
    with pytest.raises(kaio.ArgumentError, match=f"^attention: .*{message}"):
        attention(*(np.ones(shape, np.float16) for shape in shapes))


def test_other_bad_arguments(device):
    q, k = (device.alloc_zeros((1, 1, 4, 8), f16) for _ in range(2))
    for call, message in [
        (lambda: attention(q, k, k.view(bf16)), "are of f16, f16 and bf16"),
        (lambda: attention(*[k.view(kaio.i16)] * 3), "must all be of"),
        (lambda: attention(q, k, None), "'v' must be an array"),
        (lambda: attention(q, k, k, scale=q), "'scale' must be a real number"),
        (lambda: attention(q, k, k, causal=q), "causal must be True or False"),
        (lambda: attention(q, k, k, return_lse=q), "return_lse must be True or False"),
        (lambda: attention(q, k, k, deterministic="no"), "deterministic must be True or False"),
        (lambda: attention(k, k, k, return_lse=True, out=q), "'out' must hold 2 arrays"),
        (lambda: attention(q, k, k, out=q), "'out' overlaps 'q'"),
    ]:
        with pytest.raises(kaio.ArgumentError, match=message):
            call()


@pytest.mark.parametrize(
    ("target", "dtype", "queries", "dim", "causal"),
    [
        ("sm_90a", bf16, 4096, 128, False),
        ("sm_90a", bf16, 4096, 128, True),
        ("sm_90a", bf16, 4096, 64, True),
        ("sm_90a", f16, 4096, 256, False),
        ("sm_90a", bf16, 1, 128, False),
        ("sm_80", bf16, 4096, 128, True),
        ("sm_70", f32, 4096, 128, True),
    ],
)
def test_no_kernel_spills_or_draws_a_note(target, dtype, queries, dim, causal):
    def call(empty):
        k, v = (empty((2, 8, 4096, dim), dtype) for _ in range(2))
        attention(empty((2, 32, queries, dim), dtype), k, v, causal)

    assert_compiles_cleanly(target, call)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(36))
def test_random_shapes(device, seed):
    rng = np.random.default_rng(seed)
    dtype, dim = (
        [f16, bf16, f16, bf16, bf16, f32][seed % 6],
        rng.choice([64, 128, 64, 128, 80, 192, 256, 36]),
    )
    queries, keys = rng.choice([1, 5, 64, 200, 777, 1100]), rng.choice([1, 127, 128, 700, 2049])
    key_heads, group = rng.choice([1, 3, 8]), rng.choice([1, 4])
    values = inputs(
        dtype, *map(int, (seed % 2 + 1, key_heads * group, key_heads, queries, keys, dim))
    )
    check(device, dtype, values, slack=1 if dtype.itemsize == 2 else 8, causal=seed % 5 < 3)


@pytest.mark.gpu
def test_torch_tensors_with_heads_innermost_and_a_slice_of_a_cache(device):
    torch = pytest.importorskip("torch")
    q = torch.randn(2, 300, 8, 128, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
    cache = torch.full((2, 2, 2, 512, 128), torch.nan, device="cuda", dtype=torch.bfloat16)
    k, v = cache[:, :, :, :300].normal_()
    out = torch.empty_like(q)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(
        attention(q, k, v, True, out=out).double(), expected, atol=0.02, rtol=0
    )
    last = attention(q[:, :, -2:], k, v, True)
    torch.testing.assert_close(last.double(), expected[:, :, -2:], atol=0.005, rtol=0)
