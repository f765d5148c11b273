import functools
import gc
import os
import sys

import pytest

import kaio
from kaio._torch_hooks import quick_calls
from kaio.runtime._backends._cuda import _bindings, _context
from kaio.runtime._queue import _device_state
from tests.runtime.libraries import Cupy, FakeCupy, FakeTorch, Torch
from tests.runtime.support import is_real


@pytest.fixture
def driver(monkeypatch):
    """Put a fake driver in the real one's place."""
    pytest.importorskip("cuda.bindings.driver")
    from tests.runtime.fake_driver import FakeDriver

    fake = FakeDriver()
    monkeypatch.setattr(_bindings, "driver", lambda: fake)
    monkeypatch.setattr(_context, "_started_in", [])
    simulators = {
        key: each for key, each in _device_state._devices.items() if key[0].startswith("sim")
    }
    monkeypatch.setattr(_device_state, "_devices", simulators)
    monkeypatch.setenv("KAIO_DEVICE", "cuda:0")
    # Earlier tests may have started the real libraries, which know nothing of the fake GPUs.
    if torch := sys.modules.get("torch"):
        monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    return fake


@pytest.fixture
def gpu(request):
    """A device whose work is asynchronous: the real one if there is one, else a fake."""
    fake = None
    if os.environ["KAIO_DEVICE"].startswith("sim"):
        fake = request.getfixturevalue("driver")
    device = kaio.Device()
    yield device
    gc.collect()
    assert fake is None or not fake.stack, "a context was left current"
    device.synchronize()


@pytest.fixture(params=["sim", "gpu"])
def either(request, monkeypatch):
    """Each of the two backends in turn."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    monkeypatch.setenv("KAIO_DEVICE", "sim")
    return kaio.Device()


@pytest.fixture
def libraries(gpu, monkeypatch):
    """Gives "torch" or "cupy" on that GPU: the real library, or a stand-in on the fake driver."""
    real = {"torch": Torch, "cupy": Cupy}
    fake = {"torch": FakeTorch, "cupy": FakeCupy}
    yield functools.cache(
        lambda name: real[name](gpu) if is_real(gpu) else fake[name](gpu, monkeypatch)
    )
    quick_calls.cache_clear()
