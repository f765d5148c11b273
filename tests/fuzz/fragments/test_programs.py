"""A few random programs of fragments. `python -m tests.fuzz.fragments` runs many."""

import pytest

from tests.fuzz.fragments.compare import differences
from tests.fuzz.fragments.programs import generate

#: None stands for the tests' own device.
DEVICES = None, "sim:sm_80", "sim:sm_75"


@pytest.mark.parametrize("seed", range(6))
def test_a_program_agrees_with_numpy(monkeypatch, seed):
    if device := DEVICES[seed % len(DEVICES)]:
        monkeypatch.setenv("KAIO_DEVICE", device)
    assert differences(generate(seed), seed, is_forced=seed % 2 == 1) == []
