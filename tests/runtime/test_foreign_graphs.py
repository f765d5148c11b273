"""kaio's work in the graphs and beside the streams of torch and CuPy, and their arrays in its."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, InvalidConfigError, f32, ops
from kaio.ops._cumsum import CUMSUM
from kaio.ops._reduce import SUM
from kaio.runtime._queue import _dispatch
from tests.runtime.support import add, fill, is_real, run_python, stall, warm_up
from tests.runtime.test_module import SCALE

NAMES = ["torch", "cupy"]


@pytest.fixture(params=NAMES)
def library(request, libraries):
    return libraries(request.param)


class Kaio:
    """kaio itself, with the interface of the other libraries."""

    def __init__(self, device):
        self.device, self.capture = device, device.capture

    def array(self, values):
        return self.device.alloc_from(values, f32)

    def assign(self, array, value):
        array.copy_from(np.full(array.shape, value))

    def values(self, array):
        return array.to_host().tolist()


def settles_at(gpu, used):
    """The driver tells of a graph's end from a thread of its own."""
    deadline = time.monotonic() + 5
    gc.collect()
    gpu.synchronize()
    while gpu.memory().used != used and time.monotonic() < deadline:
        gpu.synchronize()
    return gpu.memory().used == used


@pytest.mark.parametrize("owner", ["kaio", *NAMES])
@pytest.mark.parametrize("capturer", ["kaio", *NAMES])
def test_scratch_memory_is_fresh_and_kept_for_each_replay(gpu, libraries, owner, capturer):
    owner, capturer = (Kaio(gpu) if n == "kaio" else libraries(n) for n in (owner, capturer))
    size = 1 << 20 if is_real(gpu) else 33_000
    x = owner.array([1] * size)
    for _ in range(3):  # so that the capture meets each shortcut
        warm = ops.cumsum(x), ops.sum(x)
    del warm
    gpu.synchronize()
    with capturer.capture() as graph:
        sums, total = ops.cumsum(x), ops.sum(x)
    gc.collect()
    others = [owner.array([-1] * n) for n in (2, 32, 64, 128, 256)]
    for value in (2, 3):
        owner.assign(x, value)
        graph.replay()
        assert owner.values(sums)[-1] == owner.values(total) == value * size
    assert {each for other in others for each in owner.values(other)} == {-1}
    CUMSUM.forget()
    SUM.forget()


def _quantized(x, values, scales):
    return ops.quantized_matmul(x, ops.QuantizedWeight(values, scales, None, 4, 512, 1))


def _heads(q, k):
    return ops.attention(q, k, k)


#: A call of each op that takes scratch memory, and the shapes of its arguments.
WITH_SCRATCH = [
    (ops.cumsum, [(3, 1 << 17)]),
    (ops.max, [(1 << 22,)]),
    (ops.softmax, [(2, 1 << 22)]),
    (ops.matmul, [(16, 16384), (16384, 128)]),
    (ops.matmul, [(1024, 1001), (1001, 1023)]),
    (_heads, [(1, 2, 1, 64), (1, 2, 8192, 64)]),
    (_quantized, [(8192, 512)]),
]


@pytest.mark.gpu
@pytest.mark.parametrize("capturer", ["kaio", *NAMES])
@pytest.mark.parametrize("owner", ["kaio", *NAMES])
def test_every_op_with_scratch_memory_in_every_graph(gpu, libraries, owner, capturer):
    random = np.random.default_rng(0)
    torch, cupy = libraries("torch").torch, libraries("cupy").cupy
    put = {
        "kaio": gpu.alloc_from,
        "torch": lambda a: torch.from_numpy(a).cuda(),
        "cupy": cupy.array,
    }
    for call, shapes in WITH_SCRATCH:
        given = [random.standard_normal(shape, "f4").astype("f2") for shape in shapes]
        if call is _quantized:
            weight = ops.quantize(random.standard_normal((512, 2048), "f4").astype("f2"), 4)
            given += [weight.values, weight.scales]
        arrays = [*map(put[owner], given)]
        call(*arrays)
        with (Kaio(gpu) if capturer == "kaio" else libraries(capturer)).capture() as graph:
            made = call(*arrays)
        others = [put[owner](np.zeros(1 << n, "f4")) for n in range(6, 22)]
        for factor in (2, -1):
            gpu.alloc_from(given[0] * factor).copy_to(arrays[0])
            gpu.synchronize()
            graph.replay()
            gpu.synchronize()
            got, wanted = (gpu.alloc_from(each).to_host() for each in (made, call(*arrays)))
            np.testing.assert_array_equal(got, wanted, call.__name__)
        assert not any(gpu.alloc_from(each).to_host().any() for each in others)
        del graph  # destroying torch's during its next capture would end that


@pytest.mark.gpu
def test_scratch_memory_under_reduce_overhead(libraries):
    torch = libraries("torch").torch
    run = torch.compile(lambda x: ops.cumsum(x + 1) + ops.sum(x), mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for value in range(5):
        assert run(torch.full((1 << 20,), float(value), device="cuda"))[-1] == 2 * value + 1 << 20
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


def test_launches_and_copies_on_buffers_are_captured(gpu, library):
    one, x, y = gpu.alloc_from([1, 1], f32), gpu.alloc_zeros(2, f32), gpu.alloc_zeros(2, f32)
    side, pinned = gpu.create_stream(), gpu.alloc_pinned(2, f32)
    library.array([0])
    for _ in range(3):
        add[1, 2](one, x)
    with library.capture() as graph:
        add[1, 2](one, x)
        add.configure(1, 2, stream=side)(one, x)
        with side:
            add[1, 2](one, x)
        y[::-1].copy_from(x)
        y.copy_to(pinned)
    assert (x.to_host().tolist(), y.to_host().tolist()) == ([3, 3], [0, 0])
    graph.replay()
    graph.replay()
    assert x.to_host().tolist() == y.to_host().tolist() == pinned.tolist() == [9, 9]


def test_a_library_that_comes_into_use_after_a_kernel_is_noticed(gpu, libraries):
    one, x = gpu.alloc_from([1], f32), gpu.alloc_zeros(1, f32)
    for name in NAMES:
        x.copy_from([0])
        for _ in range(3):
            add[1, 1](one, x)
        with libraries(name).capture():
            add[1, 1](one, x)
        assert x[0] == 3


def test_the_graph_keeps_memory_and_code_until_it_is_dropped(gpu, library):
    x = gpu.alloc_from([1, 2], f32)
    gc.collect()
    gpu.synchronize()
    before, module = gpu.memory().used, gpu.load_ptx(SCALE)
    scale, step = module.function("scale"), gpu.alloc_from([10, 20], f32)
    with library.capture() as graph:
        scale[1, 2](3.0, x, 1)
        add[1, 2](step, x)
        step.free()
    module.close()
    gpu.synchronize()
    others = [gpu.alloc_zeros(2, f32) for _ in range(4)]
    graph.replay()
    assert x.to_host().tolist() == [14, 27]
    del graph, others, module, scale
    assert settles_at(gpu, before)


@pytest.mark.parametrize("room", [0, 1])
def test_torchs_graph_outlives_a_kernel_that_ran_on_a_side_stream(
    gpu, libraries, monkeypatch, room
):
    """While there is room the kernel is pinned. After that, launches ask about the capture."""
    torch, pinned = libraries("torch"), gpu._dispatcher.pinned
    monkeypatch.setattr(_dispatch, "_MOST_PINNED", limit := len(pinned) + room)
    kernel, x, y = kaio.kernel(fma=False)(add.__wrapped__), torch.array([1]), torch.array([0])
    with torch.side_stream():
        for _ in range(4):
            kernel[1, 1](x, y)
    gpu.synchronize()
    with torch.capture() as graph:
        kernel[1, 1](x, y)
    del kernel
    gpu._cached_image.cache_clear()
    gc.collect()
    graph.replay()
    assert (torch.values(y), len(pinned)) == ([5], limit)


def test_torchs_graph_leaves_its_own_tensors_to_torch(libraries):
    torch = libraries("torch")
    x, y = torch.array([1]), torch.array([1])
    with torch.capture() as graph:
        add[1, 1](x, y)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_work_that_is_pending_at_the_capture_comes_before_a_replay(gpu, library):
    x, y, side = gpu.alloc_zeros(2, f32), gpu.alloc_zeros(2, f32), gpu.create_stream()
    warm_up(gpu, f32)
    stall(side)
    fill.configure(1, 2, stream=side)(x, 5)
    with library.capture() as graph:
        add[1, 2](x, y)
    graph.replay()
    assert y.to_host().tolist() == [5, 5]


@pytest.mark.parametrize("in_another_thread", [False, True])
def test_what_is_dropped_during_a_capture_does_not_end_it(gpu, library, in_another_thread):
    x, y, seen = library.array([1, 2]), library.array([0, 0]), gpu.alloc_zeros(2, f32)
    held = [gpu.alloc_from([7, 7], f32), gpu.alloc_zeros(2, f32), gpu.alloc_pinned(2, f32)]
    warm_up(gpu, f32)
    fill.configure(1, 2, stream=gpu.create_stream())(held[1], 1)
    stall(gpu.stream)
    add[1, 2](held[0], seen)
    with library.capture() as graph:
        add[1, 2](x, y)
        if in_another_thread:
            (thread := threading.Thread(target=held.clear)).start()
            thread.join()
        held.clear()
        spare = gpu.alloc_empty(2, f32)
        add[1, 2](x, y)
    with gpu.create_stream():
        others = [gpu.alloc_zeros(2, f32) for _ in range(4)]
    graph.replay()
    assert (library.values(y), seen.to_host().tolist()) == ([2, 4], [7, 7])


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda d, x: x.to_host(), InvalidConfigError, "read a device array"),
        (lambda d, x: d.synchronize(), InvalidConfigError, "wait for the device"),
        (lambda d, x: d.stream.record(), InvalidConfigError, "record an event"),
        (lambda d, x: d.capture().__enter__(), InvalidConfigError, "capture another"),
        (lambda d, x: fill[1, 1](np.zeros(1, "f4"), 1), ArgumentError, "host array"),
        (lambda d, x: x.copy_from([1]), ArgumentError, "alloc_pinned"),
    ],
)
@pytest.mark.usefixtures("early_wrapper")
def test_what_a_graph_can_not_hold_is_refused(gpu, library, misuse, error, message):
    x = gpu.alloc_zeros(1, f32)
    with library.capture() as graph:
        with pytest.raises(error, match=message):
            misuse(gpu, x)
        fill[1, 1](x, 9)
        assert x.__cuda_array_interface__["stream"] is None
    graph.replay()
    assert x[0] == 9


class Borrower:
    """Another library's view of a Buffer, through which work is not ordered with the Buffer's."""

    def __init__(self, buffer):
        self.capsule = buffer.__dlpack__()
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | {"stream": None}

    def on(self, stream):
        self.__cuda_array_interface__["stream"] = kaio.runtime._queue._streams.stream_handle(stream)
        return self


def test_a_lent_buffer_is_ordered_with_the_current_streams(gpu, library):
    x, y = gpu.alloc_zeros(2, f32), gpu.alloc_zeros(2, f32)
    theirs = Borrower(x)
    warm_up(gpu, f32)
    library.array([0])
    with library.side_stream() as side:
        stall(side, gpu)
        fill[1, 2](theirs.on(side), 3)
        add[1, 2](x, y)
        fill[1, 2](theirs, 9)
        assert y.to_host().tolist() == [3, 3]


def test_a_lent_buffer_outlasts_its_borrowers_work_on_any_stream(driver, monkeypatch):
    gpu = kaio.Device()
    x, y, side = gpu.alloc_from([1, 2], f32), gpu.alloc_zeros(2, f32), gpu.create_stream()
    gpu.synchronize()
    capsule = x.__dlpack__()
    gpu._backend.copy(
        y._array.address, x._array.address, 8, side._handle
    )  # which kaio does not see
    del x, capsule
    gpu.stream.synchronize()
    assert gpu.memory().used == 16
    monkeypatch.setattr(_dispatch, "_MOST_PARKED_BYTES", 1 << 16)
    for _ in range(20):
        gpu.alloc_empty(1, f32).__dlpack__()
    assert gpu.memory().used < 8 + 6 * 4
    assert y.to_host().tolist() == [1, 2]


@pytest.mark.gpu
def test_torchs_side_stream_reads_a_buffer_that_was_dropped(gpu, libraries):
    torch = libraries("torch").torch
    lent = torch.from_dlpack(gpu.alloc_from(np.ones(1 << 20, "f4")))
    copy = torch.empty_like(lent).copy_(lent)
    warm_up(gpu)
    with libraries("torch").side_stream() as side:
        stall(side, gpu)
        copy.copy_(lent)
    del lent
    zeros = gpu.alloc_zeros(1 << 20, f32)
    torch.cuda.synchronize()
    assert copy.min() == 1


@pytest.mark.gpu
def test_the_bindings_per_thread_default_stream_is_not_used():
    run_python(
        """
        import threading, kaio
        from tests.runtime.support import fill, stall, warm_up
        gpu, seen = kaio.Device(0), []
        x = gpu.alloc_zeros(1, kaio.i32)
        warm_up(gpu)
        for value in (1, 2, 3):
            stall(gpu.stream)
            fill[1, 1](x, value)
            reader = threading.Thread(target=lambda: seen.append(x.to_host()[0]))
            reader.start()
            reader.join()
        assert seen == [1, 2, 3], seen
        """,
        CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1",
    )


@pytest.mark.parametrize("capturer", ["kaio", *NAMES])
@pytest.mark.usefixtures("early_wrapper")
def test_an_output_that_torch_fills_is_refused_outside_torchs_graph(gpu, libraries, capturer):
    torch = libraries("torch")
    x = torch.array([1, 2])
    zeros, empty = (
        kaio.torch.custom_op(add, over=2, outputs={"y": make})
        for make in (lambda c: c.x.new_empty(2, dtype=c.x.dtype).zero_(), lambda c: spare[0])
    )
    spare = [torch.array([0, 0])]
    with (Kaio(gpu) if capturer == "kaio" else libraries(capturer)).capture():
        empty(x)
        if capturer == "torch":
            zeros(x)
        else:
            with pytest.raises(InvalidConfigError, match=r"zero_.*torch\.cuda\.graph"):
                zeros(x)
