"""`sample` against the distribution that sorting gives in f64."""

import math
import os

import ml_dtypes
import numpy as np
import pytest

import kaio
from kaio.ops import sample
from tests.ops.compiled import assert_compiles_cleanly

#: Each new kernel takes a second to compile, so only a GPU runs these.
slow = pytest.mark.gpu
OTHER_DTYPES = [pytest.param(each, marks=slow) for each in (np.float16, np.float32, np.float64)]


def probabilities(row, temperature=1.0, top_k=None, top_p=None):
    row = np.fmax(row.astype(np.float64), -np.inf)
    order = np.argsort(-row, kind="stable")[: top_k or None]
    weights = np.exp((row[order] - row.max()) / temperature)
    before = np.cumsum(weights) - weights
    weights[1:] *= before[1:] < (2 if top_p is None else top_p) * weights.sum()
    made = np.zeros(len(row))
    made[order] = weights / weights.sum()
    return made


def tokens_of(device, logits, temperature=1.0, top_k=0, top_p=1.0, seed=None):
    """Every setting has a value for each row, so that these calls share their kernels."""
    given = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    settings = {name: np.full(len(logits), value) for name, value in given.items()}
    seeds = np.arange(len(logits)) if seed is None else seed
    return sample(device.alloc_from(logits), seed=seeds, **settings).to_host()


def draws(device, row, count, **settings):
    return tokens_of(device, np.tile(row, (count, 1)), **settings)


def assert_distributed(tokens, expected):
    """Pearson's test, at five standard deviations. Rare tokens are pooled with their neighbours."""
    counts = np.bincount(tokens, minlength=len(expected))
    assert not counts[expected == 0].any()
    order = np.argsort(-expected, kind="stable")[: np.count_nonzero(expected)]
    wanted = expected[order] * len(tokens)
    pools = np.unique((np.cumsum(wanted) - wanted) // 10, return_inverse=True)[1]
    seen, wanted = np.bincount(pools, counts[order]), np.bincount(pools, wanted)
    statistic, freedom = ((seen - wanted) ** 2 / wanted).sum(), max(len(wanted) - 1, 1)
    spread = 2 / (9 * freedom)  # Wilson and Hilferty's cube root makes it nearly normal
    assert (statistic / freedom) ** (1 / 3) < 1 - spread + 5 * math.sqrt(spread)


SETTINGS = [
    {"temperature": 0.7},
    {"top_k": 5},
    {"top_p": 0.6},
    {"temperature": 1.5, "top_k": 20, "top_p": 0.7},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_distribution(device, settings):
    row = (2 * np.random.default_rng(0).standard_normal(45)).round(1).astype(np.float32)
    assert_distributed(draws(device, row, 500, **settings), probabilities(row, **settings))


@slow
@pytest.mark.parametrize("settings", [*SETTINGS, {"top_k": 3000, "top_p": 0.9}], ids=str)
@pytest.mark.parametrize(
    ("tokens", "dtype"), [(45, np.float64), (5001, np.float16), (128256, ml_dtypes.bfloat16)]
)
def test_distribution_closely(device, settings, tokens, dtype):
    row = (3 * np.random.default_rng(1).standard_normal(tokens)).astype(dtype)
    rows = device.alloc_from(np.tile(row, (1000, 1)))
    made = [sample(rows, seed=seed, **settings).to_host() for seed in range(200)]
    assert_distributed(np.concatenate(made), probabilities(row, **settings))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, *OTHER_DTYPES])
def test_exactly_the_first_k_are_drawn(device, dtype):
    """At a huge temperature the kept tokens are equally likely, so that all of them turn up."""
    row = np.random.default_rng(2).integers(-9, 1, 1001).astype(dtype)
    row[[900, 17]], row[np.flatnonzero(row == 0)[::2]], row[3] = (5, 0.5), -0.0, np.nan
    made = draws(device, row, 64, temperature=1e6, top_k=5)
    assert set(made) == set(np.flatnonzero(probabilities(row, top_k=5)))


def test_top_p_keeps_the_fewest_that_reach_it(device):
    row = np.array([0, -np.inf, 0, 0, 0], np.float32)
    p = np.repeat([0, 0.25, 0.5, 0.51, 1], 30)
    made = draws(device, row, len(p), top_p=p).reshape(5, -1)
    assert [set(each) for each in made] == [{0}, {0}, {0, 2}, {0, 2, 3}, {0, 2, 3, 4}]


@pytest.mark.parametrize("tokens", [1, 7, *(pytest.param(n, marks=slow) for n in (2049, 270_001))])
def test_rows_of_any_length(device, tokens):
    logits = np.random.default_rng(tokens).standard_normal((3, tokens)).astype(np.float32)
    logits[1:, -1] = 40
    made = tokens_of(device, logits, temperature=[0.0, 1, 1], top_k=[0, 0, 2000], top_p=0.9)
    assert made.tolist() == [logits[0].argmax(), tokens - 1, tokens - 1]


def test_infinities_and_nan(device):
    nan, inf = np.nan, np.inf
    rows = [
        [nan, -inf, -3e38, nan],
        [nan, -inf, nan, -inf],
        [3e38, inf, nan, inf],
        [nan, 1, 1, -inf],
    ]
    logits = np.array([[*row, nan] for row in rows], np.float32)
    for settings in {}, {"top_k": 3, "top_p": 0.99}, {"temperature": 1e-42}:
        made = tokens_of(device, logits.repeat(20, 0), **settings).reshape(4, 20)
        assert [set(each) for each in made] == [{2}, {0}, {1, 3}, {1, 2}]
    assert tokens_of(device, logits, temperature=0.0).tolist() == [2, 0, 1, 1]


def test_a_row_with_its_own_seed_gives_one_token_anywhere(device):
    logits = np.random.default_rng(3).standard_normal((6, 201)).astype(np.float32)
    seeds = np.array([5, -1, 2**40, 0, 1, 2])
    settings = {"top_k": 50, "top_p": 0.9}
    made = tokens_of(device, logits, seed=seeds, **settings)
    assert tokens_of(device, logits[1:2], seed=seeds[1:2], **settings) == made[1]
    turned = kaio.Device("sim:sm_70").alloc_from(np.repeat(logits, 2, 1))[::-1, ::2]
    assert sample(turned, seed=seeds[::-1], **settings).to_host().tolist() == made[::-1].tolist()


def test_rows_that_share_a_seed_draw_apart(device):
    logits = np.zeros((8, 101), np.float32)
    made = sample(device.alloc_from(logits), seed=2**64 - 9).to_host()
    assert len(set(made)) > 4
    assert made[0] == tokens_of(device, logits, seed=np.full(8, -9))[5]


@slow
def test_a_graph_reads_the_settings_again(device):
    torch = pytest.importorskip("torch")
    logits = torch.randn(4, 8, 5000, device=str(device))
    seed, temperature = logits.new_zeros((), dtype=torch.int64), logits.new_ones(4, 1)
    sample(logits, temperature=temperature, top_k=50, seed=seed)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        made = sample(logits, temperature=temperature, top_k=50, seed=seed)
    for step, heat in enumerate([1.0, 0.0, 2.0]):
        seed.fill_(step), temperature.fill_(heat)
        graph.replay()
        assert torch.equal(made, sample(logits, temperature=heat, top_k=50, seed=step))


def test_no_rows():
    made = sample(np.zeros((2, 0, 5), np.float32), seed=0)
    assert (made.shape, made.dtype) == ((2, 0), np.int64)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"logits": np.zeros((2, 0))}, "last axis of 1 to"),
        ({"logits": np.zeros((2, 3), int)}, "'logits' must be of f16"),
        ({"temperature": -1}, "temperature must be finite and at least 0"),
        ({"temperature": math.nan}, "temperature must be finite"),
        ({"temperature": None}, "'temperature' must be a real number"),
        ({"top_k": -1}, "top_k must be at least 0"),
        ({"top_k": 2.0}, "'top_k' must be an integer"),
        ({"top_k": np.ones(2)}, "'top_k' must be of integers"),
        ({"top_p": 1.5}, "top_p must be from 0 to 1"),
        ({"top_p": np.ones(3)}, "doesn't broadcast to"),
        ({"seed": None}, "'seed' must be an integer"),
        ({"seed": 2**64}, "up to 64 bits"),
    ],
)
def test_bad_arguments(changed, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        sample(**{"logits": np.zeros((2, 3)), "seed": 0} | changed)


@pytest.mark.skipif(not os.environ.get("KAIO_ALL_CASES"), reason="set KAIO_ALL_CASES=1")
def test_it_compiles_without_spills():
    assert_compiles_cleanly(
        "sm_90a", lambda new: sample(new((64, 128256), kaio.bf16), top_k=50, top_p=0.9, seed=0)
    )
