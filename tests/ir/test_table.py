"""Holds the instruction table to ptxas, on a seeded sample of the forms of every row."""

import itertools
import random
import re

import pytest

import kaio
from kaio.emit import _printer
from kaio.ir import Addr, Imm, Instr, Kernel, Label, PtxModule, Reg, Symbol, Target, Vec, isa
from kaio.ir._operands import CARRY
from kaio.parse import parse_ptx
from tests import ptxas
from tests.ir.forms import choices_of, known_forms

FORMS_PER_ROW = 12


def sample_forms(per_row=FORMS_PER_ROW):
    rng = random.Random(0)
    for row in isa.ROWS:
        spellings = list(itertools.product(*choices_of(row)))
        yield from known_forms(row, rng.sample(spellings, min(per_row, len(spellings))))


def register(type_, number=0):
    if type_.kind == "packed" or type_ == "f16":
        type_ = f"b{type_.bits}"
    return Reg(f"%{type_}_{number}", type_)


def instruction(form):
    operands = []
    for spec in form.operands:
        if spec.kind == "label":
            operands.append(Symbol("end"))
        elif spec.kind == "address":
            operands.append(Addr(Reg("%address", "b64")))
        elif spec.count:
            operands.append(Vec([register(spec.type, n) for n in range(spec.count)]))
        else:
            operands.append(Imm(1) if spec.literal else register(spec.type))
    return Instr(form, operands)


def module_of(instructions, target):
    read = {reg: None for each in instructions for reg in each.registers()[0]}
    define = [
        Instr.of("add.cc.u32", Reg("%sum", "b32"), 0, 0)
        if reg is CARRY
        else Instr.of("mov.pred", reg, 0)
        if reg.type == "pred"
        else Instr.of(f"ld.b{reg.type.bits}", reg, Addr(Reg("%address", "b64")))
        for reg in read
    ]
    start = Instr.of("mov.b64", Reg("%address", "b64"), 0)
    return PtxModule(target, [Kernel("k", body=[start, *define, *instructions, Label("end")])])


def is_valid(module):
    try:
        module.validate()
    except kaio.ValidationError:
        return False
    return True


INSTRUCTIONS = [instruction(form) for form in sample_forms()]


def test_every_form_survives_printing_and_parsing():
    module = module_of(INSTRUCTIONS, "sm_100a")
    module.validate()
    assert parse_ptx(_printer.emit_ptx(module)) == module


@ptxas.required
@pytest.mark.parametrize(
    "target", ["sm_70", "sm_75", "sm_80", "sm_89", "sm_90a", "sm_103f", "sm_120"]
)
def test_the_validator_accepts_the_forms_that_ptxas_accepts(target):
    text = _printer.emit_ptx(module_of(INSTRUCTIONS, target))
    _, log = ptxas.run(text, "-O0")
    lines = text.splitlines()
    refused = {
        lines[int(n) - 1].split()[0].rstrip(";") for n in re.findall(r"line (\d+); error", log)
    }
    invalid = {i.form.mnemonic for i in INSTRUCTIONS if not is_valid(module_of([i], target))}
    assert invalid == refused, log[:2000]


@ptxas.required
def test_each_form_assembles_under_the_version_that_the_table_gives():
    groups = {}
    for each in INSTRUCTIONS:
        target = next(t for t in Target.all() if all(n.met_by(t) for _, n in each.form.needs))
        groups.setdefault((target, each.form.first_ptx), []).append(each)
    for (target, _), instructions in groups.items():
        reachable = [each for each in instructions if each.form.effect is not isa.Effect.EXITS]
        succeeded, log = ptxas.run(_printer.emit_ptx(module_of(reachable, target)), "-O0")
        assert succeeded, log[:2000]


@ptxas.required
@pytest.mark.parametrize("target", Target.all())
def test_each_target_gets_the_lowest_version_that_ptxas_takes(target):
    text = _printer.emit_ptx(PtxModule(target, [Kernel("k", body=[Instr("ret")])]))
    assert ptxas.run(text)[0]
    major, minor = target.first_ptx
    earlier = f"{major}.{minor - 1}" if minor else {6: "5.0", 7: "6.5", 8: "7.8", 9: "8.8"}[major]
    assert not ptxas.run(text.replace(f"{major}.{minor}", earlier, 1))[0]
