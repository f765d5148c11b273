"""`grouped_matmul` and the product of its backward, on integers, whose sums are exact."""

import itertools
import os

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import _grouped, grouped_matmul
from kaio.ops._grouped import _launches
from kaio.ops._matmul import _ampere, _hopper, _plain, _rules
from tests.ops.compiled import assert_compiles_cleanly
from tests.ops.products import (
    DENSE,
    LAYOUTS,
    PADDED,
    TRANSPOSED,
    Placed,
    assert_same,
    integers,
    new_out,
    rounded,
)

Hopper, Ampere, Plain = _hopper.Config, _ampere.Config, _plain.Config
PATHS = {Hopper: "hopper", Ampere: "ampere", Plain: "plain"}
#: Each new kernel takes a second or two to compile, so only a GPU runs these.
slow = pytest.mark.gpu


def problem(starts, count, n, k):
    """Return x, the weights and the product. What no group uses is NaN."""
    x, weights = np.full((count, k), np.nan), integers((len(starts) - 1, k, n), 2)
    x[starts[0] : starts[-1]] = integers((starts[-1] - starts[0], k), 1)
    product = np.zeros((count, n))
    for matrix, (start, stop) in zip(weights, itertools.pairwise(starts), strict=True):
        product[start:stop] = x[start:stop] @ matrix
        matrix[:] = matrix if stop > start else np.nan
    return x, weights, product


def check_forward(device, dtype, starts, count, n, k, layouts=(PADDED, TRANSPOSED, PADDED)):
    x, weights, product = problem(starts, count, n, k)
    out = new_out(device, product.shape, dtype, layouts[2])
    given = [Placed(device, x, dtype, layouts[0]), Placed(device, weights, dtype, layouts[1])]
    offsets = device.alloc_from(np.array(starts, np.int32))
    grouped_matmul(*(each.buffer for each in given), offsets, out=out.buffer)
    out.assert_holds(rounded(product, dtype), (starts, n, k, layouts))


def check_outer_products(device, dtype, starts, count, n, k, layouts=(PADDED, PADDED)):
    x, grad = problem(starts, count, 0, k)[0], problem(starts, count, 0, n)[0][:, ::-1]
    expected = np.stack([x[a:b].T @ grad[a:b] for a, b in itertools.pairwise(starts)])
    given = {
        "x": Placed(device, x, dtype, layouts[0]).buffer,
        "grad": Placed(device, grad, dtype, layouts[1]).buffer,
        "starts": device.alloc_from(np.array(starts, np.int32)),
        "rows": None,
    }
    made = _grouped._OUTER_PRODUCTS(given, None, False)
    assert_same(made, rounded(expected, dtype), (starts, n, k, layouts))


@pytest.fixture
def use_config(force, device, processors):
    """Run a configuration on few multiprocessors, so that small shapes take several waves."""

    def use(config, count=4):
        if type(config) is Hopper and device.info().target != "sm_90a":
            pytest.skip("needs sm_90a")
        processors(device, count)
        force(_launches, "path_for", lambda *_: PATHS[type(config)])
        force(_launches, "choose_for_groups", lambda i, _, p, f: _rules.with_grid(i, p, config))

    return use


CONFIGS = [
    pytest.param(Hopper(128, 256, 3, cluster=2, defers=True), 520, 256, marks=slow),
    pytest.param(Hopper(128, 128, 2, cluster=2, alternates=True), 264, 72, marks=slow),
    pytest.param(Hopper(128, 192, 2, loops=True, output="threads"), 200, 72, marks=slow),
    pytest.param(Hopper(128, 64, 3, cluster=2, alternates=True), 136, 72, id="in pairs"),
    pytest.param(Hopper(64, 64, 3, alternates=True), 72, 72, marks=slow),
    pytest.param(Hopper(64, 128, 3, consumers=1), 136, 72, marks=slow),
    pytest.param(Ampere(32, 128, 128, 4, (1, 4), 2), 136, 72, marks=slow),
    pytest.param(Ampere(128, 128, 64, 3, (2, 2), 2), 136, 72, marks=slow),
    pytest.param(Plain(128, 128, 16, (8, 8), 2), 136, 40, marks=slow),
]


@pytest.mark.parametrize("check", [check_forward, check_outer_products])
@pytest.mark.parametrize(("config", "n", "k"), CONFIGS)
def test_the_configurations_for_large_products(device, use_config, check, config, n, k):
    use_config(config)
    check(device, f32 if type(config) is Plain else bf16, [3, 3, 20, 290, 290, 354], 360, n, k)


@pytest.mark.parametrize("check", [check_forward, check_outer_products])
def test_without_hopper(check):
    check(kaio.Device("sim:sm_80"), f16, [0, 5, 5, 70, 131], 131, 27, 21, (DENSE,) * 3)


@slow
@pytest.mark.parametrize("seed", range(24))
def test_random_problems(device, processors, seed):
    random = np.random.default_rng(seed)
    groups, count = random.choice([1, 3, 40, 300]), random.choice([1, 100, 700, 9000])
    n, k = random.choice([1, 24, 200, 648], 2) if groups < 300 else (40, 24)
    starts = np.sort(random.integers(0, count + 1, groups + 1)).tolist()
    layouts = [*LAYOUTS.values(), *[PADDED] * 6]
    layouts = [layouts[at] for at in random.integers(len(layouts), size=3)]
    if seed % 2:
        processors(device, 6)
    for check in check_forward, check_outer_products:
        check(device, [bf16, f16, bf16, f32, bf16, f64][seed % 6], starts, count, n, k, layouts)


@slow
def test_more_groups_than_a_launch_takes(device):
    check_forward(device, f32, [1, *[2] * 254, 3, 4, 4, 6], 8, 3, 2)


@pytest.mark.parametrize(
    ("starts", "count", "n", "k"),
    [([0, 0, 0], 0, 3, 2), ([0, 1, 4], 4, 0, 2), ([0, 1, 4], 4, 3, 0), ([2, 2, 2], 4, 3, 2)],
)
@pytest.mark.parametrize("check", [check_forward, pytest.param(check_outer_products, marks=slow)])
def test_nothing_to_multiply(device, check, starts, count, n, k):
    check(device, f32, starts, count, n, k)


@slow
def test_a_block_may_have_no_tile(device, use_config):
    use_config(Hopper(128, 256, 3, cluster=2, defers=True))
    for starts in [3, 3, 3, 3, 3, 3], [0, 0, 1, 1, 1, 1]:
        check_forward(device, bf16, starts, 360, 264, 256)


def test_gathered_rows_and_an_epilogue_in_place(device):
    x, weights = integers((7, 20), 1), integers((3, 20, 24), 2)
    starts, rows = np.array([1, 70, 70, 79]), np.arange(80) * 3 % 7
    rows[[0, -1]] = -1, 99  # in no group
    scales, residual = integers((80, 1), 3), integers((80, 24), 4)
    expected = np.zeros((80, 24))
    for g, part in (0, slice(1, 70)), (2, slice(70, 79)):
        expected[part] = (x[rows[part]] @ weights[g]) * scales[part] + residual[part]
    *given, by, out = (device.alloc_from(a.astype("f2")) for a in (x, weights, scales, residual))
    epilogue = {"epilogue": lambda total, by, own: total * by + own, "operands": (by, out)}
    grouped_matmul(*given, starts, rows=rows, out=out, **epilogue)
    assert_same(out, rounded(expected, f16))


GOOD = {"x": np.ones((4, 2), "f4"), "weights": np.ones((2, 2, 3), "f4"), "starts": np.arange(3)}
BAD_ENTRIES = [
    ({"starts": np.array([0, 3, 2])}, "must not fall"),
    ({"starts": np.array([-1, 0, 2])}, "must lie in 0 to 4"),
    ({"starts": np.array([0, 1, 2**40])}, "must lie in 0 to 4"),
    ({"rows": np.array([0, 4, 0])}, "4"),
    ({"rows": np.array([-1, 0, 0])}, "-1"),
]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        *BAD_ENTRIES,
        ({"x": np.ones((4, 2), int)}, "'x' must be of f16"),
        ({"x": np.ones((4, 2))}, "convert one"),
        ({"x": np.ones((4, 3), "f4")}, r"\[tokens, K\] and \[groups, K, N\]"),
        ({"weights": np.ones((2, 3), "f4")}, r"\[tokens, K\] and \[groups, K, N\]"),
        ({"weights": np.ones((0, 2, 3), "f4")}, "no groups"),
        ({"starts": np.arange(2)}, r"must have the shape \(3,\)"),
        ({"starts": np.arange(3.0)}, "must be of integers"),
        ({"starts": [0, 1, 2]}, "'starts'"),
        ({"rows": 1}, "one axis"),
        ({"rows": np.ones(4)}, "must be of integers"),
        ({"operands": (1,)}, "grouped_matmul: operands are for an epilogue"),
        ({"epilogue": max, "operands": (np.ones(5),)}, "doesn't broadcast"),
    ],
)
def test_bad_arguments(changed, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        grouped_matmul(**GOOD | changed)


@pytest.mark.sim
@pytest.mark.parametrize("changed", [changed for changed, _ in BAD_ENTRIES], ids=str)
def test_bad_entries_on_the_device_are_reported(changed):
    given = {name: kaio.Device().alloc_from(each) for name, each in (GOOD | changed).items()}
    with pytest.raises(
        kaio.KernelError, match=r"rows\[\d\] is" if "rows" in changed else "starts has"
    ):
        grouped_matmul(**given)


@pytest.mark.parametrize("changed", [changed for changed, _ in BAD_ENTRIES], ids=str)
def test_unchecked_code_keeps_bad_entries_within_the_arrays(changed):
    """The simulator still checks every address."""
    device = kaio.Device("sim:sm_80", gpu_code=True)
    given = {name: device.alloc_from(each) for name, each in (GOOD | changed).items()}
    made = grouped_matmul(**given).to_host()
    assert np.isnan(made).any() == ("rows" in changed) and 2 in made


@pytest.mark.parametrize(
    ("target", "groups", "count", "n", "k"),
    [
        ("sm_90a", 8, 16384, 14336, 4096),
        ("sm_90a", 64, 32768, 1408, 2048),
        ("sm_90a", 256, 1024, 768, 2048),
        ("sm_80", 64, 32768, 1408, 2048),
        ("sm_86", 64, 100, 1408, 2048),
        ("sm_75", 64, 32768, 1408, 2048),
    ],
)
@pytest.mark.skipif(not os.environ.get("KAIO_ALL_CASES"), reason="set KAIO_ALL_CASES=1")
def test_it_compiles_without_spills(target, groups, count, n, k):
    def call(new):
        x, starts = new((count, k), bf16), new(groups + 1, kaio.i32)
        grad = grouped_matmul(x, new((groups, k, n), bf16), starts)
        _grouped._OUTER_PRODUCTS(
            {"x": x, "grad": grad, "starts": starts, "rows": None}, None, False
        )

    assert_compiles_cleanly(target, call)
