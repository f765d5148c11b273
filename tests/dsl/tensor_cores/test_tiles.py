"""Tiles' elements, and the copies that threads share."""

import numpy as np
import pytest

import kaio
from kaio import Const, f16, f32, f64, i8, i16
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


@pytest.mark.parametrize(
    ("dtype", "columns"), [(i8, 32), (f16, 48), (f16, 96), (f32, 64), (f64, 16)], ids=str
)
def test_elements_and_vectors_lie_where_the_copy_engine_has_them(device, dtype, columns):
    @kaio.kernel(block=32)
    def elements(source, plain, vectors, turned):
        tile, back = fetched(source, (16, columns)), kaio.tile(dtype, (2, 16, columns))
        for n in range(kaio.thread_idx.x, tile.size, 32):
            plain[n // columns, n % columns] = tile.T[n % columns, n // columns]
        for n in range(kaio.thread_idx.x * 16, tile.size, 32 * 16):
            i, j = n // columns, n % columns
            back.store((0, i, j), tile.load((i, j), 16)[::-1])
        for j in range(kaio.thread_idx.x, columns, 32):
            back[-1].T.store((j, 1), tile.T.load((j, 0), 15))
            back[1, 0, j] = 7
        send(vectors, (0, 0), back[0])
        send(turned, (0, 0), back[1])

    source = distinct(dtype, (16, columns))
    plain, vectors, turned = (np.zeros_like(source) for _ in range(3))
    elements.over(1)(source, plain, vectors, turned)
    same(plain, source)
    same(vectors, source.reshape(-1, 16)[:, ::-1].reshape(source.shape))
    same(turned, np.vstack([np.full(columns, 7), source[:15]]))


def test_a_tile_over_another(device):
    @kaio.kernel(block=32)
    def reuse(source, out, stage):
        stages = kaio.tile(f32, (2, 16, 32))
        kaio.cp_async.load(stages[1 - stage], source, (0, 0))
        other = kaio.tile(f32, (32, 16), over=stages[stage])
        kaio.cp_async.load(other, source, (0, 0))
        kaio.cp_async.commit()
        kaio.cp_async.wait()
        kaio.barrier()
        stages[1 - stage].copy_to(out, (0, 0, 0))
        other.copy_to(out, (1, 0, 0))

    source, out = distinct(f32, (32, 32)), np.zeros((2, 32, 32), np.float32)
    reuse.over(1)(source, out, 1)
    same(out[0, :16], source[:16])
    same(out[1, :, :16], source[:, :16])
    assert reuse.specialize(source=source, out=out, stage=1).ptx().count(".shared .align") == 1


@kaio.kernel(block=96)
def round_trip(source, out, i, j, unit: Const[int], shape: Const[tuple], plain: Const[bool]):
    room = (kaio.shared if plain else kaio.tile)(source.dtype, shape)
    kaio.cp_async.load(room, source, (i, j * unit))
    kaio.cp_async.commit()
    kaio.cp_async.wait()
    kaio.barrier()
    for n in range(kaio.thread_idx.x, room.size, 96):
        out[n // shape[1], n % shape[1]] = room[n // shape[1], n % shape[1]]


@pytest.mark.parametrize(
    ("dtype", "unit", "width"),
    [(f16, 8, 16), (f16, 4, 8), (f16, 2, 4), (f16, 1, 0), (i8, 1, 0), (f32, 1, 4), (f64, 1, 8)],
    ids=str,
)
@pytest.mark.parametrize("shape", [(24, 32), (7, 40)], ids=["tile", "plain"])
def test_cp_async_at_each_width_and_edge(device, dtype, unit, width, shape):
    source, out = distinct(dtype, (40, 64)), np.zeros(shape, dtype.dtype)
    given = device.alloc_from(source)[:, :61]
    for i, j in [(1, 1), (35, 0), (0, 40 // unit + 1), (50, 70)]:
        round_trip.over(1)(given, out, i, j, unit, shape, shape[0] == 7)
        same(out, window(source[:, :61], (i, j * unit), shape))
    example = dict(source=source, out=out, i=0, j=0, unit=unit, shape=shape, plain=shape[0] == 7)
    ptx = round_trip.specialize(**example).ptx()
    assert f"], {width};" in ptx if width else "shared.global" not in ptx


@pytest.mark.parametrize("columns", [48, 45])
def test_teams_copy_parts_in_and_out(device, columns):
    @kaio.kernel(block=64)
    def teams(source, out):
        tiles, own = kaio.tile(i16, (2, 16, 64)), kaio.warp.index()
        part = tiles[own, 8:, 8:56]
        kaio.cp_async.load(part, source, (own, 2, 8), threads=32)
        kaio.cp_async.commit()
        kaio.cp_async.wait()
        kaio.barrier()
        tiles[1 - own, 8:, 8:56].copy_to(out, (own, 3, 16), threads=32)

    source, out = distinct(i16, (2, 9, columns)), sample(i16, (2, 9, columns))
    expected = [pasted(out[n], (3, 16), window(source[1 - n], (2, 8), (8, 48))) for n in (0, 1)]
    teams.over(1)(source, out)
    same(out, np.array(expected))


def test_a_strided_source_and_target(device):
    @kaio.kernel(block=32)
    def strided(source, out):
        filled(source.T, (8, 16)).copy_to(out[:, ::2], (0, 0))

    source, out = distinct(f32, (14, 8)), np.ones((8, 32), np.float32)
    strided.over(1)(source, out)
    same(out[:, ::2], window(source.T, (0, 0), (8, 16)))
    assert (out[:, 1::2] == 1).all()


def test_a_copy_relies_on_the_array_that_gave_its_start(device):
    @kaio.kernel(block=32)
    def after(source, model, out):
        tile = kaio.tile(f32, (8, 8))
        kaio.cp_async.load(tile, source, (0, model.shape[1]))
        kaio.cp_async.commit()
        kaio.cp_async.wait()
        kaio.barrier()
        tile.copy_to(out, (0, 0))

    source, out = distinct(f32, (8, 16)), device.alloc_zeros((8, 8), f32)
    for start in (4, 4, 3):
        after[1, 32](device.alloc_from(source), device.alloc_zeros((2, start), f32), out)
        same(out.to_host(), source[:, start : start + 8])
    module = after.specialize(source=source, model=source, out=source).ir()
    with pytest.raises(kaio.ArgumentError, match="'model' is not aligned"):
        device.load_module(module).function("after")[1, 32](source, source[:, :3].copy(), out)
