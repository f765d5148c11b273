"""Tuning on a GPU, or on the fake driver: timing, streams, graphs and other libraries' arrays."""

import gc
import sys

import numpy as np
import pytest

import kaio
from kaio import Array, Const, f32, i32
from kaio._tuning import _benchmark, _stopwatch
from kaio._tuning._autotune import _search
from kaio.runtime._backends._cuda._code import CudaEntry, Loader
from tests.runtime.support import fill, is_real, stall
from tests.tuning.tuned import CONFIGS, add, pair, reasons, threads, tuned_add


@pytest.fixture(autouse=True)
def _be_brief(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(_benchmark, "_WARM_UP_SECONDS", 0)
        monkeypatch.setattr(_benchmark, "_TRIES", 1)
        monkeypatch.setattr(_search, "_SECONDS_PER_FINALIST", 0)


@pytest.mark.gpu
@pytest.mark.parametrize("blocks", [[1, 4, 2048], [2048, 1, 4], [4, 2048, 1]])
def test_a_clearly_faster_configuration_wins(device, blocks):
    @kaio.autotune({"BLOCKS": blocks})
    @kaio.kernel(block=256)
    def bump(y: Array[f32], BLOCKS: Const[int]):
        for i in range(kaio.global_idx.x, len(y), 256 * BLOCKS):
            y[i] += 1

    y = device.alloc_zeros(1 << 22, f32)
    bump[lambda c: c.BLOCKS](y)
    trials = bump.tunings[0].trials
    assert [trial.config["BLOCKS"] for trial in trials] == [2048, 4, 1]
    assert not any(trial.timing.includes_host for trial in trials) and (y.to_host() == 1).all()


def test_close_configurations_take_turns_and_the_fastest_wins(driver, monkeypatch):
    read, order = _stopwatch.Stopwatch.read, []

    def scripted(self, call, hold):
        order.append(per := call.args[2][1])
        # The first seems the best only until the clock has dropped.
        seconds = {1: 1.0 if len(order) < 7 else 1.2, 2: 5.0, 4: 1.1}[per]
        return read(self, call, hold)._replace(seconds=seconds)

    monkeypatch.setattr(_stopwatch.Stopwatch, "read", scripted)
    tuned, (x, y) = tuned_add(), pair()
    tuned.over(threads)(x, y)
    trials = tuned.tunings[0].trials
    assert [(t.config["PER"], t.timing.median) for t in trials] == [(4, 1.1), (1, 1.2), (2, 5.0)]
    assert order[18:22] == [1, 4, 4, 1] and tuned.best_config == CONFIGS[2]
    assert np.array_equal(x, y) and trials[0].timing.cold and not trials[0].timing.simulated


def test_too_many_registers_are_skipped(gpu, monkeypatch):
    @kaio.autotune({"block": [1024, 64]})
    @kaio.kernel(any_size=True)  # or a single round would need no loop, and few registers
    def hungry(y: Array[f32], rounds: i32):
        if kaio.global_idx.x == 0:
            values = [y[i] for i in range(100)]
            for _ in range(rounds):
                values = [values[i] * values[i - 1] + 1 for i in range(100)]
            for i, value in enumerate(values):
                y[i] = value

    if not is_real(gpu):
        get, limits = CudaEntry._get, {"MAX_THREADS_PER_BLOCK": 512, "NUM_REGS": 128}
        monkeypatch.setattr(CudaEntry, "_get", lambda self, n: limits.get(n) or get(self, n))
    y = np.ones(100, np.float32)
    hungry[1](y, 1)
    assert (y == 2).all() and hungry.best_config == {"block": 64}
    assert "registers per thread" in reasons(hungry)[0]


@pytest.mark.parametrize("log", ["Insufficient registers (128) to compile", "Unknown symbol"])
def test_only_the_assemblers_limits_are_skipped(driver, monkeypatch, log):
    load, refusals = Loader.load, [kaio.PtxLoadError("can't load", f"ptxas fatal : {log}")]

    def refuse_once(self, data, *rest):
        if b".entry add" in data and refusals:
            raise refusals.pop()
        return load(self, data, *rest)

    monkeypatch.setattr(Loader, "load", refuse_once)
    tuned = tuned_add()
    if "registers" in log:
        tuned.over(threads)(*pair())
        assert tuned.best_config == CONFIGS[1] and log in reasons(tuned)[0]
    else:
        with pytest.raises(kaio.PtxLoadError):
            tuned.over(threads)(*pair())


@pytest.mark.parametrize("spelling", ["with", "configure"])
def test_tuning_waits_for_a_stream_and_launches_on_it(gpu, spelling):
    @kaio.autotune({"block": [32, 64]})
    @kaio.kernel(check=True)
    def bump(y: Array[i32]):
        if kaio.global_idx.x < len(y):
            assert y[kaio.global_idx.x] >= 5
            y[kaio.global_idx.x] += 1

    stream, y = gpu.create_stream(), gpu.alloc_zeros(32, i32)
    with stream:
        fill[1, 32](y, 0)
        stall(stream)
        fill[1, 32](y, 5)
    for _ in range(3):
        with stream if spelling == "with" else gpu.stream:
            bump.configure(grid=1, stream=stream if spelling == "configure" else None)(y)
    assert set(y.to_host()) == {8}


def test_a_later_call_is_only_queued_on_its_stream(gpu):
    stream, tuned, (x, y) = gpu.create_stream(), tuned_add(), map(gpu.alloc_from, pair())
    for _ in range(2):
        tuned.configure(grid=4, stream=stream)(x, y)
    gpu.synchronize()
    stall(stream)
    tuned.configure(grid=4, stream=stream)(x, y)
    assert not stream.is_done() and gpu.stream.is_done()
    assert np.array_equal(y.to_host(), 3 * np.arange(100))


def test_a_graph_gets_the_winner_or_a_warning(gpu):
    tuned, (x, y) = tuned_add(), map(gpu.alloc_from, pair())

    def capture(tuned):
        with gpu.capture() as graph:
            tuned.over(threads)(x, y)
            tuned.over(threads)(x, y)
        graph.replay()

    with pytest.warns(RuntimeWarning, match="while a graph is captured") as caught:
        capture(tuned)
    assert caught[0].filename == __file__ and not tuned.tunings
    assert tuned.best_config == CONFIGS[0]
    winner = tuned.over(threads).tune(x, y).config
    for each in (tuned, tuned_add()):
        capture(each)
        assert each.best_config == winner and each.tunings
    assert np.array_equal(y.to_host(), 6 * np.arange(100))


def test_the_copies_are_freed(gpu):
    x, y = pair()
    add[4, 32](x, 1, y)
    gc.collect()
    gpu.synchronize()
    before = gpu.memory().used
    tuned_add().over(threads)(x, y)
    gpu.synchronize()
    assert gpu.memory().used == before


def test_no_room_for_a_copy(driver, monkeypatch):
    x, y = map(kaio.Device().alloc_from, pair())
    monkeypatch.setattr("tests.runtime.fake_driver.TOTAL_MEMORY", 900)
    with pytest.raises(kaio.OutOfMemoryError, match="tuning needs a copy of argument 'y'"):
        tuned_add().over(threads)(x, y)


def test_each_gpu_is_tuned_apart(driver, monkeypatch):
    for library in ("torch", "cupy"):  # which would be asked about a GPU that they don't have
        monkeypatch.delitem(sys.modules, library, raising=False)
    tuned = tuned_add()
    for ordinal in (0, 1, 0, 1):
        x, y = map(kaio.Device(ordinal).alloc_from, pair())
        tuned.over(threads)(x, y)
        assert np.array_equal(y.to_host(), np.arange(100))
    assert [tuning.device for tuning in tuned.tunings] == ["Fake GPU 0", "Fake GPU 1"]


@pytest.mark.gpu
def test_torch_tensors_on_a_stream_and_in_a_graph():
    torch = pytest.importorskip("torch")
    tuned, whole = tuned_add(), torch.ones(2000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stall(stream, kaio.Device())
        whole += 1
        for n in (1000, 1000, 1000, 500):
            tuned.over(threads)(whole[: 2 * n : 2], whole[1 : 2 * n : 2])
        assert whole[[0, 1, 1999]].tolist() == [2, 10, 8] and len(tuned.tunings) == 2
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="graph is captured"), torch.cuda.graph(graph):
        tuned.over(threads)(whole[::2], whole[1::2])
        tuned.over(threads)(whole[:1], whole[1:2])
    graph.replay()
    assert whole[[0, 1, 1999]].tolist() == [2, 14, 10]


@pytest.mark.gpu
def test_cupy_arrays_on_a_stream():
    cupy = pytest.importorskip("cupy")
    tuned = tuned_add()
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.arange(1000, dtype=np.int32), cupy.zeros(1000, np.int32)
        for _ in range(3):
            tuned.over(threads)(x, y[::-1])
        assert np.array_equal(y.get()[::-1], 3 * np.arange(1000)) and len(tuned.tunings) == 1
