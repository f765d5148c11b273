"""Basic blocks, liveness, and the live ranges that are built on them."""

from kaio.ir._flow import ControlFlow, find_live
from kaio.ir._liveness import LiveRanges
from kaio.parse import parse_ptx

BODY = (
    parse_ptx("""
    .version 7.0 .target sm_80 .entry k() {
        .reg .b32 i, n, x; .reg .pred p;
        mov.u32 n, 9;
        mov.u32 i, 0;
    again:
        setp.lt.u32 p, i, n;
        @p mov.u32 x, i;
        bar.sync 0;
        add.u32 i, i, 1;
        @p bra again;
        nanosleep.u32 x;
        ret;
    }""")
    .kernels[0]
    .body
)


def test_a_loop_keeps_what_it_reads_and_a_guarded_write_keeps_the_old_value():
    flow = ControlFlow(BODY)
    find_live(flow.blocks)
    entry, loop, end = flow.blocks
    assert flow.labels == {"again": loop}
    assert (loop.successors(), loop.predecessors) == ([end, loop], [entry, loop])
    assert [block.live_in for block in flow.blocks] == [{"x"}, {"i", "n", "x"}, {"x"}]
    assert not end.live_out


def test_a_barrier_ends_a_block_only_on_request():
    assert [block.start for block in ControlFlow(BODY).blocks] == [0, 2, 8]
    assert [block.start for block in ControlFlow(BODY, split_at_waits=True).blocks] == [0, 2, 6, 8]


def test_a_register_with_very_many_gaps_is_taken_to_be_live_everywhere():
    exits = "".join(f"@p bra on{k}; add.u32 b, b, 1; ret; on{k}:" for k in range(200))
    text = ".version 8.0 .target sm_80 .address_size 64 .entry k() { .reg .b32 a, b; .reg .pred p;"
    body = parse_ptx(f"{text} mov.b32 a, 1; {exits} mov.b32 b, a; ret; }}").kernels[0].body
    assert list(LiveRanges(body).of("a")) == [(0, 2 * len(body))]


def test_live_ranges_reach_round_a_loop():
    ranges = LiveRanges(BODY)
    points = {name: {at for each in ranges.of(name) for at in range(*each)} for name in "np"}
    assert points == {"n": set(range(1, 16)), "p": set(range(7, 15))}
