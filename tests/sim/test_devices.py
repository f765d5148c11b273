"""The simulators of each target, and the one that runs the code that a GPU would get."""

import pickle

import numpy as np
import pytest

import kaio
from kaio import Array, Device, i32

AS_ON_A_GPU = Device("sim", gpu_code=True)


@kaio.kernel
def read_row(x, out: Array[i32], column: i32):
    out[0] = x[0, column]


def test_gpu_code_has_no_checks_but_those_asked_for(monkeypatch):
    x, out = np.arange(6, dtype=np.int32).reshape(2, 3), np.zeros(1, np.int32)
    read_row.configure(1, 1, device=AS_ON_A_GPU)(x, out, 4)
    assert out[0] == x[1, 1]
    with pytest.raises(kaio.OutOfBoundsError, match="axis 1"):
        read_row.configure(1, 1, device=Device("sim"))(x, out, 4)
    monkeypatch.setenv("KAIO_CHECK", "1")
    with pytest.raises(kaio.OutOfBoundsError, match="axis 1"):
        read_row.configure(1, 1, device=AS_ON_A_GPU)(x, out, 4)


def test_gpu_code_is_still_watched_for_races_and_reports_at_once():
    @kaio.kernel
    def clashes(x: Array[i32], limit: i32):
        assert kaio.thread_idx.x < limit, "as planned"
        x[0] = kaio.thread_idx.x

    launch, x = clashes.configure(1, 2), AS_ON_A_GPU.alloc_zeros(1, i32)
    with pytest.raises(kaio.RaceError):
        launch(x, 2)
    with pytest.raises(kaio.KernelError, match="as planned"):
        launch(x, 1)


def test_gpu_code_can_be_profiled():
    x, out = AS_ON_A_GPU.alloc_zeros((2, 3), i32), AS_ON_A_GPU.alloc_zeros(1, i32)
    launch = kaio.kernel(read_row.__wrapped__)[1, 1]
    profile = kaio.profile(launch, x, out, 1)
    assert profile.ptx == kaio.profile(launch, x.to_host(), out.to_host(), 1).ptx


@pytest.mark.parametrize("checks", [True, False])
def test_options_outlast_pickling_and_naming(checks, monkeypatch):
    device = Device("sim:sm_80", checks=checks, gpu_code=True)
    assert device is not Device("sim:sm_80", checks=checks)
    assert pickle.loads(pickle.dumps(device)) is Device(device) is Device(str(device)) is device
    monkeypatch.setenv("KAIO_DEVICE", str(device))
    assert Device() is device
    with pytest.raises(kaio.DeviceNotFoundError):
        Device("sim (gpu_code=Yes)")


@pytest.mark.parametrize("kaio_device", ["sim (gpu_code=True)", AS_ON_A_GPU], indirect=True)
def test_the_fixture_makes_it_the_default(kaio_device):
    assert Device() is kaio_device is AS_ON_A_GPU


@kaio.kernel
def meet(warps: Array[i32]):
    kaio.grid.barrier()
    warps[0] = kaio.asm("mov.u32", "%nwarpid")


@pytest.mark.parametrize(
    ("target", "threads", "blocks", "of_32_kib"),
    [
        ("sm_75", 1024, 16, 2),
        ("sm_86", 1536, 16, 3),
        ("sm_90a", 2048, 32, 6),
        ("sm_120a", 1536, 24, 3),
    ],
)
def test_occupancy_is_the_targets(target, threads, blocks, of_32_kib):
    device, warps = Device(f"sim:{target}"), np.zeros(1, np.int32)
    function = device.load_module(meet.ir("sm_70")).function("meet")
    assert device.info().threads_per_multiprocessor == threads
    assert function.occupancy(32).blocks_per_multiprocessor == blocks
    assert function.occupancy(32, 32 << 10).blocks_per_multiprocessor == of_32_kib
    assert function.occupancy(512).fraction == 1
    with pytest.raises(kaio.InvalidConfigError, match=f"holds {132 * blocks} blocks"):
        function[132 * blocks + 1, 32](warps)
    function[2, 32](warps)
    assert warps[0] == threads // 32
