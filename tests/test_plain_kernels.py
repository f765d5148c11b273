"""The benchmark of plain kernels, in the mode that needs no GPU."""

import pytest

from benchmarks import plain_kernels

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.mark.sim
def test_the_kernels_and_their_twins_agree_with_the_references():
    assert plain_kernels.main(["--small"]) == 0
