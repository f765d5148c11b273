"""The fake driver's clock gives each piece of work a millisecond, which makes times exact."""

import functools
import sys
import time

import numpy as np
import pytest

import kaio
from kaio import i32
from tests.runtime.support import add, stall


def arrays(device):
    return device.alloc_from(np.ones(32, np.int32)), device.alloc_zeros(32, i32)


def milliseconds(timing):
    return [round(sample * 1e3) for sample in timing.samples]


def test_the_figures():
    flags = {"cold": True, "simulated": False, "includes_host": False}
    timing = kaio.Timing(samples=(5e-6, 1e-6, 2e-3, 3e-6, 4e-6), device="A GPU", **flags)
    assert (timing.median, timing.minimum) == (4e-6, 1e-6)
    assert timing.quartiles == pytest.approx((3e-6, 5e-6))
    assert str(timing) == (
        "4.000 us (quartiles 3.000 us to 5.000 us, minimum 1.000 us, 5 samples) on A GPU, cold L2"
    )
    assert kaio.Timing(samples=(2.0,), device="", **flags).quartiles == (2, 2)


def test_the_simulator_does_not_pass_for_a_gpu():
    x, y = arrays(kaio.Device("sim"))
    with pytest.warns(RuntimeWarning, match="say nothing of a GPU") as caught:
        timing = kaio.benchmark(add[1, 32], x, y, repeats=3)
    assert caught[0].filename == __file__
    assert timing.simulated and not timing.cold and "not a GPU's time" in str(timing)
    assert len(timing.samples) == 3 and set(y.to_host()) == {4}


@pytest.mark.parametrize("cold", [True, False])
def test_only_the_call_is_timed(driver, cold):
    x, y = arrays(kaio.Device())
    driver.calls.clear()
    timing = kaio.benchmark(add[1, 32], x, y, repeats=4, cold=cold)
    assert milliseconds(timing) == [1] * 4
    assert (timing.cold, timing.simulated, timing.includes_host) == (cold, False, False)
    watched = {"cuLaunchKernel": "L", "cuMemsetD8Async": "f", "cuEventRecord": "|"}
    order = "".join(watched.get(name, "") for name in driver.calls)
    assert f"L{'f' * cold}|L|" * 4 in order and ("f" in order) == cold


def test_contenders_take_turns(driver):
    x, y = arrays(kaio.Device())
    order = []

    def launch(times, x, y):
        order.append(times)
        for _ in range(times):
            add[1, 32](x, y)

    contenders = {f"{n} times": functools.partial(launch, n) for n in (1, 2, 3)}
    timings = kaio.benchmark(contenders, x, y, repeats=3)
    assert order[-9:] == [1, 2, 3, 2, 3, 1, 3, 1, 2]
    assert [milliseconds(timings[name]) for name in contenders] == [[1] * 3, [2] * 3, [3] * 3]
    assert str(timings).splitlines()[1].startswith("2 times   2.00x  2.000 ms")


def test_a_spent_budget_still_gives_five_samples(driver):
    assert len(kaio.benchmark(add[1, 32], *arrays(kaio.Device()), seconds=0).samples) == 5


def test_the_device_is_that_of_the_arguments_or_the_launcher(driver, monkeypatch):
    for library in ("torch", "cupy"):  # which know nothing of the fake GPUs
        monkeypatch.delitem(sys.modules, library, raising=False)
    assert kaio.benchmark(add[1, 32], *arrays(kaio.Device(1)), repeats=1).device == "Fake GPU 1"
    with pytest.warns(RuntimeWarning, match="simulator"):
        kaio.benchmark(add.configure(1, 32, device="sim"), *np.ones((2, 32)), repeats=1)
    loaded = kaio.Device(1).load_ptx(".version 6.0 .target sm_70 .entry k() { ret; }").function("k")
    assert kaio.benchmark(loaded[1, 1], repeats=1).device == "Fake GPU 1"


def test_a_call_that_waits_for_the_gpu_says_so(gpu):
    timing = kaio.benchmark(add[1, 32], *np.ones((2, 32), np.int32), repeats=2)
    assert timing.includes_host and str(timing).endswith("host time included")


def test_work_that_goes_elsewhere_is_noticed(gpu):
    x, y = arrays(kaio.Device("sim"))
    with pytest.warns(RuntimeWarning, match="seems to queue no work"):
        kaio.benchmark(lambda: add[1, 32](x, y), repeats=5)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (None, {}, "takes a function, not NoneType"),
        ({}, {}, "nothing to time"),
        (print, {"repeats": 0}, "1 or more"),
        (print, {"repeats": 1.5}, "must be an int"),
        (print, {"seconds": float("inf")}, "must be a number"),
        (print, {"seconds": 1, "repeats": 1}, "not both"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(kaio.ArgumentError, match=message):
        kaio.benchmark(function, **options)


def test_a_capture_is_refused(device):
    with device.capture(), pytest.raises(kaio.InvalidConfigError, match="can't time a call"):
        kaio.benchmark(print)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
def test_a_known_duration_is_found_on_any_stream_however_slow_the_host(device):
    stream = device.create_stream()

    def slow_host(stream=None):
        time.sleep(0.004)
        stall(stream, device, seconds=0.001)

    timings = [kaio.benchmark(slow_host, repeats=5)]
    timings.append(kaio.benchmark(slow_host, stream, repeats=5, stream=stream))
    with stream:
        timings.append(kaio.benchmark(slow_host, repeats=5))
    for timing in timings:
        assert 0.001 <= timing.minimum < 0.002 and not timing.includes_host


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_another_librarys_current_stream_is_followed(name):
    library = pytest.importorskip(name)
    x = library.ones(1 << 26, **({"device": "cuda"} if name == "torch" else {}))
    default = kaio.benchmark(lambda: x + x, repeats=5)
    with library.cuda.Stream():
        aside = kaio.benchmark(lambda: x + x, repeats=5)
    assert aside.minimum > default.minimum / 2 > 1e-5
