"""Plain launches and the rest of the runtime, within torch.compile."""

import sys

import numpy as np
import pytest

import kaio
from tests.runtime.support import add, fill
from tests.runtime.test_autograd import PTX

torch = pytest.importorskip("torch")

tuned = kaio.autotune(configs=[{"block": 2}, {"block": 4}])(add)


def through_buffers(device):
    def launch(x, y):
        first, second = device.alloc_from(x), kaio.Device(device).alloc_zeros(len(y), kaio.f32)
        second[:].copy_from(y)
        with device.create_stream():
            add.over(len(y))(first, second)
        with device.capture() as graph:
            first.copy_from(second)
        graph.replay()
        if first[0] > 0:
            y.copy_(torch.from_dlpack(first))

    return launch


def defined_inside(x, y):
    @kaio.kernel
    def inner(x, y):
        y[kaio.thread_idx.x] += x[kaio.thread_idx.x]

    inner[1, 2](x, y)


def on_numpy_arrays(x, y):
    host = np.ones(2, np.float32)
    add[1, 2](np.ones(2, np.float32), host)
    y += x * float(host[0] - 1)


SPELLINGS = {
    "over": lambda device: lambda x, y: add.over(len(y))(x, y),
    "index": lambda device: lambda x, y: add[1, len(y)](x, y=y),
    "configure": lambda device: lambda x, y: add.configure(1, 2, device=device)(x, y),
    "kept launcher": lambda device: add.configure(1, 2),
    "kept wrapper": lambda device: add[1, 2],
    "tuned": lambda device: lambda x, y: tuned.over(len(y))(x, y),
    "tuned index": lambda device: lambda x, y: tuned[lambda c: 1](x, y),
    "module": lambda device: lambda x, y: device.load_ptx(PTX).function("add")[1, 2](x, y),
    "buffers": through_buffers,
    "defined inside": lambda device: defined_inside,
    "numpy": lambda device: on_numpy_arrays,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_is_a_graph_break_and_none_of_kaio_is_compiled(device, place, spelling):
    x, graphs = torch.ones(2, device=place), []
    for _ in range(3):
        add[1, 2](x, x.clone())
    launch = SPELLINGS[spelling](device)

    def model(x):
        y = x * 2
        launch(x, y)
        return y + 1

    def backend(graph, inputs):
        graphs.append(graph.print_readable(print_output=False))
        return graph

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend)
    for value in range(1, 4):
        assert compiled(x * value).tolist() == [3 * value + 1] * 2
    assert len(graphs) >= 2 or spelling == "defined inside"  # there torch compiles nothing
    assert not [graph for graph in graphs if kaio.__path__[0] in graph]


@pytest.mark.parametrize("seen_first", [False, True])
def test_a_launch_wrapper_is_not_compiled(device, monkeypatch, seen_first):
    kernel, x = kaio.kernel(fill.__wrapped__), device.alloc_zeros(2, kaio.f32)
    torch.compiler.reset()
    with monkeypatch.context() as patch:
        if seen_first:
            patch.delitem(sys.modules, "torch._dynamo")
        for _ in range(3):
            kernel[1, 2](x, np.float32(1))
    launcher = kernel[1, 2]

    @torch.compile(backend="eager")
    def model(y, value):
        launcher(x, value)
        return y + float(x.to_host()[0])

    for _ in range(2):
        assert [model(torch.ones(()), value).item() for value in np.float32([2, 3])] == [3, 4]
        launcher(x, np.float32(0))
        torch.compiler.reset()
    assert launcher.__call__.__globals__["cover"].is_open == seen_first


def test_many_kinds_of_launch_reach_no_limit_on_compilations(place):
    @torch.compile(backend="eager")
    def model(x):
        y = x + 1
        add.over(len(y))(x, y)
        tuned.over(len(y))(x, y)
        return y * 2

    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=3, fail_on_recompile_limit_hit=True):
        for size in range(2, 12):
            assert model(torch.ones(size, device=place)).tolist() == [8] * size


def test_a_full_graph_names_the_way_out(compiled, place):
    with pytest.raises(Exception, match=r"kaio\.torch\.custom_op"):
        compiled(lambda x: add[1, 2](x, x))(torch.ones(2, device=place))


def test_a_full_graph_refuses_a_launcher_made_outside_it(compiled, place):
    launcher, x = add[1, 2], torch.ones(2, device=place)
    with pytest.raises(Exception, match="__call__"):
        compiled(lambda x: launcher(x, x))(x)
    assert x.tolist() == [1, 1]
