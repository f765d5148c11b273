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


POSITIONS, PAGES = [[-1, 0, 1], [8, 2, 3]], [[4, -1, -1], [2, 0, 3]]


def cached(q, k, v, cos, sin, cache, pages, positions=POSITIONS, interleaved=False):
    """The results of `rope` with a cache, token by token."""
    positions = torch.tensor(positions, device=q.device)
    q, k = (turned(x.double(), cos, sin, positions, interleaved) for x in (q, k))
    keys, values = (each.double().clone() for each in cache)
    for (batch, token), at in np.ndenumerate(positions.cpu().numpy()):
        if at < 0:
            q[batch, :, token] = 0
            continue
        page, row = (pages[batch][at // 3], at % 3) if pages else (batch, at)
        keys[page, :, row], values[page, :, row] = k[batch, :, token], v[batch, :, token]
    return q, keys, values


@pytest.mark.parametrize(
    ("dtype", "dim", "pairs", "pages", "interleaved", "is_compiled"),
    [
        (torch.float64, 7, 3, PAGES, False, False),
        (torch.bfloat16, 40, 16, PAGES, True, False),
        (torch.float64, 7, 3, None, True, False),
        (torch.float64, 7, 3, PAGES, False, True),
    ],
)
def test_a_cache_at_positions_on_the_device(
    place, compiled, dtype, dim, pairs, pages, interleaved, is_compiled
):
    stored = (2, 5, 3, 2, dim) if pages else (2, 2, 9, 2, dim)
    inputs, both = randoms([(2, 3, 7, dim), stored], dtype, place)
    (q, k, v), (cos, sin) = inputs.transpose(1, 2).split([3, 2, 2], 1), tables(pairs, place)
    cache = tuple(both.transpose(2, 3))
    expected = cached(q, k, v, cos, sin, cache, pages, interleaved=interleaved)
    at, table = (x and torch.tensor(x, dtype=torch.int32, device=place) for x in (POSITIONS, pages))

    def fill(q, k, v, both):
        cache = both[0].transpose(1, 2), both[1].transpose(1, 2)
        options = {"positions": at, "pages": table, "interleaved": interleaved}
        return rope(q, k, cos, sin, v=v, cache=cache, **options)

    for _ in range(1 if is_compiled else 3):
        version = both._version
        made = (compiled(fill) if is_compiled else fill)(q, k, v, both)
        assert both._version > version
        for own, right in zip((*made, *cache), (*expected, *expected[1:]), strict=True):
            assert_close(own, right, dtype)


def test_jax_returns_the_new_cache(jax_device):
    import jax

    q, k, v, *cache = randoms([(2, 2, 3, 8)] * 3 + [(5, 2, 3, 8)] * 2, torch.float32)
    cos, sin = tables(4, "cpu")

    def fill(q, k, v, cos, sin, keys, values, at, pages):
        return rope(q, k, cos, sin, v=v, positions=at, cache=(keys, values), pages=pages)

    given = [jax.numpy.asarray(np.array(x.tolist())) for x in (q, k, v, cos, sin, *cache)]
    given += map(jax.numpy.asarray, (POSITIONS, PAGES))
    for function in (fill, jax.jit(fill)):
        made = function(*given)
        for own, right in zip(made, cached(q, k, v, cos, sin, cache, PAGES), strict=True):
            assert_close(torch.tensor(np.array(own)), right, torch.float32)
        assert np.array_equal(given[5], cache[0].numpy())


def test_one_graph_fills_a_cache_of_buffers(device):
    q, k, v, *cache = randoms([(2, 2, 1, 7)] * 3 + [(5, 2, 3, 7)] * 2)
    cos, sin = tables(3, "cpu")
    arrays = [device.alloc_from(x.numpy()) for x in (q, k, cos, sin, v, *cache)]
    at, pages = device.alloc_from([[-1], [-1]], np.int32), device.alloc_from(PAGES, np.int32)
    options = {"v": arrays[4], "positions": at, "cache": tuple(arrays[5:]), "pages": pages}
    (out, *_) = rope(*arrays[:4], **options)
    with device.capture() as graph:
        rope(*arrays[:4], **options, out=(out,))
    for positions in ([[0], [5]], [[1], [6]]):
        at.copy_from(np.array(positions, np.int32))
        graph.replay()
        turned_q, *cache = cached(q, k, v, cos, sin, cache, PAGES, positions)
    for own, right in zip((out, *arrays[5:]), (turned_q, *cache), strict=True):
        assert_close(torch.from_numpy(own.to_host()), right, torch.float64)


@pytest.mark.parametrize(
    ("position", "pages"),
    [(-2, [0, 1]), (9, None), (6, [0, 1]), (3, None), (3, [0, 2]), (3, [0, -1])],
)
def test_a_token_with_no_place_in_the_cache(position, pages):
    def fill(device):
        x, table = device.alloc_from(np.ones((1, 1, 1, 2))), device.alloc_from(np.ones((9, 1)))
        cache = [device.alloc_zeros((2 if pages else 1, 1, 3, 2), np.float64) for _ in range(2)]
        at, numbers = device.alloc_from([position]), pages and device.alloc_from([pages])
        return rope(x, x, table, table, v=x, positions=at, cache=cache, pages=numbers)

    with pytest.raises(
        kaio.KernelError, match=r"outside the tables or the cache|and there are \d+ pages"
    ):
        fill(kaio.Device("sim"))
    q, keys, values = (x.to_host() for x in fill(kaio.Device("sim", gpu_code=True)))
    assert np.isnan(q).all() and not keys.any() and not values.any()


def test_a_cache_with_no_queries_or_no_tokens():
    x, table, cache = np.ones((1, 1, 2, 2)), np.ones((2, 1)), tuple(np.zeros((2, 1, 1, 3, 2)))
    rope(x[:, :, :0], x[:, :, :0], table, table, v=x[:, :, :0], cache=cache)
    assert not np.any(cache)
    rope(x[:, :0], x, table, table, v=x, cache=cache)
    assert np.reshape(cache, (2, 6)).tolist() == [[0, 2, 0, 2, 0, 0], [1, 1, 1, 1, 0, 0]]


def test_a_cache_refuses_gradients(place):
    (x, *cache), (cos, sin) = randoms([(1, 1, 2, 2)] * 3, place=place), tables(1, place)
    with pytest.raises(kaio.ArgumentError, match=r"rope with a cache.*gradient"):
        rope(x.requires_grad_(), x, cos, sin, v=x, cache=cache)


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
K, V = X.copy(), X.copy()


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
        (lambda: rope(X, X, C, C, cache=(K, V)), "needs v="),
        (lambda: rope(X, X, C, C, v=X, cache=K), "a pair of arrays"),
        (lambda: rope(X, X, C, C, v=X, pages=np.zeros((1, 1), int)), "needs cache="),
        (lambda: rope(X, X, C, C, v=X, cache=(K, K)), "overlaps"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, X)), "overlaps"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, V), out=(K,)), "overlaps"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, np.broadcast_to(V, V.shape))), "read-only"),
        (lambda: rope(X, X, C, C, v=X, cache=(K[:, :1], V)), r"\(1, 2, length, 4\)"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, V[:, :1])), r"as 'cache\[0\]' is"),
        (lambda: rope(X, X, C, C, v=X, cache=(K[:, :, :2], V[:, :, :2])), "2 positions, for 3"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, V), pages=np.zeros(1, int)), "most pages"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, V), pages=C[:1]), "must be of integers"),
        (lambda: rope(X, X, C, C, v=X, cache=(K, V), positions=-np.arange(3)), "holds -2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        call()


def test_each_element_of_a_pair_may_have_its_own_tables(place):
    torch = pytest.importorskip("torch")
    x = torch.randn(1, 2, 3, 8, dtype=torch.float64, device=place, requires_grad=True)
    cos, sin, grad = (torch.randn_like(each) for each in (x[0, 0], x[0, 0], x))
    found = rope(x, x, cos.view(3, 2, 4), sin.view(3, 2, 4))[0]
    expected = x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin
    torch.testing.assert_close(*[(y, *torch.autograd.grad(y, x, grad)) for y in (found, expected)])
