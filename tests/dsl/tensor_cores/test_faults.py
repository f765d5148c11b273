"""A thread that reports a fault exits. Those that wait for it must not hang."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kaio
from kaio import Const, KernelError, f16, f32
from tests.dsl.tensor_cores.support import fetched, filled, same, sample, send


def roles(a, out, plan, multicast: Const[bool]):
    tiles = kaio.tile(f16, (2, 64, 16))
    ring = kaio.pipeline(2, consumers=4, multicast=multicast)
    own = kaio.thread_idx.x + kaio.block_idx.x * 1000
    if kaio.warpgroup.index() == 1:
        if kaio.warp.elect():
            for n in range(6):
                assert own != plan[0] or n != 3, "a planned fault"
                stage = ring.acquire(tiles[0].nbytes)
                kaio.tma.load(tiles[stage], a, (0, 0), ring.full[stage], multicast=multicast)
            ring.drain()
        return
    sums = kaio.wgmma.accumulator(f32, (64, 8))
    for n in kaio.range(6):
        assert not (plan[0] <= own < plan[1] and n == 1), "a planned fault"
        tile = tiles[ring.wait()]
        sums.multiply(tile, tile[:8].T)
        kaio.wgmma.wait()
        kaio.warpgroup.barrier()
        ring.release()
    sums.read().store(out, (kaio.block_idx.x, 0, 0))


KERNELS = {
    "checked": kaio.kernel(block=160, check=True)(roles),
    "unchecked": kaio.kernel(block=160)(roles),
    "cluster": kaio.kernel(block=160, cluster=2, check=True)(roles),
}
THREADS = {"producer": (128, 0), "warpgroup": (0, 128), "warp": (32, 64), "thread": (37, 38)}


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize(
    "who", ["producer", "warpgroup", "thread", pytest.param("warp", marks=pytest.mark.sim)]
)
def test_a_fault_is_reported_and_the_device_goes_on(device, kind, who):
    a, out = sample(f16, (64, 16)), np.zeros((2, 64, 8), np.float32)
    launch = KERNELS[kind][2, 160]
    with pytest.raises(KernelError, match="a planned fault"):
        launch(a, out, THREADS[who], kind == "cluster")
    launch(a, out, (-1, -1), kind == "cluster")
    same(out[1], 6 * a.astype(np.float32) @ a[:8].T)


def lose_a_warp():
    a, out = sample(f16, (64, 16)), np.zeros((2, 64, 8), np.float32)
    KERNELS["checked"][2, 160](a, out, THREADS["warp"], False)


@pytest.mark.gpu
def test_a_fault_is_reported_when_a_warpgroup_cannot_go_on():
    command = sys.executable, "-c", f"import {__name__} as test; test.lose_a_warp()"
    root = Path(__file__).parents[3]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert "KernelError" in result.stderr
    assert "a planned fault, in block (0, 0, 0)" in result.stderr


@pytest.mark.parametrize("cluster", [1, None], ids=["cluster", "wgmma"])
def test_the_log_outlasts_the_context(driver, cluster):
    @kaio.kernel(block=128, cluster=cluster, check=True)
    def crashes(x):
        if not cluster:
            tile = kaio.tile(f16, (64, 16))
            kaio.wgmma.accumulator(f32, (64, 64)).multiply(tile, tile.T)
            kaio.wgmma.wait()
        assert kaio.thread_idx.x != 3, "a planned fault"
        kaio.barrier()
        if x[0]:
            kaio.asm("trap")

    for _ in range(2):
        with pytest.raises(KernelError, match=r"a planned fault.*\n.*fault\"$"):
            crashes[1, 128](kaio.Device().alloc_zeros(1, f32))
    with pytest.raises(KernelError, match=r"(?s)a planned fault.*The CUDA context is lost"):
        crashes[1, 128](kaio.Device().alloc_from([1], f32))


def test_a_graph_reports_each_replay_apart(gpu):
    @kaio.kernel(block=32, cluster=1, check=True)
    def counts(x):
        if kaio.thread_idx.x == 0:
            x[0] += 1
            assert x[0] != 2, "a planned fault"

    x = gpu.alloc_zeros(1, f32)
    with gpu.capture() as graph:
        counts[1, 32](x)
    graph.replay()
    with pytest.raises(KernelError, match="a planned fault"):
        graph.replay()
    graph.replay()
    assert x.to_host()[0] == 3


CHECKED = {
    "a copy starts at a multiple of 4 .* not at 2": lambda x, n: fetched(x, (8, 8), (0, n)),
    "a store into x can't start at -2": lambda x, n: send(x, (-n, 0), filled(x, (8, 8))),
    "a part of x can't start at -2": lambda x, n: filled(x, (8, 8)).copy_to(x, (-n, 0)),
    "index 2 is out of bounds": lambda x, n: kaio.mbarrier(count=2)[n].arrive(),
    "8 elements from 16 are out": lambda x, n: filled(x, (16, 8))[8 * n : 8 * n + 8],
    "not a multiple of the 4 elements": lambda x, n: filled(x, (8, 8)).load((0, n), 4),
    "nbytes must be 0 to 1048575, not -2": lambda x, n: kaio.mbarrier().arrive(-n),
    "to skip can't be -2": lambda x, n: kaio.pipeline(2, consumers=1).skip(-n),
    "has none with the rank 2": lambda x, n: kaio.cluster.peer(kaio.shared(f32, 1), n),
}


@pytest.mark.parametrize("says", CHECKED)
def test_checked_mode_reports_wrong_numbers(device, says):
    @kaio.kernel(block=32, cluster=1, check=True)
    def wrong(x, n):
        CHECKED[says](x, n)

    with pytest.raises(KernelError, match=says):
        wrong[1, 32](np.zeros((8, 8), np.float32), 2)
