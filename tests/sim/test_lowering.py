"""Calls, indexed jumps, the stack and the driver's functions, in PTX that no compiler writes."""

import ctypes
import itertools
import struct
import sys

import numpy as np
import pytest

from kaio import KernelError, OutOfBoundsError, PtxLoadError
from kaio.sim._lowering import _inlining
from kaio.sim._semantics._driver._printf import parse_format
from tests.hardware.blocks import zeros
from tests.sim.harness import run

STORE = "st.global.u32 [%e0], %r0;"
THREADS = np.arange(40)


@pytest.fixture(params=["copied", "jumped to"])
def both_ways(request, monkeypatch):
    if request.param == "jumped to":
        monkeypatch.setattr(_inlining, "_DEEPEST_INLINING", 0)


def results(body, outside=""):
    return run(body + STORE, zeros(40), outside=outside, block=40)[0].tolist()


@pytest.mark.parametrize(
    "function",
    [
        ".func (.reg .u32 r) f(.reg .u32 a, .reg .u32 b) { sub.u32 a, a, b; mov.u32 r, a; }",
        """.func (.param .u32 r) f(.param .u32 a, .reg .u32 b) { .reg .u32 x; .reg .u64 at;
        mov.u64 at, a; ld.local.u32 x, [at]; sub.u32 x, x, b; st.param.u32 [r], x; ret; }""",
    ],
    ids=["registers", "memory"],
)
@pytest.mark.parametrize(
    "call",
    [
        "add.u32 %r0, %t, 7; call (%r0), f, (%r0, 2);",
        """.param .u32 a; .param .u32 b; add.u32 %r0, %t, 7; st.param.u32 [a], %r0;
        st.param.u32 [b], 2; call (a), f, (a, b); ld.param.u32 %r0, [a];""",
    ],
    ids=["registers", "memory"],
)
def test_either_side_may_use_registers_or_memory(both_ways, function, call):
    assert results(call, function) == (THREADS + 5).tolist()


def test_a_result_that_is_also_an_argument_does_not_change_it(both_ways):
    swap = """.func (.param .b32 r[2]) f(.param .b32 a[2]) { .reg .b32 x;
        ld.param.b32 x, [a]; st.param.b32 [r+4], x; ld.param.b32 x, [a+4]; st.param.b32 [r], x; }"""
    call = """.param .b32 v[2]; st.param.b32 [v], 9; st.param.b32 [v+4], %t;
        call (v), f, (v); ld.param.b32 %r0, [v];"""
    assert results(call, swap) == THREADS.tolist()


def test_guards_several_results_aliases_and_exit(both_ways):
    outside = """.func (.reg .u32 q, .reg .f32 h) f(.reg .u32 a, .reg .f32 x) { .reg .pred p;
        setp.eq.u32 p, a, 3; @p exit; mov.f32 h, x; mov.u32 q, 100; setp.lt.u32 p, a, 8; @p ret;
        add.u32 q, q, a; }
        .func (.reg .u32 q, .reg .f32 h) g(.reg .u32 a, .reg .f32 x); .alias g, f;"""
    body = """mov.u32 %r0, 1; mov.f32 %f0, 0.0; setp.ge.u32 %p0, %t, 20;
        @!%p0 call (%r0, %f0), g, (%t, 2.0); cvt.rzi.u32.f32 %r1, %f0; add.u32 %r0, %r0, %r1;"""
    expected = np.select([THREADS == 3, THREADS < 8, THREADS < 20], [0, 102, 102 + THREADS], 1)
    assert results(body, outside) == expected.tolist()


def test_an_unsized_parameter(both_ways):
    total = """.func (.reg .u32 s) f(.reg .u32 n, .param .align 4 .b8 a[]) {
        .reg .u32 at, x; .reg .pred p; mov.u32 at, a; mov.u32 s, 0;
        more: setp.eq.u32 p, n, 0; @p ret; ld.local.u32 x, [at]; add.u32 s, s, x;
        add.u32 at, at, 4; sub.u32 n, n, 1; bra more; }"""
    body = """.param .align 4 .b8 v[8]; st.param.u32 [v], %t; st.param.u32 [v+4], 5;
        call (%r0), f, (2, v); call (%r1), f, (0); add.u32 %r0, %r0, %r1;"""
    assert results(body, total) == (THREADS + 5).tolist()
    with pytest.raises(OutOfBoundsError):
        results("call (%r0), f, (1);", total)


def test_a_kernels_names_do_not_hide_the_modules_from_a_function(both_ways):
    outside = ".global .u32 a = 7; .func (.reg .u32 r) f() { ld.global.u32 r, [a]; }"
    body = """.local .u32 a; st.local.u32 [a], %t; call (%r0), f; ld.local.u32 %r1, [a];
        add.u32 %r0, %r0, %r1;"""
    assert results(body, outside) == (THREADS + 7).tolist()


# Each level has a predicate, a narrow register and a local variable to keep.
SUM = """.func (.reg .u32 r) f(.reg .u32 n) { .reg .pred p, odd; .reg .u32 x; .reg .u16 h;
    .local .align 64 .u32 mine; mov.u32 r, 0; setp.eq.u32 p, n, 0; @p ret;
    st.u32 [mine], n; and.b32 x, n, 1; setp.ne.u32 odd, x, 0; cvt.u16.u32 h, n; sub.u32 n, n, 1;
    call (r), f, (n);
    ld.local.u32 x, [mine]; @odd add.u32 r, r, x; cvt.u32.u16 x, h; add.u32 r, r, x; }"""


def test_recursion_to_a_different_depth_in_each_thread():
    expected = np.cumsum(THREADS * (1 + THREADS % 2))
    assert results("call (%r0), f, (%t);", SUM) == expected.tolist()


def test_endless_recursion_is_a_stack_overflow():
    with pytest.raises(KernelError, match=r"k\.ptx:\d: stack overflow: .* thread \(0, 0, 0\)"):
        results("call (%r0), f, (1000000);", SUM)


def test_a_long_chain_and_a_wide_tree_of_calls_stay_small():
    chain = [".func (.reg .u32 r) f0(.reg .u32 a) { add.u32 r, a, 1; }"] + [
        f""".func (.reg .u32 r) f{n}(.reg .u32 a) {{ .reg .pred p; call (r), f{n - 1}, (a);
        setp.eq.u32 p, a, {100 + n}; @p call (r), f{n - 1}, (r); }}"""
        for n in range(1, 50)
    ]
    assert results("call (%r0), f49, (%t);", "\n".join(chain)) == (THREADS + 1).tolist()


def test_a_fault_in_a_function_names_its_line_and_the_call():
    outside = ".func f(.reg .u64 a) {\n st.global.u32 [a+4000], 1; }\n"
    with pytest.raises(OutOfBoundsError, match=r"(?s)k\.ptx:2: .*called from k\.ptx:4"):
        results("mov.u32 %r0, 0;\n call f, (%a0);", outside)


def test_a_stale_guess_for_a_swap_in_a_function_is_no_race():
    swap = """.global .u32 count; .func (.reg .u32 old) f(.param .u32 a) { .reg .u32 x, y;
        ld.param.u32 x, [a]; add.u32 y, x, 1; atom.global.cas.b32 old, [count], x, y; }"""
    body = """ld.global.u32 %r0, [count];
        again: mov.u32 %r1, %r0; call (%r0), f, (%r1); setp.ne.u32 %p0, %r0, %r1; @%p0 bra again;"""
    assert sorted(results(body, swap)) == THREADS.tolist()


POINTED_AT = """.func (.reg .u32 r) f(.reg .u32 a) { add.u32 r, a, 100; }
    .func (.param .u32 r) g(.param .u32 a) { st.param.u32 [r], 7; }
    .func h() {} .const .u64 table[] = {f, g}; .global .u64 other = h;"""
PICK = """and.b32 %r1, %t, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r1, 8, %d0;
    ld.const.u64 %d1, [%d0];
    t: .calltargets g, f; p: .callprototype (.reg .u32 _) _ (.reg .u32 _);"""


@pytest.mark.parametrize("candidates", ["table", "t", "p"])
def test_indirect_calls(both_ways, candidates):
    got = results(f"{PICK} call (%r0), %d1, (%t), {candidates};", POINTED_AT)
    assert got == np.where(THREADS % 2, 7, THREADS + 100).tolist()


@pytest.mark.parametrize("spoil", ["mov.u64 %d1, 0;", "ld.global.u64 %d1, [other];"])
def test_a_call_through_a_bad_pointer(spoil):
    with pytest.raises(KernelError, match="no function of this type"):
        results(f"{PICK} {spoil} call (%r0), %d1, (%t), p;", POINTED_AT)


def test_indexed_jumps():
    body = """rem.u32 %r1, %t, {}; t: .branchtargets a, b, b, c, a; mov.u32 %r0, 0; brx.idx %r1, t;
        a: add.u32 %r0, %r0, 1; b: add.u32 %r0, %r0, 10; c: add.u32 %r0, %r0, 100;"""
    assert results(body.format(5)) == [111, 110, 110, 100, 111] * 8
    with pytest.raises(KernelError, match=r"index 5 and only 5 labels.* thread \(5, 0, 0\)"):
        results(body.format(6))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"t: .branchtargets {'a,' * 999} a; a: {'brx.idx %t, t;' * 101}", "101000 possible"),
        (".param .b8 a[2000000];", "2000000 bytes of local memory"),
    ],
    ids=["targets", "local memory"],
)
def test_the_limits_of_linking(body, message):
    with pytest.raises(PtxLoadError, match=message):
        results(body)


def test_alloca_is_aligned_apart_and_freed(both_ways):
    outside = ".func f() { .reg .u32 a; alloca.u32 a, 4000; st.local.u32 [a], 0; }"
    body = """cvt.u64.u32 %d0, %t; add.u64 %d0, %d0, 4; alloca.u64 %d1, %d0; st.local.u32 [%d1], %t;
        mov.u32 %r2, 0; mov.u32 %r0, 0;
        again: call f; stacksave.u64 %d2; alloca.u64 %d3, 3000, 256; st.local.u32 [%d3], 0;
        cvt.u32.u64 %r1, %d3; and.b32 %r1, %r1, 255; add.u32 %r0, %r0, %r1; stackrestore.u64 %d2;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 10; @%p0 bra again;
        ld.local.u32 %r1, [%d1]; add.u32 %r0, %r0, %r1;"""
    assert results(body, outside) == THREADS.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("alloca.u64 %d0, -1;", "stack overflow"),
        ("stacksave.u32 %r0; add.u32 %r0, %r0, 16; stackrestore.u32 %r0;", "stackrestore of"),
    ],
)
def test_misuse_of_the_stack(body, message):
    with pytest.raises(KernelError, match=message):
        results(body)


def test_vector_registers():
    body = """.reg .v2 .u32 v; mov.u32 %r1, 5; mov.v2.u32 v, {%t, %r1}; mov.v2.u32 {%r1, %r2}, v;
        mov.v2.u32 {%r1, %r2}, {%r2, %r1}; mad.lo.u32 %r0, %r1, v.y, %r2;"""
    assert results(body) == (THREADS + 25).tolist()


def test_initial_values_that_are_addresses():
    outside = """.const .u32 pad; .const .u32 c[] = {1, 20}; .global .u32 g[] = {3, 400};
        .global .u64 p[] = {generic(c)+4, c, g+4};
        .global .align 8 .u8 bytes[] = {0xFF(g), 0xFF00(g), 0xFF0000(g), 0xFF000000(g),
        0xFF00000000(g), 0xFF0000000000(g), 0xFF000000000000(g), 0xFF00000000000000(g)};"""
    body = """ld.global.u64 %d0, p[0]; ld.u32 %r0, [%d0];
        ld.global.u64 %d0, p[1]; ld.const.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1;
        ld.global.u64 %d0, p[2]; ld.global.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1;
        ld.global.u64 %d0, [bytes]; ld.global.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1;"""
    assert results(body, outside) == [424] * 40


HEAP = ".extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);"


def test_malloc_gives_null_when_the_heap_is_full():
    body = "call (%d0), malloc, (1048576); setp.ne.u64 %p0, %d0, 0; selp.u32 %r0, 1, 0, %p0;"
    assert results(body, HEAP) == [1] * 8 + [0] * 32


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("st.u32 [%d0+8], 1;", "out of bounds"),
        ("call free, (%d0); st.u32 [%d0], 1;", "out of bounds"),
        ("call free, (%d0); call free, (%d0);", "has been freed"),
        ("call free, (%a0);", "malloc did not return"),
    ],
)
def test_misuse_of_the_heap(misuse, message):
    with pytest.raises(KernelError, match=message):
        results(f"call (%d0), malloc, (8); {misuse}", HEAP)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cnpGetDevice", "does not support calls of"), ("free", "must be declared with")],
)
def test_the_drivers_other_functions_are_refused(name, message):
    with pytest.raises(PtxLoadError, match=message):
        results(f"call {name};", f".extern .func {name}();")


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_formats_agree_with_the_c_library():
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(500)
    integers = [(letter, n, ctypes.c_uint64(n)) for letter in "diouxX" for n in (0, 42, 2**64 - 7)]
    integers += [(length + letter, *rest) for length in ("h", "ll") for letter, *rest in integers]
    reals = [
        (letter, *struct.unpack("<Q", struct.pack("<d", x)), ctypes.c_double(x))
        for letter in "feEgGaA"
        for x in (0.0, -1.5, 1234.5678e-9, 0.999999999, float("inf"), float("nan"))
    ]
    others = [("c", 65, 65), ("s", "text", b"text")]
    for flags, width, precision, (letter, value, argument) in itertools.product(
        ("", "-", "+0", " ", "#", "#0"), ("", "14"), ("", ".0", ".3"), integers + reals + others
    ):
        text = f"%{flags}{width}{precision}{letter}"
        libc.snprintf(buffer, len(buffer), text.encode(), argument)
        assert parse_format(text)[1].render([], value) == buffer.value.decode(), (text, value)
