import pytest

import kaio
from tests.runtime.support import fill


def test_the_oldest_driver_times_work(driver):
    driver.version = 12000
    gpu = kaio.Device()
    x, start = gpu.alloc_zeros(1, kaio.i32), gpu.stream.record()
    fill[1, 1](x, 1)
    assert gpu.stream.record().seconds_since(start) == pytest.approx(1e-3)


@pytest.mark.sim
def test_the_oldest_driver_lets_another_library_capture(driver, libraries):
    driver.version = 12000
    x = kaio.Device().alloc_zeros(1, kaio.i32)
    with libraries("cupy").capture() as graph:
        fill[1, 1](x, 1)
    graph.replay()
    assert x[0] == 1


def test_an_older_one_is_refused(driver):
    driver.version = 11080
    with pytest.raises(kaio.DeviceNotFoundError, match=r"CUDA 11\.8.*525 or later"):
        kaio.Device()


@pytest.mark.parametrize(
    ("version", "call"), [(12020, "cuLaunchKernel"), (12030, "cuLaunchKernelEx")]
)
def test_a_dependent_launch_needs_a_driver_that_can_capture_it(driver, version, call):
    driver.version = version
    x = kaio.Device().alloc_zeros(1, kaio.i32)
    for value in range(3):
        fill.configure(1, 1, dependent=True)(x, value)
    assert x[0] == 2 and driver.calls.count(call) == 3
