import pytest

import kaio


@pytest.fixture(params=["sim:sm_70", "sim:sm_80", "chosen"])
def each_target(request, device):
    """One device for each family of kernels. The chosen one is sim:sm_90a, or a GPU."""
    return device if request.param == "chosen" else kaio.Device(request.param)
