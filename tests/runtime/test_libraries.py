"""Arrays shared with the real torch, CuPy, JAX and numba."""

import gc
import os

import numpy as np
import pytest

from kaio import ArgumentError, bf16, f32, i32
from kaio._types._dtypes import SCALAR_TYPES
from tests.runtime.support import add, fill, stall, warm_up

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.fixture
def numba_cuda(monkeypatch):
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)  # which numba-cuda still wants
    return pytest.importorskip("numba.cuda")


@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
def test_torch_shares_a_buffer_of_any_dtype(device, torch, dtype):
    buffer = device.alloc_zeros((2, 4), dtype)
    tensor = torch.from_dlpack(buffer[:, 1::2])
    assert tensor.dtype == getattr(torch, dtype.numpy_name)
    tensor[0].copy_(torch.ones(2).to(tensor.dtype))
    buffer[1].copy_from(np.ones(4, dtype.dtype))
    assert buffer.to_host(f32).tolist() == [[0, 1, 0, 1], [1] * 4]
    del buffer
    gc.collect()
    assert tensor.cpu().to(torch.float32).tolist() == [[1, 1], [1, 1]]


def test_copies_to_and_from_tensors(device, torch):
    where = "cpu" if str(device).startswith("sim") else str(device)
    tensor = torch.arange(6, dtype=torch.float32, device=where).reshape(2, 3)
    buffer = device.alloc_from(tensor.T)
    assert buffer.to_host().tolist() == tensor.T.tolist()
    buffer[::-1].copy_to(tensor.T)
    assert tensor.tolist() == [[2, 1, 0], [5, 4, 3]]
    assert device.alloc_from(tensor, bf16).to_host(i32).tolist() == tensor.tolist()


def test_torch_is_refused_a_reversed_view_on_which_it_would_abort(device, torch):
    buffer = device.alloc_from([[1, 2, 3]])
    for lend in torch.from_dlpack, lambda view: torch.from_dlpack(view.__dlpack__()):
        with pytest.raises(BufferError, match=r"reversed.*\.copy\(\)"):
            lend(buffer[:, ::-1])
        assert lend(buffer[::-1]).tolist() == [[1, 2, 3]]
        assert lend(buffer[:0, ::-1]).shape == (0, 3)
    assert torch.from_dlpack(buffer[:, ::-1], copy=True).tolist() == [[3, 2, 1]]


def test_the_interface_hides_a_reversed_view_once_torch_is_imported(gpu, torch):
    with pytest.raises(BufferError, match="reversed"):
        gpu.alloc_zeros(2, i32)[::-1].__cuda_array_interface__


def test_jax_arrays_are_read_and_not_written(device, jnp):
    y = device.alloc_zeros(4, bf16)
    for _ in range(3):
        add[1, 4](jnp.arange(4, dtype=jnp.bfloat16) * 2, y)
    assert y.to_host(f32).tolist() == [0, 6, 12, 18]
    with pytest.raises(ArgumentError, match="'y' is read-only"):
        add[1, 4](y, jnp.zeros(4, jnp.bfloat16))
    assert jnp.from_dlpack(y).sum() == 36


@pytest.mark.gpu
def test_jax_takes_a_buffer_in_place_and_in_order(device, jnp):
    x, side = device.alloc_zeros(4, i32), device.create_stream()
    warm_up(device)
    int(jnp.from_dlpack(x.copy()).sum())
    stall(side)
    fill.configure(1, 4, stream=side)(x, 5)
    array = jnp.from_dlpack(x)
    assert array.unsafe_buffer_pointer() == x.__cuda_array_interface__["data"][0]
    assert int(array.sum()) == 20


@pytest.mark.gpu
def test_a_launch_waits_for_jaxs_work_but_the_host_does_not(device, jnp):
    import jax

    @jax.jit
    def slow(x):
        for _ in range(20):
            x = x @ x / len(x)
        return x[0, :4] * 3

    x, y = jnp.ones((8192, 8192)), device.alloc_zeros(4, f32)
    add[1, 4](slow(x), y)
    device.synchronize()
    add[1, 4](slow(x), y)
    assert not device.stream.is_done()
    assert y.to_host().tolist() == [6] * 4


@pytest.mark.gpu
def test_cupy_arrays_of_every_layout(cupy):
    for index in [np.s_[:], np.s_[1:], np.s_[::-2], np.s_[:0]] * 2:
        x, y = cupy.arange(8, dtype="f4"), cupy.zeros(8, "f4")
        add[1, 8](x[index], y[index])
        expected = np.zeros(8)
        expected[index] = np.arange(8)[index]
        assert y.tolist() == expected.tolist()
    with pytest.raises(ArgumentError, match="complex"):
        add[1, 1](cupy.zeros(1, "c8"), y)


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_cupy_shares_a_buffer(device, cupy, protocol):
    buffer, side = device.alloc_zeros(4, i32), device.create_stream()
    warm_up(device)
    cupy.zeros(4, "i4")[::-1].__iadd__(1)
    stall(side)
    fill.configure(1, 2, stream=side)(buffer, 5)
    array = cupy.from_dlpack(buffer[::-1]) if protocol == "dlpack" else cupy.asarray(buffer)[::-1]
    array += 1
    assert buffer.to_host().tolist() == [6, 6, 1, 1]
    buffer.free()
    del buffer
    others = [device.alloc_zeros(4, i32) for _ in range(8)]
    assert array.tolist() == [1, 1, 6, 6]


@pytest.mark.gpu
def test_a_launch_follows_cupys_stream(device, cupy):
    x, y, side = cupy.zeros(4, "i4"), cupy.zeros(4, "i4"), cupy.cuda.Stream(non_blocking=True)
    add[1, 4](x, y)
    x += 0
    warm_up(device)
    with side:
        stall(side, device)
        x += 1
        add[1, 4](x, y)
        assert (side.done, device.stream.is_done()) == (False, True)
        assert y.tolist() == [1] * 4


@pytest.mark.gpu
def test_arrays_of_three_libraries_on_three_streams(device, torch, cupy):
    x, y = torch.zeros(4, dtype=torch.int32, device=str(device)), cupy.zeros(4, "i4")
    first, second = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    ours = device.create_stream()
    add[1, 4](x, y)
    x += 0
    x *= 1
    y *= 1
    warm_up(device)
    with torch.cuda.stream(first), second:
        for expected, stream in [(10, None), (300, ours)]:
            stall(first, device)
            x += 1 if stream is None else 19
            add.configure(1, 4, stream=stream)(x, y)
            x *= 1
            y *= 10
            assert not second.done
            assert y.tolist() == [expected] * 4


@pytest.mark.gpu
def test_torch_borrows_on_its_own_stream(device, torch):
    buffer, side = device.alloc_zeros(4, i32), torch.cuda.Stream()
    torch.from_dlpack(buffer.copy()).add_(1)
    warm_up(device)
    stall(device.stream)
    fill[1, 4](buffer, 5)
    with torch.cuda.stream(side):
        tensor = torch.from_dlpack(buffer)
        stall(side, device)
        tensor.add_(1)
        assert not device.stream.is_done()
    assert buffer.to_host().tolist() == [6] * 4
    assert torch.as_tensor(buffer, device=str(device)).data_ptr() == tensor.data_ptr()


@pytest.mark.gpu
def test_torch_and_cupy_work_on_kaios_stream(device, torch, cupy):
    ours, x = device.create_stream(), device.alloc_zeros(4, i32)
    tensor, array = torch.from_dlpack(x), cupy.from_dlpack(x)
    stall(ours)
    with ours, torch.cuda.stream(torch.cuda.ExternalStream(ours.__cuda_stream__()[1])):
        fill[1, 4](x, 1)
        tensor += 1
        with cupy.cuda.Stream.from_external(ours):
            array *= 10
        assert x.to_host().tolist() == [20] * 4


@pytest.mark.gpu
def test_buffers_and_cupy_arrays_in_torchs_graph(device, torch, cupy):
    x, total = torch.zeros(4, device=str(device)), device.alloc_zeros(4, f32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        add[1, 4](x, total)
        device.alloc_empty(4, f32).free()  # which must not end the capture
        with cupy.cuda.Stream.from_external(torch.cuda.current_stream()):
            add[1, 4](cupy.asarray(total), x)
    graph.replay()
    graph.replay()
    assert (x.tolist(), total.to_host().tolist()) == ([7] * 4, [4] * 4)


@pytest.mark.gpu
def test_tensors_in_kaios_graph(device, torch):
    x, y = torch.zeros(4, device=str(device)), torch.zeros(4, device=str(device))
    with device.capture() as graph:
        add[1, 4](x, y)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        stall(side, device)
        x.fill_(2)
        graph.replay()
        assert y.tolist() == [2] * 4


@pytest.mark.gpu
def test_numba_both_ways(device, numba_cuda):
    side, y = numba_cuda.stream(), device.alloc_zeros(4, i32)
    x = numba_cuda.to_device(np.zeros(4, np.int32), stream=side)
    host = numba_cuda.pinned_array(4, np.int32)
    host[:] = [1, 2, 3, 4]
    warm_up(device)
    stall(side, device)
    x.copy_to_device(host, stream=side)
    add[1, 4](x, y)
    add[1, 2](y[2:], x[::2])
    side.synchronize()
    assert x.copy_to_host().tolist() == [4, 2, 7, 4]
    shared = numba_cuda.as_cuda_array(y)
    shared[0] = 9
    assert y.to_host().tolist() == [9, 2, 3, 4]
