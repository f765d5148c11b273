import numpy as np
import pytest

from kaio import BarrierError
from tests.hardware.blocks import zeros
from tests.sim.harness import run

TILE = ".shared .align 4 .b32 tile[128]; mov.u32 %r9, tile; mad.lo.u32 %r8, %t, 4, %r9;"


def test_a_barrier_waits_for_threads_that_come_from_later_code():
    body = f"""
        {TILE} setp.ge.u32 %p0, %t, 20; @%p0 bra late;
        st.shared.u32 [%r8], %i;
    meet:
        bar.sync 0;
        sub.u32 %r0, 69, %t; mad.lo.u32 %r0, %r0, 4, %r9; ld.shared.u32 %r1, [%r0];
        st.global.u32 [%e0], %r1; ret;
    late:
        st.shared.u32 [%r8], %i; bra meet;
    """
    (out,) = run(body, zeros(3, 70), grid=3, block=70)
    assert (out == np.arange(210).reshape(3, 70)[:, ::-1]).all()


@pytest.mark.parametrize("barrier", ["bar.sync 0;", "bar.sync 1, 96;"])
def test_threads_that_exit_later_count_as_gone(barrier):
    body = f"""
        setp.ge.u32 %p0, %t, 40; @%p0 bra leave;
        {barrier} ld.global.u32 %r0, [%a0+380]; st.global.u32 [%e0], %r0; ret;
    leave:
        st.global.u32 [%e0], 7;
    """
    assert (run(body, zeros(96), block=96)[0] == 7).all()


def test_named_barriers_pace_a_producer_and_a_consumer():
    body = f"""
        {TILE} mov.u32 %r0, 1; mov.u32 %r1, 0; setp.ge.u32 %p0, %t, 32; @%p0 bra produce;
    consume:
        bar.sync 1, 64; ld.shared.u32 %r2, [%r8+128]; mad.lo.u32 %r1, %r1, 10, %r2;
        bar.arrive 2, 64;
        add.u32 %r0, %r0, 1; setp.le.u32 %p1, %r0, 4; @%p1 bra consume;
        st.global.u32 [%e0], %r1; ret;
    produce:
        st.shared.u32 [%r8], %r0; bar.arrive 1, 64; bar.sync 2, 64;
        add.u32 %r0, %r0, 1; setp.le.u32 %p1, %r0, 4; @%p1 bra produce;
    """
    (out,) = run(body, zeros(2, 64), grid=2, block=64)
    assert (out[:, :32] == 1234).all()


def test_barrier_reductions():
    body = """
        setp.ge.u32 %p0, %t, 50; @%p0 ret;
        setp.lt.u32 %p1, %i, 80;
        bar.red.popc.u32 %r0, 0, %p1; bar.red.and.pred %p2, 0, %p1; bar.red.or.pred %p3, 0, !%p1;
        @%p2 add.u32 %r0, %r0, 100; @%p3 add.u32 %r0, %r0, 1000;
        st.global.u32 [%e0], %r0;
    """
    (out,) = run(body, zeros(3, 70), grid=3, block=70)
    assert (out[:, :50] == [[150], [1010], [1000]]).all()


def test_each_half_of_a_block_can_have_its_own_barrier():
    body = """
        shr.u32 %r0, %t, 6; setp.lt.u32 %p0, %t, 70;
        barrier.red.popc.u32 %r1, %r0, 64, %p0; st.global.u32 [%e0], %r1;
    """
    assert run(body, zeros(128), block=128)[0].tolist() == [64] * 64 + [6] * 64


def two_arms(first, second, split):
    return f"""
        setp.ge.u32 %p0, %i, {split}; @%p0 bra other;
        {first} st.global.u32 [%e0], 1; ret;
    other:
        {second} st.global.u32 [%e0], 1;
    """


@pytest.mark.parametrize("split", [16, 32])
def test_an_aligned_barrier_must_be_one_instruction(split):
    with pytest.raises(BarrierError) as caught:
        run(two_arms("bar.sync 0;", "bar.sync 0;", 64 + split), zeros(128), grid=2, block=64)
    first, *rest = str(caught.value).splitlines()
    assert first.startswith("divergent barrier")
    assert first.endswith("block (1, 0, 0)")
    assert rest == [
        f"  threads 0-{split - 1}: bar.sync at k.ptx:2",
        f"  threads {split}-63: bar.sync at k.ptx:4",
    ]


def test_an_unaligned_barrier_may_be_several():
    (out,) = run(two_arms("barrier.sync 0;", "barrier.sync 0;", 16), zeros(64), block=64)
    assert out.all()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("bar.sync 0;", "bar.sync 1;", r"(?s)deadlock.*0-31: .*k\.ptx:2.*32-63: .*k\.ptx:4"),
        ("bar.sync 1, 96;", "bar.sync 1, 96;", "deadlock"),
        ("bar.sync 1, 64;", "bar.sync 1, 32;", "disagree about how many take part in barrier 1"),
        ("mov.u32 %r0, 16; bar.sync %r0;", "", r"k\.ptx:2: there is no barrier 16"),
        ("mov.u32 %r0, 20; bar.sync 0, %r0;", "", "multiple of 32, not 20"),
    ],
)
def test_misused_barriers(first, second, message):
    with pytest.raises(BarrierError, match=message):
        run(two_arms(first, second, 32), zeros(64), block=64)
