"""Holds declarations, scopes, calls and directives to ptxas, on the cases in structure.txt."""

from pathlib import Path

import pytest

import kaio
from kaio.parse import parse_ptx
from tests import ptxas
from tests.parse.cubins import assemble, code_and_data, emit_ptx

#: A case that doesn't start with `.version` gets this header.
HEADER = ".version 8.8 .target sm_90 .address_size 64 "
SHORTHAND = {
    "KERNEL{": ".visible .entry k() { .reg .pred %p<2>; .reg .u32 %r<3>; .reg .u64 %rd<2>;"
    " .reg .f32 %f<2>;",
    "VOID": ".func f() { ret; }",
    "BY_REG": ".func (.reg .u32 r) f(.reg .u32 a) { add.u32 r, a, 1; }",
    "BY_PARAM": ".func (.param .u32 r) f(.param .u32 a) { st.param.u32 [r], 1; }",
    "ARRAY": ".func f(.param .align 8 .b8 a[16]) {}",
}
#: What kaio makes of the cases with these marks is the opposite of what ptxas does.
MARKS = ("STRICTER ", "LOOSER ")
CASES = [
    line
    for line in Path(__file__).with_name("structure.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def expand(case):
    for short, text in (SHORTHAND | dict.fromkeys(MARKS, "")).items():
        case = case.replace(short, text)
    return case if case.startswith(".version") else HEADER + case


def disagreement(case):
    text = expand(case)
    cubin, log = assemble(text, "-O1")
    try:
        module, refusal = parse_ptx(text), None
        module.validate()
    except (kaio.PtxLoadError, kaio.ValidationError) as error:
        refusal = str(error).partition("\n")[0]
    expected = {"STRICTER": (True, False), "LOOSER": (False, True)}.get(case.split()[0])
    if (bool(cubin), not refusal) != (expected or (bool(cubin),) * 2):
        return f"kaio: {refusal or 'accepts'}; ptxas: {log or 'accepts'}"
    if refusal or not cubin:
        return None
    printed = emit_ptx(module)
    if parse_ptx(printed) != module:
        return f"it does not survive printing:\n{printed}"
    again, log = assemble(printed, "-O1")
    if not again or code_and_data(again) != code_and_data(cubin):
        return f"printed, it assembles to something else: {log}\n{printed}"
    return None


@ptxas.required
@pytest.mark.parametrize("part", range(4))
def test_kaio_and_ptxas_agree_and_what_is_printed_assembles_alike(part):
    found = {case: disagreement(case) for case in CASES[part::4]}
    assert {case: problem for case, problem in found.items() if problem} == {}
