"""The simulator gives what was recorded on a GPU."""

import numpy as np
import pytest

import kaio
from tests.hardware import recording, suites
from tests.hardware.case import Case

DOUBLE = """.version 8.0 .target sm_80 .address_size 64
.entry k(.param .u64 x) { .reg .b64 %a; .reg .f32 %f;
ld.param.u64 %a, [x]; ld.f32 %f, [%a]; add.f32 %f, %f, %f; st.f32 [%a], %f; }"""


@pytest.mark.sim
@pytest.mark.parametrize("suite", suites.NAMES)
def test_the_simulator_gives_the_recorded_results(suite):
    recorded, device = recording.load(recording.FOLDER, suite), kaio.Device()
    cases = suites.cases_of(suite)
    assert [line for case in cases for line in recording.differences(case, recorded, device)] == []


@pytest.mark.sim
def test_other_results_and_other_inputs_are_noticed(tmp_path):
    case = Case("double", DOUBLE, [np.array([1.5], np.float32)], block=1)
    almost = np.array([3.001], np.float32)
    recording.save(tmp_path, "suite", "a GPU", {"double [-1]": (case.digest(), almost)})

    def differences(**changes):
        recorded = recording.load(tmp_path, "suite")
        return list(recording.differences(case._replace(**changes), recorded, kaio.Device()))

    assert differences() == ["double [-1]: 1 of 1 differ; [0] is 3.0, and the GPU gave 3.001"]
    assert differences(tolerance=1e-3) == []
    assert "were not recorded" in differences(arguments=[np.ones(1, np.float32)])[0]
    assert "were not recorded" in differences(name="another")[0]
