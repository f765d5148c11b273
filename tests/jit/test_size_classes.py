"""Small launches get a variant that computes in 32 bits, and large ones are as right as ever."""

import re

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f32, i32, i64, u8, u32, u64
from kaio._jit import _kernel
from kaio._types._layout import layout_of
from tests.fuzz.edges import on_device

SMALL = 2**30


@pytest.fixture
def traces(monkeypatch):
    """The size classes of each compilation."""
    seen, trace = [], _kernel.trace

    def recording(function, specs, options, signature, *rest):
        seen.append(options.sizes)
        return trace(function, specs, options, signature, *rest)

    monkeypatch.setattr(_kernel, "trace", recording)
    return seen


def mix(out: Array[i64], a: i64, b: i64):
    out[:] = a + b, a * b, a // (b or 1), a % (b or 1), min(a, b), a < b


def mixed(a, b):
    return [a + b, a * b, a // (b or 1), a % (b or 1), min(a, b), a < b]


@pytest.mark.parametrize("kind", [int, np.int64])
def test_a_wrapper_turns_away_integers_of_another_class(device, traces, early_wrapper, kind):
    launch, out = kaio.kernel(mix)[1, 1], device.alloc_zeros(6, i64)
    calls = [(7, 2), (SMALL, SMALL), (0, 0), (-1, 5), (-SMALL, 3), (SMALL + 1, 3), (2**40, 7)]
    for a, b in [*calls, (5, -SMALL), (5, -SMALL - 1), (3, 2**33), *calls]:
        launch(out, kind(a), kind(b))
        assert out.to_host().tolist() == mixed(a, b)
    assert [{each.path: each.least for each in sizes.bounds} for sizes in traces] == [
        {"a": 7, "b": 2},
        {"a": 0, "b": 0},
        {"a": -SMALL, "b": 0},
        {"b": 0},
        {"b": -SMALL},
        {},
    ]


def test_changing_sizes_grids_and_integers_compile_once_more(device, traces):
    @kaio.kernel
    def fill(x: Array[i32], by: i32):
        if (i := kaio.global_idx.x) < len(x):
            x[i] = i % by

    for n in range(1, 200, 37):
        fill.over(n)(x := device.alloc_zeros(n, i32), n // 3 + 1)
        assert x.to_host().tolist() == [i % (n // 3 + 1) for i in range(n)]
    assert len(traces) == 2


def test_rows_have_a_constant_length_until_one_changes(device, traces, early_wrapper):
    @kaio.kernel
    def row_sums(x: Array2D[i64], out: Array2D[i64]):
        out[kaio.thread_idx.x, -1] = sum(x[kaio.thread_idx.x])

    launch = row_sums[1, 2]
    for shape, width in [((2, 9), 3), ((7, 9), 3), ((2, 11), 3), ((2**15, 5), 3), ((2, 9), 1)] * 2:
        x, out = np.arange(np.prod(shape)).reshape(shape), device.alloc_zeros((2, width), i64)
        launch(device.alloc_from(x), out)
        assert out.to_host()[:, -1].tolist() == x[:2].sum(1).tolist()
    assert [[str(each) for each in sizes.bounds if each.axis] for sizes in traces] == [
        ["x.shape[1] == 9", "out.shape[1] == 3"],
        ["out.shape[1] == 3"],
        [],
    ]
    assert "[x_size1]" not in row_sums.specialize(x=np.zeros((5, 30), "i8")).ptx(small=True)


def last_ones(out: Array[i64], x: Array2D[i32]):
    n = x.shape[1]
    out[:] = n + n, (n - 1) // 3, x[-1, -1], x[1, n - 1], len(x[0, 1::2])


@pytest.mark.parametrize("any_size", [False, True])
def test_large_arrays_get_a_variant_of_their_own(device, traces, early_wrapper, any_size):
    launch, out = kaio.kernel(any_size=any_size)(last_ones)[1, 1], device.alloc_zeros(5, i64)
    for n in 5, SMALL, SMALL + 1, 2**33, 9, 2**31:
        launch(out, on_device(device, np.broadcast_to(np.int32([[4], [5], [6]]), (3, n))))
        assert out.to_host().tolist() == [2 * n, (n - 1) // 3, 6, 5, n // 2]
    small = [each and each.arrays for each in traces]
    assert small == ([None] if any_size else [{"out", "x"}] * 2 + [{"out"}] * 2)


@pytest.mark.parametrize(
    ("shape", "strides", "is_small"),
    [
        ((SMALL,), (1,), True),
        ((SMALL + 1,), (1,), False),
        ((2**15, 2**15 + 1), (2**15 + 1, 1), False),
        ((2,), (SMALL,), False),
        ((2, 2), (-SMALL // 2, SMALL // 2), False),
        ((1, 8), (2**50, -1), True),
        ((SMALL, SMALL), (0, 0), True),
        ((0, 2**40), (2**40, 1), False),
    ],
)
def test_an_array_is_small_by_its_sizes_and_its_span(shape, strides, is_small):
    assert layout_of(f32, shape, strides).is_small is is_small


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["kaio", "torch", "cupy"])
def test_grids_and_arrays_past_the_edges(device, early_wrapper, library):
    @kaio.kernel
    def number(x: Array2D[u8]):
        row, column = divmod(kaio.global_idx.x, x.shape[1])
        if row < len(x):
            x[row - len(x), column] = (row * 7 + column) % 251

    @kaio.kernel
    def count_wrong(x: Array2D[u8], wrong: Array[u32]):
        for i in range(kaio.global_idx.x, x.size, kaio.global_dim.x):
            row, column = i // x.shape[1], i % x.shape[1]
            kaio.atomic.add(wrong, int(x[row, column] != (row * 7 + column) % 251), 1)

    def zeros(shape):
        if library == "kaio":
            return device.alloc_zeros(shape, u8)
        module = pytest.importorskip(library)
        place = {"device": str(device)} if library == "torch" else {}
        return module.zeros(shape, dtype=module.uint8, **place)

    for rows in 3, 2**10, 2**10 + 1, 2**12 + 5, 2:
        x, counts = zeros((rows, 2**20)), device.alloc_zeros(2, u32)
        number.over(rows * 2**20)(x)
        count_wrong[4096, 256](x, counts)
        assert counts.to_host().tolist() == [rows * 2**20 % 2**32, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("block", [None, 1024])
def test_a_wrapper_turns_away_a_large_grid(device, early_wrapper, block):
    @kaio.kernel(block=block)
    def highest(out: Array[i64]):
        if kaio.block_idx.x == kaio.grid_dim.x - 1:
            kaio.atomic.max(out, 0, kaio.global_idx.x + kaio.global_dim.x)

    for blocks in 2, 2**20, 2**20 + 1, 2**22 + 3, 5:
        highest[blocks, 1024](out := device.alloc_zeros(1, i64))
        assert out.to_host()[0] == 2 * blocks * 1024 - 1


@pytest.mark.parametrize("dtype", [i32, u32, i64, u64], ids=str)
def test_division_by_an_argument(device, early_wrapper, dtype):
    @kaio.kernel
    def divide(x: Array[dtype], d: dtype, out: Array2D[dtype]):
        i = kaio.thread_idx.x
        out[0, i], out[1, i] = divmod(x[i], d)

    rng = np.random.default_rng(0)
    for d in 1, 2, 3, 7, 641, 2**16, 2**29 + 1, SMALL - 1, SMALL, SMALL + 1, dtype.max:
        top = dtype.max // d * d
        numbers = [0, 1, d - 1, d, top - 1, top, dtype.max, dtype.min, dtype.min + 1]
        numbers += rng.integers(dtype.min, dtype.max, 23, dtype.dtype).tolist()
        out = device.alloc_zeros((2, 32), dtype)
        divide[1, 32](device.alloc_from(np.array(numbers, dtype.dtype)), d, out)
        assert out.to_host().T.tolist() == [[*divmod(n, d)] for n in numbers]
    assert "div." not in divide.ptx(small=True)


def test_a_divisor_may_be_computed_from_sizes_and_arguments(device, early_wrapper):
    @kaio.kernel
    def wrap(x: Array2D[i64], pad: i32):
        i = kaio.thread_idx.x
        x[0, i] = (i - 9) % ((x.shape[1] + 2 * pad) // 3)
        x[1, i] = 1000 * i // max(min(pad, len(x)) << 2, 1)

    for pad in 0, 1, 77, 0:
        wrap[1, 20](x := device.alloc_zeros((2, 20), i64), pad)
        i = np.arange(20)
        want = [(i - 9) % ((20 + 2 * pad) // 3), 1000 * i // max(min(pad, 2) << 2, 1)]
        assert np.array_equal(x.to_host(), want)
    assert wrap.ptx(small=True).count("_multiplier,\n") >= 1


def test_the_ptx_by_default_is_right_for_any_launch(device):
    kernel, out = kaio.kernel(mix), device.alloc_zeros(6, i64)
    names = re.findall(r"\.param \.\w+ (\w+)", kernel.ptx())
    assert names == ["out_ptr", "out_size0", "a", "b"]
    device.load_module(kernel.ir(str(device.info().target))).function("mix")[1, 1](
        out, -(2**40), 12345
    )
    assert out.to_host().tolist() == mixed(-(2**40), 12345)


def test_a_loaded_small_variant_refuses_what_it_was_not_made_for(device, early_wrapper):
    target, out = str(device.info().target), device.alloc_zeros(6, i64)
    loaded = device.load_module(kaio.kernel(mix).ir(target, small=True)).function("mix")
    for _ in range(2):
        loaded[1, 1](out, 100, 7)
    assert out.to_host().tolist() == mixed(100, 7)
    for a in -1, SMALL + 1:
        with pytest.raises(kaio.ArgumentError, match=r"compiled for 0 <= a <= 2\*\*30"):
            loaded[1, 1](out, a, 7)
    with pytest.raises(kaio.InvalidConfigError, match=r"at most 2\*\*30 threads along x"):
        loaded[2**20 + 1, 1024](out, 1, 1)
    x = on_device(device, np.broadcast_to(np.int32([[4], [5]]), (2, SMALL + 1)))
    module = (
        kaio.kernel(last_ones).specialize(x=np.zeros((4, 4), "i4")[:, ::2]).ir(target, small=True)
    )
    with pytest.raises(kaio.ArgumentError, match=r"'x' spans more than the 2\*\*30 elements"):
        device.load_module(module).function("last_ones")[1, 1](out[:5], x)
