import copy
import pickle

import pytest

import kaio
from kaio.emit import emit_ptx
from kaio.ir import Addr, Imm, Not, Pair, Reg, Symbol
from kaio.parse import parse_ptx
from kaio.parse._outline import parse_outline

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
PROGRAM = (
    HEADER
    + """
.const .align 4 .f32 weights[] = {0f3F800000, 0.5};
.extern .shared .align 16 .b8 pool[];
.visible .entry k(.param .u64 .ptr .global .align 16 out, .param .align 8 .b8 settings[24])
.maxntid 128
{
    .reg .b32 %r<3>; .reg .pred %p, %q;  /* two
    lines */
    .shared .b32 tile[4][8];
    .loc 1 7 0
    mov.u32 %r1, -0x10;
    setp.lt.s32 %p|%q, %r1, 010;
    { .reg .b32 %r1; again: ld.shared.b32 { %r1 }, [ tile + 4 ]; @!%p bra again; }
    { again: @%q bra again; }
    st.shared.b32 [%r1+-4], %r1;
    ret;
}
.file 1 "model.py"
"""
)


def test_declarations():
    module = parse_ptx(PROGRAM)
    module.validate()
    weights, pool = module.variables
    (kernel,) = module.kernels
    assert (weights.count, weights.initial.hex(), pool.extern) == (2, "0000803f0000003f", True)
    assert [(p.name, p.nbytes, p.align) for p in kernel.params] == [
        ("out", 8, None),
        ("settings", 24, 8),
    ]
    assert (kernel.max_block, kernel.variables[0].count) == ((128, 1, 1), 32)


def test_operands_scopes_and_locations():
    move, compare, load, first, second, store, _ = parse_ptx(PROGRAM).kernels[0].instructions()
    p, q, outer = Reg("%p", "pred"), Reg("%q", "pred"), Reg("%r1", "b32")
    assert move.operands == (outer, Imm(-16))
    assert compare.operands == (Pair(p, q), outer, Imm(8))
    assert load.operands[0] != outer and load.operands[1] == Addr(Symbol("tile"), 4)
    assert first.guard == Not(p) and first.operands != second.operands
    assert store.operands == (Addr(outer, -4), outer)
    assert (str(move.loc), move.loc.ptx_line) == ("model.py:7", 14)


def test_printing_what_was_parsed_is_stable():
    module = parse_ptx(PROGRAM)
    assert parse_ptx(emit_ptx(module)) == module


def test_retargeting():
    text = HEADER + ".entry k() { .reg .f32 %f; tanh.approx.f32 %f, 0f00000000; }"
    assert emit_ptx(parse_ptx(text, target="sm_75")).startswith(".version 7.0\n.target sm_75\n")
    with pytest.raises(
        kaio.ValidationError, match=r"<ptx>:4: .* requires sm_75\+, target is sm_70"
    ):
        parse_ptx(text, target="sm_70").validate()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "1:1: expected '.version'"),
        (".version 8.0\n.target sm_99", "2:9: unknown target"),
        (".version 8.0\n.target sm_90\n.address_size 32", "needs .address_size 64"),
        (HEADER + ".entry k() {\n  frob.b32 %r1;\n}", "5:3: unknown or unsupported instruction"),
        (HEADER + ".entry k() { mov.b32 %r1, 0; }", "4:22: register %r1 is not declared"),
        (HEADER + ".entry k() { .reg .b32 %r<2>; mov.b32 %r2, 0; }", "%r2 is not declared"),
        (HEADER + ".entry k() { bar.sync 0\nret; }", "5:1: expected ',' or ';'"),
        (HEADER + ".entry k() { bar.sync 99999999999999999999; }", "does not fit in 64 bits"),
        (HEADER + ".entry k() { ret;", "ends too soon"),
        (HEADER + "/* never", "4:1: this comment is never closed"),
        (HEADER + ".entry k() " + "{" * 200 + "}" * 200, "nest more than"),
    ],
)
def test_errors_give_line_and_column(text, expected):
    with pytest.raises(kaio.PtxLoadError) as caught:
        parse_ptx(text)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".entry k() { .reg .b32 %r<99999999999>; }", "at most 16777216 registers"),
        (".global .b8 a[99999999999][99999999999];", "can take 4 GiB"),
        (".global .b8 a<99999999999>;", "ranges name more than 65536"),
        (".entry k() { t: .branchtargets a<99999999999>; }", "ranges name more than 65536"),
        (".global .b8 a" + "[1]" * 101 + ";", "can have 100 axes"),
        (".global .b8 a = " + "(" * 9999, "nest more than 100"),
        (".global .b8 a = " + "-" * 9999, "nest more than 100"),
        (".global .b8 a = " + "1?1:" * 9999, "nest more than 100"),
        (".global .b8 a = " + "1" * 9999, "too long"),
    ],
    ids=lambda value: value[:30],
)
def test_limits(text, expected):
    with pytest.raises(kaio.PtxLoadError, match=rf"<ptx>:4:\d+: .*{expected}"):
        parse_ptx(HEADER + text)


def test_a_text_that_is_too_long_is_not_read():
    with pytest.raises(kaio.PtxLoadError, match="the parser takes 67108864"):
        parse_ptx(";" * (2**26 + 1))


def test_the_deepest_nesting_fits_in_pythons_stack():
    array = ".global .b8 a" + "[1]" * 100 + "=" + "{" * 100 + "(" * 100 + "7" + ")" * 100
    text = f"{HEADER}.entry k() {'{' * 100} {array} {'}' * 100}; {'}' * 100}"
    assert parse_ptx(text).variables[0].initial == b"\7"


@pytest.mark.parametrize(
    "code",
    [
        "tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%d, {%r0}];",
        "suld.b.1d.b32.trap {%r0}, [%d, {%r1}];",
        "wmma.load.a.sync.aligned.row.m16n16k16.s8 {%r0, %r1}, [%d];",
        "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r0, %r1}, {%r0, %r1},"
        " {%r0, %r1}, %r2, 0;",
        "tcgen05.fence::before_thread_sync;",
        "} .global .texref t; .func f() {",
    ],
)
def test_what_is_not_supported_says_so_and_still_has_an_outline(code):
    text = f"{HEADER}.entry k(.param .u64 a) {{ .reg .b32 %r<4>; .reg .b64 %d; {code} }}"
    with pytest.raises(kaio.PtxLoadError, match="not supported"):
        parse_ptx(text)
    kernels, variables, is_complete = parse_outline(text)  # all that a GPU's loader reads
    assert is_complete
    assert ([param.name for param in kernels["k"].params], variables) == (["a"], [])


def test_a_module_can_be_pickled_and_copied():
    module = parse_ptx(PROGRAM)
    for other in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert other == module
        other.validate()
