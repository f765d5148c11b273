"""Tuning the tile, the stages and the block of a product of fragments."""

import pickle

import numpy as np
import pytest

import kaio
from tests.fragment_kernels import product, tiles

FITTING = [
    {"rows": 64, "columns": 64, "stages": 2, "threads": 128},
    {"rows": 128, "columns": 32, "stages": 3, "threads": 256},
    {"rows": 32, "columns": 64, "stages": 1, "threads": 64},
]
TOO_LARGE = {
    "registers": {"rows": 256, "columns": 256, "stages": 2, "threads": 128},
    "shared memory": {"rows": 128, "columns": 128, "stages": 8, "threads": 256},
}


def tuned_product(configs):
    @kaio.autotune(configs, progress=False)
    def matmul(threads):
        return kaio.kernel(block=threads)(product)

    return matmul


def check(kernel, device):
    a, b = (np.arange(70 * 200).reshape(shape) % 7 for shape in [(70, 200), (200, 70)])
    b = np.ascontiguousarray(b[:, :64])
    c = device.alloc_empty((70, 64), np.float32)
    launcher = kernel.configure(grid=lambda call: tiles(call, call.rows, call.columns))
    launcher(*(device.alloc_from(each.astype(np.float16)) for each in (a, b)), c)
    np.testing.assert_array_equal(c.to_host(), a @ b)


@pytest.mark.parametrize("target", ["chosen", "sim:sm_80"])
def test_what_does_not_fit_is_skipped_and_the_rest_is_right(device, target):
    device = device if target == "chosen" else kaio.Device(target)
    matmul = tuned_product([*TOO_LARGE.values(), *FITTING])
    check(matmul, device)
    trials = matmul.tunings[0].trials
    assert sum(not trial.skipped for trial in trials) == len(FITTING)
    for reason, config in TOO_LARGE.items():
        assert reason in next(trial.skipped for trial in trials if trial.config == config)
    for config in FITTING:
        check(matmul.using(config), device)


def test_a_tuned_kernel_survives_pickling(device):
    check(pickle.loads(pickle.dumps(tuned_product(FITTING[:1]))), device)
