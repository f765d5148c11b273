import gc

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, InvalidConfigError, i32
from tests.runtime.support import add, fill, stall, warm_up
from tests.runtime.test_module import SCALE


@pytest.mark.usefixtures("early_wrapper")
def test_nothing_runs_until_each_replay(either):
    x, y = either.alloc_from([1, 2], i32), either.alloc_zeros(2, i32)
    add[1, 2](x, y)  # so that the capture meets a wrapper too
    with either.capture() as graph:
        add[1, 2](x, y)
        x.copy_from(y[::-1])
    assert y.to_host().tolist() == [1, 2]
    graph.replay()
    assert (x.to_host().tolist(), y.to_host().tolist()) == ([4, 2], [2, 4])
    graph.replay(either.create_stream())
    assert (x.to_host().tolist(), y.to_host().tolist()) == ([6, 6], [6, 6])


@pytest.mark.usefixtures("early_wrapper")
def test_a_replay_is_ordered_with_its_buffers_other_work_and_does_not_wait(gpu):
    a, b = gpu.create_stream(), gpu.create_stream()
    x, y = gpu.alloc_zeros(4, i32), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    with gpu.capture() as graph:
        add[1, 4](x, y)
    stall(a)
    fill.configure(1, 4, stream=a)(x, 3)
    graph.replay(b)
    assert not b.is_done()
    assert y.to_host().tolist() == [3] * 4


def test_temporaries_pinned_copies_and_other_streams_are_captured(either):
    source, result = either.alloc_pinned(2, i32), either.alloc_pinned(2, i32)
    with either.capture() as graph:
        x, total = either.alloc_empty(2, i32), either.alloc_zeros(2, i32)
        x.copy_from(source)
        with either.create_stream():
            add[1, 2](x, total)
        add.configure(1, 2, stream=either.create_stream())(x, total)
        total.copy_to(result)
        del x, total
    gc.collect()
    for values in ([1, 2], [30, 40]):
        source[:] = values
        graph.replay()
        either.synchronize()
        assert result.tolist() == [2 * value for value in values]


def test_a_graph_keeps_its_memory_and_its_code_until_it_is_dropped(either):
    gc.collect()
    either.synchronize()  # memory that earlier tests lent out is freed only now
    before = either.memory().used
    x, out = either.alloc_from([1, 2], kaio.f32), either.alloc_zeros(2, kaio.f32)
    with either.load_ptx(SCALE) as module, either.capture() as graph:
        module.function("scale")[1, 2](3.0, x, 1)
        out.copy_from(x)
    x.free()
    graph.replay()
    assert out.to_host().tolist() == [4, 7]
    del graph, x, out
    gc.collect()
    either.synchronize()
    assert either.memory().used == before


def test_prints_and_checks_are_reported_by_each_replay(either, capsys):
    @kaio.kernel(check=True)
    def advance(at: Array[i32], seen: Array[i32]):
        print("at", at[0])
        seen[at[0]] = 1
        at[0] += 1

    at, seen = either.alloc_zeros(1, i32), either.alloc_zeros(2, i32)
    with either.capture() as graph:
        advance[1, 1](at, seen)
    graph.replay()
    graph.replay()
    with pytest.raises(kaio.OutOfBoundsError, match=r"test_graphs\.py"):
        graph.replay()
    at.copy_from([0])
    graph.replay()
    assert capsys.readouterr().out == "at 0\nat 1\nat 2\nat 0\n"


def test_a_grid_barrier(either):
    @kaio.kernel
    def rotate(x: Array[i32]):
        i = kaio.global_idx.x
        value = x[(i + 1) % len(x)]
        kaio.grid.barrier()
        x[i] = value

    x = either.alloc_from([0, 1, 2, 3], i32)
    with either.capture() as graph:
        rotate[4, 1](x)
    for _ in range(3):
        graph.replay()
    assert x.to_host().tolist() == [3, 0, 1, 2]


def test_an_empty_graph(either):
    with either.capture() as graph:
        fill.over(0)(either.alloc_empty(0, i32), 1)
    graph.replay()
    assert repr(graph) == f"<captured Graph of {either}>"


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda d, x: x.to_host(), InvalidConfigError, "read a device array"),
        (lambda d, x: d.synchronize(), InvalidConfigError, "wait for the device"),
        (lambda d, x: d.stream.record(), InvalidConfigError, "record an event"),
        (lambda d, x: d.capture().__enter__(), InvalidConfigError, "capture another"),
        (lambda d, x: fill[1, 1](np.zeros(1), 1), ArgumentError, "host array"),
        (lambda d, x: x.copy_from([1]), ArgumentError, "alloc_pinned"),
        (lambda d, x: d.alloc_from([1]), ArgumentError, "alloc_pinned"),
        (lambda d, x: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_failed_capture_runs_nothing_and_leaves_the_device_usable(either, misuse, error, message):
    x = either.alloc_zeros(1, i32)
    with pytest.raises(error, match=message), either.capture() as graph:
        fill[1, 1](x, 9)
        misuse(either, x)
    with pytest.raises(InvalidConfigError, match="failed"):
        graph.replay()
    with pytest.raises(InvalidConfigError, match="once"), graph:
        pass
    add[1, 1](either.alloc_from([2], i32), x)
    assert x.to_host().tolist() == [2]
