"""A few random programs and their gradients. `python -m tests.fuzz.gradients` runs many."""

import pytest

pytest.importorskip("torch")
from tests.dsl.gradients.test_kernels import on
from tests.fuzz.gradients.compare import compare, well_conditioned
from tests.fuzz.gradients.programs import KINDS


@pytest.mark.parametrize("kind", sorted({*KINDS}))
def test_a_programs_gradients_agree_with_the_tape(device, kind):
    assert compare(*well_conditioned(0, kind), on(device)) == ("right", "", "")
