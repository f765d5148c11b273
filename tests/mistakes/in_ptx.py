"""Mistakes in PTX. The text between « and » is the correction, and between ⟦ and ⟧ the mistake."""

import re

import numpy as np

from kaio import BarrierError, KernelError, OutOfBoundsError, RaceError, UninitializedReadError
from tests.hardware.blocks import (
    CLUSTER_SYNC,
    COMPLETE_TX,
    case_of,
    expect,
    fill,
    report,
    wait,
    zeros,
)
from tests.mistakes import Mistake

MISTAKES = {}
RAMP = np.arange(128)


def mistake(name, body, error, text, expected, *, tool=None, data=None, **config):
    """%a0 counts from 0, and %r0 and %d0 are the addresses of a thread's own word there and in
    shared memory. Each thread's result is %r1.
    """

    def run(device, fixed):
        chosen = re.sub("⟦.*?⟧|[«»]" if fixed else "«.*?»|[⟦⟧]", "", body, flags=re.DOTALL)
        start = "mad.lo.u32 %r0, %t, 4, %s; mad.wide.u32 %d0, %t, 4, %a0; mov.u32 %r1, 0;"
        arrays = np.arange(1024, dtype=np.uint32) if data is None else data, zeros(len(expected))
        case = case_of(name, f"{start}\n{chosen}\n{report('%r1')}", *arrays, **config)
        if config.get("cluster"):  # the last barrier is the body's to give
            before, _, after = case.ptx.rpartition(CLUSTER_SYNC)
            case = case._replace(ptx=before + after)
        (result,) = case.run(device).values()
        assert not fixed or np.array_equal(result, expected), result

    MISTAKES[name] = Mistake(run, error, (text,), tool)


mistake(
    "misaligned",
    "ld.global.u32 %r1, [%d0+«4»⟦2⟧];",
    KernelError,
    r"misaligned.*thread \(0, 0, 0\).*byte 2 of a0",
    RAMP + 1,
    tool="memcheck",
)
mistake(
    "past_an_allocation",
    "ld.global.u32 %r1, [%d0+«3584»⟦3588⟧];",
    OutOfBoundsError,
    r"thread \(127, 0, 0\).*a0\[1024\]",
    RAMP + 896,
    tool="memcheck",
)
mistake(
    "mask_without_the_thread",
    "ld.global.u32 %r2, [%a0+64]; shr.b32 %r2, -1, «0»⟦%r2⟧; bar.warp.sync %r2;",
    BarrierError,
    "leaves out its own thread",
    0 * RAMP,
    tool="synccheck",
)
mistake(
    "named_barrier_for_too_many",
    """setp.lt.u32 %p0, %t, 64; @%p0 bar.sync 1, «64»⟦96⟧;
    bar.sync 0;""",
    BarrierError,
    r"deadlock.*threads 0-63: waiting .*:\d+\n  threads 64-127: waiting",
    0 * RAMP,
)
mistake(
    "warp_left_out_of_a_named_barrier",
    """st.shared.u32 [%r0], %t; setp.lt.u32 %p0, %t, «128»⟦96⟧; @%p0 bar.sync 1, «128»⟦96⟧;
    xor.b32 %r2, %r0, 256; ld.shared.u32 %r1, [%r2];""",
    RaceError,
    r"smem\[32\].*thread \(96, 0, 0\).*thread \(32, 0, 0\)",
    RAMP ^ 64,
    tool="racecheck",
)

_COPY = "cp.async.ca.shared.global [%r0], [%d0], 4; cp.async.commit_group;"
_NEIGHBOUR = "xor.b32 %r2, %r0, 128; ld.shared.u32 %r1, [%r2];"
mistake(
    "copy_not_waited_for",
    f"{_COPY} «cp.async.wait_group 0;» bar.sync 0;\n{_NEIGHBOUR}",
    RaceError,
    r"read of smem\[32\].* before an asynchronous write.*cp\.async\.wait_group",
    RAMP ^ 32,
    tool="racecheck",
)
mistake(
    "copy_with_no_barrier",
    f"{_COPY} cp.async.wait_group 0; «bar.sync 0;»\n{_NEIGHBOUR}",
    RaceError,
    r"smem\[32\].*thread \(0, 0, 0\).*thread \(32, 0, 0\)",
    RAMP ^ 32,
    tool="racecheck",
)
mistake(
    "newest_copy_not_waited_for",
    f"""{_COPY} cp.async.ca.shared.global [%r0+512], [%d0+512], 4; cp.async.commit_group;
    cp.async.wait_group 1; ld.shared.u32 %r1, [%r0⟦+512⟧]; cp.async.wait_all;""",
    RaceError,
    r"read of smem\[128\]",
    RAMP,
    tool="racecheck",
)

_LOAD = f"@%first cp.async.bulk.shared::cluster.global.{COMPLETE_TX} [%s], [%a0], 512, [%bar];"
mistake(
    "bulk_copy_not_waited_for",
    f"{expect(512)} {_LOAD} «{wait()}» bar.sync 0;\nld.shared.u32 %r1, [%r0]; {wait()}",
    RaceError,
    r"read of smem\[0\].*mbarrier",
    RAMP,
    tool="racecheck",
)
mistake(
    "wait_for_the_wrong_phase",
    f"""{expect(512)} {_LOAD} {wait()} bar.sync 0;
    @!%first bra skip; {expect(512)} {_LOAD.replace("[%a0]", "[%a0+512]")} skip:
    ⟦{wait(0)}⟧ «{wait(1)}» ld.shared.u32 %r1, [%r0];""",
    KernelError,
    "phase",
    RAMP + 128,
)
mistake(
    "too_many_bytes_expected",
    f"{expect('«512»⟦528⟧')} {_LOAD}\n{wait()} ld.shared.u32 %r1, [%r0];",
    BarrierError,
    r"deadlock.*threads 0-127: waiting for phase 0 .* bars\[0\].* lacks 16 bytes",
    RAMP,
)
mistake(
    "deadlock_in_a_loop_that_reads_the_clock",
    """«@%first mbarrier.arrive.shared.b64 _, [%bar];» mov.u64 %d1, %globaltimer;
    poll: mbarrier.test_wait.parity.shared.b64 %p0, [%bar], 0; @%p0 bra done;
    mov.u64 %d2, %globaltimer; sub.u64 %d2, %d2, %d1; shr.u64 %d2, %d2, 2; cvt.u32.u64 %r2, %d2;
    setp.lt.u64 %p1, %d2, 1000; @%p1 bra poll; nanosleep.u32 %r2; bra poll; done:""",
    BarrierError,
    "deadlock.*lacks 1 of 1 arrivals",
    0 * RAMP,
)
mistake(
    "mbarrier_never_initialised",
    f"""«@%first mbarrier.init.shared.b64 [%bar+8], 128;» bar.sync 0;
    mbarrier.arrive.shared.b64 _, [%bar+8]; {wait(0, "%bar+8")}""",
    UninitializedReadError,
    r"bars\[1\].*no mbarrier\.init",
    0 * RAMP,
)
mistake(
    "mbarrier_used_before_all_see_it",
    f"""@%first mbarrier.init.shared.b64 [%bar+8], 128; «bar.sync 0;»
    mbarrier.arrive.shared.b64 _, [%bar+8]; {wait(0, "%bar+8")}""",
    RaceError,
    r"bars\[1\].*thread \(1, 0, 0\)",
    0 * RAMP,
)

_STORE = """@%first cp.async.bulk.global.shared::cta.bulk_group [%a0], [%s], 512;
    cp.async.bulk.commit_group;"""
_STORED = "cp.async.bulk.wait_group 0; bar.sync 0; ld.volatile.global.u32 %r1, [%d0];"
mistake(
    "no_proxy_fence",
    f"st.shared.u32 [%r0], 7; «fence.proxy.async;» bar.sync 0;\n{_STORE} {_STORED}",
    RaceError,
    r"smem\[0\].*fence\.proxy\.async",
    0 * RAMP + 7,
)
mistake(
    "source_of_a_store_overwritten",
    f"""{fill(512)} {_STORE} «cp.async.bulk.wait_group.read 0;» bar.sync 0;
    st.shared.u32 [%r0], 0; {_STORED}""",
    RaceError,
    r"write of smem\[0\].*wait_group\.read",
    RAMP,
)

_ONES = np.ones(2048, np.float16).view(np.uint32)
_MMA = f"""{fill(4096)} bfe.u32 %r2, %s, 4, 14; cvt.u64.u32 %d1, %r2; or.b64 %d1, %d1, 0x1000080000;
    wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {{%r4, %r5, %r6, %r7}}, %d1, %d1, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;"""
_MMA_WAIT = "wgmma.wait_group.sync.aligned 0;"
_MMA_RESULT = f"{_MMA_WAIT} cvt.rzi.u32.f32 %r1, %r4;"
_MMA_OF_REGISTERS = _MMA.replace("%d1, %d1, 0, 1, 1, 0,", "{%r8, %r8, %r8, %r8}, %d1, 0, 1, 1,")
mistake(
    "sums_not_waited_for",
    f"{_MMA} «{_MMA_WAIT}»\ncvt.rzi.u32.f32 %r1, %r4; {_MMA_WAIT}",
    RaceError,
    "%r4 is read before the wgmma",
    0 * RAMP + 16,
    data=_ONES,
)
mistake(
    "factors_overwritten",
    f"{_MMA} «{_MMA_WAIT}» bar.sync 0;\nst.shared.u32 [%r0], 0; {_MMA_RESULT}",
    RaceError,
    r"write of smem\[0\].*wgmma\.wait_group",
    0 * RAMP + 16,
    data=_ONES,
)
mistake(
    "factors_in_registers_overwritten",
    f"""mov.u32 %r8, 0x3c003c00; {_MMA_OF_REGISTERS}
    «{_MMA_WAIT}» ld.shared.u32 %r8, [%r0]; {_MMA_RESULT}""",
    RaceError,
    "%r8 is written before the wgmma",
    0 * RAMP + 16,
    data=_ONES,
)
_FACTOR_LOOP = f"""{fill(4096)} bfe.u32 %r2, %s, 4, 14; cvt.u64.u32 %d1, %r2;
    or.b64 %d1, %d1, 0x1000080000; mov.u32 %r3, 0; mov.u32 %r9, 0x3c003c00;
    turn: TOP setp.ne.u32 %p0, %r3, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
        {{%r4, %r5, %r6, %r7}}, {{%r8, %r8, %r8, %r8}}, %d1, %p0, 1, 1, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned «0»⟦1⟧;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 2; @%p0 bra turn; {_MMA_RESULT}"""
for _name, _top, _sum in (
    ("loaded", "ld.shared.u32 %r8, [%r0];", 32),
    ("moved", "mov.u32 %r8, %r9; add.u32 %r9, %r9, 0x04000400;", 48),
):
    mistake(
        f"factors_{_name}_at_the_top_of_a_loop",
        _FACTOR_LOOP.replace("TOP", _top),
        RaceError,
        "operand A in %r8 is written before the wgmma.*wait_group 0.*two sets",
        0 * RAMP + _sum,
        data=_ONES,
    )

_REMOTE = """st.shared.u32 [%r0], %i; xor.b32 %r2, %b, 1; mapa.shared::cluster.u32 %r2, %r0, %r2;
    {before}\nld.shared::cluster.u32 %r1, [%r2]; {after}"""
_PAIR = {"expected": np.arange(256) ^ 128, "grid": 2, "cluster": 2}
mistake(
    "block_barrier_in_a_cluster",
    _REMOTE.format(before=f"«{CLUSTER_SYNC}»⟦bar.sync 0;⟧", after=CLUSTER_SYNC),
    RaceError,
    r"smem\[0\].*block \(0, 0, 0\).*block \(1, 0, 0\)",
    **_PAIR,
)
mistake(
    "exit_while_others_read",
    _REMOTE.format(before=CLUSTER_SYNC, after=f"«{CLUSTER_SYNC}»"),
    RaceError,
    r"block \(0, 0, 0\) .* may exit.*cluster barrier",
    tool="racecheck",
    **_PAIR,
)
