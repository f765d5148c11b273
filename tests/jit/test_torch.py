"""torch's tensors: host arrays on the simulator, and used in place on a GPU."""

import threading

import numpy as np
import pytest

import kaio
from kaio import ArgumentError, Array, f32
from tests.runtime.support import add

torch = pytest.importorskip("torch")


@kaio.kernel
def guarded_copy(x: Array[f32], y: Array[f32]):
    i = kaio.global_idx.x
    assert x[i] >= 0
    y[i] = x[i]


@pytest.fixture
def where(device):
    return "cpu" if str(device).startswith("sim") else str(device)


def test_dtypes_in_turn(where):
    for name in ["float32", "bfloat16", "int64", "float16", "uint8", "float64"] * 2:
        x = torch.arange(4, device=where).to(getattr(torch, name))
        y = torch.ones_like(x)
        add.over(4)(x, y)
        assert y.tolist() == [1, 2, 3, 4]


def test_parameters_and_expanded_tensors(where):
    y = torch.nn.Parameter(torch.zeros(4, device=where))
    for _ in range(2):
        with torch.no_grad():
            add.over(4)(torch.ones(1, device=where).expand(4), y)
    assert y.tolist() == [2, 2, 2, 2]


def test_tensors_whose_memory_is_not_their_value_are_refused_after_good_calls(where):
    complex_, y = torch.tensor([1 + 2j], device=where), torch.zeros(1, device=where)
    for x in (complex_.imag, complex_.imag, complex_.real):
        add.over(1)(x, y)
    for bad, message in [
        (complex_.conj().imag, "resolve_neg"),
        (complex_.conj(), "complex64"),
        (y.to_sparse(), "sparse"),
        (torch.empty(1, device="meta"), "meta"),
    ]:
        with pytest.raises(ArgumentError, match=f"'x'.*{message}"):
            add.over(1)(bad, y)
    assert y.tolist() == [5]


def test_a_buffer_from_a_tensor(device):
    buffer = device.alloc_from(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert buffer.expect(kaio.bf16).to_host(f32).tolist() == [1.5, -2]


@pytest.mark.gpu
def test_a_cpu_tensor_after_cuda_ones_is_a_host_array(where):
    x, on_gpu, on_cpu = torch.ones(4, device=where), torch.zeros(4, device=where), torch.zeros(4)
    for y in (on_gpu, on_gpu, on_cpu):
        add.over(4)(x, y)
    assert (on_gpu.tolist(), on_cpu.tolist()) == ([2] * 4, [1] * 4)


@pytest.mark.gpu
@pytest.mark.parametrize("output", ["tensor", "buffer", "host"])
def test_a_launch_follows_the_current_stream(device, where, output):
    x, side = torch.zeros(4, device=where), torch.cuda.Stream()
    y = {
        "tensor": torch.zeros(4, device=where),
        "buffer": device.alloc_zeros(4, f32),
        "host": np.zeros(4, np.float32),
    }[output]
    add.over(4)(x, y)
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        add.over(4)(x, y)
        assert side.query() == (output == "host")
        assert (y.to_host() if output == "buffer" else y).tolist() == [1] * 4


@pytest.mark.gpu
def test_an_explicit_stream(where):
    x, y, side = torch.ones(4, device=where), torch.zeros(4, device=where), torch.cuda.Stream()
    launcher = add.configure(grid=1, block=4, stream=side)
    torch.cuda.synchronize()
    launcher(x, y)
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
    launcher(x, y)
    side.synchronize()
    assert y.tolist() == [3] * 4


@pytest.mark.gpu
def test_an_assert_does_not_make_a_launch_wait(where):
    x, y = torch.ones(4, device=where), torch.zeros(4, device=where)
    guarded_copy[1, 4](x, y)
    torch.cuda._sleep(200_000_000)
    guarded_copy[1, 4](x, y)
    assert not torch.cuda.current_stream().query()


@pytest.mark.gpu
@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("warm", [False, True])
def test_graph_capture(where, check, warm):
    copy = kaio.kernel(check=check)(guarded_copy.__wrapped__)
    x, y = torch.zeros(4, device=where), torch.zeros(4, device=where)
    if warm:
        copy[1, 4](x, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy[1, 4](x, y)
    x.fill_(3)
    assert y.tolist() == [0] * 4
    graph.replay()
    assert y.tolist() == [3] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("current", ["none", "another"])
def test_a_repeated_launch_finds_its_own_context(device, where, current):
    driver = pytest.importorskip("cuda.bindings.driver")
    x, y, restored = torch.zeros(4, device=where), torch.zeros(4, device=where), []
    add.over(4)(x, y)
    x.fill_(0)

    def launch():
        context = driver.CUcontext(0)
        if current == "another":
            options = [None] if driver.CUDA_VERSION >= 13000 else []
            _, context = driver.cuCtxCreate(*options, 0, driver.cuDeviceGet(x.get_device())[1])
            assert int(context)
        ready.wait()
        queued.wait()
        add.over(4)(x, y)
        restored.append(int(driver.cuCtxGetCurrent()[1]) == int(context))
        if int(context):
            driver.cuCtxDestroy(context)

    ready, queued = threading.Barrier(2, timeout=20), threading.Event()
    thread = threading.Thread(target=launch)
    thread.start()
    ready.wait()
    torch.cuda._sleep(200_000_000)  # a launch on the other context's stream would overtake this
    x.fill_(1)
    queued.set()
    thread.join()
    assert (restored, y.tolist()) == ([True], [1] * 4)


@pytest.mark.gpu
def test_repeated_calls_with_tensors_skip_the_general_path(where, monkeypatch, early_wrapper):
    k = kaio.kernel(add.__wrapped__)
    x, y = torch.ones(8, device=where), torch.zeros(8, device=where)
    for view in (np.s_[:], np.s_[1:], np.s_[::2]):
        k[1, 8](x[view], y[view])
    monkeypatch.setattr(k, "_launch", None)
    k[2, 8](x[:2].clone().requires_grad_(), y[:2])
    k[1, 8](x[3:], y[3:])
    with torch.inference_mode():
        k[1, 8](x[::4], y[::4])
    assert y.tolist() == [4, 3, 3, 3, 5, 3, 4, 3]
