"""`rope`, with its gradients."""

import numpy as np
import pytest

import kaio
from kaio.ops import rope
from tests.operators.gradients import assert_close, check_in_jax, check_in_torch, randoms, torch


def turned(x, cos, sin, positions=None, interleaved=False):
    rows = torch.arange(x.shape[2]) if positions is None else positions.long()
    c, s = (t[rows].to(x.device).double().unsqueeze(-3) for t in (cos, sin))
    front, rest = x[..., : 2 * c.shape[-1]], x[..., 2 * c.shape[-1] :]
    a, b = (front[..., 0::2], front[..., 1::2]) if interleaved else front.chunk(2, -1)
    both = torch.stack([a * c - b * s, b * c + a * s], -1 if interleaved else -2)
    return torch.cat([both.flatten(-2), rest], -1)


def tables(pairs, place):
    (angles,) = randoms([(9, pairs)], torch.float32, place)
    return angles.cos(), angles.sin()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("dtype", "dim", "pairs", "positions"),
    [(torch.float64, 7, 3, None), (torch.bfloat16, 40, 16, [[8, 0, 3], [1, 1, 2]])],
)
def test_slices_of_one_array(place, dtype, dim, pairs, positions, interleaved):
    inputs = randoms([(2, 3, 7, dim)], dtype, place)[0].transpose(1, 2).split([3, 2, 2], 1)
    (cos, sin), positions = (
        tables(pairs, place),
        positions and torch.tensor(positions, device=place),
    )
    options = {"positions": positions, "interleaved": interleaved}

    def op(q, k, v):
        return rope(q, k, cos, sin, v=v, **options)

    def reference(q, k, v):
        return turned(q, cos, sin, **options), turned(k, cos, sin, **options), v.clone()

    for own, expected in zip(op(*inputs), reference(*[x.double() for x in inputs]), strict=True):
        assert_close(own, expected, dtype)
    check_in_torch(op, reference, inputs)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_fills_a_cache(place, compiled, is_compiled):
    (q, k, v), (cos, sin) = randoms([(2, 2, 3, 7)] * 3, place=place), tables(3, place)
    keys, values = (torch.zeros(2, 2, 9, 7, dtype=q.dtype, device=place) for _ in range(2))

    def fill(q, k, v, keys, values):
        out = torch.empty_like(q), keys[:, :, 4:7], values[:, :, 4:7]
        return rope(q, k, cos[4:], sin[4:], v=v, out=out)[0]

    made = (compiled(fill) if is_compiled else fill)(q, k, v, keys, values)
    assert_close(made, turned(q, cos[4:], sin[4:]), q.dtype)
    for cache, new in ((keys, turned(k, cos[4:], sin[4:])), (values, v)):
        assert_close(cache, torch.nn.functional.pad(new, (0, 0, 4, 2)), q.dtype)


@pytest.mark.parametrize(("heads", "tokens"), [(1, 3), (0, 3), (1, 0)])
def test_jax(jax_device, heads, tokens):
    cos, sin = tables(4, "cpu")
    check_in_jax(
        lambda q, k: rope(q, k, cos.numpy(), sin.numpy()),
        lambda q, k: (turned(q, cos, sin), turned(k, cos, sin)),
        randoms([(2, 2, tokens, 8), (2, heads, tokens, 8)], torch.float32),
    )


def test_second_derivatives_are_right_and_the_tables_are_refused(place):
    (x,), (cos, sin) = randoms([(1, 1, 2, 2)], place=place), tables(1, place)
    assert torch.autograd.gradgradcheck(lambda x: rope(x, x, cos, sin), x.requires_grad_())
    with pytest.raises(kaio.ArgumentError, match="no gradient for 'sin'"):
        rope(x, x, cos, sin.requires_grad_())[0].sum().backward()


def test_a_position_with_no_row_gives_nan(place):
    (x,), positions = randoms([(1, 1, 4, 2)], place=place), [9, -1, 2**32, 8]
    q, _ = rope(x, x, *tables(1, place), positions=torch.tensor(positions, device=place))
    assert q.isnan().all(-1).flatten().tolist() == [1, 1, 1, 0]


X, C = np.zeros((1, 2, 3, 4), np.float32), np.zeros((3, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rope(X[0], X, C, C), "must have the axes"),
        (lambda: rope(X, X[:, :, :2], C, C), "to match 'q'"),
        (lambda: rope(X, X, C, C, v=X[:, :1]), "as 'k' is"),
        (lambda: rope(X, X, X[0, 0], X[0, 0]), "at most 2 pairs"),
        (lambda: rope(X, X, C[:2], C[:2]), "2 rows, for 3 tokens"),
        (lambda: rope(X, X, C, C, positions=1), r"cos\[start:\]"),
        (lambda: rope(X, X, C, C, positions=np.arange(2)), "doesn't broadcast"),
        (lambda: rope(X, X, C, C, positions=np.arange(1, 4)), "holds 3"),
        (lambda: rope(X, X, C, C, positions=np.zeros(3)), "must be of integers"),
        (lambda: rope(X, X, C, C, out=(X, X.copy())), "overlaps"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call()
