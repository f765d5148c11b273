"""Every row of the instruction table survives printing, under the right PTX version."""

import random
from collections import defaultdict

import attrs
import pytest

from kaio.emit import _printer
from kaio.ir import Instr, Kernel, PtxModule, Target, isa
from kaio.parse import parse_ptx
from tests import ptxas
from tests.ir.agreement import cases, judges
from tests.ir.forms import sample_of


def modules():
    """Yield modules that have a few forms of every row, each with those that need what it needs."""
    rng, groups = random.Random(0), defaultdict(list)
    for form in (form for row in isa.ROWS for form in sample_of(row, 3)):
        case = cases.legal(form, rng)
        needs = cases.needs_of(case)
        target = next(t for t in Target.all() if all(each.met_by(t) for each in needs))
        version = max(target.first_ptx, *(each.ptx for each in needs))
        if version >= (9, 0) and target in ptxas.ONLY_12:
            target = Target("sm_75")
        # Parameters need a call, and what has been removed has no version that is its own.
        if form.space != "param" and not needs[0].until:
            groups[target, version].append(case._replace(target=target, version=version))
    for group in groups.values():
        yield attrs.evolve(parse_ptx(judges.module_text(group)), declared_version=None)


@ptxas.required
def test_each_form_is_printed_under_a_version_that_has_it_and_parses_to_the_same():
    for module in modules():
        module.validate()
        text = _printer.emit_ptx(module)
        succeeded, log = ptxas.run(text, "-O0")
        assert succeeded, log[:2000]
        assert parse_ptx(text).kernels == module.kernels


@ptxas.required
@pytest.mark.parametrize("target", Target.all())
def test_each_target_gets_the_lowest_version_that_ptxas_takes(target):
    text = _printer.emit_ptx(PtxModule(target, [Kernel("k", body=[Instr("ret")])]))
    assert ptxas.run(text)[0]
    major, minor = target.first_ptx
    earlier = f"{major}.{minor - 1}" if minor else {6: "5.0", 7: "6.5", 8: "7.8", 9: "8.8"}[major]
    assert not ptxas.run(text.replace(f"{major}.{minor}", earlier, 1))[0]
