"""What fragments compute, and how they move to and from memory."""

import numpy as np
import pytest

import kaio
from kaio import Const, bf16, f8e4m3, f16, f32, f64, i8, i32
from tests.dsl.tensor_cores.support import distinct, filled, pasted, same, sample, window

SHAPE = 16, 32


def like(kind):
    """A fragment with runs of 1, 2 or 4 columns."""
    if kind is None:
        return kaio.mma.fragment(f32, SHAPE)
    return kaio.mma.load_a(kaio.tile(kind, SHAPE))


@kaio.kernel(block=32)
def moved(source, target, start, end, kind: Const[object], turned: Const[bool]):
    layout = like(kind).T if turned else like(kind)
    layout.load_like(source, start).store(target, end)


@kaio.kernel(block=32)
def moved_in_line(source, target, kind: Const[object]):
    like(kind).load_like(source, (2, 16)).store(target, (8, 16))


@pytest.mark.parametrize(
    ("dtype", "kind"), [(f16, None), (f32, None), (i8, None), (f64, None), (i8, i8), (f16, i8)]
)
def test_whole_runs_move_at_once_and_stop_at_edges(device, dtype, kind):
    source, target = distinct(dtype, (12, 32)), sample(dtype, (21, 32))
    expected = pasted(target, (8, 16), window(source, (2, 16), SHAPE))
    moved_in_line.over(1)(source, target, kind)
    same(target, expected)


@pytest.mark.parametrize(("dtype", "kind"), [(f16, None), (i8, i8), (f32, f32)], ids=str)
@pytest.mark.parametrize("turned", [False, True])
def test_misaligned_and_strided_arrays(device, dtype, kind, turned):
    source, target = distinct(dtype, (23, 61)), sample(dtype, (27, 31))
    on_device = device.alloc_from(source), device.alloc_from(target)
    moved.over(1)(on_device[0][:, 1::2], on_device[1], (9, 3), (1, 5), kind, turned)
    part = window(source[:, 1::2], (9, 3), SHAPE[::-1] if turned else SHAPE)
    same(on_device[1].to_host(), pasted(target, (1, 5), part))


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(f16, None), (f32, None), (i8, None), (f32, f32), (f8e4m3, i8), (f64, i8)],
    ids=str,
)
@pytest.mark.parametrize("target", ["device", pytest.param("sim:sm_80", marks=pytest.mark.sim)])
def test_tiles_are_read_and_written_both_ways(monkeypatch, dtype, kind, target):
    @kaio.kernel(block=32)
    def through(source, out):
        first, second = filled(source, (32, 32)), kaio.tile(dtype, (32, 32))
        like(kind).load_like(first[:16]).store(second.T[:16])
        like(kind).load_like(first.T[16:]).T.store(second[:, 16:])
        kaio.barrier()
        second.copy_to(out, (0, 0))

    if target != "device":
        monkeypatch.setenv("KAIO_DEVICE", target)
    source, out = distinct(dtype, (32, 32)), np.zeros((32, 32), dtype.dtype)
    through.over(1)(source, out)
    same(out, np.hstack([source[:16].T, source[:, 16:]]))


@pytest.mark.parametrize("warps", [1, 4])
def test_map_broadcasts_and_rows_reduce(device, warps):
    rows = 32 * warps

    @kaio.kernel(block=32 * warps)
    def compute(x, down, across, out, peaks, scale):
        layout = kaio.mma.fragment(f32, (rows, 24), warps=warps)
        values = layout.load_like(x)
        i, j = values.indices()
        values = values.map(lambda v, i, j: v if j <= i else -9, i, j)
        peak = values.reduce_rows(max)
        peak.store(peaks[:, None])
        others = layout.load_like(down[:, None]), layout.load_like(across[None])
        peak.map(lambda p, v, d, a, s: (v - p) * s + d - a, values, *others, scale).store(out)

    x, down, across = sample(f32, (rows, 24)), sample(f32, rows, 1), sample(f16, 24, 2)
    out, peaks = np.zeros_like(x), np.zeros(rows, np.float32)
    compute.over(1)(x, down, across, out, peaks, 0.5)
    masked = np.where(np.arange(24) <= np.arange(rows)[:, None], x, -9)
    same(peaks, masked.max(1))
    same(out, (masked - masked.max(1)[:, None]) * 0.5 + down[:, None] - across)


def test_slices_transposes_and_indices(device):
    @kaio.kernel(block=32)
    def parts(x, out, places, row):
        whole = kaio.mma.fragment(f32, (24, 32)).load_like(x)
        part = whole.T[8:-8, 8:]
        part.store(out, (1, 0, 0))
        whole[16:, :16].store(out, (0, 0, 0))
        i, j = part.indices()
        i.map(lambda i, j: 100 * i + j, j).store(places)
        whole.indices()[1].store(row[None])

    x, out = distinct(bf16, (24, 32)), np.zeros((2, 16, 16), np.float32)
    places, row = np.zeros((16, 16), np.int32), np.zeros(32, np.int32)
    parts.over(1)(x, out, places, row)
    same(out[1], x.T[8:-8, 8:])
    same(out[0, :8], x[16:, :16])
    same(places, 100 * np.arange(16)[:, None] + np.arange(16))
    same(row, np.arange(32))


@pytest.mark.parametrize("dtype", [f16, bf16, f8e4m3, i8, f64], ids=str)
def test_astype_converts_as_a_scalar_does(device, dtype):
    @kaio.kernel(block=32)
    def convert(x, out):
        like(None).load_like(x).astype(dtype).astype(f32).store(out)

    x = np.random.default_rng(0).uniform(-100, 100, SHAPE).astype(np.float32)
    out = np.zeros_like(x)
    convert.over(1)(x, out)
    same(out, x.astype(dtype.dtype))


def test_booleans_and_sums_of_an_operand_of_bytes(device):
    @kaio.kernel(block=32)
    def positive(x, signs, counts):
        found = kaio.mma.load_a(filled(x, SHAPE)).map(lambda v: v > 0)
        found.store(signs)
        found.astype(i32).reduce_rows(lambda a, b: a + b).store(counts[:, None])

    x, signs, counts = sample(i8, SHAPE), np.zeros(SHAPE, bool), np.zeros(16, np.int32)
    positive.over(1)(x, signs, counts)
    same(signs, x > 0)
    same(counts, (x > 0).sum(1))
