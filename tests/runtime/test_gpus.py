"""Several GPUs, old drivers and lost contexts, which the fake driver stands in for."""

import gc
import threading

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, Device, i32
from tests.runtime.support import add, fill
from tests.runtime.test_module import SCALE


@pytest.fixture(params=["fake", "real"])
def two(request):
    if request.param == "fake":
        request.getfixturevalue("driver")
    elif request.config.getoption("--device").startswith("sim") or Device.count() < 2:
        pytest.skip("needs two GPUs")
    return Device(0), Device(1)


def test_one_kernel_follows_its_arrays_from_gpu_to_gpu(two):
    pairs = [(gpu.alloc_from([1, 2], i32), gpu.alloc_zeros(2, i32)) for gpu in two]
    for x, y in pairs * 3:
        add[1, 2](x, y)
    assert [y.to_host().tolist() for _, y in pairs] == [[3, 6]] * 2
    with pytest.raises(ArgumentError, match=r"'y' is on the device cuda:1, but 'x' is on cuda:0"):
        add[1, 2](pairs[0][0], pairs[1][1])


def test_copies_and_events_between_gpus(two):
    first, second = two
    x, y, host = (
        first.alloc_from([1, 2], i32),
        second.alloc_zeros(2, i32),
        first.alloc_pinned(2, i32),
    )
    assert second.alloc_from(x).to_host().tolist() == [1, 2]
    fill[1, 2](x, 7)
    x.copy_to(host, wait=False)
    second.stream.wait(first.stream)
    y.copy_from(host, wait=False)
    assert y.to_host().tolist() == [7, 7]


def test_a_with_block_leaves_other_gpus_alone(two):
    first, second = two
    x = second.alloc_zeros(2, i32)
    with first.create_stream():
        fill[1, 2](x, 4)
    assert x.to_host().tolist() == [4, 4]


@pytest.mark.usefixtures("early_wrapper")
def test_a_launch_on_another_gpu_restores_the_current_one(driver):
    assert Device.count() == 2
    x = Device(1).alloc_zeros(2, i32)
    driver.cuCtxPushCurrent(driver.gpus[0].context)
    for value in (1, 2):
        fill[1, 2](x, value)
    assert x.to_host().tolist() == [2, 2]
    assert driver.stack == [driver.gpus[0]]


@pytest.mark.usefixtures("early_wrapper")
def test_a_cached_kernel_runs_on_a_new_thread(gpu):
    x = gpu.alloc_zeros(2, i32)
    fill[1, 2](x, 1)
    thread = threading.Thread(target=lambda: fill[1, 2](x, 2))
    thread.start()
    thread.join()
    assert x.to_host().tolist() == [2, 2]


def test_no_driver_call_comes_before_the_first_use_of_a_device(driver):
    @kaio.kernel
    def one(x: Array[i32]):
        x[0] = 1

    launcher, _ = one[1, 1], one.ptx()
    assert not driver.calls
    launcher(np.zeros(1, np.int32))
    assert driver.calls[0] == "cuInit"


def test_a_simple_kernel_runs_on_the_first_driver_that_knew_the_gpu(driver):
    driver.ptx_version = 8, 0
    x = np.zeros(2, np.int32)
    fill[1, 2](x, 3)
    assert x.tolist() == [3, 3]
    with pytest.raises(kaio.PtxLoadError, match="update the driver"):
        Device().load_ptx(SCALE.replace("7.0", "8.7"))


def test_a_gpu_without_memory_pools(driver):
    driver.attributes["MEMORY_POOLS_SUPPORTED"] = 0
    gpu = Device()
    y = gpu.alloc_zeros(2, i32)
    with gpu.create_stream():
        add[1, 2](gpu.alloc_from([1, 2], i32), y)
    assert y.to_host().tolist() == [1, 2]
    assert gpu.memory()[:2] == (8, 8)
    assert "cuMemFree" in driver.calls


def test_a_gpu_that_is_too_old(driver):
    driver.attributes["COMPUTE_CAPABILITY_MAJOR"] = 6
    with pytest.raises(kaio.DeviceNotFoundError, match="too old"):
        Device(0)


def test_memory_that_is_only_waiting_to_be_freed_is_found(driver):
    gpu = Device()
    size = gpu.info().total_memory * 3 // 4
    cycle = [gpu.alloc_empty(size, kaio.u8)]
    cycle.append(cycle)
    with pytest.raises(kaio.OutOfMemoryError, match=f"kaio's buffers take {size}"):
        gpu.alloc_empty(size, kaio.u8)
    del cycle
    assert gpu.alloc_empty(size, kaio.u8).nbytes == size


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("early_wrapper")
def test_a_lost_context_says_so_and_finalisers_stay_quiet(driver):
    gpu, intact = Device(0), Device(1).alloc_from([1])
    module = gpu.load_ptx(SCALE)
    with gpu.capture() as graph:
        pass
    things = [gpu.alloc_zeros(1, i32), gpu.alloc_pinned(1, i32), gpu.create_stream(), graph]
    things.append(things[2].record())
    module.function("scale")[1, 1](1.0, None, 0)
    for call in (module.close, things[0].to_host, lambda: fill[1, 1](things[0], 1)):
        with pytest.raises(kaio.CudaError, match=r"earlier kernel faulted.*restart") as caught:
            call()
        assert caught.value.code == 700
    assert "closed" not in repr(module)
    del module, graph, caught
    things.clear()
    gc.collect()
    assert intact.to_host().tolist() == [1]


def test_an_asynchronous_assert_is_named_when_the_context_is_lost(driver):
    @kaio.kernel
    def positive(x: Array[i32]):
        assert x[0] > 0, f"{x[0]} is not positive"

    positive[1, 1](Device().alloc_from([-3], i32))
    with pytest.raises(kaio.KernelError, match=r"(?s)-3 is not positive.*KAIO_CHECK=1"):
        Device().synchronize()


def test_a_failed_close_leaves_the_module_usable(driver, monkeypatch):
    module, x = Device().load_ptx(SCALE), np.ones(1, np.float32)
    with monkeypatch.context() as patch:
        timeout = driver.CUresult.CUDA_ERROR_TIMEOUT
        patch.setattr(driver, "cuCtxSynchronize", lambda: (timeout,), raising=False)
        with pytest.raises(kaio.CudaError, match="TIMEOUT"):
            module.close()
    module.function("scale")[1, 1](2.0, x, 0)
    module.close()
    assert (x[0], driver.calls[-1:]) == (2, ["cuCtxPopCurrent"])
    assert driver.calls.count("cuModuleUnload") == 1
