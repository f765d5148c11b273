import pickle

import numpy as np
import pytest

import kaio
from kaio import Device, f32, u8
from tests.runtime.support import run_python


def test_every_spelling_of_a_device_gives_the_same_object(device):
    assert Device("sim") is Device("sim:sm_90a") is Device(Device("sim"))
    assert Device("sim") is not Device("sim:sm_80")
    assert Device("sim", checks=False) is Device("sim", checks=False) is not Device("sim")
    assert pickle.loads(pickle.dumps(device)) is device is Device(str(device))


@pytest.mark.gpu
def test_gpu_spellings():
    assert Device(0) is Device("cuda:0") is Device("cuda") is Device(np.int64(0))


def test_info(device):
    info = device.info()
    major, minor = info.compute_capability
    assert info.name.isprintable()
    assert info.target.sm == 10 * major + minor
    assert info.total_memory > 2**30
    assert (info.max_threads, info.max_shared) == (1024, info.target.max_shared)
    assert Device("sim:sm_75").info().compute_capability == (7, 5)


@pytest.mark.parametrize(("which", "ordinal"), [(99, 99), ("cuda:99", 99), (-1, -1)])
def test_a_missing_gpu(which, ordinal):
    with pytest.raises(kaio.DeviceNotFoundError, match=f"no GPU {ordinal}") as caught:
        Device(which)
    assert caught.value.ordinal == ordinal


@pytest.mark.parametrize("which", ["cpu", "cuda:x", "sim:sm_1", "", 0.0, True])
def test_what_names_no_device(which):
    with pytest.raises(kaio.DeviceNotFoundError, match="sm_80"):
        Device(which)


def test_the_environment_chooses_the_default(monkeypatch):
    monkeypatch.setenv("KAIO_DEVICE", "sim:sm_86")
    assert Device() is Device("sim:sm_86")
    monkeypatch.setenv("KAIO_DEVICE", "gpu")
    with pytest.raises(kaio.DeviceNotFoundError, match="KAIO_DEVICE"):
        Device()
    monkeypatch.setenv("KAIO_DEVICE", "cuda:99")
    with pytest.raises(kaio.DeviceNotFoundError):
        Device()


def test_without_a_gpu_the_default_is_the_simulator_with_one_warning():
    code = """
        import warnings, kaio
        warnings.simplefilter("always")
        assert kaio.Device() is kaio.Device() is kaio.Device("sim")
    """
    stderr = run_python(code, CUDA_VISIBLE_DEVICES="").stderr
    assert stderr.count("simulator, because there is no GPU 0") == 1
    assert stderr.startswith("<string>:4:")


def test_importing_and_decorating_load_no_driver_and_nothing_else_heavy():
    run_python("""
        import sys
        from kaio import *
        assert range.__module__ == "builtins"

        @kernel(block=32)
        def fill(x: Array[f32]):
            x[thread_idx.x] = 1.0

        fill[1, 32], fill.over(32), fill.ptx()
        assert not {"cuda", "torch", "ml_dtypes", "kaio.sim"} & sys.modules.keys()
    """)


@pytest.mark.parametrize("size", [2**45, 2**70])
def test_a_failed_allocation_leaves_the_device_usable(device, size):
    with pytest.raises(kaio.OutOfMemoryError) as caught:
        device.alloc_zeros(size, f32)
    assert caught.value.requested == 4 * size
    assert device.alloc_zeros(2, f32).to_host().tolist() == [0, 0]


def test_memory_is_freed_with_its_last_view(device):
    size = device.info().total_memory // 16
    for _ in range(20):
        try:
            view = device.alloc_empty(size, u8)[:4]
        except kaio.OutOfMemoryError as error:
            if "the host is out of memory" in str(error):
                pytest.skip("the host does not overcommit")
            raise
        view.copy_from([1, 2, 3, 4])
        assert view.to_host().tolist() == [1, 2, 3, 4]
        del view
