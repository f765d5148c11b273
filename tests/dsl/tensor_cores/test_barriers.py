"""Mbarriers, pipelines, roles and clusters."""

import numpy as np
import pytest

import kaio
from kaio import f16, f32, i32, i64, u8
from tests.dsl.tensor_cores.support import distinct, same

also_on_sm_80 = pytest.mark.parametrize(
    "where", [None, pytest.param("sim:sm_80", marks=pytest.mark.sim)], ids=["default", "sm_80"]
)


def test_the_numbers_and_leaders_of_teams(device):
    @kaio.kernel(block=(16, 16))
    def teams(out):
        own = kaio.thread_idx.y * 16 + kaio.thread_idx.x
        notes = kaio.shared(i32, 256)
        notes[own] = own
        kaio.warpgroup.barrier()
        out[0, own], out[1, own] = kaio.warp.index(), kaio.warpgroup.index()
        out[2, own], out[3, own] = kaio.warp.elect(), kaio.warpgroup.elect()
        out[4, own] = notes[own ^ 127]

    out, own = np.zeros((5, 256), np.int32), np.arange(256)
    teams.over(1)(out)
    same(out[[0, 1, 4]], np.array([own // 32, own // 128, own ^ 127]))
    assert out[2].reshape(8, 32).sum(1).tolist() == [1] * 8
    assert out[3].reshape(2, 128).sum(1).tolist() == [1] * 2


def test_pairs_of_warpgroups_meet_apart_from_the_rest(device):
    @kaio.kernel(block=640)
    def swap(out):
        own, notes = kaio.thread_idx.x, kaio.shared(i32, 512)
        if kaio.warpgroup.index() < 4:
            notes[own] = own
            kaio.warpgroup.barrier(pair=True)
            out[own] = notes[own ^ 255]

    out = np.zeros(512, np.int32)
    swap.over(1)(out)
    same(out, np.arange(512) ^ 255)


@also_on_sm_80
def test_two_warps_take_turns_at_mbarriers(where):
    @kaio.kernel(block=64)
    def rally(out, count):
        ball, turns = kaio.shared(i32, 32), kaio.mbarrier(32, count=2)
        own, lane = kaio.warp.index(), kaio.thread_idx.x % 32
        mine, other = (turns[0], turns[1]) if own else (turns[-1], turns[0])
        if own:
            ball[lane] = lane
            other.arrive()
        for n in range(count):
            mine.wait(n)
            out[n, own, lane] = ball[lane] = ball[lane] * 2 + own
            other.arrive()

    out, ball = np.zeros((5, 2, 32), np.int32), np.arange(32)
    rally.configure(1, 64, device=where)(out, 5)
    for n, own in np.ndindex(5, 2):
        ball = ball * 2 + own
        same(out[n, own], ball)


@also_on_sm_80
@pytest.mark.parametrize("start", [0, 1], ids=["asynchronous", "plain"])
def test_a_pipeline_that_many_threads_fill(where, start):
    @kaio.kernel(block=96)
    def totals(x, out):
        tiles = kaio.tile(f16, (3, 8, 16))
        ring = kaio.pipeline(3, consumers=1, producers=64)
        if kaio.warp.index() < 2:
            for n in range(len(x)):
                stage = ring.acquire()
                kaio.cp_async.load(tiles[stage], x, (n, 0, start), threads=64)
                kaio.cp_async.arrive(ring.full[stage])
            ring.drain()
        else:
            total = kaio.mma.fragment(f32, (8, 16))
            for _ in range(len(x)):
                total = total.map(lambda a, b: 2 * a + b, total.load_like(tiles[ring.wait()]))
                ring.release()
            total.store(out)

    x, out = distinct(f16, (8, 8, 24)), np.zeros((8, 16), np.float32)
    totals.configure(1, 96, device=where)(x, out)
    same(out, np.tensordot(2.0 ** np.arange(8)[::-1], x, 1)[:, start : start + 16])


@pytest.mark.parametrize("run", [1, 2, 5])
def test_consumers_skip_each_others_stages(device, run):
    @kaio.kernel(block=96)
    def turns(x, out, run):
        tiles, ring = kaio.tile(f32, (3, 8, 8)), kaio.pipeline(3, consumers=1)
        taken, own = kaio.mbarrier(32, count=2), kaio.warp.index()
        if own == 2:
            if kaio.warp.elect():
                for n in range(len(x)):
                    stage = ring.acquire(tiles[0].nbytes)
                    kaio.tma.load(tiles[stage], x, (n, 0, 0), ring.full[stage])
            return
        for first in range(own * run, len(x), 2 * run):
            if first:
                ring.skip(run)
                taken[1 - own].wait((first // run - 1) // 2)
            for n in range(first, first + run):
                tiles[ring.wait()].copy_to(out, (n, 0, 0), threads=32)
                ring.release()
            taken[own].arrive()

    x = distinct(f32, (10, 8, 8))
    out = np.zeros_like(x)
    turns.over(1)(x, out, run)
    same(out, x)


def test_a_multicast_pipeline_with_roles(device):
    @kaio.kernel(block=256, cluster=2, min_blocks=2)
    def fan_out(x, out):
        tiles, ring = kaio.tile(f32, (2, 16, 8)), kaio.pipeline(2, consumers=4, multicast=True)
        if kaio.warpgroup.index() == 0:
            kaio.warpgroup.set_registers(56)
            if kaio.warpgroup.elect():
                for n in range(len(x)):
                    stage = ring.acquire(tiles[0].nbytes)
                    kaio.tma.load(tiles[stage], x, (n, 0, 0), ring.full[stage], multicast=True)
                ring.drain()
        else:
            kaio.warpgroup.set_registers(200)
            for n in range(len(x)):
                tiles[ring.wait()].copy_to(out, (kaio.block_idx.x, n, 0, 0), threads=128)
                ring.release()

    x, out = distinct(f32, (5, 16, 8)), np.zeros((4, 5, 16, 8), np.float32)
    fan_out[4, 256](x, out)
    same(out, np.stack([x] * 4))


def test_an_mbarrier_publishes_stores_to_another_block(device):
    @kaio.kernel(block=32, cluster=3)
    def pass_on(out):
        inbox, arrived = kaio.shared(i32, (2, 32)), kaio.mbarrier(32, scope="cluster")
        lane, following = kaio.thread_idx.x, (kaio.cluster.rank() + 1) % kaio.cluster.size()
        kaio.cluster.peer(inbox[1], following)[lane] = i32(kaio.global_idx.x)
        arrived.arrive(block=following)
        arrived.wait(0)
        out[kaio.global_idx.x] = inbox[1, lane]
        kaio.cluster.barrier("relaxed")

    out = np.zeros(192, np.int32)
    pass_on[6, 32](out)
    same(out, np.roll(np.arange(192).reshape(2, 3, 32), 1, 1).ravel())


def test_an_instruction_takes_a_peer(device):
    @kaio.kernel(block=1, cluster=2)
    def swap(out):
        own, rank = kaio.shared(i32, 1), kaio.cluster.rank()
        own[0] = rank + 5
        kaio.cluster.barrier()
        other = kaio.cluster.peer(own, 1 - rank)
        out[rank] = kaio.asm("ld.shared::cluster.s32", other) * kaio.asm("ld.s32", other)
        kaio.cluster.barrier()

    out = np.zeros(2, np.int32)
    swap[2, 1](out)
    assert out.tolist() == [36, 25]


@pytest.mark.parametrize("dtype", [i32, i64, f32, f16, u8], ids=str)
def test_atomics_on_a_peer_meet_its_own(device, dtype):
    @kaio.kernel(block=8, cluster=2)
    def count(out):
        bins, own = kaio.shared(dtype, 8), kaio.thread_idx.x
        bins[own] = 0
        kaio.cluster.barrier()
        kaio.atomic.add(bins, own % 3, 1)
        kaio.atomic.add(kaio.cluster.peer(bins, 1 - kaio.cluster.rank()), own % 2, 2)
        kaio.atomic.max(kaio.cluster.peer(bins, 0), 7, own)
        kaio.cluster.barrier()
        out[kaio.block_idx.x, own] = bins[own]

    out = np.zeros((2, 8), dtype.dtype)
    count[2, 8](out)
    assert out.tolist() == [[11, 11, 2, 0, 0, 0, 0, 7], [11, 11, 2, 0, 0, 0, 0, 0]]
    assert ".cta." not in count.specialize(out=out).ptx("sm_90a")
