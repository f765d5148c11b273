"""A configuration that does not fit is skipped, with its reason."""

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, Const, InvalidConfigError, f32
from tests.tuning.tuned import CONFIGS, add, pair, reasons, staged, threads, tuned_add

MISFITS = [
    ({"block": 32, "WORDS": 1 << 20}, "shared arrays take 4194304 bytes"),
    ({"block": 32, "WORDS": 33}, "assertion failed: whole warps only"),
    ({"block": 2048}, "2048 threads"),
    ({"block": 32, "shared_bytes": 1 << 20}, "bytes of shared memory per block"),
    ({"block": 32, "cluster": 64}, "cluster"),
]


def test_what_does_not_fit_is_skipped(device):
    fits = {"block": 32, "WORDS": 16384}  # above 48 KiB
    tuned, y = kaio.autotune([*(c for c, _ in MISFITS), fits])(staged), pair(32)[1]
    tuned[1](y)
    assert (y == 1).all() and tuned.best_config == fits
    for (_, expected), reason in zip(MISFITS, reasons(tuned), strict=True):
        assert expected in reason and reason in str(tuned.tunings[0])


@pytest.mark.parametrize("misfits", [MISFITS, MISFITS[:3], MISFITS[3:4]], ids=len)
def test_if_nothing_fits_each_reason_is_given(device, misfits, cache_dir):
    with pytest.raises(InvalidConfigError, match="no configuration of staged fits") as caught:
        kaio.autotune([config for config, _ in misfits])(staged)[1](pair(32)[1])
    for (config, expected), line in zip(misfits, str(caught.value).splitlines()[1:], strict=True):
        assert f"block={config['block']}" in line and expected in line
    assert not [*cache_dir.rglob("*")]


def test_an_instruction_that_the_target_lacks_is_skipped():
    @kaio.autotune({"FAST": [True, False]})
    @kaio.kernel(block=1)
    def tanh(y: Array[f32], FAST: Const[bool]):
        y[0] = kaio.asm("tanh.approx.f32", y[0]) if FAST else np.tanh(y[0])

    for target, fast in (("sm_70", False), ("sm_80", True)):
        tanh.configure(grid=1, device=f"sim:{target}")(np.ones(1, np.float32))
        assert tanh.best_config == {"FAST": fast}
    assert "requires sm_75+" in tanh.tunings[0].trials[1].skipped


@pytest.mark.sim
@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_tensor_maps_declared_clusters_and_their_limits(target):
    @kaio.autotune({"rows": [512, 64, 0]})
    def add_tile(rows):
        @kaio.kernel(block=128, cluster=2 if rows else None)
        def add_tile(x: Array2D[f32], y: Array2D[f32]):
            if rows:
                kaio.wgmma.accumulator(f32, (rows, 128))
                tile, full = kaio.tile(f32, (8, 32)), kaio.mbarrier(1)
                if kaio.global_idx.x == 0:
                    full.arrive(tile.nbytes)
                    kaio.tma.load(tile, x, (0, 0), full)
                    full.wait(0)
                    kaio.tma.store(y, (0, 0), tile, reduce="add")
                    kaio.tma.wait_stores()
            elif kaio.global_idx.x < 32:
                for i in range(8):
                    y[i, kaio.global_idx.x] += x[i, kaio.global_idx.x]

        return add_tile

    device = kaio.Device(f"sim:{target}")
    x, y = (device.alloc_from(np.ones((8, 32), np.float32)) for _ in range(2))
    for _ in range(3):
        add_tile.over(128)(x, y)
    assert (y.to_host() == 4).all()
    rows, reason = (64, "512 registers") if target == "sm_90a" else (0, "needs sm_90a")
    assert add_tile.best_config["rows"] == rows and reason in reasons(add_tile)[0]


@pytest.mark.sim
def test_a_call_that_the_winner_does_not_fit_runs_the_next(device):
    tuned = kaio.autotune([{"cluster": 2, "PER": 1}, {"PER": 1}], key=[])(add)
    x, y = map(device.alloc_from, pair(8))
    for grid in (2, 2, 3, 3, 2, 4):
        tuned[grid, 4](x, y)
        assert ("cluster" in tuned.best_config) == (grid != 3)
    assert np.array_equal(y.to_host(), 6 * np.arange(8)) and len(tuned.tunings) == 1


def test_an_empty_grid_is_not_tuned_and_does_not_win(device):
    tuned = tuned_add(key=[])
    tuned.over(threads)(*pair(0))
    assert not tuned.tunings
    tuned[lambda c: 32 // c.block // c.PER](*pair(8))
    assert tuned.best_config == CONFIGS[0] and "is empty" in reasons(tuned)[1]
