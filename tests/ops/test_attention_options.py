"""Attention's options agree with torch in f64, alone and together, gradients too."""

import math

import numpy as np
import pytest

import kaio
from kaio.ops import attention, attention_blocks
from tests.ops.attention_options import Call, check, random_call, torch

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


@pytest.mark.parametrize(
    ("names", "lengths", "dtype"),
    [
        ("window softcap sinks dropout mask", [(70, 140)], F16),
        ("starts key_lengths causal score bias", [(9, 20), (0, 3), (4, 0)], F32),
        ("pages starts causal sinks", [(3, 140), (5, 0)], BF16),
    ],
)
def test_options_together(place, names, lengths, dtype):
    call = Call(np.random.default_rng(1), names.split(), lengths, heads=(1, 1))
    check(call, dtype, place, with_blocks=True)


@pytest.mark.sim
def test_small_pages_and_a_mask_by_mma_sync(monkeypatch):
    monkeypatch.setenv("KAIO_DEVICE", "sim:sm_80")
    call = Call(np.random.default_rng(1), ["pages", "masks"], [(2, 70), (2, 9)], page_size=5)
    check(call, F16, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(64))
def test_random_options(place, seed):
    call, dtype, settings = random_call(seed, 1100 if seed % 2 else 300)
    check(call, dtype, place, **settings)


def arrays(queries=4, keys=6, batch=1, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((batch, 2, n, 8)).astype(dtype) for n in (queries, keys, keys)]


@pytest.mark.parametrize("dtype", [np.float16, pytest.param(np.float32, marks=pytest.mark.gpu)])
def test_what_a_mask_hides_reaches_no_result(dtype):
    (q, k, v), seen = arrays(dtype=dtype), np.array([0, 1, 1, 0, 1, 1], bool)
    expected = attention(q, k[:, :, seen], v[:, :, seen])
    k[:, :, 0], v[:, :, 0], v[:, :, 3] = np.inf, np.nan, -np.inf
    found = attention(q, k, v, mask=seen & (np.arange(4) > 0)[:, None])
    assert not found[:, :, 0].any()
    np.testing.assert_allclose(found[:, :, 1:], expected[:, :, 1:], atol=4e-3)


def test_empty_blocks_are_not_computed():
    q, k, v = arrays(4, 1024, dtype=np.float16)
    near = np.arange(1024) < 100
    blocks = attention_blocks(q, k, near)
    assert blocks.tolist() == [[[[1, 3, *[2] * 14]]]]
    # Only a block that is skipped can disagree with the mask and change nothing.
    found = attention(q, k, v, mask=near | (np.arange(1024) >= 128), blocks=blocks)
    np.testing.assert_allclose(found, attention(q, k[:, :, :100], v[:, :, :100]), atol=2e-3)


def test_dropout_keeps_the_mean_and_has_no_pattern():
    q, v = np.zeros((1, 2, 64, 8), np.float32), np.eye(64, dtype=np.float32)[None, None]
    kept = np.array([attention(q, q[:, :1], v, dropout=0.25, seed=n)[0] for n in (0, 1)]) * 48
    assert np.allclose(kept, kept > 0.5)
    assert abs(kept.mean() - 0.75) < 4 * math.sqrt(0.75 * 0.25 / kept.size)
    for axis in range(4):  # neighbouring seeds, heads, queries and keys
        assert abs(np.corrcoef(kept.ravel(), np.roll(kept, 1, axis).ravel())[0, 1]) < 0.04


@pytest.mark.sim
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key_lengths": [7]}, r"key_lengths\[0\] is 7, and there is room for 6"),
        ({"key_lengths": [-1]}, r"key_lengths\[0\] is -1"),
        ({"starts": [0, 4, 2]}, "starts must rise .* from 4 to 2"),
        ({"starts": [0, 6], "key_starts": [0, 9]}, "key_starts must rise .* at most 6"),
        ({"key_lengths": [7], "pages": [[0, -1]]}, r"pages\[0, 1\] is -1, and there are 1 pages"),
    ],
)
def test_a_bad_number_on_the_device(options, message):
    options = {name: np.array(each) for name, each in options.items()}
    with pytest.raises(kaio.KernelError, match=message):
        attention(*arrays(6), **options)


@pytest.mark.sim
def test_a_bad_number_causes_no_stray_access_without_checks():
    device = kaio.Device("sim", gpu_code=True)
    q, k, v = (device.alloc_from(each) for each in arrays())
    lengths, pages = device.alloc_from(np.array([2**40])), device.alloc_from(np.array([[-3, 99]]))
    found = attention(q, k, v, key_lengths=lengths, pages=pages).to_host()
    np.testing.assert_allclose(found, attention(*arrays()), atol=1e-6)


ONE, FLOATS = np.array([1]), np.ones(6, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, r"window must be \(left, right\)"),
        ({"window": (-1, 0)}, "or None for no limit"),
        ({"softcap": 0}, "softcap must be positive"),
        ({"bias": FLOATS[:5]}, r"doesn't broadcast to that of the scores, \(1, 2, 4, 6\)"),
        ({"bias": ONE}, "'bias' must be of f16"),
        ({"sinks": FLOATS}, "an entry for each head"),
        ({"mask": FLOATS}, "must be of booleans"),
        ({"score": FLOATS}, "score must be a function"),
        ({"score": lambda s: s}, "can't take the score, its position and 0 operands"),
        ({"mask": lambda at: True, "operands": (1,)}, "can't take a position and 1 operand"),
        ({"operands": (1,)}, "none was given"),
        ({"operands": FLOATS, "mask": lambda at, x: True}, "operands must be a tuple"),
        ({"blocks": ONE}, "goes with the mask"),
        ({"mask": ONE > 0, "blocks": ONE.astype(np.uint8)}, "attention_blocks gives"),
        ({"dropout": 1.5}, "from 0 to 1"),
        ({"dropout": 0.1}, "needs a seed"),
        ({"dropout": 0.1, "seed": 0.5}, "'seed' must be an integer"),
        ({"starts": ONE}, "give key_starts too"),
        ({"starts": FLOATS}, "must be of integers"),
        ({"starts": [0, 4]}, "must be an array"),
        ({"key_starts": ONE}, "needs starts"),
        ({"key_lengths": np.array([1, 2])}, "an entry for each sequence"),
        ({"pages": ONE[None]}, "goes with key_lengths"),
        ({"pages": ONE, "key_lengths": ONE}, "a row for each sequence"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(kaio.ArgumentError, match=f"^attention: .*{message}"):
        attention(*arrays(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"mask": lambda at: 0.0 if at.key <= at.query else -math.inf},
            "must return True or False",
        ),
        ({"mask": lambda at: None}, "must return True or False"),
        ({"score": lambda s, at: at.key <= at.query}, "must return a number"),
    ],
)
def test_a_score_is_not_taken_for_a_mask_nor_a_mask_for_a_score(options, message):
    with pytest.raises(kaio.CompileError, match=message):
        attention(*arrays(), **options)


def test_gradients_that_can_not_be_given_are_refused(place):
    q, k, v = (torch.tensor(each, device=place, requires_grad=True) for each in arrays())
    one = torch.ones(1, dtype=torch.int32, device=place)
    with pytest.raises(kaio.ArgumentError, match="a paged cache has no gradient"):
        attention(q, k, v, key_lengths=one, pages=one[None] - 1)
    with pytest.raises(kaio.ArgumentError, match=r"'operands\[0\]' needs a gradient"):
        attention(q, k, v, score=lambda s, at, x: s * x[0], operands=(q[0, 0, 0],))


@pytest.mark.gpu
def test_one_graph_serves_every_length_and_seed(place):
    q, k, v = (torch.tensor(x, device=place).half() for x in arrays(1, 700, batch=2))
    lengths, seed = torch.tensor([1, 1], device=place), torch.tensor([0], device=place)

    def run():
        return attention(q, k, v, key_lengths=lengths, dropout=0.5, seed=seed)

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = run()
    for length in 0, 129, 700:
        lengths.fill_(length), seed.fill_(length), graph.replay()
        expected = attention(q, k[:, :, :length], v[:, :, :length], dropout=0.5, seed=length)
        torch.testing.assert_close(out, expected, atol=2e-3, rtol=0)
