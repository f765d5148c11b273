"""Loads, stores, gathers and scatters: at any place, with any strides, and in order."""

import numpy as np
import pytest

import kaio
from kaio import Const, block, f16, f32, i64, warp
from tests.dsl.fragments.support import TEAMS, box, counting, numbers, pasted, same

FAR = 2**31 - 3, -(2**31), 2**32, 2**32 + 1, -(2**32), 2**62, -(2**62)
PLACES = [(0, 0), (3, 5), (-2, -7), (10, 23), (11, 0), (0, 24), (-6, 0), (0, -20)]
PLACES += [place for far in FAR for place in ((far, 0), (1, far))]
VIEWS = {
    "whole": lambda a: a,
    "unaligned": lambda a: a[1:, 1:],
    "stepped": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-1],
}


def on_device(device, array, view):
    """A host array would travel as a contiguous copy, and lose its strides."""
    whole = device.alloc_from(array)
    return whole, view(whole)


@pytest.mark.parametrize("team", TEAMS)
def test_a_box_may_lie_anywhere(team):
    module, threads, teams, which = TEAMS[team]

    @kaio.kernel(block=threads)
    def move(x, places, boxes, targets):
        n = teams * kaio.block_idx.x + which()
        at = places[n, 0], places[n, 1]
        module.load(x, at, (6, 20), fill=-1).store(boxes, (n, 0, 0))
        module.load(x, (0, 0), (6, 20)).store(targets, (n, *at))

    x, count = counting(11, 24), len(PLACES)
    boxes, targets = np.zeros((count, 6, 20), np.float32), np.zeros((count, 11, 24), np.float32)
    move[count // teams, threads](x, np.int64(PLACES), boxes, targets)
    for at, found, target in zip(PLACES, boxes, targets, strict=True):
        same(found, box(x, at, (6, 20), -1), f"from {at}")
        same(target, pasted(0 * x, at, x[:6, :20]), f"to {at}")


@kaio.kernel(block=64)
def copy(x, y, i: i64, j: i64, shape: Const[tuple], fill: Const[object]):
    block.load(x, (i, j), shape, fill).store(y, (i, j))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_arguments_with_any_strides(device, view):
    x, expected = counting(24, 24, dtype=np.float16), np.zeros((24, 24), np.float16)
    whole, target = on_device(device, expected, view)
    copy[1, 64](on_device(device, x, view)[1], target, 2, 0, (16, 16), 0)
    view(expected)[2:18, :16] = view(x)[2:18, :16]
    same(whole.to_host(), expected)


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda a: a.T], ids=[*VIEWS, "transposed"])
def test_a_view_made_in_the_kernel_has_its_own_edges(view):
    @kaio.kernel(block=64)
    def through(x, out, y):
        block.load(view(x), (-1, -1), (14, 18), fill=np.nan).store(out)
        block.full((14, 18), 1, f32).store(view(y), (-1, 2))

    x, out, y = counting(12, 16), np.zeros((14, 18), np.float32), np.zeros((12, 16), np.float32)
    expected = y.copy()
    view(expected)[:13, 2:] = 1
    through[1, 64](x, out, y)
    same(out, box(view(x), (-1, -1), (14, 18), np.nan))
    same(y, expected)


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.int8, kaio.f8e4m3.dtype, np.uint16, np.float64], ids=str
)
def test_elements_of_every_width(dtype):
    x, y = numbers((5, 48), dtype, most=2), np.zeros((6, 50), dtype)
    copy[1, 64](x, y, 0, 0, (6, 64), True)
    same(y, box(x, (0, 0), (6, 50), 1))


@pytest.mark.parametrize("shape", [(0, 8), (8, 0)], ids=str)
def test_empty_arrays(shape):
    empty, y = np.zeros(shape, np.float32), np.ones((4, 8), np.float32)
    copy[1, 64](y, empty, 0, 0, (4, 8), -0.0)
    copy[1, 64](empty, y, 0, 0, (4, 8), -0.0)
    same(y, np.full((4, 8), -0.0))


def test_an_outer_index_outside_the_array_never_counts_from_the_end():
    @kaio.kernel(block=32)
    def rows(x, out, y):
        n = kaio.block_idx.x
        block.load(x, (n - 2, 0), 5, fill=-1).store(out, (n, 0))
        block.full(5, n, f32).store(y, (n - 2, 0))

    x, out, y = counting(3, 5), np.zeros((7, 5), np.float32), np.zeros((3, 5), np.float32)
    rows[7, 32](x, out, y)
    same(out, np.pad(x, ((2, 2), (0, 0)), constant_values=-1))
    assert y[:, 0].tolist() == [2, 3, 4]


def test_shared_arrays_tiles_and_captured_arrays():
    table = counting(16, 32, dtype=np.float16)

    @kaio.kernel(block=64)
    def relay(out):
        array, tile = kaio.shared(f16, (16, 32)), kaio.tile(f16, (32, 16))
        block.load(table, (0, 0), (16, 32)).store(array)
        block.load(array, (0, 0), (16, 32)).T.store(tile)
        part = block.load(tile, (20, 3), (15, 15), fill=-1)
        (part + part.load_like(table, (2, 1))).store(out)

    out = np.zeros((15, 15), np.float16)
    relay[1, 64](out)
    same(out, box(table.T, (20, 3), (15, 15), -1) + box(table, (2, 1), (15, 15)))


def test_a_mask_is_broadcast():
    @kaio.kernel(block=64)
    def some(x, y, wanted: bool):
        values = block.load(x, (0, 0), (5, 13))
        values.store(y, (0, 0, 0), mask=values > 0)
        values.store(y, (1, 0, 0), mask=block.arange(13) % 2 == 0)
        values.store(y, (2, 0, 0), mask=wanted)

    x, y = numbers((5, 13)), np.full((3, 5, 13), 77, np.float32)
    some[1, 64](x, y, False)
    same(y, [np.where(mask, x, 77) for mask in (x > 0, np.arange(13) % 2 == 0, False)])


@pytest.mark.parametrize(
    ("how", "ufunc"), [("add", np.add), ("min", np.minimum), ("max", np.maximum)]
)
def test_stores_and_scatters_that_reduce(how, ufunc):
    @kaio.kernel(block=64)
    def combine(x, columns, bins):
        row = block.load(x, (kaio.block_idx.x, 0), 11)
        row.store(columns, reduce=how)
        row.scatter(bins, block.arange(11) % 3, reduce=how)

    x, columns, bins = numbers((4, 11), np.int32), np.ones(11, np.int32), np.ones(3, np.int32)
    expected = bins.copy()
    ufunc.at(expected, np.tile(np.arange(11) % 3, 4), x.ravel())
    combine[4, 64](x, columns, bins)
    same(columns, ufunc.reduce(x, initial=1))
    same(bins, expected)


@pytest.mark.parametrize("team", TEAMS)
def test_gathers_and_scatters_count_from_the_end_and_ignore_masked_indices(team):
    module, threads, teams, which = TEAMS[team]

    @kaio.kernel(block=threads)
    def pick(x, rows, picked, placed):
        at, columns = module.load(rows, 0, 5)[:, None], module.arange(7)
        found = module.gather(x, (at, columns), mask=abs(at) < 9, fill=np.nan)
        found.store(picked, (which(), 0, 0))
        found.scatter(placed, (which(), at, -1 - columns), mask=abs(at) < 9)

    x, rows = counting(6, 7), np.int64([4, -1, 2**40, 0, -9])
    picked, placed = np.zeros((teams, 5, 7), np.float32), np.zeros((teams, 6, 7), np.float32)
    pick[1, threads](x, rows, picked, placed)
    same(picked[-1], [x[4], x[5], x[0] * np.nan, x[0], x[0] * np.nan])
    same(placed[-1], x[:, ::-1] * np.float32([1, 0, 0, 0, 1, 1])[:, None])


@pytest.mark.parametrize(
    "access",
    [
        lambda x, at: block.gather(x, at).store(x),
        lambda x, at: block.zeros(5).scatter(x, at),
        lambda x, at: block.load(x, 0, 8)[at].store(x),
    ],
    ids=["gather", "scatter", "index"],
)
def test_an_index_out_of_bounds_is_a_fault(access):
    @kaio.kernel(block=32, check=True)
    def reach(x, indices):
        access(x, block.load(indices, 0, 5))

    with pytest.raises(kaio.KernelError, match="index 8") as caught:
        reach[1, 32](counting(8), np.int32([0, 1, 8, 3, 4]))
    assert f"test_accesses.py:{access.__code__.co_firstlineno}" in str(caught.value)


@pytest.mark.parametrize("team", TEAMS)
def test_a_load_sees_the_store_before_it_and_not_the_one_after(team):
    module, threads, teams, which = TEAMS[team]

    @kaio.kernel(block=threads)
    def stir(x, trips: int):
        own = x[which()]
        for _ in range(trips):
            (module.load(own, (0, 0), (20, 20)).T + 1).store(own)
            module.load(own, (1, 0), (19, 20)).store(own)

    x = counting(teams, 20, 20)
    expected = x.copy()
    for _ in range(3):
        expected = expected.swapaxes(1, 2) + 1
        expected[:, :19] = expected[:, 1:].copy()
    stir[1, threads](x, 3)
    same(x, expected)


def test_gathers_scatters_and_reducing_stores_keep_their_order():
    @kaio.kernel(block=128)
    def shuffle(x):
        backwards = 199 - block.arange(200)
        block.arange(200).scatter(x, backwards)
        block.full(150, 1000, i64).store(x, 50, reduce="add")
        block.gather(x, backwards).store(x)

    x = np.zeros(200, np.int64)
    shuffle[1, 128](x)
    same(x, np.arange(200) + 1000 * (np.arange(200) < 150))


def test_one_array_may_be_passed_twice(device):
    @kaio.kernel(block=128)
    def shift(source, target):
        block.load(source, 1, 300).store(target)
        block.load(source, 1, 300).store(target)

    x, y = device.alloc_from(counting(300)), device.alloc_from(counting(300))
    shift[1, 128](x, y)
    same(y.to_host(), box(counting(300), (1,), (300,)))
    shift[1, 128](x, x)
    same(x.to_host(), box(counting(300), (2,), (300,)))


def test_a_product_in_place_is_not_fetched_ahead_of_its_stores(each_target):
    @kaio.kernel(block=128)
    def chain(source, step, target):
        for at in range(0, len(source) - 64, 64):
            product = block.load(source, (at, 0), (64, 16)) @ block.load(step, (0, 0), (16, 16))
            product.store(target, (at + 64, 0))

    x, step = numbers((256, 16), np.float16), np.roll(np.eye(16, dtype=np.float16), 1, 1)
    on_device = kaio.Device().alloc_from(x)
    chain[1, 128](on_device, step, on_device)
    same(on_device.to_host(), np.vstack([np.roll(x[:64], n, 1) for n in range(4)]))


def mixed(has_barrier):
    @kaio.kernel(block=128)
    def reverse(x):
        scratch = kaio.shared(f32, 128)
        block.load(x, 0, 128).store(scratch)
        if has_barrier:
            kaio.barrier()
        block.from_threads(scratch[127 - kaio.thread_idx.x]).store(x)

    x = counting(128)
    reverse[1, 128](x)
    return x


def test_a_barrier_orders_a_fragments_store_and_a_threads_load():
    same(mixed(has_barrier=True), counting(128)[::-1])


@pytest.mark.sim
def test_the_simulator_reports_that_barrier_when_it_is_missing():
    with pytest.raises(kaio.RaceError, match="scratch"):
        mixed(has_barrier=False)


def test_warps_pass_fragments_to_the_block_through_shared_memory():
    @kaio.kernel(block=96)
    def gather_up(x, out):
        rows, n = kaio.shared(f32, (3, 40)), warp.index()
        warp.load(x, (n, 0), 40).cumsum().store(rows, (n, 0))
        kaio.barrier()
        block.load(rows, (0, 0), (3, 40)).sum(0).store(out)

    x, out = counting(3, 40), np.zeros(40, np.float32)
    gather_up[1, 96](x, out)
    same(out, x.cumsum(1).sum(0))
