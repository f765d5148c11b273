"""A captured array, tensor or other buffer is never stale."""

import array
import ctypes
import dataclasses
import functools
import mmap
import types

import numpy as np
import pytest

import kaio
from kaio import Array, Const, f64
from tests.dsl.host.test_captures import reading, result_of

LARGE = 1 << 15


def _yielded(t):
    yield from t


def _summed_in_a_loop(t):
    total = 0
    for v in t:
        total += v
    return total


def _frozen(t):
    t.flags.writeable = False
    return t


def follows(kernel, compiles, change, before, after):
    """The third launch is the first on the fast path."""
    out = kaio.Device().alloc_zeros(1, f64)

    def launch():
        kernel[1, 1](out)
        return out.to_host()[0]

    assert [launch(), launch(), launch(), len(compiles)] == [before, before, before, 1]
    change()
    assert launch() == after != before


READS = {
    "run-time index": lambda t: t[kaio.thread_idx.x + 1],
    "constant index": lambda t: t[1],
    "view": lambda t: t[1:][kaio.thread_idx.x],
    "transpose": lambda t: t.T[1],
    "reshape": lambda t: t.reshape(2, -1)[0, kaio.thread_idx.x + 1],
    "flat": lambda t: t.flat[1],
    "item": lambda t: t.item(1),
    "method": lambda t: t.sum() - t[0] * 0,
    "function": lambda t: np.sum(t),
    "nested": lambda t: np.concatenate([t, t])[1],
    "ufunc": lambda t: np.abs(t)[1],
    "operator": lambda t: (t * 1)[1],
    "negation": lambda t: -(-t)[1],
    "loop": _summed_in_a_loop,
    "max": lambda t: max(t),
    "list": lambda t: list(t)[1],
    "memoryview": lambda t: memoryview(t)[1],
    "as an index": lambda t: np.arange(10)[t][1],
}


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_way_to_read_an_array(read, size):
    table = np.zeros(size, np.int32)
    table[1] = 2
    kernel, compiles = reading(lambda: read(table) + 0 * len(table))
    follows(kernel, compiles, lambda: table.put(1, 7), 2, 7)


@pytest.mark.parametrize(
    "read",
    [lambda t: sum(_yielded(t)), lambda t: [b for _, b in [t]][-1], lambda t: 2 + 5 * (7 in t)],
)
def test_an_array_that_python_itself_takes_apart(read):
    table = np.int32([0, 2])
    follows(*reading(lambda: read(table)), lambda: table.put(1, 7), 2, 7)


@pytest.mark.parametrize("read", [int, float, lambda n: tuple(range(9))[n], lambda n: int(f"{n}")])
def test_an_array_with_no_axes(read):
    number = np.array(2)
    follows(*reading(lambda: read(number)), lambda: number.fill(7), 2, 7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(2000),
        lambda: array.array("i", [0] * 2000),
        lambda: memoryview(bytearray(2000)),
        lambda: (ctypes.c_int * 2000)(),
        lambda: mmap.mmap(-1, 2000),
        lambda: np.zeros(2000, kaio.bf16.dtype),
        lambda: np.zeros((2000, 3))[:, 1],
        lambda: np.zeros(1, "i4,i4")[0],
    ],
)
def test_other_buffers(make):
    table = make()
    follows(*reading(lambda: table[1]), lambda: table.__setitem__(1, 7), 0, 7)


def _without_source(table):
    scope = {"table": table}
    exec("def read(): return table[1]", scope)
    return scope["read"]


@pytest.mark.parametrize(
    "hold",
    [
        lambda t: lambda t=t: t[1],
        lambda t: lambda *, t=t: t[1],
        lambda t: lambda held=types.SimpleNamespace(t=t): held.t[1],  # noqa: B008
        lambda t: lambda held={"t": [t]}: held.get("t")[0][1],
        lambda t: functools.partial(lambda t: t[1], t),
        lambda t: functools.partial(t.item, 1),
        lambda t: lambda get=np.vectorize(lambda n: t[n]): float(get(1)),  # noqa: B008
        lambda t: functools.partial(np.frompyfunc(lambda n: t[n], 1, 1), 1),
        lambda t: lambda get=functools.cache(lambda: t): get()[1],  # noqa: B008
        lambda t: lambda view=_frozen(t[:]): view[1],  # noqa: B008
        lambda t: lambda view=memoryview(t).toreadonly(): view[1],  # noqa: B008
        lambda t: lambda poly=np.poly1d(t[1:2]): poly(0),  # noqa: B008
        _without_source,
    ],
)
def test_every_way_to_hold_an_array(hold):
    table = np.full(500, 2.0)
    follows(*reading(hold(table)), lambda: table.fill(7), 2, 7)


def test_an_array_of_a_constant_argument():
    @dataclasses.dataclass(eq=False)
    class Filter:
        taps: np.ndarray

    @kaio.kernel
    def kernel(out: Array[f64], options: Const[Filter]):
        out[0] = options.taps[kaio.thread_idx.x]

    options = Filter(np.ones(500))
    assert result_of(kernel, options) == 1
    options.taps *= 7
    assert result_of(kernel, options) == 7


@pytest.mark.parametrize("size", [4, LARGE])
def test_a_shape_alone_is_not_a_read(size):
    data = np.zeros(size)
    held = {"data": data, "one": 1}
    kernel, compiles = reading(
        lambda: len(data) + data.shape[0] * held.get("one") * ("one" in held) - np.size(data)
    )
    for _ in range(3):
        data += 1
        assert result_of(kernel) == size
    assert len(compiles) == 1


def test_a_large_array_that_is_only_passed_along():
    held = {"data": np.zeros(LARGE), "one": 1}
    assert result_of(reading(lambda: sum(1 for _ in held.items()) + dict(held)["one"])[0]) == 3


@pytest.mark.parametrize("name", ["run-time index", "view", "function", "operator"])
def test_a_large_array_must_be_read_only(name):
    table, read = np.zeros(LARGE), READS[name]
    table[1] = 2
    kernel, _ = reading(lambda: read(table))
    with pytest.raises(kaio.CompileError, match=r"(?s)writable.*argument, or make it read-only"):
        result_of(kernel)
    table = _frozen(table.copy())
    assert result_of(kernel) == 2
    table.flags.writeable = True
    with pytest.raises(kaio.CompileError, match="is writable"):
        result_of(kernel)


def test_a_large_read_only_view():
    whole = np.arange(float(LARGE))
    table = _frozen(whole.reshape(2, -1))
    kernel, _ = reading(lambda: table[kaio.thread_idx.x, 3])
    with pytest.raises(kaio.CompileError, match="a view of writable memory"):
        result_of(kernel)
    del whole
    table = _frozen(np.arange(float(LARGE)).reshape(2, -1))
    assert result_of(kernel) == 3


@pytest.mark.parametrize("read", [lambda t: t[1, 0], lambda t: t[1][kaio.thread_idx.x]])
def test_a_small_part_of_a_large_array(read):
    table = np.full((LARGE, 2), 2.0)
    follows(*reading(lambda: read(table)), lambda: table.fill(7), 2, 7)


def _writes_a_row(t):
    for row in t:
        row[0] = 1


@pytest.mark.parametrize("write", [_writes_a_row, lambda t: np.add(t, 1, out=t)])
def test_a_captured_array_is_never_written(write):
    table = np.zeros((2, 2))
    with pytest.raises(kaio.CompileError, match="read-only"):
        result_of(reading(lambda: write(table))[0])
    assert not table.any()


def test_a_device_buffer_is_refused_but_for_its_shape():
    buffer = kaio.Device().alloc_zeros(3, f64)
    assert result_of(reading(lambda: len(buffer) + buffer.shape[0])[0]) == 6
    for read in (lambda: buffer.to_host()[0], lambda: np.asarray(buffer[1:])[0]):
        with pytest.raises(kaio.CompileError, match="Pass it as an argument"):
            result_of(reading(read)[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.fill_(7),
        lambda t: t.numpy().fill(7),
        lambda t: t.data.fill_(7),
        lambda t: setattr(t, "data", t + 5),
    ],
)
@pytest.mark.parametrize(
    "read",
    [lambda t: t[1].item(), lambda t: float(t.mean()), lambda t: (t * 1).tolist()[0] + 0 * len(t)],
)
def test_a_small_tensor(read, change):
    tensor = pytest.importorskip("torch").full((500,), 2.0)
    follows(*reading(lambda: read(tensor)), lambda: change(tensor), 2, 7)


def test_large_tensors_and_inference_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.full((LARGE,), 2.0)
    kernel, compiles = reading(lambda: tensor.max().item())
    follows(kernel, compiles, lambda: tensor.fill_(7), 2, 7)
    tensor.numpy().fill(3)
    with pytest.raises(kaio.CompileError, match="no version"):
        result_of(kernel)
    follows(*reading(lambda: tensor[5].item()), lambda: tensor.data.fill_(7), 3, 7)
    with pytest.raises(kaio.CompileError, match="read-only"):
        result_of(reading(lambda: tensor[:2].zero_())[0])
    assert tensor[0] == 7
    with torch.inference_mode():
        tensor = torch.full((2,), 2.0)
        follows(*reading(lambda: tensor.max().item()), lambda: tensor.fill_(7), 2, 7)
        tensor = torch.zeros(LARGE)
        with pytest.raises(kaio.CompileError, match="inference"):
            result_of(kernel)


def test_a_graph_keeps_what_it_captured():
    table, device = np.full(2, 2.0), kaio.Device()
    kernel, _ = reading(lambda: table[kaio.thread_idx.x])
    out = device.alloc_zeros(1, f64)
    with device.capture() as graph:
        kernel[1, 1](out)
    table.fill(7)
    assert result_of(kernel) == 7
    graph.replay()
    assert out.to_host()[0] == 2


def test_elementwise_an_epilogue_and_a_tuned_kernel():
    table, device = np.float32([2, 2]), kaio.Device()
    ones = device.alloc_from(np.ones((1, 1), np.float32))
    lookup = kaio.elementwise(lambda v: table[int(v)])

    @kaio.autotune({"block": [32, 64]})
    @kaio.kernel
    def tuned(out):
        if kaio.thread_idx.x == 0:
            out[0] = table[kaio.thread_idx.x]

    def results():
        out = device.alloc_zeros(1, f64)
        tuned.over(1)(out)
        product = kaio.ops.matmul(ones, ones, epilogue=lambda v: v * table[0])
        return [each.to_host().item() for each in (lookup(ones), product, out)]

    assert results() == results() == results() == [2, 2, 2]
    table.fill(7)
    assert results() == [7, 7, 7]
