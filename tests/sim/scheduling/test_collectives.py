import numpy as np
import pytest

from kaio import BarrierError
from kaio.parse import parse_ptx
from tests.hardware.blocks import zeros
from tests.sim.harness import launch, run

STORE = "st.global.u32 [%e0], %r0;"
JUNK = 0xFFFFFFFF


def test_a_shuffle_from_a_missing_lane_gives_junk():
    body = f"setp.eq.u32 %p0, %t, 5; @%p0 ret; shfl.sync.down.b32 %r0, %t, 1, 31, -1; {STORE}"
    (out,) = run(body, zeros(35), block=35, checks=False)
    assert out.tolist() == [1, 2, 3, 4, JUNK, 0, *range(7, 32), 31, 33, 34, JUNK]


def test_a_shuffle_reports_whether_its_source_was_in_range():
    body = f"shfl.sync.up.b32 %r0|%p0, %t, 3, 0x1800, -1; @!%p0 mov.u32 %r0, 99; {STORE}"
    (out,) = run(body, zeros(32), block=32)
    assert out.tolist() == [t - 3 if t % 8 >= 3 else 99 for t in range(32)]


def test_lanes_meet_from_different_instructions():
    body = f"""
        and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1; @%p0 bra odd;
        shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; {STORE} ret;
    odd:
        add.u32 %r2, %t, 100; shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1; st.global.u32 [%e0], %r3;
    """
    (out,) = run(body, zeros(64), block=64)
    assert out.tolist() == [t - 1 if t % 2 else t + 101 for t in range(64)]


def test_complete_warps_go_on_while_others_wait():
    body = """
        setp.eq.u32 %p0, %t, 40; @%p0 bra wait;
    meet:
        redux.sync.add.u32 %r0, %t, -1; st.volatile.global.u32 [%e0], %r0; ret;
    wait:
        ld.volatile.global.u32 %r1, [%a0]; setp.eq.u32 %p1, %r1, 0; @%p1 bra wait;
        bra meet;
    """
    (out,) = run(body, zeros(64), block=64)
    assert out.tolist() == [sum(range(32))] * 32 + [sum(range(32, 64))] * 32


@pytest.mark.parametrize(
    ("code", "low", "high"),
    [
        ("redux.sync.add.u32 %r0, %t, %r1;", 120, 70),
        ("redux.sync.min.u32 %r0, %t, %r1;", 0, 16),
        ("redux.sync.and.b32 %r0, %t, %r1;", 0, 16),
        ("setp.gt.u32 %p1, %t, 13; vote.sync.ballot.b32 %r0, %p1, %r1;", 0xC000, 0xF0000),
        ("setp.gt.u32 %p1, %t, 13; vote.sync.all.pred %p2, %p1, %r1; selp.u32 %r0,1,0,%p2;", 0, 1),
        ("setp.gt.u32 %p1, %t, 13; vote.sync.any.pred %p2, !%p1, %r1; selp.u32 %r0,1,0,%p2;", 1, 0),
        ("setp.gt.u32 %p1, %t, 17; vote.sync.uni.pred %p2, %p1, %r1; selp.u32 %r0,1,0,%p2;", 1, 0),
        ("shr.u32 %r2, %t, 2; match.all.sync.b32 %r0|%p1, %r2, %r1;", 0, 0xF0000),
        ("match.any.sync.b64 %r0, %a0, %r1;", 0xFFFF, 0xF0000),
    ],
)
def test_halves_of_a_partial_warp_with_masks_of_their_own(code, low, high):
    body = f"setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0; {code} {STORE}"
    (out,) = run(body, zeros(40), grid=2, block=20)
    assert out.tolist() == ([low] * 16 + [high] * 4) * 2


@pytest.mark.parametrize(("flags", "expected"), [("max", 2), ("max.abs", 5), ("min.NaN", np.nan)])
def test_float_reductions(flags, expected):
    text = f"""
        .version 8.8 .target sm_100a .address_size 64 .visible .entry k(.param .u64 x) {{
        .reg .b64 %d; .reg .b32 %t; .reg .f32 %f;
        ld.param.u64 %d, [x]; mov.u32 %t, %tid.x; mad.wide.u32 %d, %t, 4, %d;
        ld.global.f32 %f, [%d]; redux.sync.{flags}.f32 %f, %f, -1; st.global.f32 [%d], %f; }}
    """
    (out,) = launch(parse_ptx(text), np.array([-5, np.nan, 2], np.float32), block=3)
    np.testing.assert_array_equal(out, [expected] * 3)


def test_a_mask_must_include_its_own_thread():
    with pytest.raises(BarrierError, match=r"mask 0x0000ffff, .* thread \(16, 0, 0\)"):
        run("bar.warp.sync 0xffff;", block=32)


def test_lanes_that_skip_a_collective_and_wait_elsewhere_deadlock():
    body = "setp.lt.u32 %p0, %t, 8;\n@%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1;\nbar.sync 0;"
    who = r"(?s)threads 0-7: .*shfl\.sync\.idx\.b32 at k\.ptx:2.*threads 8-31: .*at k\.ptx:3"
    with pytest.raises(BarrierError, match=who):
        run(body, block=32)
