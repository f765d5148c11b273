import gc
import pickle
import random
import threading

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, InvalidConfigError, i32
from tests.runtime.support import add, fill, is_real, stall, warm_up


def test_work_goes_to_the_stream_of_the_innermost_with(gpu):
    outer, inner = gpu.create_stream(), gpu.create_stream(priority=1)
    x, y = gpu.alloc_zeros(4, i32), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    with outer:
        with inner:
            stall(inner, seconds=1)
            fill[1, 4](x, 1)
        fill[1, 4](y, 2)
        assert y.to_host().tolist() == [2] * 4
    assert outer.is_done()
    assert not inner.is_done()
    assert x.to_host().tolist() == [1] * 4
    assert inner.is_done()


@pytest.mark.usefixtures("early_wrapper")
def test_a_with_block_is_its_threads_own(gpu):
    side, x = gpu.create_stream(), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    with side:
        stall(gpu.stream)
        thread = threading.Thread(target=fill[1, 4], args=(x, 1))
        thread.start()
        thread.join()
    assert (side.is_done(), gpu.stream.is_done()) == (True, False)


@pytest.mark.parametrize("first", ["default", "side"])
@pytest.mark.parametrize("second", ["default", "side"])
def test_a_buffers_work_is_ordered_across_streams_without_waiting(gpu, first, second):
    a, b = (gpu.stream if name == "default" else gpu.create_stream() for name in (first, second))
    x, y = gpu.alloc_zeros(4, i32), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    stall(a)
    fill.configure(1, 4, stream=a)(x, 5)
    add.configure(1, 4, stream=b)(x, y)  # reads what was written
    fill.configure(1, 4, stream=a)(x, 7)  # overwrites what is being read
    assert not (a.is_done() or b.is_done())
    assert (x.to_host().tolist(), y.to_host().tolist()) == ([7] * 4, [5] * 4)


def test_streams_that_share_only_reads_or_other_parts_do_not_wait_for_each_other(gpu):
    slow, quick = gpu.create_stream(), gpu.create_stream()
    x, y = gpu.alloc_from([1, 2, 3, 4], i32), gpu.alloc_zeros(8, i32)
    warm_up(gpu)
    stall(slow, seconds=1)
    add.configure(1, 4, stream=slow)(x, y[:4])
    add.configure(1, 4, stream=quick)(x, y[4:])
    quick.synchronize()
    assert not slow.is_done()
    assert y.to_host().tolist() == [1, 2, 3, 4] * 2


@pytest.mark.parametrize("how", ["del", "free"])
def test_memory_is_not_reused_while_another_stream_still_needs_it(gpu, how):
    a, b, out = gpu.create_stream(), gpu.create_stream(), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    with a:
        x = gpu.alloc_from([1, 2, 3, 4], i32)
    stall(b)
    add.configure(1, 4, stream=b)(x, out)
    if how == "free":
        x.free()
    del x
    for stream in (a, gpu.stream):
        with stream:
            others = [gpu.alloc_zeros(4, i32) for _ in range(8)]
        stream.synchronize()
    assert out.to_host().tolist() == [1, 2, 3, 4]
    assert not any(other.to_host().any() for other in others)


def test_repeating_a_launch_on_a_side_stream_waits_for_nothing(driver):
    gpu = kaio.Device()
    x, y = gpu.alloc_from([1], i32), gpu.alloc_zeros(1, i32)
    launcher = add.configure(1, 1, stream=gpu.create_stream())
    launcher(x, y)
    driver.calls.clear()
    launcher(x, y)
    assert "cuStreamWaitEvent" not in driver.calls
    fill[1, 1](x, 10)
    launcher(x, y)
    assert y.to_host().tolist() == [12]


def test_a_repeated_write_waits_for_another_streams_read(gpu):
    writer, reader = gpu.create_stream(), gpu.create_stream()
    x, y = gpu.alloc_zeros(4, i32), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    fill.configure(1, 4, stream=writer)(x, 1)
    stall(reader)
    add.configure(1, 4, stream=reader)(x, y)
    fill.configure(1, 4, stream=writer)(x, 2)
    writer.synchronize()
    assert y.to_host().tolist() == [1] * 4


def test_many_small_writes_are_all_awaited(gpu):
    writer, reader = gpu.create_stream(), gpu.create_stream()
    x, y = gpu.alloc_zeros(200, i32), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    stall(writer)
    with writer:
        for at in range(0, 160, 4):
            fill[1, 4](x[at : at + 4], 1)
        add[1, 4](x[196:], y.copy())
    assert len(x._lease.memory.uses) < 20
    with reader:
        assert x[:160].to_host().all()


@pytest.mark.usefixtures("early_wrapper")
def test_work_outlives_its_stream(gpu):
    x = gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    with gpu.create_stream() as side:
        stall(side)
        fill[1, 4](x, 3)
    del side
    gc.collect()
    assert x.to_host().tolist() == [3] * 4


@pytest.mark.usefixtures("early_wrapper")
def test_a_launcher_keeps_its_stream(either):
    launcher, x = fill.configure(1, 4, stream=either.create_stream()), either.alloc_zeros(4, i32)
    gc.collect()
    for value in (1, 2):
        launcher(x, value)
    assert x.to_host().tolist() == [2] * 4


@pytest.mark.parametrize("by", ["event", "stream"])
def test_waiting_orders_work_that_shares_no_buffer(gpu, by):
    first, second = gpu.create_stream(), gpu.create_stream()
    x, y, host = gpu.alloc_from([1, 2], i32), gpu.alloc_zeros(2, i32), gpu.alloc_pinned(2, i32)
    warm_up(gpu)
    stall(first)
    x.copy_to(host, stream=first, wait=False)
    event = first.record()
    second.wait(event if by == "event" else first)
    y.copy_from(host, stream=second, wait=False)
    assert not event.is_done()
    assert y.to_host().tolist() == [1, 2]
    assert event.is_done()


def test_events_time_the_work_between_them(either):
    x = either.alloc_zeros(4, i32)
    start = either.stream.record()
    stall(either.stream, seconds=0.05)
    fill[1, 4](x, 1)
    end = either.stream.record()
    assert end.seconds_since(start) >= (0.05 if is_real(either) else 1e-6)
    assert end.is_done()
    assert start.seconds_since(start) == 0


def test_pinned_memory_outlasts_a_copy_on_the_default_stream(gpu):
    x, host = gpu.alloc_zeros(3, i32), gpu.alloc_pinned((2, 3), i32)
    host[:] = [[1, 2, 3], [0, 0, 0]]
    warm_up(gpu)
    stall(gpu.stream)
    x.copy_from(host[0], wait=False)
    x.copy_to(host[1], wait=False)
    assert not host[1].any()
    x.copy_from(host[1], wait=False)
    del host
    assert x.to_host().tolist() == [1, 2, 3]


def test_pinned_arrays_of_other_layouts_and_dtypes(either):
    x, host = either.alloc_zeros(2, i32), either.alloc_pinned(4, i32)
    floats = either.alloc_pinned(2, kaio.f32)
    host[:] = [1, 2, 3, 4]
    x.copy_from(host[::2])
    x[::-1].copy_to(host[:2])
    x.copy_to(floats)
    assert (host.tolist(), floats.tolist()) == ([3, 1, 3, 4], [1, 3])
    host.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        x.copy_to(host[:2])


def test_pinned_copies_are_queued_and_keep_their_memory(gpu):
    side, x = gpu.create_stream(), gpu.alloc_zeros((2, 3), i32)
    source, result = gpu.alloc_pinned((2, 3), i32), gpu.alloc_pinned((2, 3), i32)
    source[:], result[:] = [[1, 2, 3], [4, 5, 6]], 0
    warm_up(gpu)
    stall(side)
    x.copy_from(source, stream=side, wait=False)
    del source
    x[1].copy_to(result[0], stream=side, wait=False)
    assert not result.any()
    side.synchronize()
    assert result.tolist() == [[4, 5, 6], [0, 0, 0]]


def test_a_copy_with_ordinary_memory_is_done_when_it_returns(either):
    x, data, out = either.alloc_zeros(3, i32), np.arange(3, dtype=np.int32), np.zeros(3, np.int64)
    x.copy_from(data, wait=False)
    data[:] = 9
    x.copy_to(out[::-1], wait=False)
    x[::-1].copy_to(data, stream=either.create_stream(), wait=False)
    assert out.tolist() == data.tolist() == [2, 1, 0]


def test_pinned_arrays_of_any_shape(either):
    for shape in [(), (0,), (3, 0), (2, 5)]:
        array = either.alloc_pinned(shape, kaio.bf16)
        array[...] = 1.5
        assert (array.shape, array.dtype) == (shape, kaio.bf16.dtype)
        assert either.alloc_from(array).to_host().tolist() == array.tolist()
    with pytest.raises(kaio.OutOfMemoryError, match="pin"):
        either.alloc_pinned(2**60, kaio.u8)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda d, x: fill.configure(1, 1, stream=0), InvalidConfigError, "__cuda_stream__"),
        (lambda d, x: d.stream.wait(None), InvalidConfigError, "__cuda_stream__"),
        (lambda d, x: d.create_stream(-1), ArgumentError, "priority"),
        (lambda d, x: d.stream.record().seconds_since(0), ArgumentError, "takes an event"),
        (lambda d, x: pickle.dumps(d.create_stream()), ArgumentError, "pickled"),
        (lambda d, x: pickle.dumps(d.stream.record()), ArgumentError, "pickled"),
        (lambda d, x: x.copy_from([1], stream=other()), InvalidConfigError, "can't take work"),
        (lambda d, x: fill.configure(1, 1, stream=other())(x, 1), ArgumentError, "device"),
        (lambda d, x: x.copy_to([0]), ArgumentError, "must be an array"),
        (lambda d, x: x.copy_to(np.zeros(2)), ArgumentError, "shape"),
        (lambda d, x: x.copy_to(np.broadcast_to(0, 1)), ArgumentError, "read-only"),
    ],
)
def test_misuse(either, misuse, error, message):
    x = either.alloc_zeros(1, i32)
    with pytest.raises(error, match=message):
        misuse(either, x)
    assert x.to_host().tolist() == [0]


def other():
    return kaio.Device("sim:sm_75").create_stream()


def test_the_stream_protocol(gpu):
    class Foreign:
        def __cuda_stream__(self):
            return side.__cuda_stream__()

    side, x = gpu.create_stream(), gpu.alloc_zeros(4, i32)
    warm_up(gpu)
    stall(side)
    fill.configure(1, 4, stream=Foreign())(x, 1)
    gpu.stream.synchronize()
    assert not side.is_done()
    assert x.to_host().tolist() == [1] * 4
    assert gpu.stream.__cuda_stream__() == (0, 0)
    assert not hasattr(other(), "__cuda_stream__")
    with pytest.raises(InvalidConfigError, match="GPU's stream"):
        fill.configure(1, 1, stream=Foreign(), device="sim")(np.zeros(1), 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_work_on_random_streams_acts_as_if_done_in_turn(gpu, request, seed):
    if not is_real(gpu):
        request.getfixturevalue("driver").queues.eagerness = [0, 0.05, 0.5][seed % 3]
    rng = random.Random(seed)
    # With little on the default stream, many uses pile up on each buffer.
    streams = [gpu.create_stream() for _ in range(3)] * (1 if seed < 6 else 40) + [gpu.stream]
    models = [np.zeros(64, np.int32) for _ in range(3)]
    buffers = [gpu.alloc_from(model) for model in models]
    graphs, pinned = [], []

    def parts():
        (a, b), size = rng.sample(range(3), 2), rng.choice([1, 1, 1, 4, 32])
        i, j = (rng.randrange(64 - size) if seed % 2 else rng.choice([0, 2]) for _ in "ij")
        x, y = np.s_[i : i + size], np.s_[j : j + size]
        return buffers[a][x], buffers[b][y], models[a][x], models[b][y]

    for step in range(400):
        x, y, x_model, y_model = parts()
        stream, kind = rng.choice(streams), rng.randrange(40)
        stall(stream, seconds=rng.choice([0, 0, 0, 0.002]))
        with stream:
            if kind < 12:
                fill.over(len(x))(x, step)
                x_model[:] = step
            elif kind < 24:
                add.over(len(x))(x, y)
                y_model += x_model
            elif kind < 30:
                y.copy_from(x[::-1] if kind % 2 else x)
                y_model[:] = x_model[::-1] if kind % 2 else x_model
            elif kind < 33:
                pinned.append((gpu.alloc_pinned(len(x), i32), x_model.copy()))
                x.copy_to(pinned[-1][0], wait=False)
            elif kind == 33:
                index = rng.randrange(3)
                buffers[index], models[index] = buffers[index].copy(), models[index].copy()
            elif kind == 34:
                assert x.to_host().tolist() == x_model.tolist()
            elif kind == 35 or not graphs:
                with gpu.capture() as graph:
                    add.over(len(x))(x, y)
                graphs.append((graph, x_model, y_model))
            else:
                graph, x_model, y_model = rng.choice(graphs)
                graph.replay()
                y_model += x_model
    assert [buffer.to_host().tolist() for buffer in buffers] == [m.tolist() for m in models]
    gpu.synchronize()
    assert [array.tolist() for array, _ in pinned] == [model.tolist() for _, model in pinned]
