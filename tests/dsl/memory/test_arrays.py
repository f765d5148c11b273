import itertools
import math

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, bf16, boolean, f8e4m3, f16, f32, f64, i8, i16, i32, i64, u8
from tests.dsl.oracle import agrees, assert_same, launch

CUBE = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
LAYOUTS = CUBE, CUBE.transpose(2, 0, 1), CUBE[::-1, 1:, ::2]


@agrees(*LAYOUTS)
def test_views(x, out):
    k = x.ndim - 1 + 0 * x[0, 0, 0]
    out[:4] = x[1, 2, 1], x[1][2][1], x[-1, -1, -1], x[k, :, 1][1]
    out[4:8] = x[..., 1][1, k], x[1].T[k, 0], x[1:, ::-1][0, 0, 0], x[None, 0][0, 1, 1]
    out[8:] = x.size, len(x[0]), x[:, 1:].shape[1], sum(row[0] for row in x[0])


def test_slices_follow_python():
    bounds, steps = [-9, -5, -2, 0, 1, 3, 5, 9], [1, 2, -1, -3]
    cases = np.array(list(itertools.product(bounds, bounds, steps)))

    def digest(view):
        total = len(view)
        for value in view:
            total = total * 7 + value
        return total

    def views(x, lo, hi, step):
        return x[lo:hi:step], x[lo:hi], x[lo:], x[:hi:-2], x[::step], x[-2:], x[1:hi]

    @kaio.kernel
    def kernel(x, cases, out):
        i = kaio.global_idx.x
        if i < len(cases):
            out[i] = [digest(view) for view in views(x, *cases[i].load(0, 3))]

    x, out = np.arange(1, 6), np.zeros((len(cases), 7), np.int64)
    kernel.over(len(cases))(x, cases, out)
    assert out.tolist() == [[digest(view) for view in views(x, *case)] for case in cases]


@agrees([1, 2, 3, 4, 5, 6], [-1, 0, 7, 7, 2, 9])
def test_views_are_carried_through_branches_and_loops(x, out):
    half = x[:3] if x[0] > 0 else x[3:]
    out[0], rest = half[1], x
    while len(rest) > 1 and rest[0] < 4:
        rest = rest[1:]
    out[1], out[2] = rest[0], len(rest)
    out[3:6] = 7
    out[6] = x.reshape(-1, 3)[1, 1]


def test_two_buffers_can_swap_each_trip():
    @kaio.kernel(block=32)
    def smooth(x: Array[f32], trips: i32):
        both, i = kaio.shared(f32, (2, 32)), kaio.thread_idx.x
        old, new = both[0], both[1]
        old[i] = x[i]
        for _ in range(trips):
            kaio.barrier()
            new[i] = old[i] + old[(i + 1) % 32]
            old, new = new, old
        x[i] = old[i]

    x = np.arange(32, dtype=np.float32)
    want = x.copy()
    for _ in range(3):
        want = want + np.roll(want, -1)
    smooth[1, 32](x, 3)
    assert_same(x, want)


@pytest.mark.parametrize(
    ("dtype", "count", "instruction"),
    [
        (f32, 4, "v4.f32"),
        (f32, 6, "v2.f32"),
        (f32, 3, "f32"),
        (i32, 8, "v4.s32"),
        (f64, 4, "v2.f64"),
        (f16, 8, "v4.b32"),
        (bf16, 2, "b32"),
        (i16, 4, "v2.b32"),
        (i8, 16, "v4.b32"),
        (u8, 2, "b16"),
        (boolean, 8, "v2.b32"),
        (f8e4m3, 4, "b32"),
    ],
    ids=str,
)
def test_vectors_use_the_widest_access_and_survive_any_layout(device, dtype, count, instruction):
    @kaio.kernel
    def reverse(x: Array[dtype], y: Array[dtype]):
        i = kaio.thread_idx.x * count
        y.store(i, x.load(i, count)[::-1])

    assert f"ld.global.nc.{instruction} " in reverse.ptx()
    assert f"st.global.{instruction} " in reverse.ptx()
    host = np.random.default_rng(0).integers(-9, 9, 20 * count).astype(dtype.dtype)
    for part in (np.s_[: 8 * count], np.s_[1 : 8 * count + 1], np.s_[: 16 * count : 2]):
        y = device.alloc_zeros(len(host), dtype)
        reverse[1, 8](device.alloc_from(host)[part], y[part])
        assert_same(y.to_host()[part], host[part].reshape(8, count)[:, ::-1].ravel())


@pytest.mark.parametrize("width", [8, 9])
def test_vectors_from_rows_and_from_views_of_unknown_alignment(device, width):
    @kaio.kernel
    def kernel(a: Array2D[f32], out: Array2D[f32]):
        row = kaio.thread_idx.x
        out.store((row, 0), a.load((row, 4), 4))
        out[row].store(4, a[row, row:].load(0, 4))

    a, out = np.arange(3 * width, dtype=np.float32).reshape(3, width), np.zeros((3, 8), np.float32)
    kernel[1, 3](device.alloc_from(a), out)
    assert out.tolist() == [[*a[r, 4:8], *a[r, r : r + 4]] for r in range(3)]


@pytest.mark.parametrize("words", [64, 20_000])
def test_shared_memory_beyond_48_kib_beside_dynamic_shared(words):
    @kaio.kernel
    def kernel(out: Array[i32]):
        first, second = kaio.shared(u8, 3), kaio.shared(i32, words)
        rest, i = kaio.dynamic_shared(i32), kaio.thread_idx.x
        second[words - 1 - i], rest[i] = i, 100 + i
        if i < 3:
            first[i] = 7
        kaio.barrier()
        out[i] = second[words - 8 + i] + rest[len(rest) - 1 - i] + first[i % 3]

    out = np.zeros(8, np.int32)
    kernel.configure(grid=1, block=8, shared_bytes=32)(out)
    assert out.tolist() == [(7 - i) + (107 - i) + 7 for i in range(8)]


def test_too_much_shared_memory_shows_both_sizes():
    @kaio.kernel
    def kernel(out: Array[f32]):
        out[0] = kaio.shared(f32, 30_000)[0]

    assert ".extern .shared" in kernel.ptx("sm_80")
    with pytest.raises(
        kaio.CompileError, match=r"take 120000 bytes, and a block of sm_86 has 101376"
    ):
        kernel.ptx("sm_86")


SQUARES = np.arange(12, dtype=np.int16).reshape(3, 4) ** 2


def test_local_arrays_and_captured_tables_take_run_time_indices():
    @kaio.kernel
    def kernel(out: Array[i32]):
        i, counts = kaio.thread_idx.x, kaio.local(i32, (2, 2))
        counts[:] = 0
        for k in range(i):
            counts[k % 2, 1] += SQUARES[k % 3, i % 4]
        out[i] = counts[0, 1] - counts[1, 1] + SQUARES[1][i % 4] + SQUARES[2, 2]

    out = np.zeros(40, np.int32)
    kernel[1, 40](out)
    signed = lambda i: sum((-1) ** k * int(SQUARES[k % 3, i % 4]) for k in range(i))
    assert out.tolist() == [signed(i) + SQUARES[1, i % 4] + 100 for i in range(40)]


def test_thread_indices_cover_a_grid_of_three_axes():
    @kaio.kernel
    def kernel(out: kaio.Array3D[i64]):
        at, size = kaio.global_idx, kaio.global_dim
        block = kaio.block_idx.x + kaio.grid_dim.x * kaio.block_idx.z
        out[at.z, at.y, at.x] = (at.z * size.y + at.y) * size.x + at.x + 1000 * block

    out = np.zeros((4, 6, 8), np.int64)
    kernel[(2, 2, 2), (4, 3, 2)](out)
    z, _, x = np.indices(out.shape)
    assert_same(out, np.arange(out.size).reshape(out.shape) + 1000 * (x // 4 + 2 * (z // 2)))


@pytest.mark.gpu
def test_the_global_index_passes_2_to_the_31():
    @kaio.kernel
    def last(out: Array[i64]):
        if kaio.global_idx.x == kaio.global_dim.x - 1:
            out[0] = kaio.global_idx.x

    out = np.zeros(1, np.int64)
    last[2**23 + 1, 256](out)
    assert out[0] == 2147483903


def test_addresses_pass_2_to_the_31(device):
    @kaio.kernel
    def kernel(a: Array2D[u8], strided: Array[u8], row: i32, out: Array[u8]):
        a[row, i32(5)] = 1
        out[0] = strided[row]

    flat, out = device.alloc_empty(3 * 2**30, u8), np.zeros(1, np.uint8)
    flat[2**31 : 2**31 + 8].copy_from(np.full(8, 9, np.uint8))
    kernel[1, 1](flat.reshape(3, 2**30), flat[:: 2**30], 2, out)
    assert (flat[2**31 + 4 : 2**31 + 7].to_host().tolist(), out[0]) == ([9, 1, 9], 9)


def test_loads_bypass_the_read_only_cache_where_arguments_overlap(device):
    @kaio.kernel
    def kernel(source: Array[i32], target: Array[i32]):
        for k in range(1, 8):
            target[k] = source[k - 1] + 1

    x = device.alloc_zeros(8, i32)
    kernel[1, 1](x, x)
    assert "ld.global.nc" in kernel.ptx() and x.to_host().tolist() == list(range(8))


def _past_a_row(a, k):
    a[0, k + 2] = 1  # fault


def _negative(a, k):
    a[0, k - 9] = 1  # fault


def _overflowed(a, k):
    a[0, k * 2**16 * 2**15] = 1  # fault


def _in_shared(a, k):
    tile = kaio.shared(i32, (2, 2))
    a[0, 0] = tile[0, k]  # fault


def _vector(a, k):
    a[0].load(k * 2, 4)  # fault


def _off_a_multiple(a, k):
    a[0].store(k - 1, (1, 2))  # fault


def _by_zero(a, k):
    a[0, 0] = 1 // (k - 2)  # fault


def _zero_step(a, k):
    for _ in range(0, 4, k - 2):  # fault
        a[0, 0] = 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            _past_a_row,
            kaio.OutOfBoundsError,
            "index 4 is out of bounds for axis 1 of a, with size 4",
        ),
        (_negative, kaio.OutOfBoundsError, "index -7 is out of bounds"),
        (_overflowed, kaio.OutOfBoundsError, "index 4294967296 is out of bounds"),
        (_in_shared, kaio.OutOfBoundsError, "axis 1 of tile, with size 2"),
        (_vector, kaio.OutOfBoundsError, "4 elements from 4 are out of bounds"),
        (_off_a_multiple, kaio.KernelError, "index 1 into a is not a multiple of the 2"),
        (_by_zero, kaio.KernelError, "division or modulo by zero"),
        (_zero_step, kaio.KernelError, "must not be zero"),
    ],
)
def test_faults_name_the_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        launch(function, np.zeros((3, 4), np.int32), np.int32(2), check=True)
    assert "test_arrays.py:" in str(caught.value) and "# fault" in str(caught.value)


def test_an_offset_may_bring_a_negative_index_back():
    def kernel(x, k):
        tile = kaio.shared(i32, 4)
        tile[k + 2] = x[k + 3]
        x[0] = tile[0]

    assert launch(kernel, np.int32([5, 6]), np.int32(-2))[0][0] == 6


def test_a_vector_access_may_rely_on_another_arrays_row_length(device):
    @kaio.kernel
    def second_row(like: Array2D[f32], unrelated: Array2D[f32], flat: Array[f32]):
        flat.store(0, flat[like.shape[1] :].load(0, 4))
        unrelated[0, 0] = 1

    even, odd = (device.alloc_zeros((2, width), f32) for width in (8, 5))
    loaded = device.load_module(second_row.ir()).function("second_row")[1, 1]
    flat = device.alloc_from(np.arange(16), f32)
    loaded(even, odd, flat)
    assert flat[:4].to_host().tolist() == [8, 9, 10, 11]
    with pytest.raises(kaio.ArgumentError, match="like"):
        loaded(odd, even, flat)
    second_row[1, 1](odd, even, flat)
    assert flat[:4].to_host().tolist() == [5, 6, 7, 8]


def windows(x, out):
    grid = x[:12].reshape(3, 4)
    for at in range(len(out)):
        i, total = x[-1] + at, 0
        for v in x[i : i + 3]:
            if v == 7:
                break
            total = total * 20 + v
        else:
            total += 10**5
        for row in grid[i - 1 : i + 1, at : at + 2]:
            total += sum(row) * 10**6
        out[at] = total


@pytest.mark.parametrize("first", [-17, -6, 0, 7, 2**31 - 20])
@pytest.mark.parametrize("gpu_code", [False, True])
def test_a_loop_over_a_window_is_cut_short_at_the_ends(first, gpu_code):
    x, (got, want) = np.int32([*range(13), first]), np.zeros((2, 12), np.int64)
    windows(x.astype(np.int64), want)
    kaio.kernel(windows).configure(1, 1, device=kaio.Device("sim", gpu_code=gpu_code))(x, got)
    assert got.tolist() == want.tolist()


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("at", [1, 4])
def test_a_window_among_checks_and_rare_paths(device, at, check):
    def waves(x, at, out):
        piece = x[at : at + 3]
        for v in piece:
            out[0] += math.sin(v)
        out[1] = piece[len(piece) - 1] + x[len(piece)]

    x, (got, want) = np.float64([1, 2, 3, 4, 1e22, 6]), np.zeros((2, 2))
    waves(x, at, want)
    kaio.kernel(waves, check=check).configure(1, 1, device=device)(x, at, got)
    assert np.allclose(got, want, 1e-14)


def test_threads_that_work_together_take_one_path_through_a_window():
    @kaio.kernel
    def totals(x, out):
        i = 2 * kaio.thread_idx.x - 5 * (kaio.thread_idx.x == 0)
        for v in x[i : i + 2]:
            out[kaio.thread_idx.x] += kaio.block.sum(v)

    totals[1, 2](np.arange(8), out := np.zeros(2, np.int64))
    assert out.tolist() == [3 + 4 + 2 + 3] * 2
