"""Correct code that looks like a mistake is not reported."""

import numpy as np
import pytest

import kaio
from kaio import Array, f32, i32
from tests.hardware.blocks import COMPLETE_TX, case_of, report, wait, zeros


def ints(count):
    return np.zeros(count, np.int32)


@pytest.mark.parametrize("fences", [False, True])
def test_a_spin_lock(fences):
    @kaio.kernel
    def count(lock: Array[i32], total: Array[i32]):
        while kaio.atomic.cas(lock, 0, 0, 1, order="relaxed" if fences else "acquire") != 0:
            pass
        if fences:
            kaio.fence()
        total[0] += 1
        if fences:
            kaio.fence()
        kaio.atomic.exchange(lock, 0, 0, order="relaxed" if fences else "release")

    total = ints(1)
    count[3, 40](ints(1), total)
    assert total[0] == 120


def test_a_lock_that_one_thread_takes_for_its_block():
    @kaio.kernel
    def add(lock: Array[i32], totals: Array[i32]):
        t = kaio.thread_idx.x
        while t == 0 and kaio.atomic.cas(lock, 0, 0, 1, order="acquire") != 0:
            pass
        kaio.barrier()
        totals[t] += t
        kaio.barrier()
        if t == 0:
            kaio.atomic.store(lock, 0, 0, order="release")

    totals = ints(64)
    add[5, 64](ints(1), totals)
    assert (totals == 5 * np.arange(64)).all()


@pytest.mark.parametrize("blocks", [7, 300])
def test_the_last_block_sums_what_the_others_left(blocks):
    @kaio.kernel(block=128)
    def total(x: Array[i32], partial: Array[i32], tickets: Array[i32], out: Array[i32]):
        is_last, t = kaio.shared(i32, 1), kaio.thread_idx.x
        own = kaio.block.sum(x[kaio.global_idx.x])
        if t == 0:
            partial[kaio.block_idx.x] = own
            kaio.fence()
            is_last[0] = i32(kaio.atomic.add(tickets, 0, 1) == len(partial) - 1)
        kaio.barrier()
        if is_last[0]:
            for i in range(t, len(partial), 128):
                kaio.atomic.add(out, 0, partial[i])

    out = ints(1)
    total[blocks, 128](np.ones(128 * blocks, np.int32), ints(blocks), ints(1), out)
    assert out[0] == 128 * blocks


@pytest.mark.sim
def test_only_the_last_block_may_reset_the_counter():
    @kaio.kernel
    def count(tickets: Array[i32], resetter: i32):
        if kaio.thread_idx.x == 0 and kaio.atomic.add(tickets, 0, 1) == resetter:
            tickets[0] = 0

    tickets = ints(1)
    count[300, 128](tickets, 299)
    assert tickets[0] == 0
    with pytest.raises(kaio.RaceError):
        count[300, 128](tickets, 298)


def test_a_long_chain_of_flags_orders_its_two_ends(monkeypatch):
    monkeypatch.setattr("kaio.sim._ordering._vector_clocks._LARGE", 8)

    @kaio.kernel
    def chain(flags: Array[i32], values: Array[i32]):
        b = kaio.block_idx.x
        if kaio.thread_idx.x == 0:
            while b > 0 and kaio.atomic.load(flags, b - 1, order="acquire") == 0:
                pass
            values[b] = 1 + values[b // 2]
            kaio.atomic.store(flags, b, 1, order="release")

    values = ints(150)
    chain[150, 1024](ints(150), values)
    assert values.tolist() == [1 + b.bit_length() for b in range(150)]


def test_a_chain_of_flags_from_block_to_block():
    @kaio.kernel
    def chain(flags: Array[i32], values: Array[i32]):
        b, t = kaio.block_idx.x, kaio.thread_idx.x
        while b > 0 and t == 0 and kaio.atomic.load(flags, b - 1) == 0:
            pass
        kaio.fence()
        kaio.barrier()
        values[64 * b + t] = 1 + (values[64 * b - 1 - t] if b > 0 else 0)
        kaio.fence()
        kaio.barrier()
        if t == 0:
            kaio.atomic.store(flags, b, 1)

    values = ints(6 * 64)
    chain[6, 64](ints(6), values)
    assert (values == np.arange(6 * 64) // 64 + 1).all()


def test_threads_that_return_before_a_barrier():
    @kaio.kernel
    def reverse(x: Array[i32], out: Array[i32]):
        tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
        if t >= len(x):
            out[t] = -1
            return
        tile[t] = x[t]
        kaio.barrier()
        out[t] = tile[len(x) - 1 - t]

    out = ints(64)
    reverse[1, 64](np.arange(20, dtype=np.int32), out)
    assert out.tolist() == [*range(19, -1, -1), *[-1] * 44]


def test_threads_that_return_from_a_loop_of_barriers():
    @kaio.kernel
    def drop_out(out: Array[i32]):
        turn, warp = 0, kaio.thread_idx.x // 32
        while True:
            if turn == warp:
                out[kaio.thread_idx.x] = turn
                return
            kaio.barrier()
            turn += 1

    out = ints(128)
    drop_out[1, 128](out)
    assert (out == np.arange(128) // 32).all()


def test_stores_of_one_value():
    @kaio.kernel
    def find(x: Array[i32], found: Array[i32], copies: Array[i32]):
        seen, i = kaio.shared(i32, 1), kaio.global_idx.x
        seen[0] = 5
        copies[i] = seen[0]
        if x[i] % 3 == 0:
            found[0] = 1
        if x[i] % 7 == 0:
            found[0] = 1

    found, copies = ints(1), ints(40_000)
    find[200, 200](np.arange(40_000, dtype=np.int32), found, copies)
    assert found[0] == 1
    assert (copies == 5).all()


def test_unwritten_memory_that_is_read_and_dropped():
    @kaio.kernel
    def shift(x: Array[f32], out: Array[f32]):
        tile, t = kaio.shared(f32, 65), kaio.thread_idx.x
        tile[t] = x[t]
        kaio.barrier()
        after = 2 * tile[t + 1]
        out[t] = after if t < 63 else 0.0

    out = np.ones(64, np.float32)
    shift[1, 64](np.ones(64, np.float32), out)
    assert out.tolist() == [2] * 63 + [0]


def test_an_unwritten_integer_times_zero():
    @kaio.kernel
    def masked(out: Array[i32]):
        tile, t = kaio.shared(i32, 64), kaio.thread_idx.x
        if t < 60:
            tile[t] = 1
        out[t] = tile[t] * i32(t < 60)

    out = ints(64)
    masked[1, 64](out)
    assert out.sum() == 60


def test_neighbouring_bytes():
    @kaio.kernel
    def number(out: Array[kaio.u8]):
        out[kaio.global_idx.x] = kaio.u8(kaio.thread_idx.x)

    out = np.zeros(99, np.uint8)
    number[3, 33](out)
    assert (out == np.arange(99) % 33).all()


def result_of(device, body, data, threads, **config):
    (result,) = case_of("k", body, data, zeros(threads), **config).run(device).values()
    return result


@pytest.mark.parametrize(
    "sets_bits",
    [
        "ld.shared.u32 %r1, [%s]; lop3.b32 %r1, %r1, -8, 5, 0xea; st.shared.u32 [%s], %r1;",
        "red.shared.and.b32 [%s], -3; atom.shared.or.b32 %r1, [%s], 5;",
        "st.shared.u8 [%s], 5;",
    ],
)
@pytest.mark.sim
def test_written_bits_are_told_from_their_unwritten_neighbours(device, sets_bits):
    body = f"""{sets_bits} ld.shared.u32 %r1, [%s]; bfe.u32 %r1, %r1, 0, WIDTH;
    add.u32 %r1, %r1, 1; {report("%r1")}"""
    assert result_of(device, body.replace("WIDTH", "3"), zeros(1), 1, block=1) == 6
    with pytest.raises(kaio.UninitializedReadError, match=r"smem\[0\]"):
        result_of(device, body.replace("WIDTH", "9"), zeros(1), 1, block=1)


@pytest.mark.parametrize(
    "route",
    [
        "shfl.sync.bfly.b32 %r1, %r1, 0, 31, -1;",
        "mov.b64 %d0, {%t, %r1}; mov.b128 %q0, {%d0, %d0}; mov.b128 {%d1, %d2}, %q0;"
        "mov.b64 {%r2, %r1}, %d2;",
        "st.shared.v2.u32 [%r0+1024], {%t, %r1}; ld.shared.u32 %r1, [%r0+1028];",
        "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r0+1024], {%r1};"
        "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r1}, [%r0+1024];",
        "setp.eq.u32 %p1, %r1, 12345; selp.u32 %r1, 1, 2, %p1; neg.s32 %r1, %r1;",
        "add.f16x2 %r1, %r1, %r1; add.u32 %r1, %r1, 1;",
    ],
)
@pytest.mark.sim
def test_unwritten_bits_are_followed_to_the_one_thread_that_stores_them(device, route):
    body = f"""mad.lo.u32 %r0, %t, 16, %s; setp.ne.u32 %p0, %t, 5; @%p0 st.shared.u32 [%r0], %t;
    ld.shared.u32 %r1, [%r0]; {route} DROP {report("%r1")}"""
    result_of(device, body.replace("DROP", "selp.u32 %r1, %r1, 0, %p0;"), zeros(1), 32, block=32)
    with pytest.raises(kaio.UninitializedReadError, match=r"(?s)smem\[20\].*by .* thread \(5,"):
        result_of(device, body.replace("DROP", ""), zeros(1), 32, block=32)


def test_a_loop_round_compare_and_swap_that_starts_with_a_plain_load(device):
    body = f"""ld.global.u32 %r0, [%a0];
    again: mov.u32 %r1, %r0; add.u32 %r2, %r1, 1; atom.global.cas.b32 %r0, [%a0], %r1, %r2;
    setp.ne.u32 %p0, %r0, %r1; @%p0 bra again; {report("%r0")}"""
    assert sorted(result_of(device, body, zeros(1), 64, grid=2, block=32)) == list(range(64))


def test_a_producer_and_consumers_at_named_barriers(device):
    body = f"""mov.u32 %r1, 0; mov.u32 %r2, 0; and.b32 %r0, %t, 31; mad.lo.u32 %r0, %r0, 4, %s;
    setp.lt.u32 %p0, %t, 32; @%p0 bra produce;
    consume: bar.sync 1, 128; ld.shared.u32 %r3, [%r0]; add.u32 %r1, %r1, %r3; bar.arrive 2, 128;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 5; @%p1 bra consume; bra done;
    produce: st.shared.u32 [%r0], %r2; bar.arrive 1, 128; bar.sync 2, 128;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 5; @%p1 bra produce;
    done: {report("%r1")}"""
    assert result_of(device, body, zeros(1), 128).tolist() == [0] * 32 + [10] * 96


def test_a_ring_of_bulk_copies(device):
    """A warp fills two slots in turn. Three others empty them, and one thread of each says so."""
    slot = """and.b32 %r3, %r2, 1; mad.lo.u32 %r4, %r3, 384, %s; mad.lo.u32 %r5, %r3, 8, %bar;
        bfe.u32 %r6, %r2, 1, 1;"""
    turn = "add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 8;"
    body = f"""@%first mbarrier.init.shared.b64 [%bar+8], 1;
    @%first mbarrier.init.shared.b64 [%bar+16], 3; @%first mbarrier.init.shared.b64 [%bar+24], 3;
    fence.proxy.async; bar.sync 0;
    mov.u32 %r1, 0; mov.u32 %r2, 0; setp.ge.u32 %p0, %t, 32; @%p0 bra consume; @!%first bra done;
    produce: {slot} xor.b32 %r6, %r6, 1; {wait("%r6", "%r5+16")}
        mbarrier.arrive.expect_tx.shared.b64 _, [%r5], 384; mad.wide.u32 %d0, %r2, 384, %a0;
        cp.async.bulk.shared::cluster.global.{COMPLETE_TX} [%r4], [%d0], 384, [%r5];
        {turn} @%p1 bra produce; bra done;
    consume: {slot} {wait("%r6", "%r5")}
        mad.lo.u32 %r4, %t, 4, %r4; ld.shared.u32 %r7, [%r4+-128]; add.u32 %r1, %r1, %r7;
        fence.proxy.async.shared::cta;
        bar.warp.sync -1; elect.sync _|%p2, -1; @%p2 mbarrier.arrive.shared.b64 _, [%r5+16];
        {turn} @%p1 bra consume;
    done: {report("%r1")}"""
    data = np.arange(8 * 96, dtype=np.uint32)
    sums = result_of(device, body, data, 3 * 128, grid=3).reshape(3, 128)
    assert (sums[:, 32:] == data.reshape(8, 96).sum(axis=0)).all()
