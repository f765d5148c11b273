"""Each kernel of the ops over rows is right, and ptxas compiles it without complaint."""

import itertools
import os

import numpy as np
import pytest

import kaio
from kaio import bf16, f16, f32, f64
from kaio.ops import layer_norm, rms_norm, softmax
from kaio.ops._rows import _launches
from kaio.ops._rows._rules import Choice, Work, choose
from kaio.ops._rows._team import Team
from tests.ops.compiled import assert_compiles_cleanly
from tests.ops.rows import OPS, check_rows, normal

#: Each has a length that leaves some threads with less, and in a cluster one block with nothing.
KERNELS = {
    "lanes": (Choice("registers", Team(8), 2), bf16, 104),
    "block": (Choice("registers", Team(64), 4), f32, 201),
    "turns": (Choice("turns", Team(64, 4), 2, turns=3), f32, 1400),
    "shared": (Choice("shared", Team(64, 4), 3), f16, 4200),
    "streaming": (None, f32, 8200),
}


def hard_rows(op, dtype, length):
    x = normal((10, length), dtype)
    x[1, -1], x[2, 0], x[3, length // 2], x[4] = np.inf, -np.inf, np.nan, -np.inf
    x[5], x[6] = 0, 12345.678 if dtype is f16 else 1.2345e15
    x[7] += 1e6 if dtype is f32 else 200
    if op is softmax:  # the masks of attention
        x[8, :-3] = -np.inf
        x[9] = {f16: -65504, bf16: -3.38e38, f32: np.finfo(np.float32).min}[dtype]
    return x


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("name", KERNELS)
def test_special_values_large_means_and_constant_rows(device, force, op, name):
    choice, dtype, length = KERNELS[name]
    if choice and choice.team.blocks > max(device.info().max_cluster, 1):
        pytest.skip("needs clusters")
    force(_launches, "choose", lambda *_: choice)
    check_rows(device, op, dtype, hard_rows(op, dtype, length), in_place=op is layer_norm)


def test_constant_rows_whose_sums_f32_cannot_hold(device):
    x = np.array([[2047], [-60000], [1.999]]).repeat(20001, 1).astype(np.float16)
    assert not layer_norm(x).any()


@pytest.mark.sim
def test_a_row_of_more_parts_than_a_block_has_threads():
    check_rows(kaio.Device("sim:sm_70", checks=False), layer_norm, f64, (260 * 2048,))


@pytest.mark.sim
@pytest.mark.parametrize("target", ["sm_70", "sm_80", "sm_86", "sm_90a", "sm_120"])
def test_every_choice_holds_its_row_and_few_kernels_serve_all(target):
    info = kaio.Device(f"sim:{target}").info()
    lengths = {int(2 ** (n / 16)) + more for n in range(16 * 21) for more in (0, 1)}
    for rows, width, parameter_bytes in itertools.product([1, 10**5], [1, 8], [0, 4, 16]):
        kernels = set()
        for runs in lengths:
            choice = choose(info, Work(rows, runs, width, 2, parameter_bytes))
            if choice is None:
                assert runs * width * 2 > 0.7 * info.max_shared * max(min(info.max_cluster, 8), 1)
                continue
            kind, team, own, _ = choice
            assert team.blocks * team.lanes * own >= runs
            assert team.blocks <= max(info.max_cluster, 1)
            element = {"registers": 0, "turns": 2 + parameter_bytes, "shared": 2}[kind]
            assert team.lanes * own * width * element < info.max_shared
            kernels.add((kind, team, None if kind == "shared" else own))
        assert len(kernels) <= 40


COMPILED = [
    *itertools.product(["sm_90a"], OPS, [bf16], [(200, 4096), (200, 131072)]),
    ("sm_90a", layer_norm, bf16, (200, 32768)),
    ("sm_90a", softmax, f64, (200, 8192)),
    ("sm_90a", layer_norm, f32, (200, 50257)),
    ("sm_80", layer_norm, f16, (200, 16384)),
    ("sm_70", softmax, f16, (1, 10**6)),
]
SPILL_BYTES = 0
if os.environ.get("KAIO_ALL_CASES"):
    SPILL_BYTES = 16  # ptxas gives up a register or two here and there, to fit one more block
    _LENGTHS = 64, 1024, 4095, 8192, 16384, 32768, 50257, 65536, 131072, 800_000, 10**6 + 1
    _SHAPES = list(itertools.product([1, 200], _LENGTHS))
    COMPILED = list(itertools.product(["sm_70", "sm_80", "sm_90a"], OPS, [bf16, f32, f64], _SHAPES))


@pytest.mark.sim
@pytest.mark.parametrize(
    ("target", "op", "dtype", "shape"), COMPILED, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_no_kernel_spills_or_draws_a_note(target, op, dtype, shape):
    def call(empty):
        parameters = [empty(shape[-1], dtype)] * {rms_norm: 1, layer_norm: 2}.get(op, 0)
        op(empty(shape, dtype), *parameters)

    assert_compiles_cleanly(target, call, SPILL_BYTES)
