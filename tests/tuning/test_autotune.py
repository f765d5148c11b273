"""What a tuned call means."""

import copy
import dataclasses
import inspect
import io
import pickle
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, Const, i32
from kaio._tuning._autotune._scratch import Scratch
from kaio._tuning._autotune._tuner import Tuner
from tests.tuning.tuned import CONFIGS, add, pair, reasons, staged, threads, tuned_add


@pytest.mark.parametrize("on_device", [False, True])
def test_cold_and_warm_calls_mean_one_run(device, on_device):
    x, y = map(device.alloc_from, pair()) if on_device else pair()
    first, second = tuned_add(), tuned_add()
    for count, tuned in enumerate([first, first, first, second, second], 1):
        tuned.over(threads)(x, y)
        assert np.array_equal(y.to_host() if on_device else y, count * np.arange(100))
    assert [each.tunings[0].cached for each in (first, second)] == [False, True]
    assert first.tunings[0].trials == second.tunings[0].trials
    assert first.best_config == second.best_config == first.tunings[0].config


def test_atomics_count_once_and_prints_appear_once(device, capsys):
    @kaio.autotune({"block": [32, 64, 128]})
    @kaio.kernel
    def count(total: Array[i32]):
        if kaio.global_idx.x < 100:
            kaio.atomic.add(total, 0, 1)
        if kaio.global_idx.x == 0:
            print("hello")

    total = device.alloc_zeros(1, i32)
    count.over(100)(total)
    assert total.to_host()[0] == 100 and capsys.readouterr().out == "hello\n"


def test_every_trial_starts_from_the_callers_data(device):
    @kaio.autotune({"block": [32, 64]})
    @kaio.kernel(check=True)
    def append(count: Array[i32], items: Array[i32]):
        if kaio.global_idx.x < len(items):
            items[kaio.atomic.add(count, 0, 1)] = 7  # out of bounds in a second run

    count, items = np.zeros(1, np.int32), np.zeros(20, np.int32)
    append.over(20)(count, items)
    assert count[0] == 20 and (items == 7).all()


VIEWS = {
    "same": lambda a: (a, a),
    "interleaved": lambda a: (a[::2], a[1::2]),
    "reversed": lambda a: (a[:50], a[:49:-1]),
    "misaligned": lambda a: (a[1:40], a[43:82]),
}


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_aliased_and_strided_arguments(device, views, on_device):
    expected = np.arange(100, dtype=np.int32)
    whole = device.alloc_from(expected) if on_device else expected.copy()
    tuned_add().over(threads)(*views(whole))
    x, y = views(expected)
    y += x
    assert np.array_equal(whole.to_host() if on_device else whole, expected)


@pytest.mark.parametrize("on_device", [False, True])
def test_trials_see_the_same_overlaps(device, on_device):
    @kaio.autotune({"block": [1, 2]})
    @kaio.kernel(check=True)
    def through(written: Array[i32], read: Array[i32]):
        if kaio.global_idx.x == 0:
            written[1] = 5
            assert read[0] == 5 and read[3] == 4

    whole = device.alloc_from(pair(8)[0]) if on_device else pair(8)[0]
    through[1](whole[:2], whole[1:])
    assert len(through.tunings[0].trials) == 2 and not reasons(through)


class Pair(NamedTuple):
    data: Array[i32]
    step: i32


@dataclasses.dataclass(frozen=True, slots=True)
class Nest:
    pair: Pair
    rest: tuple


def test_arrays_in_structures(device):
    @kaio.autotune({"block": [32, 64]})
    @kaio.kernel
    def bump(nest: Nest):
        if (i := kaio.global_idx.x) < len(nest.pair.data):
            nest.pair.data[i] += nest.pair.step
            nest.rest[0][i] += 1

    for n in (10, 20):
        nest = Nest(Pair(device.alloc_zeros(n, i32), 3), (device.alloc_zeros(n, i32),))
        for _ in range(3):
            bump.over(n)(nest)
        assert set(nest.pair.data.to_host()) == {9} and set(nest.rest[0].to_host()) == {3}
    assert [t.key for t in bump.tunings] == [
        {"nest.pair.data": (n,), "nest.rest[0]": (n,)} for n in (10, 20)
    ]


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("on_device", [False, True])
def test_an_interruption_leaves_the_arrays_alone(device, monkeypatch, cache_dir, error, on_device):
    x, y = map(device.alloc_from, pair()) if on_device else pair()
    tuned, resets, reset = tuned_add(), iter(range(2)), Scratch.reset

    def interrupt(self):
        if next(resets, None) is None:
            raise error
        reset(self)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Scratch, "reset", interrupt)
        tuned.over(threads)(x, y)
    assert not (y.to_host() if on_device else y).any()
    assert not tuned.tunings and not [*cache_dir.rglob("*")]
    tuned.over(threads)(x, y)
    assert np.array_equal(y.to_host() if on_device else y, np.arange(100))


def test_a_fault_in_any_configuration_is_raised(device):
    @kaio.autotune({"OVER": [0, 1, 0], "block": [8]})
    @kaio.kernel(check=True)
    def overrun(y: Array[i32], OVER: Const[int]):
        y[kaio.global_idx.x + OVER] += 1

    y = device.alloc_zeros(8, i32)
    with pytest.raises(kaio.OutOfBoundsError) as caught:
        overrun[1](y)
    assert caught.value.__notes__ == ["in the configuration OVER=1, block=8"]
    assert not y.to_host().any()


def test_a_mistake_in_one_configuration_is_raised():
    @kaio.autotune({"WRONG": [False, True]})
    @kaio.kernel
    def store(y: Array[i32], WRONG: Const[bool]):
        y[0] = 0.5 if WRONG else 1

    with pytest.raises(kaio.CompileError, match=r"test_autotune\.py"):
        store[1, 1](pair()[1])

    @kaio.autotune({"n": [1, 0]})
    def make(n):
        return kaio.kernel(block=32 // n)(add.__wrapped__)

    with pytest.raises(ZeroDivisionError):
        make[1](*pair())


def test_a_function_may_make_the_kernel(device):
    made = []

    @kaio.autotune({"warps": [3, 64, 2, 1], "STEP": [5]})
    def fill(warps):
        assert warps != 3, "odd"
        made.append(warps)

        @kaio.kernel(block=32 * warps)
        def fill(y: Array[i32], STEP: Const[int]):
            kaio.shared(i32, kaio.block_dim.x)  # which only a declared block allows
            if (i := kaio.global_idx.x) < len(y):
                y[i] += STEP

        return fill

    assert not made
    y = device.alloc_zeros(100, i32)
    for _ in range(3):
        fill.over(100)(y)
    assert set(y.to_host()) == {15} and made == [64, 2, 1]
    assert "assertion failed: odd" in reasons(fill)[0] and "2048 threads" in reasons(fill)[1]
    assert ".reqntid 64" in fill.specialize(warps=2, STEP=1).ptx()


@pytest.mark.sim
def test_launch_settings_reach_the_launch():
    @kaio.kernel
    def report(out: Array[i32], block: Const[int] = 0):
        if kaio.global_idx.x == 0:
            out[0], out[1] = kaio.grid_dim.x, kaio.block_dim.x
            out[2], out[3] = len(kaio.dynamic_shared(i32)), block

    def seen(launcher):
        out = kaio.Device().alloc_zeros(4, i32)
        for _ in range(3):
            launcher(out)
        return out.to_host().tolist()

    tuned = kaio.autotune({"block": [32, 64], "cluster": [2], "shared_bytes": [40]})(report)
    assert seen(tuned.over(70)) == [4, 32, 10, 32]
    assert seen(tuned[lambda c: 192 // c["block"]]) == [6, 32, 10, 32]
    tuned = kaio.autotune({"block": [16, 8]})(report)
    for each in (4, 8):
        launcher = tuned.configure(grid=1, shared_bytes=lambda c: each * c.block)
        assert seen(launcher) == [1, 16, 4 * each, 16]
    tuned = kaio.autotune({"shared_bytes": [4, 8]})(report)
    assert seen(tuned[3, 5]) == [3, 5, 1, 0] and seen(tuned.over(257)) == [2, 256, 1, 0]


@pytest.mark.sim
@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (None, [{"x": (n,), "y": (n,)} for n in (40, 50, 70)]),
        (["y"], [{"y": (n,)} for n in (40, 50, 70)]),
        (lambda c: len(c.y).bit_length(), [{"key": 6}, {"key": 7}]),
        ([], [{}]),
    ],
)
def test_the_key_decides_when_tuning_is_redone(device, key, expected):
    tuned = tuned_add(key=key)
    for dtype in (np.int32, np.float32):
        for n in (40, 40, 50, 70, 40, 50):
            x, y = map(device.alloc_from, pair(n, dtype))
            tuned.over(threads)(x, y)
            assert np.array_equal(y.to_host(), np.arange(n))
    assert [tuning.key for tuning in tuned.tunings] == expected * 2
    assert tuned.tunings[-1].arguments["y"].startswith("f32[:]")


@pytest.mark.sim
def test_scalars_count_only_if_named_and_constants_always(device):
    @kaio.kernel
    def scale(y: Array[i32], by: i32, *, plus: Const[int] = 0):
        y[0] = y[0] * by + plus

    for key, count in ((None, 2), (["by"], 4)):
        tuned, y = (
            kaio.autotune({"block": [1, 1]}, key=key)(scale),
            device.alloc_from(np.int32([1])),
        )
        for by in (2, 2, 3):
            tuned[1](y, by)
            tuned[1](by=by, y=y, plus=1)
        assert len(tuned.tunings) == count and y.to_host()[0] == 190


@pytest.mark.sim
def test_a_later_call_takes_the_fast_path(device, monkeypatch):
    tuned = tuned_add(key=[])
    x, y = map(device.alloc_from, pair())
    tuned.over(threads)(x, y)
    tuned.over(threads)(x, y)
    monkeypatch.setattr(Tuner, "launch", None)
    tuned.over(lambda c: threads(c))(x, y=y)
    tuned.over(100)(x[:20], y[:20])
    assert np.array_equal(y.to_host(), np.arange(100) * np.where(np.arange(100) < 20, 4, 3))


@pytest.mark.sim
def test_the_simulator_runs_all_and_takes_the_first():
    tuned, (x, y) = tuned_add(), pair()
    tuning = tuned.over(threads).tune(x, y)
    assert not y.any() and tuned.best_config is None
    assert [trial.config for trial in tuning.trials] == tuned.configs == CONFIGS
    assert all(trial.timing.simulated for trial in tuning.trials)
    assert str(tuning).splitlines()[1].split() == ["*", "block=32,", "PER=1", "ran"]


@pytest.mark.sim
def test_tuning_does_not_count_as_writing(device):
    y = device.alloc_empty(100, i32)
    with pytest.raises(kaio.UninitializedReadError):
        tuned_add().over(threads)(pair()[0], y)


@pytest.mark.sim
def test_one_configuration_is_never_tuned(cache_dir, capsys):
    for config in [*CONFIGS, {"block": 8, "PER": 3}]:
        pinned, (x, y) = tuned_add().using(config), pair()
        pinned.over(threads)(x, y)
        assert np.array_equal(x, y) and pinned.best_config == config and not pinned.tunings
    assert not [*cache_dir.rglob("*")] and not capsys.readouterr().err


@pytest.mark.sim
def test_a_launcher_works_with_the_other_tools():
    launcher, (x, y) = tuned_add().over(threads), pair()
    assert [*inspect.signature(launcher).parameters] == ["x", "y"]
    profile = kaio.profile(launcher, x, y=y)
    assert (profile.grid, profile.block) == ((4, 1, 1), (32, 1, 1)) and np.array_equal(x, y)
    launcher = tuned_add().configure(grid=4, device="sim:sm_80")
    with pytest.warns(RuntimeWarning, match="say nothing of a GPU"):
        assert "sm_80" in kaio.benchmark(launcher, x, y, repeats=1).device


@pytest.mark.sim
def test_threads_share_one_tuning(capsys):
    tuned, pairs = tuned_add(), [pair() for _ in range(4)]
    workers = [threading.Thread(target=tuned.over(threads), args=each) for each in pairs]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert all(np.array_equal(*each) for each in pairs)
    assert len(tuned.tunings) == capsys.readouterr().err.count("kaio: tuned") == 1


@kaio.autotune({"block": [1, 2]})
def by_name(block):
    return kaio.kernel(block=block)(staged.__wrapped__)


@pytest.mark.sim
def test_a_tuned_kernel_can_be_sent():
    assert pickle.loads(pickle.dumps(by_name)) is by_name is copy.deepcopy(by_name)
    pytest.importorskip("cloudpickle")
    x, y = pair()
    pickle.loads(pickle.dumps(tuned_add(key=lambda c: 1))).over(threads)(x, y)
    assert np.array_equal(x, y)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.sim
def test_progress_is_a_bar_on_a_terminal_and_a_line_in_a_log(monkeypatch, capsys):
    tuned = tuned_add()
    for each in (tuned, tuned, tuned_add()):
        each.over(threads)(*pair())
    out, err = capsys.readouterr()
    assert not out and err.startswith("kaio: tuned add for x=(100") and "\r" not in err
    assert err.count("\n") == 1 and "block=32, PER=1" in err

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    tuned.over(threads)(*pair(10))
    frames = terminal.getvalue().split("\r")
    assert [f"{n}/3" in frame for n, frame in enumerate(frames[1:5])] == [True] * 4
    assert "#" * 20 in frames[4] and frames[5].isspace() and frames[6].startswith("kaio: tuned")

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    tuned_add(progress=False).over(threads)(*pair(11))
    monkeypatch.setenv("KAIO_PROGRESS", "0")
    tuned.over(threads)(*pair(12))
    assert not terminal.getvalue()

    monkeypatch.delenv("KAIO_PROGRESS")
    terminal.close()
    for n, stream in enumerate([terminal, None], 13):
        monkeypatch.setattr(sys, "stderr", stream)
        assert tuned.over(threads).tune(*pair(n))


def test_a_matrix_with_a_grid_of_two_axes(device):
    @kaio.autotune({"block": [(8, 4), (4, 8)]})
    @kaio.kernel
    def bump(a: Array2D[i32]):
        i, j = kaio.global_idx.y, kaio.global_idx.x
        if i < a.shape[0] and j < a.shape[1]:
            a[i, j] += 1

    a = np.zeros((10, 13), np.int32)
    bump.over(lambda c: c.a.shape[::-1])(a[:, 2:].T)
    assert (a[:, 2:] == 1).all() and not a[:, :2].any()
