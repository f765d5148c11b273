"""Launch forms, and what is refused before a launch."""

import inspect
import threading

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, Array2D, InvalidConfigError, f32, i32, i64


@kaio.kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = kaio.global_idx.x
    if i < len(y):
        y[i] += a * x[i]


@kaio.kernel
def shape_of_launch(out: Array[i32]):
    if kaio.global_idx.x + kaio.global_idx.y + kaio.global_idx.z == 0:
        grid, block = kaio.grid_dim, kaio.block_dim
        for i, size in enumerate((grid.x, grid.y, grid.z, block.x, block.y, block.z)):
            out[i] = size


def launched(launcher):
    out = np.zeros(6, np.int32)
    launcher(out)
    return tuple(out[:3]), tuple(out[3:])


def test_the_launch_forms(device):
    k = shape_of_launch
    assert launched(k[2, 3]) == ((2, 1, 1), (3, 1, 1))
    assert launched(k[(2, 3), (4, 5, 6)]) == ((2, 3, 1), (4, 5, 6))
    assert launched(k[np.int64(2), (np.int32(3),)]) == ((2, 1, 1), (3, 1, 1))
    assert launched(k.over(257)) == ((2, 1, 1), (256, 1, 1))
    assert launched(k.over((33, 8))) == ((2, 1, 1), (32, 8, 1))
    configured = k.configure(grid=(1, 2), block=4, stream=device.stream, cooperative=True)
    assert launched(configured) == ((1, 2, 1), (4, 1, 1))


def test_a_declared_block():
    k = kaio.kernel(block=(8, 2))(shape_of_launch.__wrapped__)
    assert launched(k.over((9, 5))) == ((2, 3, 1), (8, 2, 1))
    assert launched(k.configure(grid=1)) == launched(k[1, (8, 2, 1)]) == ((1, 1, 1), (8, 2, 1))
    with pytest.raises(InvalidConfigError, match=r"\(8, 2, 1\).*\(16, 1, 1\)"):
        k[1, 16]


@pytest.mark.usefixtures("early_wrapper")
def test_an_empty_grid_runs_nothing_but_still_checks(device):
    x, y = device.alloc_from([1.0], f32), device.alloc_zeros(1, f32)
    saxpy[1, 256](1.0, x, y)
    for launcher in (saxpy.over(0), saxpy[0, 256], saxpy[(4, 0), 256]):
        launcher(1.0, x, y)
        with pytest.raises(ArgumentError):
            launcher(1.0, x, 2)
    saxpy.over(1)(1.0, np.empty(0, np.float32), device.alloc_empty(0, f32))
    assert y.to_host().tolist() == [1]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (4, r"saxpy\.over\(n\).*saxpy\[grid, block\]"),
        ((1, 2, 3), r"saxpy\[grid, block\]"),
        ([2, 32], r"saxpy\[grid, block\]"),
        ((2.0, 32), "cdiv"),
        ((True, 32), "must be an int"),
        (((2, 1.0), 32), "must be an int"),
        (((1, 1, 1, 1), 32), "one to three"),
        (((), 32), "one to three"),
        ((np.ones(2), 32), "must be an int"),
        ((-1, 32), "negative"),
        ((2**31, 32), "x axis can be at most 2147483647"),
        (((1, 65536), 32), "y axis can be at most 65535"),
        ((1, 0), "1 to 1024"),
        ((1, (32, 33)), "1056 threads"),
        ((1, (1, 1, 65)), "z axis can be at most 64"),
    ],
    ids=str,
)
def test_a_bad_grid_or_block(config, message):
    saxpy[2, 32], saxpy[1, 32], saxpy[(2, 1), 32]  # look-alikes must not find these in a cache
    with pytest.raises(InvalidConfigError, match=message):
        saxpy[config]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: saxpy(1.0),
        lambda: saxpy.over(2) and saxpy.over(2.0),
        lambda: saxpy.over(-1),
        lambda: saxpy.configure(grid=1),
        lambda: saxpy.configure(grid=1, block=1, shared_bytes=-1),
        lambda: saxpy.configure(grid=1, block=1, stream=7),
        lambda: saxpy.configure(1, 1, stream=kaio.Device("sim:sm_75").stream, device="sim"),
        lambda: kaio.kernel(block=2048),
        lambda: shape_of_launch.configure(10**5, 1024, cooperative=True)(np.zeros(6, np.int32)),
        lambda: shape_of_launch.configure(1, 1, shared_bytes=2**20)(np.zeros(6, np.int32)),
    ],
)
def test_other_bad_configurations(misuse):
    with pytest.raises(InvalidConfigError):
        misuse()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, x, y: k(2.0, x), r"saxpy\(a, x, y\) missing .* 'y'"),
        (lambda k, x, y: k(2.0, x, y, y), "takes 3 positional arguments but 4"),
        (lambda k, x, y: k(2.0, x, y, a=1.0), "'a'"),
        (lambda k, x, y: k(2.0, x, y, z=1.0), "'z'"),
        (lambda k, x, y: k(2.0, x.view(i32), y), "'x'.*f32.*i32"),
        (lambda k, x, y: k(2.0, np.ones(4), y), "'x'.*float32.*float64"),
        (lambda k, x, y: k(2.0, x.reshape(2, 2), y), "'x'.*rank 1.*rank 2"),
        (lambda k, x, y: k(2.0, [1.0] * 4, y), "'x' must be an array"),
        (lambda k, x, y: k(x, x, y), "'a' must be a scalar"),
        (lambda k, x, y: k("2", x, y), "'a' must be a scalar"),
        (lambda k, x, y: k(1e39, x, y), "'a'.*too large for f32"),
        (lambda k, x, y: k(2.0, kaio.Device("sim:sm_75").alloc_from(x), y), "'y'.*device"),
    ],
)
def test_bad_arguments_are_refused_after_good_calls_too(device, call, message):
    x, y = device.alloc_from(np.ones(4), f32), device.alloc_zeros(4, f32)
    launcher = saxpy.over(4)
    launcher(1.0, x, y)
    launcher(1.0, x, y)
    with pytest.raises(ArgumentError, match=message):
        call(launcher, x, y)
    assert y.to_host().tolist() == [2, 2, 2, 2]


def test_a_read_only_array_can_be_read_but_not_written():
    frozen, y = np.frombuffer(np.ones(4, np.float32).tobytes(), np.float32), np.ones(4, np.float32)
    saxpy.over(4)(2.0, frozen, y)
    assert y.tolist() == [3, 3, 3, 3]
    with pytest.raises(ArgumentError, match="'y' is read-only"):
        saxpy.over(4)(2.0, y, frozen)


def test_keywords_defaults_and_the_signature(device):
    def put(out: Array[i64], /, first: i32, second: i32 = 2, *, args: i32 = 3):
        out[0] = 100 * first + 10 * second + args

    launcher, out = kaio.kernel(put)[1, 1], device.alloc_zeros(1, i64)
    assert inspect.signature(launcher) == inspect.signature(put)
    for args, kwargs, expected in [
        ((1,), {}, 123),
        ((4, 5), {"args": 6}, 456),
        ((), {"args": 7, "first": 8}, 827),
        ((), {"args": 1, "first": 9}, 921),
    ]:
        launcher(out, *args, **kwargs)
        assert out.to_host()[0] == expected
    with pytest.raises(ArgumentError):
        launcher(out, 1, 2, 3)


@pytest.mark.usefixtures("early_wrapper")
def test_a_repeated_call_skips_the_general_path(device, monkeypatch):
    k = kaio.kernel(saxpy.__wrapped__)
    x, y = device.alloc_from(np.ones(8), f32), device.alloc_zeros(8, f32)
    k[1, 8](1.0, x, y)
    k[1, 8](1.0, x[::2], y[::2])
    monkeypatch.setattr(k, "_launch", None)
    k[2, 8](2.0, x[:4], y[4:])
    k[1, 8](4.0, x[::4], y[1::4])
    assert y.to_host().tolist() == [2, 5, 2, 1, 4, 7, 4, 3]


def test_the_wrapper_waits_for_a_second_launch(device):
    k, x = kaio.kernel(saxpy.__wrapped__), device.alloc_from(np.ones(8), f32)
    counts = []
    for _ in range(3):
        k[1, 8](1.0, x, x)
        counts.append(sum(map(len, k._wrappers.values())))
    assert (counts, x.to_host().tolist()) == ([0, 1, 1], [8] * 8)


def test_a_changed_closure_value_recompiles(device):
    scale = 2

    @kaio.kernel
    def put(out: Array[i32]):
        out[0] = scale

    out, texts = device.alloc_zeros(1, i32), set()
    for scale in (2, 2, 3, 3, 2):
        put[1, 1](out)
        texts.add(put.ptx())
        assert out.to_host()[0] == scale
    assert len(texts) == 2


def test_threads_share_a_launcher(device):
    @kaio.kernel
    def put(out: Array2D[i32], row: i32, column: i32):
        out[row, column] = 100 * row + column

    out, launcher = device.alloc_zeros((4, 50), i32), put[1, 1]

    def fill(row):
        for column in range(50):
            launcher(out, row, column)

    threads = [threading.Thread(target=fill, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(out.to_host(), np.add.outer(100 * np.arange(4), np.arange(50)))


def test_a_kernels_own_large_shared_array_is_added_to_the_launch():
    @kaio.kernel
    def through_shared(out: Array[i32]):
        large, extra = kaio.shared(i32, 14000), kaio.dynamic_shared(i32)
        large[out[0]], extra[out[1]] = 7, 8
        kaio.barrier()
        out[0], out[1] = large[13999], extra[3]

    out = np.array([13999, 3], np.int32)
    through_shared.configure(grid=1, block=1, shared_bytes=16)(out)
    assert out.tolist() == [7, 8]


@pytest.mark.gpu
def test_a_launch_restores_the_threads_context(device):
    driver = pytest.importorskip("cuda.bindings.driver")
    y, seen = device.alloc_from(np.ones(1), f32), []

    def launch():
        for _ in range(2):
            saxpy[1, 1](1.0, y, y)
            seen.append(int(driver.cuCtxGetCurrent()[1]))

    thread = threading.Thread(target=launch)
    thread.start()
    thread.join()
    assert (seen, y.to_host()[0]) == ([0, 0], 4)
