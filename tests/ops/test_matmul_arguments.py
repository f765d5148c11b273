"""What kind of array comes back, on which stream, and which arguments are refused."""

import os

import numpy as np
import pytest

import kaio
from kaio import bf16, f32
from kaio.ops import matmul
from tests.ops.products import assert_same, broadcast, integers, rounded

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

A, B = integers((8, 12), 1).astype(np.float32), integers((12, 4), 2).astype(np.float32)
PRODUCT = A.astype(np.float64) @ B


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def add(total, other):
    return total + other


def test_numpy_arrays_give_a_numpy_array():
    a = np.asfortranarray(A)
    a.flags.writeable = False
    result = matmul(a, np.repeat(B, 2, axis=0)[::2])
    assert (type(result), result.dtype) == (np.ndarray, np.float32)
    assert_same(result, PRODUCT)


def test_a_buffer_among_the_inputs_gives_a_buffer(device):
    a, b = device.alloc_from(A), device.alloc_from(B)
    for result in matmul(a, b), matmul(A, b), matmul(a, B):
        assert (type(result), result.device, result.dtype) == (kaio.Buffer, device, np.float32)
        assert_same(result, PRODUCT)


def test_out_may_be_on_the_host_or_the_device(device):
    memory = np.zeros((6, 16), np.float32)
    out = memory[1:5, ::-2].T
    assert matmul(device.alloc_from(A), B, out=out) is out
    assert_same(out, PRODUCT)
    out[...] = 0
    assert not memory.any()
    assert_same(matmul(A, B, out=device.alloc_empty((8, 4), f32)), PRODUCT)


def test_empty_results_and_empty_sums():
    assert matmul(ones(0, 3), ones(3, 4)).shape == (0, 4)
    assert matmul(ones(2, 0, 5, 3), ones(3, 4)).shape == (2, 0, 5, 4)
    assert_same(matmul(ones(8, 0), ones(0, 4)), np.zeros((8, 4)))


def test_out_may_lie_between_the_rows_of_an_input(device):
    memory = np.concatenate([A, ones(8, 4)], axis=1)
    for both in memory.copy(), device.alloc_from(memory):
        matmul(both[:, :12], B, out=both[:, 12:])
        assert_same(both, np.concatenate([A, PRODUCT], axis=1))


def awkward(dtype=bf16):
    """Odd sizes and a long K, for which the op needs temporary arrays and several launches."""
    a, b = integers((35, 4099), 1), integers((4099, 37), 2)
    return a, b, rounded(a @ b, dtype)


def test_on_a_stream_and_in_a_graph(device):
    a, b = integers((35, 67), 1), integers((67, 37), 2)
    left, right = device.alloc_from(a, bf16), device.alloc_from(b, bf16)
    with device.create_stream():
        result = matmul(left, right)
    assert_same(result, rounded(a @ b, bf16))

    with device.capture() as graph:
        result = matmul(left, right)
    for factor in (2, -1):
        left.copy_from(a * factor)
        others = [device.alloc_zeros((35, 72), bf16) for _ in range(4)]
        graph.replay()
        assert_same(result, rounded(a @ b * factor, bf16))
        assert not any(each.to_host(f32).any() for each in others)


REFUSED = {
    "inner sizes 12 and 11 differ": lambda: matmul(A, ones(11, 4)),
    "inner sizes 12 and 1 differ": lambda: matmul(A, ones(1)),
    "at least one axis": lambda: matmul(ones(), B),
    "leading axes don't broadcast": lambda: matmul(ones(2, 8, 12), ones(3, 12, 4)),
    "'a' has the dtype f32, but 'b' has f64": lambda: matmul(A, B.astype(float)),
    "f16, bf16, f32 or f64, not of i32": lambda: matmul(*[ones(2, 2, dtype=np.int32)] * 2),
    "'b'.*complex64": lambda: matmul(A, B.astype(np.complex64)),
    "'a' must be an array, but is of type list": lambda: matmul([[1.0]], B),
    "'b' must be an array, but is of type float": lambda: matmul(A, 2.0),
    "'out' must be an array": lambda: matmul(A, B, out=[]),
    r"'out' must be of f32 with the shape \(8, 4\)": lambda: matmul(A, B, out=ones(1, 8, 4)),
    "'out' must be of f32.*is of f64": lambda: matmul(A, B, out=np.ones((8, 4))),
    "'out' is read-only": lambda: matmul(A, B, out=np.broadcast_to(ones(8, 4), (8, 4))),
    "operands must be a tuple": lambda: matmul(A, B, epilogue=add, operands=ones(4)),
    "epilogue must be a function, not 'relu'": lambda: matmul(A, B, epilogue="relu"),
    "operands are for an epilogue": lambda: matmul(A, B, operands=(1,)),
    r"'operands\[0\]' must be an array": lambda: matmul(A, B, epilogue=add, operands=(None,)),
    r"'operands\[0\]'.*complex": lambda: matmul(A, B, epilogue=add, operands=(1j,)),
    r"'operands\[0\]'.*outside the range": lambda: matmul(A, B, epilogue=add, operands=(2**70,)),
    r"shape \(8,\), which doesn't": lambda: matmul(A, B, epilogue=add, operands=(ones(8),)),
    r"\(2, 8, 4\), which doesn't": lambda: matmul(A, B, epilogue=add, operands=(ones(2, 8, 4),)),
    "can't take the sum and 0 operands": lambda: matmul(A, B, epilogue=add),
    "can't take the sum and 2 operands": lambda: matmul(A, B, epilogue=add, operands=(1, 2)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(kaio.ArgumentError, match=f"^matmul: .*{message}"):
        REFUSED[message]()


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
def test_out_must_not_overlap_what_is_still_needed(device, on_device):
    x, y = (device.alloc_from(ones(8, 8)) if on_device else ones(8, 8) for _ in range(2))
    with pytest.raises(kaio.ArgumentError, match="'out' overlaps 'a'"):
        matmul(x, y, out=x)
    with pytest.raises(kaio.ArgumentError, match="'out' overlaps 'b'"):
        matmul(x[:4, :5], y[:5], out=y[4:])
    for operand in y[0], y[::-1], y[:, :1]:
        with pytest.raises(kaio.ArgumentError, match=r"'out' overlaps 'operands\[1\]'"):
            matmul(x, x, out=y, epilogue=lambda t, p, q: t, operands=(1, operand))
    assert_same(y, np.ones((8, 8)))


def test_out_must_not_overlap_itself(device):
    on_host = np.lib.stride_tricks.as_strided(ones(16), (8, 4), (4, 4))
    for out in on_host, broadcast(device.alloc_empty(4, f32), (8, 4)):
        with pytest.raises(kaio.ArgumentError, match="overlap each other"):
            matmul(A, B, out=out)


def test_arrays_must_be_on_one_device(device):
    here, there = device.alloc_from(A), kaio.Device("sim:sm_75")
    with pytest.raises(kaio.ArgumentError, match=r"matmul: argument 'b' is on the device"):
        matmul(here, there.alloc_from(B))
    with pytest.raises(kaio.ArgumentError, match=r"matmul: argument 'out' is on the device"):
        matmul(here, B, out=there.alloc_empty((8, 4), f32))


def test_a_freed_buffer_is_refused(device):
    a = device.alloc_from(A)
    a.free()
    with pytest.raises(kaio.KaioError, match=r"matmul: argument 'a'.*freed"):
        matmul(a, B)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_cpu_tensors_give_a_cpu_tensor(torch):
    result = matmul(torch.tensor(A).bfloat16(), torch.tensor(B).bfloat16())
    assert (result.dtype, result.device.type) == (torch.bfloat16, "cpu")
    assert_same(result.double().numpy(), rounded(PRODUCT, bf16))


def test_a_cpu_tensor_after_a_numpy_array_gives_a_cpu_tensor(torch):
    assert matmul(np.ones((2, 2), np.float32), torch.ones(2, 2)).eq(2).all()


def test_tensors_that_need_a_gradient_are_followed(torch):
    a = torch.tensor(A, requires_grad=True)
    assert matmul(a, torch.tensor(B)).requires_grad
    with torch.no_grad():
        assert_same(matmul(a, torch.tensor(B)).numpy(), PRODUCT)


@pytest.mark.gpu
def test_views_of_tensors(device, torch):
    x = torch.tensor(integers((3, 80, 96)), dtype=torch.bfloat16, device=str(device))
    for a, b in [(x, x.mT), (x[1, 1:, 3:], x[2, ::2, 3:].T), (x[:1].expand(3, -1, -1), x[0, 0])]:
        result = matmul(a, b, epilogue=add, operands=(x[2, 1, 1],))
        assert (result.dtype, result.device) == (x.dtype, x.device)
        assert torch.equal(result, (a.double() @ b.double() + x[2, 1, 1]).bfloat16())


@pytest.mark.gpu
def test_tensors_on_a_side_stream_and_in_torchs_graph(device, torch):
    a, b, expected = (torch.tensor(x, dtype=torch.bfloat16, device=str(device)) for x in awkward())
    late = torch.zeros_like(a)
    matmul(late, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(a)
        assert torch.equal(matmul(late, b), expected)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = matmul(late, b)
    late.neg_()
    graph.replay()
    assert torch.equal(result, -expected)


@pytest.mark.gpu
def test_cupy_arrays_on_a_side_stream(device):
    cupy = pytest.importorskip("cupy")
    a, b, expected = awkward(kaio.f16)
    with cupy.cuda.Stream(non_blocking=True):
        left, right = cupy.asarray(a, np.float16), cupy.asarray(b, np.float16)
        result = matmul(left, right)
        assert (type(result), result.dtype) == (cupy.ndarray, np.float16)
        assert_same(result.get(), expected)
        out = cupy.zeros((35, 37), np.float16)
        matmul(right.T[::-1], left.T[:, ::-1], out=out.T[::-1, ::-1])
        assert_same(out.get(), expected)


@pytest.mark.gpu
def test_jax_arrays(device):
    jnp = pytest.importorskip("jax.numpy")
    a, b, expected = awkward()
    left, right = jnp.asarray(a, jnp.bfloat16), jnp.asarray(b, jnp.bfloat16)
    result = matmul(left, right)
    assert (type(result), result.dtype, result.device) == (type(left), left.dtype, left.device)
    assert_same(np.asarray(result), expected)
    assert_same(np.asarray(matmul(left[0], right)), expected[0])
    with pytest.raises(kaio.ArgumentError, match="'out' is read-only"):
        matmul(left, right, out=result)
