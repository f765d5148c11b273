"""Each mistake in a pipeline is named. The pipeline as it stands is the corrected twin of all."""

import re

import pytest

from kaio import BarrierError, RaceError
from tests.hardware.blocks import CLUSTER_SYNC, wait
from tests.mistakes.pipeline import WAIT_EMPTY, WAIT_FULL, multiply

DEC, INC = "setmaxnreg.dec.sync.aligned.u32 40;", "setmaxnreg.inc.sync.aligned.u32 232;"
BYTES, PAIR = "[%full], 17408;", {"cluster": 2}
PROXY_FENCE = "fence.proxy.async.shared::cta; bar.sync %k, 128;"
WAIT_OLDER, WAIT_ALL = "wgmma.wait_group.sync.aligned 1;", "wgmma.wait_group.sync.aligned 0;"
MMA_FENCE = "wgmma.fence.sync.aligned;"
SLOWLY = """mov.u32 %k, 0;
    nap: nanosleep.u32 9; add.u32 %k, %k, 1; setp.lt.u32 %p, %k, 8; @%p bra nap;"""
OWN_BLOCK_ONLY = [
    ("], 4;", "], 2;"),
    ("%held, 0;@%leads", "%held, %rank;@%leads"),
    ("%held, 1;@%leads mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%x];", "%held, 1;"),
]

#: The changes, the options, the error, and what it says, in order.
MISTAKES = {
    "registers_over_budget": (
        [(INC, INC.replace("232", "240"))],
        {},
        BarrierError,
        r"register budget.* 40 \+ 240 \+ 240 = 520 .* 3 x 168 = 504",
        r":\d+: threads 0-127 have 40.*:\d+: threads 256-383 ask for 240",
    ),
    "registers_over_the_budget_of_two_blocks": (
        [(".maxnreg 168", ".minnctapersm 2")],
        {},
        BarrierError,
        r"40 \+ 232 \+ 232 = 504 .* 3 x 80 = 240",
    ),
    "producer_exits_with_its_registers": (
        [(DEC, "")],
        {},
        BarrierError,
        r"168 \+ 232 \+ 232 = 632.*threads 0-127 keep their 168.*exiting does not",
    ),
    "too_many_registers_at_entry": (
        [(".maxnreg 168", ".maxnreg 176")],
        {},
        BarrierError,
        "384 threads that start with 176 registers",
    ),
    "inc_to_fewer": (
        [(INC, INC.replace("232", "160"))],
        {},
        BarrierError,
        "setmaxnreg.inc 160 can only raise .* 168 at entry",
    ),
    "dec_to_more": (
        [(DEC, f"{DEC}\n{DEC.replace('40', '48')}")],
        {},
        BarrierError,
        r"setmaxnreg.dec 48 can only lower .* 40.*:\d+: that was set here",
    ),
    "one_warp_gives_its_registers": (
        [(DEC, f"setp.ge.u32 %p, %t, 32; @%p bra end; {DEC}")],
        {},
        BarrierError,
        "register budget.*threads 0-127 go to 40, but only 1 of their 4 warps",
    ),
    "one_warp_gives_registers_that_nobody_needs": (
        [(DEC, f"setp.ge.u32 %p, %t, 32; @%p bra end; {DEC}"), (INC, "")],
        {},
        BarrierError,
        r"only some warps of a warpgroup run setmaxnreg.dec 40.*thread \(32, 0, 0\)",
    ),
    "one_thread_gives_its_registers": (
        [(DEC, f"@!%leads bra end; {DEC}")],
        {},
        BarrierError,
        "setmaxnreg.* needs all 32 threads",
    ),
    "one_thread_gives_its_registers_while_the_rest_wait": (
        [(DEC, f"@!%leads bra end; {DEC}")],
        PAIR,
        BarrierError,
        "setmaxnreg.dec 40.* only part of a warp",
    ),
    "warps_disagree_about_registers": (
        [
            (DEC, f"setp.ge.u32 %p, %t, 32; @%p bra idle; {DEC}"),
            ("end:", "bra end;\nidle: setmaxnreg.dec.sync.aligned.u32 24; end:"),
        ],
        {},
        BarrierError,
        "warps of a warpgroup disagree",
    ),
    "too_many_bytes": (
        [(BYTES, "[%full], 17424;")],
        {},
        BarrierError,
        r"Wrong byte count: .* full\[0\].* expected 17424 bytes in phase 0, .* brought 17408",
        r":\d+: this expects 17424 bytes.*:\d+: this brings 16384 bytes.*this brings 1024",
    ),
    "too_few_bytes": (
        [(BYTES, "[%full], 8704;")],
        {},
        BarrierError,
        r"wrong byte count: .* full\[0\].* expected 8704 bytes in phase 0, .* brought 16384",
    ),
    "bytes_of_one_copy_only": (
        [(BYTES, "[%full], 16384;")],
        {},
        BarrierError,
        "wrong byte count: .* expected 16384 bytes in phase 0, .* brought 17408",
    ),
    "bytes_of_the_other_block_left_out": (
        [(BYTES, "[%full], 16896;")],
        PAIR,
        BarrierError,
        "wrong byte count: .* expected 16896 bytes in phase 0, .* brought 17408.*multicast",
    ),
    "no_bytes_expected": (
        [(f"arrive.expect_tx.shared.b64 _, {BYTES}", "arrive.shared.b64 _, [%full];")],
        {},
        RaceError,
        "byte count may be wrong: .* expected 0 bytes in phase 0, .* brought 17408",
    ),
    "released_before_the_wait": (
        [(WAIT_OLDER, "wgmma.wait_group.sync.aligned 2;")],
        {},
        RaceError,
        r"stage is reused too early: write of tiles\[0\].*read of wgmma",
        r":\d+: the stage is released here.*only after the wgmma.wait_group",
    ),
    "producer_never_waits": (
        [(WAIT_EMPTY, "")],
        {},
        RaceError,
        "stage is reused too early.*producer must wait",
    ),
    "producer_never_waits_and_loads_the_same_values": (
        [(WAIT_EMPTY, "")],
        {"most": 1},
        RaceError,
        "stage is reused too early.*producer must wait",
    ),
    "producer_waits_for_one_consumer": (
        [
            ("], 2;", "], 1;"),
            (
                "@%leads mbarrier.arrive.rel",
                "setp.eq.and.u32 %p, %group, 0, %leads; @%p mbarrier.arrive.rel",
            ),
        ],
        {},
        RaceError,
        r"stage is reused too early.*starts at .*thread \(256, 0, 0\).*all that read it",
    ),
    "released_in_its_own_block_only": (
        OWN_BLOCK_ONLY,
        PAIR,
        RaceError,
        "stage is reused too early.*multicast refills the stage in every block",
    ),
    "source_of_the_store_overwritten": (
        [("cp.async.bulk.wait_group.read 0;", "")],
        {},
        RaceError,
        r"reused too early: write of tiles.*cp.async.bulk.wait_group.read",
    ),
    "exit_during_the_store": (
        [("cp.async.bulk.wait_group 0;", "")],
        PAIR,
        RaceError,
        r"may exit.*cp.async.bulk.wait_group.read",
    ),
    "exit_during_a_load": (
        [
            ("%n, 6; @%p bra produce", "%n, 7; @%p bra produce"),
            ("%block, 6, %n;", "%block, 6, %slot;"),
            ("%n, 1, %rank", "%slot, 1, %rank"),
        ],
        {},
        RaceError,
        r"may exit.* a copy is still landing.*:\d+: that copy.*full\[0\]",
    ),
    "exit_before_the_other_block_has_released": (
        [(f"end: {CLUSTER_SYNC}", "end:")],
        PAIR,
        RaceError,
        r"may exit.*empty\[\d\].*cluster barrier",
    ),
    "consumer_never_waits": (
        [(WAIT_FULL, "")],
        {},
        RaceError,
        r"for phase 0 of the mbarrier at full\[0\].*parity 0",
    ),
    "consumer_starts_with_the_wrong_parity": (
        [(WAIT_FULL, f"xor.b32 %phase, %phase, 1; {WAIT_FULL}")],
        {},
        BarrierError,
        r"parity 1 for phase 1 of the mbarrier at full\[0\].*missed phase 0",
    ),
    "consumer_never_flips_its_parity": (
        [(WAIT_FULL, wait(0, "%full"))],
        {},
        BarrierError,
        r"parity 0 for phase 2 of the mbarrier at full\[0\].*missed phase 1",
    ),
    "consumer_never_flips_its_parity_and_runs_ahead": (
        [(WAIT_FULL, wait(0, "%full")), (WAIT_EMPTY, f"{WAIT_EMPTY} {SLOWLY}")],
        {},
        RaceError,
        r"no new phase of the mbarrier at full\[0\].* is its parity wrong.*with parity 1",
    ),
    "stage_never_released": (
        [("@%leads mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%x];", "")],
        {},
        BarrierError,
        r"phase 0 of the mbarrier at empty\[0\].*released after use",
    ),
    "producer_starts_with_the_wrong_parity": (
        [("xor.b32 %lap, %phase, 1;", "mov.b32 %lap, %phase;")],
        {},
        BarrierError,
        r"waits with parity 0 for phase 0 of the mbarrier at empty\[0\].*use parity 1",
    ),
    "producer_never_flips_its_parity": (
        [("xor.b32 %lap, %phase, 1;", "mov.b32 %lap, 1;")],
        {},
        BarrierError,
        r"parity 1 for phase 1 of the mbarrier at empty\[0\].*missed phase 0",
    ),
    "last_product_not_waited_for": (
        [(WAIT_ALL, ""), ("%n, 6; @%p bra produce", "%n, 3; @%p bra produce")],
        {},
        RaceError,
        "accumulator in %r0 is read before the wgmma.*wgmma.wait_group 0",
    ),
    "accumulator_cleared_in_flight": (
        [(WAIT_OLDER, f"{WAIT_OLDER} mov.b32 %r1, 0;")],
        {},
        RaceError,
        "accumulator in %r1 is written before the wgmma",
    ),
    "no_wgmma_fence": ([(MMA_FENCE, "")], {}, RaceError, "first wgmma has no wgmma.fence"),
    "wgmma_fence_too_soon": (
        [(MMA_FENCE, f"{MMA_FENCE} {WAIT_ALL} neg.f32 %r2, %r2;")],
        {},
        RaceError,
        "takes %r2, which was used with no wgmma.fence since",
    ),
    "one_wgmma_fence_for_two_tiles": (
        [(MMA_FENCE, ""), (INC, f"{INC} {MMA_FENCE}")],
        {},
        RaceError,
        r"takes %r0, which was used with no wgmma.fence since.*:\d+: that use",
    ),
    "proxy_fence_in_one_warpgroup": (
        [(PROXY_FENCE, f"setp.eq.u32 %p, %group, 0; @%p {PROXY_FENCE}")],
        {},
        RaceError,
        r"may not see an ordinary store.*thread \(256, 0, 0\).*fence is not ordered between",
    ),
    "proxy_fence_in_the_issuer_before_the_barrier": (
        [(PROXY_FENCE, f"@%leads {PROXY_FENCE}")],
        {},
        RaceError,
        r"may not see an ordinary store.*in every thread that stores",
    ),
    "proxy_fence_in_a_bystander": (
        [(PROXY_FENCE, "bar.sync %k, 128; @!%leads fence.proxy.async;")],
        {},
        RaceError,
        r"may not see an ordinary store",
    ),
}

CORRECT = {
    "one_block": ([], {}),
    "cluster": ([], PAIR | {"blocks": 4}),
    "constant_set_after_the_wgmma_fence": (
        [(MMA_FENCE, f"{MMA_FENCE} @%keep bra kept; mov.b32 %r0, 0; kept:")],
        {},
    ),
    "registers_from_launch_bounds": ([(".maxnreg 168", ".minnctapersm 1")], {}),
    "warps_give_registers_in_their_own_branches": (
        [
            (DEC, f"setp.ge.u32 %p, %t, 32; @%p bra idle; {DEC}"),
            ("end:", f"bra end;\nidle: {DEC} end:"),
        ],
        {},
    ),
    "registers_go_back_and_forth": (
        [
            (
                "cp.async.bulk.wait_group 0;",
                "cp.async.bulk.wait_group 0; setmaxnreg.dec.sync.aligned.u32 168;",
            ),
            ("end:", "end: barrier.sync 0; setmaxnreg.inc.sync.aligned.u32 168;"),
        ],
        {},
    ),
    "proxy_fence_in_the_issuer_after_the_barrier": (
        [(PROXY_FENCE, "bar.sync %k, 128; @%leads fence.proxy.async;")],
        {},
    ),
    "proxy_fence_in_a_thread_between_two_barriers": (
        [(PROXY_FENCE, f"bar.sync %k, 128; setp.eq.u32 %p, %t, 77; @%p {PROXY_FENCE}")],
        {},
    ),
}


@pytest.mark.sim
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(name, device):
    changes, options, error, *says = MISTAKES[name]
    with pytest.raises(error) as caught:
        multiply(device, changes, **options)
    assert re.search(".*".join(says), str(caught.value), re.DOTALL), caught.value


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_pipeline_passes(name, device):
    changes, options = CORRECT[name]
    multiply(device, changes, **options)


@pytest.mark.sim
def test_register_counts_are_ignored_where_ptxas_ignores_them(device):
    multiply(device, [(".maxnreg 168", ""), (INC, INC.replace("232", "256"))])
