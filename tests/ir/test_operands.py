"""The rarer kinds of operand are printed as they were parsed, and mean what the manual says."""

import pytest

from kaio import PtxLoadError, ValidationError
from kaio.emit import emit_ptx
from kaio.parse import parse_ptx
from tests.hardware.blocks import zeros
from tests.sim.harness import launch, module_of

ODD = "and.b32 %r1, %t, 1; setp.ne.u32 %p1, %r1, 0;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ODD + "selp.u32 %r0, 7, 8, !%p1;", [7, 8, 7, 8]),
        (
            ODD + "setp.lt.u32 %p2, %t, 2; and.pred %p0, !%p1, !%p2; selp.u32 %r0, 1, 0, %p0;",
            [0, 0, 1, 0],
        ),
        (ODD + "mov.pred %p0, !%p1; not.pred %p0, !%p0; selp.u32 %r0, 1, 0, %p0;", [1, 0, 1, 0]),
        ("lop3.and.b32 _|%p0, %t, 2, 0, 0xC0, 1; selp.u32 %r0, 1, 0, %p0;", [0, 0, 1, 1]),
        ("setp.lt.u32 _|%p0, %t, 1; setp.eq.u32 _, %t, 1; selp.u32 %r0, 1, 0, %p0;", [0, 1, 1, 1]),
        ("mov.v4.u32 {%r0, %r1, %r2, _}, %ntid; add.u32 %r0, %r0, %r1;", [5, 5, 5, 5]),
        (
            "mov.b64 %d0, {%tid.x, %ntid.x}; shr.u64 %d0, %d0, 1; cvt.u32.u64 %r0, %d0;",
            [0, 0, 1, 1],
        ),
        (
            "sub.u64 %d0, %e0, 0x100000004; st.u32 [%d0+0x100000004], {%t}; ld.u32 {%r0}, [%e0];",
            [0, 1, 2, 3],
        ),
    ],
)
def test_operands(body, expected):
    module = module_of(body + "st.u32 [%e0], %r0;", 1)
    assert parse_ptx(emit_ptx(module)) == module
    assert launch(module, zeros(4), block=4)[0].tolist() == expected


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("add.u32 %r0, {%r1}, 1;", "operand 2 of add.u32 must be u32, not a vector of 1"),
        ("bar.red.cta.popc.u32 %r0, 0, %p0;", r"\.cta\.red must come first"),
        ("mov.u32 %r0, far;", "too narrow for the address of far"),
        ("cvta.shared.u64 %d0, far;", "names far, which is in global memory"),
        ("mbarrier.inval.b64 [far];", "names far, which is in global memory"),
        ("vadd4.u32.u32.u32 %r0, %r1, 1, %r2;", "operand 3 .* must be a register"),
        ("vmad.s32.s32.s32 %r0, -%r1, %r2, -%r3;", "the product or the addend, but not both"),
        ("createpolicy.fractional.L2::evict_last.b64 %d0, 1.5;", "at most 1"),
    ],
)
def test_refusals_say_what_is_wrong(body, reason):
    with pytest.raises((ValidationError, PtxLoadError), match=reason):
        module_of(body, outside=".global .b64 far;")
