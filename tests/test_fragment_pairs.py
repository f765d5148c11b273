"""The kernels of the benchmark against Triton, on small inputs."""

import pytest

pytest.importorskip("torch")

from benchmarks.fragment_pairs.cases import CASES
from benchmarks.fragments import check_small


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_kernel_agrees_with_torch(case):
    check_small(case)
