"""Holds declarations, scopes, calls and directives to ptxas, on the cases in structure.txt.

ptxas sees a fifth of them, or all if KAIO_ALL_CASES is set.
"""

import os
from pathlib import Path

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
#: Both refuse the cases with the first mark, and only kaio those with the second.
MARKS = ("ILLEGAL ", "STRICTER ")
CASES = [
    line
    for line in Path(__file__).with_name("structure.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def expand(case):
    for short, text in (SHORTHAND | dict.fromkeys(MARKS, "")).items():
        case = case.replace(short, text)
    return case if case.startswith(".version") else HEADER + case


def accepted(case):
    try:
        module = parse_ptx(expand(case))
        module.validate()
    except (kaio.PtxLoadError, kaio.ValidationError):
        return None
    return module


def test_legal_cases_survive_printing_and_the_others_are_refused():
    for case in CASES:
        module = accepted(case)
        assert (module is None) == case.startswith(MARKS), case
        assert module is None or parse_ptx(emit_ptx(module)) == module, case


@ptxas.required
def test_ptxas_agrees_and_makes_the_same_of_what_is_printed():
    for case in CASES if os.environ.get("KAIO_ALL_CASES") else CASES[::5]:
        cubin, log = assemble(expand(case), "-O1")
        assert (cubin is None) == case.startswith("ILLEGAL"), (case, log)
        if module := accepted(case):
            again, log = assemble(emit_ptx(module), "-O1")
            assert again and code_and_data(again) == code_and_data(cubin), (case, log)
