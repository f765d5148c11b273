"""`load` with `fill` and `store` with `partial`, against NumPy."""

import math
import re

import numpy as np
import pytest

import kaio
from kaio import Array, Const, bf16, boolean, f8e4m3, f16, f32, f64, i8, i16, i32, i64, u8, u32, u64
from tests.dsl.intrinsics.support import SCALARS, sample
from tests.dsl.oracle import assert_same, launch


def padded(x, size, fill):
    out = np.full((*x.shape[:-1], size), fill, x.dtype)
    out[..., : x.shape[-1]] = x
    return out


@kaio.kernel
def through(x, y, loaded, fills, size: i64, start: Const[int], step: Const[int], n: Const[int]):
    """Copies between views in the middle of `x` and `y`, whose neighbours must not be touched."""
    i = n * kaio.thread_idx.x
    view = slice(start, start + size * step, step)
    values = x[view].load(i, n, fill=fills[0])
    loaded.store(i, values)
    y[view].store(i, values, partial=True)


def check_copies(dtype, n, sizes, start=0, step=1):
    x, fills = sample(dtype, start + 3 * n * step + 5), np.ones(1, dtype.dtype)
    for size in sizes:
        y, loaded = sample(dtype, len(x), seed=1), np.zeros(4 * n, dtype.dtype)
        view, want = slice(start, start + size * step, step), y.copy()
        want[view] = x[view]
        through[1, 4](x, y, loaded, fills, size, start, step, n)
        assert_same(loaded, padded(x[view], 4 * n, 1))
        assert_same(y, want)


@pytest.mark.parametrize("dtype", [f32, boolean, i8, u8, f8e4m3, i16, f16, bf16, u64, f64], ids=str)
def test_every_type_and_length(dtype):
    n = 16 // dtype.itemsize
    check_copies(dtype, n, range(2 * n + 2))


@pytest.mark.parametrize("dtype", [i8, boolean, f16, f32], ids=str)
@pytest.mark.parametrize(
    ("n", "start", "step"), [(1, 0, 1), (3, 0, 1), (6, 0, 1), (8, 1, 1), (8, 2, 1), (4, 0, 3)]
)
def test_strided_and_unaligned_views(dtype, n, start, step):
    check_copies(dtype, n, {0, 1, n, 2 * n - 1, 2 * n + 1}, start, step)


@pytest.mark.parametrize("size", [0, 3, 8, 10])
@pytest.mark.parametrize("layout", ["plain", "padded", "transposed", "reversed"])
def test_rows_of_arguments(size, layout):
    def rows(x, y, loaded):
        at = kaio.block_idx.x, -1 - kaio.thread_idx.y, 4 * kaio.thread_idx.x
        values = x.load(at, 4, fill=-math.inf)
        loaded.store(at, values)
        y.store(at, [2 * v for v in values], partial=True)

    views = {
        "plain": lambda a: a[..., :size].copy(),
        "padded": lambda a: a[..., :size],
        "transposed": lambda a: np.asfortranarray(a[..., :size]),
        "reversed": lambda a: a[..., :size][..., ::-1],
    }
    x, y = (views[layout](sample(f32, (2, 3, 12), seed)) for seed in (0, 1))
    loaded = np.zeros((2, 3, 16), np.float32)
    kaio.kernel(rows)[2, (4, 3)](x, y, loaded)
    assert_same(loaded, padded(x, 16, -np.inf))
    assert_same(y, 2 * x)


@pytest.mark.parametrize("declare", [kaio.shared, kaio.local], ids=["shared", "local"])
@pytest.mark.parametrize("indices", [kaio.range, range], ids=["run-time", "constant"])
@pytest.mark.parametrize("size", [0, 2, 8, 11])
def test_arrays_of_constant_size(declare, indices, size):
    def staged(x, out):
        own = declare(f16, size)
        for i in indices(0, 16, 4):
            own.store(i, x.load(i, 4), partial=True)
        for i in indices(0, 16, 4):
            out.store(i, own.load(i, 4, fill=7))

    x = sample(f16, 16)
    assert_same(launch(staged, x, np.zeros_like(x))[1], padded(x[:size], 16, 7))


@pytest.mark.parametrize("dtype", [u8, i32, u32, i64, u64], ids=str)
def test_an_index_far_past_the_end(dtype):
    def far(x, at, out):
        own = kaio.shared(i32, 6)
        own[:] = 5
        for array in x, own, x[::2]:
            array.store(at[0], (0, 0, 0, 0), partial=True)
        out[:] = *x.load(at[0], 4, fill=1), *own.load(at[0], 4, fill=2), *own.load(2**40, 4, fill=3)

    at = np.array([dtype.max - 3], dtype.dtype)
    x, _, out = launch(far, np.full(6, 9, np.int32), at, np.zeros(12, np.int32))
    assert (x == 9).all()
    assert out.tolist() == [1] * 4 + [2] * 4 + [3] * 4


@pytest.mark.parametrize("dtype", [u8, u32, u64], ids=str)
@pytest.mark.parametrize("size", [0, 1, 5])
def test_an_unsigned_index_into_a_short_array(dtype, size):
    def short(x, at, out):
        out[:] = *x.load(at[0], 4, fill=1), *x.load(at[1], 4, fill=1)

    x = sample(i32, size)
    out = launch(short, x, np.array([0, 4], dtype.dtype), np.zeros(8, np.int32))[2]
    assert_same(out, padded(x, 8, 1))


@pytest.mark.parametrize("dtype", [*SCALARS, f8e4m3], ids=str)
def test_a_constant_fill(dtype):
    fill = True if dtype is boolean else -1.5 if dtype.is_float else dtype.min or dtype.max

    def filled(x, out):
        out[:] = *x.load(0, 4, fill=fill), *x[::2].load(0, 4, fill=fill)

    x = sample(dtype, 3)
    out = launch(filled, x, np.zeros(8, dtype.dtype))[1]
    assert_same(out, np.concatenate([padded(x, 4, fill), padded(x[::2], 4, fill)]))


TABLE = np.arange(1.0, 7.0)


def test_a_captured_table():
    def read(out):
        i = 4 * kaio.thread_idx.x
        out.store(i, TABLE[kaio.block_idx.x :].load(i, 4, fill=0.1))

    out = np.zeros(12)
    kaio.kernel(read)[1, 3](out)
    assert_same(out, padded(TABLE, 12, 0.1))


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("where", [None, pytest.param("gpu_code", marks=pytest.mark.sim)])
def test_the_fill_as_an_index_in_a_loop(step, where):
    """The fill never changes, but it must not be moved out of the loop as addresses are."""

    @kaio.kernel
    def gather(picks, x, out):
        found = 0
        for i in range(0, 4 * len(picks), 4):
            found += sum([x[at] for at in picks.load(i, 4, fill=3)])
        out[0] = found

    picks, x = (sample(u8, 37 * step) % 5).astype(np.int32)[::step], sample(i16, 5)
    out = np.zeros(1, np.int64)
    device = kaio.Device("sim", gpu_code=True) if where else kaio.Device()
    gather.configure(1, 1, device=device)(picks, x, out)
    assert out[0] == x[padded(picks, 4 * 37, 3)].sum()


@pytest.mark.parametrize("step", [1, 2])
def test_a_run_time_loop_over_any_length(step):
    def total(x, out):
        found = 0
        for i in range(0, len(x), 4):
            found += sum(x.load(i, 4, fill=i))
        out[0] = found

    kernel, out = kaio.kernel(total), np.zeros(1, np.int64)
    for size in 0, 5, 16, 67, 150:
        x = sample(i16, size * step)[::step]
        kernel[1, 1](x, out)
        assert out[0] == x.sum() + -size % 4 * (size - size % 4)


def test_whole_runs_move_as_one_vector():
    @kaio.kernel
    def double(x: Array[f32], y: Array[f32]):
        i = 4 * kaio.global_idx.x
        y.store(i, [2 * v for v in x.load(i, 4, fill=0)], partial=True)

    accesses = re.findall(r"(?:ld|st)\.global\S*", double.ptx("sm_90"))
    loads, stores = ["ld.global.nc.v4.f32"], ["st.global.v4.f32"]
    assert accesses == loads + ["ld.global.nc.f32"] * 3 + stores + ["st.global.f32"] * 3


@pytest.mark.sim
@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda a, k: a.load((0, -4 * k), 4, fill=0), "index -4 on axis 1 of a is negative"),
        (lambda a, k: a.store((0, -2 * k), (1, 2), partial=True), "index -2 .* is negative"),
        (lambda a, k: a.load((0, 9 * k), 4, fill=0), "index 9 into a is not a multiple"),
        (lambda a, k: a.store((0, k), (1, 2), partial=True), "index 1 into a is not a multiple"),
        (lambda a, k: a.load((2 * k, 8), 4, fill=0), "index 2 is out of bounds for axis 0"),
        (lambda a, k: a.store((2 * k, 8), (1, 2), partial=True), "out of bounds for axis 0"),
        (lambda a, k: a.load((0, k * 2**30 * 4), 4, fill=0), "overflowed its type"),
    ],
)
def test_bad_indices_are_reported(use, message):
    def wrong(a, k: i32):
        use(a, k)

    with pytest.raises(kaio.KernelError, match=message):
        launch(wrong, np.zeros((2, 6), np.float32), 1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.load(0, 4, fill=(0, 0, 0, 0)), "fill must be one number, not a tuple"),
        (lambda x: x.load(0, 4, fill=-math.inf), "fill must be an integer for an array of i32"),
        (lambda x: x.load(0, 4, fill=2**31), "does not fit in i32"),
        (lambda x: x.load(2, 4, fill=0), "not a multiple"),
        (lambda x: x.load(-4, 4, fill=0), "no negative index"),
        (lambda x: x[None].load((slice(None), 0), 4, fill=0), "an index must be an integer"),
        (lambda x: x.store(0, (1, 2), partial=x[0] > 0), "partial must be True or False"),
        (lambda x: x.store(0, (), partial=True), "at least one element"),
        (lambda x: TABLE[x[0] :].store(8, (1, 2), partial=True), "read-only"),
    ],
)
def test_refusals(use, message):
    @kaio.kernel
    def wrong(x: Array[i32]):
        use(x)

    with pytest.raises(kaio.CompileError, match=message):
        wrong.ptx()


def test_a_captured_array_has_load():
    table = np.arange(10, 16, dtype=np.int32)

    @kaio.kernel
    def copy(out):
        i = 4 * kaio.thread_idx.x
        out.store(i, table.load(i, 4, -1))

    copy[1, 2](out := np.zeros(8, np.int32))
    assert out.tolist() == [*table, -1, -1]


@pytest.mark.parametrize(
    ("dtype", "fill", "message"),
    [(kaio.u8, -1, "u8, and -1 does not"), (kaio.f8e4m3, -np.inf, "f8e4m3, and -inf would become")],
)
def test_a_fill_that_does_not_fit_is_named(dtype, fill, message):
    @kaio.kernel
    def first(out):
        out[0] = out.load(4, 4, fill=fill)[3]

    with pytest.raises(kaio.CompileError, match=f"fill must fit an array of {message}"):
        first[1, 1](np.zeros(6, dtype))
