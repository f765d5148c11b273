"""Copies by the tensor memory accelerator, and the arrays that it takes."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array2D, Const, bf16, f16, f32, f64, i8, i16, i32, i64, u32, u64
from tests.dsl.tensor_cores.support import (
    distinct,
    fetched,
    filled,
    pasted,
    same,
    sample,
    send,
    window,
)


@kaio.kernel(block=32)
def load(source, out, at, shape: Const[tuple], how: Const[tuple] = ()):
    fetched(source, shape, at, **dict(how)).copy_to(out, (0, 0))


@kaio.kernel(block=32)
def store(source, out, at, shape: Const[tuple], how: Const[tuple] = ()):
    send(out, at, filled(source, shape), **dict(how))


@kaio.kernel(block=32, min_blocks=2)
def shift(source: Array2D[f32], out: Array2D[f32]):
    send(out, (1, 4), fetched(source, (8, 16)))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(i8, (8, 96)), (i16, (16, 32)), (bf16, (24, 128)), (f32, (264, 8)), (i64, (8, 24))],
    ids=str,
)
def test_loads_fill_with_zeros_and_stores_stop_at_the_end(device, dtype, shape):
    source, out = distinct(dtype, (shape[0] + 5, 144)), np.zeros(shape, dtype.dtype)
    for at in [(3, 16), (-5, -16), (9, 128), (400, 0)]:
        load.over(1)(source, out, at, shape, (("evict", "first"),))
        same(out, window(source, at, shape))
    for at in [(3, 16), (9, 128), (400, 0)]:
        target = sample(dtype, source.shape)
        expected = pasted(target, at, source[: shape[0], : shape[1]])
        store.over(1)(source, target, at, shape, (("evict", "last"),))
        same(target, expected)


@pytest.mark.parametrize("outer", [(3,), (2, 3), (2, 4, 3)], ids=str)
def test_more_axes(device, outer):
    source, out = distinct(f32, (*outer, 5, 12)), np.ones((8, 8), np.float32)
    index = (1, 2, 0)[: len(outer)]
    load.over(1)(source, out, (*index, 1, 8), (8, 8))
    same(out, window(source[index], (1, 8), (8, 8)))
    target = np.zeros_like(source)
    store.over(1)(out, target, (*index, 1, 8), (8, 8))
    same(target[index], pasted(np.zeros((5, 12)), (1, 8), out))
    assert target.sum() == out.sum()
    load.over(1)(source, out, (*outer, 0, 0), (8, 8))
    assert not out.any()


def test_views_padding_and_broadcast_axes(device):
    source, out = distinct(f16, (20, 32)), np.zeros((8, 32), np.float16)
    buffer = device.alloc_from(source)
    load.over(1)(buffer[1::2, 8:29], out, (4, 0), (8, 32))
    same(out, window(source[1::2, 8:29], (4, 0), (8, 32)))
    # A host array that overlaps a written one travels with its strides.
    memory = np.vstack([source[3:4], out])
    load.over(1)(np.broadcast_to(memory[0], (4, 6, 32)), memory, (2, 0, 0), (8, 32))
    same(memory[:8], window(np.tile(source[3], (6, 1)), (0, 0), (8, 32)))


@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [("add", each) for each in (f16, bf16, f32, i32, u32, u64)]
    + [("min", f16), ("min", i64), ("min", u32), ("max", bf16), ("max", i32), ("max", u64)],
    ids=str,
)
def test_reductions(device, reduce, dtype):
    source, out = sample(dtype, (8, 16)), sample(dtype, (8, 16), 1)
    expected = {"add": np.add, "min": np.minimum, "max": np.maximum}[reduce](source, out)
    store.over(1)(source, out, (0, 0), (8, 16), (("reduce", reduce),))
    same(out, expected)


def test_tf32_rounds_to_nearest(device):
    source = np.random.default_rng(0).uniform(-1, 1, (8, 8)).astype(np.float32)
    out = np.zeros_like(source)
    load.over(1)(source, out, (0, 0), (8, 8), (("tf32", True),))
    same(out, (source.view(np.uint32) + 0x1000 & ~np.uint32(0x1FFF)).view(np.float32))


def test_parts_of_a_tile_and_what_was_just_stored(device):
    @kaio.kernel(block=32)
    def again(x, one):
        tile, landed = fetched(x, (16, 64)), kaio.mbarrier()
        kaio.barrier()
        if kaio.warp.elect():
            kaio.tma.store(x, (0, 0), tile[8 * one : 8 * one + 8, 32 * one : 32 * one + 32])
            kaio.tma.wait_stores(written=True)
            landed.arrive(tile[:8].nbytes)
            kaio.tma.load(tile[:8], x, (0, 0), landed)
            landed.wait(0)
            kaio.tma.store(x, (8, 0), tile[:8])
            kaio.tma.wait_stores()

    x = distinct(f32, (16, 64))
    top = np.hstack([x[8:, 32:], x[:8, 32:]])
    again.over(1)(x, 1)
    same(x, np.vstack([top, top]))


@pytest.mark.parametrize(
    ("cluster", "multicast", "shape"),
    [
        ((2, 1), True, (16, 16)),
        ((2, 2), True, (8, 128)),
        ((2, 3), "x", (8, 64)),
        ((2, 3), "y", (24, 8)),
    ],
    ids=str,
)
def test_multicast(device, cluster, multicast, shape):
    @kaio.kernel(block=32, cluster=cluster)
    def shared_out(source, out):
        x, y = kaio.block_idx.x, kaio.block_idx.y
        row = {True: x // 2, "x": y, "y": x}[multicast]
        fetched(source, shape, (row, 0), multicast=multicast).copy_to(out, (x, y, 0, 0))
        kaio.cluster.barrier()

    source, out = distinct(f32, (25, 128)), np.zeros((4, cluster[1], *shape), np.float32)
    shared_out.over((3 * 32, 1))(source, out)  # which is rounded up to whole clusters
    for x, y in np.ndindex(out.shape[:2]):
        same(out[x, y], window(source, ({True: x // 2, "x": y, "y": x}[multicast], 0), shape))


@pytest.mark.parametrize("multicast", [False, True])
def test_sm_120_loads_only_into_its_own_block(multicast):
    @kaio.kernel(block=32, cluster=2)
    def fetch(source: Array2D[f32], out: Array2D[f32]):
        fetched(source, (16, 16), multicast=multicast).copy_to(out, (16 * kaio.block_idx.x, 0))
        kaio.cluster.barrier()

    source, out = distinct(f32, (16, 16)), np.zeros((32, 16), np.float32)
    fetch.configure(2, device=kaio.Device("sim:sm_120a"))(source, out)
    same(out, np.vstack([source, source]))
    for target in ("sm_120", "sm_121a"):
        assert "2d.shared::cta.global" in fetch.ptx(target)
        assert "multicast::" not in fetch.ptx(target)
    assert ".version 8.0" in fetch.ptx("sm_90a")


def check_launches(device, launch):
    for shape in [(8, 16), (8, 16), (5, 12), (12, 32), (1, 8)]:
        source = distinct(f32, shape)
        out = device.alloc_zeros((10, shape[1]), f32)
        launch(device.alloc_from(source), out)
        expected = pasted(np.zeros(out.shape), (1, 4), window(source, (0, 0), (8, 16)))
        same(out.to_host(), expected)


def test_each_launch_has_maps_of_its_own_arrays(either):
    check_launches(either, shift[1, 32])


def test_a_loaded_module_makes_its_maps(either):
    module = either.load_module(shift.ir(str(either.info().target)))
    check_launches(either, module.function("shift")[1, 32])


def test_a_graph_keeps_its_maps(either):
    source = distinct(f32, (8, 16))
    first, second, third = (
        either.alloc_from(source),
        *(either.alloc_zeros((8, 16), f32) for _ in "ab"),
    )
    with either.capture() as graph:
        shift[1, 32](first, second)
        shift[1, 32](second, third)
    graph.replay()
    same(third.to_host(), window(source, (-2, -8), (8, 16)))


def test_host_arrays_in_place_and_torch_tensors(device):
    x = distinct(f32, (8, 16))
    expected = pasted(x, (1, 4), x)
    shift[1, 32](x, x)
    same(x, expected)
    torch = pytest.importorskip("torch")
    where = "cpu" if device is kaio.Device("sim") else "cuda"
    for _ in range(3):
        out = torch.zeros(8, 16, device=where)
        shift[1, 32](torch.from_numpy(x).to(where), out)
        same(out.cpu().numpy(), window(x, (-1, -4), (8, 16)))


class Pair(NamedTuple):
    arrays: tuple
    row: int


def test_arrays_in_structures(device):
    @kaio.kernel(block=32)
    def nested(pair, rest):
        send(rest[0], (0, 0), fetched(pair.arrays[1], (8, 4), (pair.row, 0)))

    source, out = distinct(f64, (12, 4)), device.alloc_zeros((8, 4), f64)
    for row in (1, 2, 3):
        nested[1, 32](Pair((out, device.alloc_from(source)), row), (out,))
        same(out.to_host(), source[row : row + 8])


def test_the_options_survive_pickling(device):
    pytest.importorskip("cloudpickle")

    @kaio.kernel(block=32, cluster=2, min_blocks=3)
    def ranks(out: kaio.Array[i32]):
        out[kaio.global_idx.x] = kaio.cluster.rank()

    copy, out = pickle.loads(pickle.dumps(ranks)), np.zeros(128, np.int32)
    assert ".minnctapersm 3" in copy.ptx("sm_90a")
    copy.over(65)(out)
    same(out, np.arange(128) // 32 % 2)


@pytest.mark.parametrize(
    ("side", "view", "says"),
    [
        ("source", np.s_[:, ::2], "its last axis is not contiguous"),
        ("source", np.s_[:, 1:], "does not start at a multiple of 16 bytes"),
        ("source", np.s_[::-1], r"each must be 0 to 2\*\*40 - 1"),
        ("source", np.s_[:0], r"its shape is \(0, 16\)"),
        ("source", None, r"strides are \(60, 4\) bytes: pass a view of a device array"),
        ("out", np.s_[:, :15], "its rows are 60 bytes long"),
    ],
)
def test_arrays_that_the_copy_engine_cannot_take(either, side, view, says):
    arrays = {name: either.alloc_zeros((8, 16), f32) for name in ("source", "out")}
    good = dict(arrays)
    shift[1, 32](**good)
    arrays[side] = either.alloc_zeros((8, 15), f32) if view is None else arrays[side][view]
    with pytest.raises(ArgumentError, match=f"shift: argument '{side}' is copied by .*{says}"):
        shift[1, 32](**arrays)
    shift[1, 32](**good)


def test_a_store_to_elements_that_overlap(device):
    rows = np.lib.stride_tricks.as_strided(np.zeros(16, np.float32), (8, 16), (0, 4))
    with pytest.raises(ArgumentError, match="its elements overlap each other"):
        shift[1, 32](np.zeros((8, 16), np.float32), rows)
