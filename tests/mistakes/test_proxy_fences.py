"""TMA must not overtake ordinary accesses: kaio fences, or the simulator reports."""

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, Const, RaceError, f16, f32, i32
from tests.dsl.tensor_cores.support import distinct, fetched, same, sample

SHARED_FENCE, GLOBAL_FENCE = "fence.proxy.async.shared::cta", "fence.proxy.async.global"
STEPS = 4


def by_elements(tile, sums):
    return sums.map(lambda s, i, j: s + tile[i, j], *sums.indices())


def by_ldmatrix(tile, sums):
    return sums.map(lambda s, x: s + x, sums.load_like(tile))


def by_another_name(tile, sums):
    return by_ldmatrix(kaio.tile(f16, (64, 16), over=tile), sums)


def with_its_own_fence(tile, sums):
    sums = by_ldmatrix(tile, sums)
    kaio.tma.fence()
    return sums


@pytest.mark.parametrize("own_barrier", [False, True])
@pytest.mark.parametrize("read", [by_elements, by_ldmatrix, by_another_name, with_its_own_fence])
def test_release_is_safe_after_ordinary_loads(hopper, read, own_barrier):
    @kaio.kernel(block=160)
    def add_up(x: Array2D[f16], out: Array2D[f32]):
        tiles, ring = kaio.tile(f16, (2, 64, 16)), kaio.pipeline(2, consumers=4)
        landed = kaio.mbarrier(count=2)
        if kaio.warpgroup.index() == 1:
            if kaio.warp.elect():
                for step in kaio.range(STEPS):
                    stage = ring.acquire(0 if own_barrier else tiles[0].nbytes)
                    full = landed[stage] if own_barrier else ring.full[stage]
                    if own_barrier:
                        full.arrive(tiles[0].nbytes)
                    kaio.tma.load(tiles[stage], x, (64 * step, 0), full)
            return
        sums = kaio.mma.fragment(f32, (64, 16), warps=4)
        for step in kaio.range(STEPS):
            stage = ring.wait()
            if own_barrier:
                landed[stage].wait(step // 2)
            sums = read(tiles[stage], sums)
            ring.release()
        sums.store(out, (0, 0))

    x, out = sample(f16, (64 * STEPS, 16)), np.zeros((64, 16), np.float32)
    add_up[1, 160](x, out)
    same(out, x.reshape(STEPS, 64, 16).sum(axis=0))
    assert add_up.ptx("sm_90a").count(SHARED_FENCE) == 1


def test_a_ring_that_only_wgmma_reads_has_no_fence(hopper):
    @kaio.kernel(block=160)
    def multiply(x: Array2D[f16], out: Array2D[f32]):
        tiles, ring = kaio.tile(f16, (2, 64, 16)), kaio.pipeline(2, consumers=4)
        left = fetched(x, (64, 16))
        if kaio.warpgroup.index() == 1:
            if kaio.warp.elect():
                for step in kaio.range(STEPS):
                    stage = ring.acquire(tiles[0].nbytes)
                    kaio.tma.load(tiles[stage], x, (64 * step, 0), ring.full[stage])
            return
        sums = kaio.wgmma.accumulator(f32, (64, 64))
        for _ in kaio.range(STEPS):
            sums.multiply(kaio.mma.load_a(left, warps=4), tiles[ring.wait()].T)
            kaio.wgmma.wait()
            ring.release()
        sums.read().store(out, (0, 0))

    x, out = sample(f16, (64 * STEPS, 16)), np.zeros((64, 64), np.float32)
    multiply[1, 160](x, out)
    same(out, x[:64].astype(np.float32) @ x.reshape(STEPS, 64, 16).sum(axis=0).T)
    assert "fence.proxy" not in multiply.ptx("sm_90a")


WARPS, LOADS = 4, 16


@kaio.kernel(block=32 * (WARPS + 1))
def count_stale(x: Array2D[i32], wrong: Array[i32], steps: i32, how: Const[str]):
    """Rows 256 n to 256 n + 255 hold n. The loads have 32-way bank conflicts, so they are slow."""
    tile, ring = kaio.tile(i32, (256, 32)), kaio.pipeline(1, consumers=WARPS)
    full, empty = kaio.mbarrier(), kaio.mbarrier(32 * WARPS)
    if kaio.warp.index() == WARPS:
        if kaio.warp.elect():
            for step in kaio.range(steps, unroll=False):
                if how == "release":
                    full = ring.full[ring.acquire(tile.nbytes)]
                else:
                    empty.wait(step + 1)
                    if how == "the producer's fence":
                        kaio.tma.fence()
                    full.arrive(tile.nbytes)
                kaio.tma.load(tile, x, (step % 8 * 256, 0), full)
        return
    count, row = i32(0), kaio.warp.lane() * 8
    for step in kaio.range(steps, unroll=False):
        ring.wait() if how == "release" else full.wait(step)
        if how == "early fence":
            kaio.tma.fence()
        values = [tile[row + n % 8, n // 8 * 9] for n in range(LOADS)]
        if how == "fence" or (how == "one warp's fence" and kaio.warp.index() == 0):
            kaio.tma.fence()
        if how == "barrier":
            kaio.warpgroup.barrier()
        ring.release() if how == "release" else empty.arrive()
        # wrong[1] stays 0. Reading it here keeps ptxas from using the values any sooner.
        wanted = step % 8 + kaio.atomic.load(wrong, 1)
        count += sum(i32(value != wanted) for value in values)
    kaio.atomic.add(wrong, 0, count)


def stale_values(how, blocks=1, steps=3):
    x, wrong = np.arange(8, dtype=np.int32).repeat(256 * 32).reshape(-1, 32), np.zeros(2, np.int32)
    count_stale.configure(blocks)(x, wrong, steps, how)
    return wrong[0]


@pytest.mark.parametrize("how", ["release", "fence", "barrier", "the producer's fence"])
def test_a_stage_is_not_refilled_under_slow_loads(hopper, how):
    is_gpu = str(hopper).startswith("cuda")
    assert stale_values(how, *((132 * 6, 1000) if is_gpu else ())) == 0


@pytest.mark.sim
@pytest.mark.parametrize("how", ["no fence", "early fence", "one warp's fence"])
def test_a_ring_made_by_hand_is_reported_without_its_fence(how):
    says = r"(?s)reused too early: .* writes tile\[.*may overtake an ordinary read.*values = .*"
    with pytest.raises(RaceError, match=says + r"kaio\.tma\.fence"):
        stale_values(how)


@pytest.mark.sim
@pytest.mark.parametrize("use", ["read", "write"])
def test_a_warp_that_refills_its_own_tile_needs_more_than_a_sync(use):
    @kaio.kernel(block=32)
    def refill(x: Array2D[f32], meet: Const[object]):
        tile, landed = kaio.tile(f32, (8, 32)), kaio.mbarrier()
        for step in range(2):
            if kaio.warp.elect():
                landed.arrive(tile.nbytes)
                kaio.tma.load(tile, x, (0, 0), landed)
            landed.wait(step)
            if use == "read":
                x[8 + step, kaio.thread_idx.x] = tile[0, kaio.thread_idx.x]
            else:
                tile[0, kaio.thread_idx.x] = 0
            meet()

    refill[1, 32](distinct(f32, (10, 32)), kaio.barrier)
    with pytest.raises(RaceError, match=f"may overtake an ordinary {use}"):
        refill[1, 32](distinct(f32, (10, 32)), kaio.warp.sync)


@kaio.kernel(block=32)
def store_and_load(written: Array2D[f32], loaded: Array2D[f32], out: Array2D[f32], how: Const[str]):
    written[kaio.block_idx.x, kaio.thread_idx.x] = 7
    if how != "none":
        kaio.asm(GLOBAL_FENCE if how == "global" else SHARED_FENCE)
    kaio.grid.barrier()
    fetched(loaded, (8, 32)).copy_to(out, (8 * kaio.block_idx.x, 0))


def test_a_copy_follows_ordinary_stores_to_its_array(hopper):
    @kaio.kernel(block=32)
    def in_place(x: Array2D[f32], out: Array2D[f32]):
        x[0, kaio.thread_idx.x] = out[0, kaio.thread_idx.x] = 7
        kaio.barrier()
        tile = fetched(x, (8, 32))
        if kaio.warp.elect():
            kaio.tma.store(out, (0, 0), tile, reduce="add")
            kaio.tma.wait_stores()

    x, out = np.zeros((2, 8, 32), np.float32)
    in_place[1, 32](x, out)
    same(out, 2 * x)
    assert x.sum() == 7 * 32
    assert in_place.ptx("sm_90a").count(GLOBAL_FENCE) == 2
    assert GLOBAL_FENCE not in store_and_load.specialize(how="none").ptx("sm_90a")


@pytest.mark.sim
@pytest.mark.parametrize("how", ["none", "shared"])
def test_a_store_through_another_argument_is_reported(device, how):
    x, out = device.alloc_zeros((8, 32), f32), device.alloc_zeros((16, 32), f32)
    says = rf"(?s)may not see an ordinary store.*written\[kaio.*kaio\.asm\(.{GLOBAL_FENCE}"
    with pytest.raises(RaceError, match=says):
        store_and_load[2, 32](x, x, out, how)
    store_and_load[2, 32](x, x, out, "global")
    assert out.to_host().sum() == 7 * 32 * 2 * 2


@pytest.mark.sim
def test_wgmma_after_cp_async_needs_a_fence():
    @kaio.kernel(block=128)
    def square(x: Array2D[f16], out: Array2D[f32], fences: Const[bool]):
        tile, sums = kaio.tile(f16, (64, 16)), kaio.wgmma.accumulator(f32, (64, 64))
        kaio.cp_async.load(tile, x, (0, 0))
        kaio.cp_async.commit()
        kaio.cp_async.wait()
        if fences:
            kaio.tma.fence()
        kaio.barrier()
        sums.multiply(tile, tile.T)
        kaio.wgmma.wait()
        sums.read().store(out, (0, 0))

    x, out = sample(f16, (64, 16)), np.zeros((64, 64), np.float32)
    square[1, 128](x, out, True)
    with pytest.raises(RaceError, match="may not see an ordinary store"):
        square[1, 128](x, out, False)
