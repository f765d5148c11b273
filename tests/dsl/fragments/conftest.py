import pytest


@pytest.fixture(params=["device", "sm_80", "sm_75"])
def each_target(request, monkeypatch, _choose_device):
    """Run on the tests' own device, which is a simulated sm_90a by default, and on older ones."""
    if request.param != "device":
        monkeypatch.setenv("KAIO_DEVICE", f"sim:{request.param}")
