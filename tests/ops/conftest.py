import pytest

import kaio
from tests.ops.compiled import forget_plans


@pytest.fixture(params=["sim:sm_70", "sim:sm_80", "chosen"])
def each_target(request, device):
    """One device for each family of kernels. The chosen one is sim:sm_90a, or a GPU."""
    return device if request.param == "chosen" else kaio.Device(request.param)


@pytest.fixture
def force(monkeypatch):
    """Return a `setattr` that changes how ops choose their kernels, for this test only."""

    def patch(owner, name, value):
        monkeypatch.setattr(owner, name, value)
        forget_plans()

    yield patch
    forget_plans()


@pytest.fixture
def processors(force):
    """Have a device seem small, so that small shapes take the configurations of large ones."""

    def pretend(device, count):
        force(device._backend, "info", device.info()._replace(multiprocessors=count))

    return pretend
