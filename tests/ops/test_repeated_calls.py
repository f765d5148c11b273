"""A call like an earlier one skips the checks, and must still see all that can differ."""

import weakref

import pytest

import kaio
from kaio import f32
from kaio._operators import _planned
from kaio.ops import matmul
from tests.ops.products import assert_same, integers


def scaled(total, factor, offset):
    return total * factor + offset


def test_it_takes_new_arrays_and_numbers_without_the_checks(device, monkeypatch):
    for seed in range(5):
        a, b, c = (integers((8, 8), 3 * seed + n) for n in range(3))
        a_, b_, c_ = (device.alloc_from(each, f32) for each in (a, b, c))
        if seed == 3:
            monkeypatch.setattr(_planned, "Call", None)
        options = {"epilogue": scaled, "operands": (seed + 0.5, c_)}
        assert_same(matmul(a_, b_, **options), a @ b * (seed + 0.5) + c)
        assert matmul(a_, b_, out=c_, **options) is c_
        assert_same(c_, a @ b * (seed + 0.5) + c)


@pytest.mark.parametrize("start", [4, 60, 64, 68, 124])
def test_it_finds_an_overlap(device, start):
    memory = device.alloc_zeros(512, f32)

    def matrix(at):
        return memory[at : at + 64].reshape(8, 8)

    for at in (0, 128, 384):
        matmul(matrix(64), matrix(256), out=matrix(at))
    with pytest.raises(kaio.ArgumentError, match="'out' overlaps 'a'"):
        matmul(matrix(64), matrix(256), out=matrix(start))


def test_it_finds_a_misaligned_array(device):
    values = integers(300)
    memory = device.alloc_from(values, kaio.f16)
    for start in (0, 8, 16, 1, 3, 5):
        own, expected = (each[start : start + 256].reshape(16, 16) for each in (memory, values))
        assert_same(matmul(own, own), expected @ expected)


@pytest.mark.gpu
def test_it_finds_a_tensor_that_needs_a_gradient(device):
    torch = pytest.importorskip("torch")
    weight = torch.ones(8, 8, device="cuda", requires_grad=True)
    with torch.no_grad():
        for _ in range(3):
            assert matmul(weight, weight).eq(8).all()
    assert matmul(weight, weight).requires_grad


@pytest.fixture
def ones(device):
    """A tensor that matmul has met."""
    ones = pytest.importorskip("torch").ones(8, 8, device=str(device))
    for _ in range(3):
        assert matmul(ones, ones).eq(8).all()
    return ones


@pytest.mark.gpu
def test_it_finds_a_tensor_whose_memory_does_not_hold_its_values(ones):
    with pytest.raises(kaio.ArgumentError, match="lazy negative bit"):
        matmul(ones, ones._neg_view())
    (freed := ones.clone()).untyped_storage().resize_(0)
    with pytest.raises(kaio.ArgumentError, match="no memory of its own"):
        matmul(ones, freed)


@pytest.mark.gpu
@pytest.mark.parametrize("in_a_graph", [False, True])
def test_it_follows_torch_to_another_stream(device, ones, in_a_graph):
    torch = pytest.importorskip("torch")
    out = torch.zeros_like(ones)

    def work():
        matmul(ones, ones, out=out)

    for _ in range(3):
        work()
    if in_a_graph:
        with device.capture() as graph:
            work()
        work = graph.replay
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        ones += 1
        work()
        assert out.eq(32).all()


@pytest.mark.gpu
def test_only_a_graph_keeps_the_tensors(device, ones):
    out, alive = ones.clone(), []
    for _ in range(3):
        alive.append(weakref.ref(other := ones.clone()))
        matmul(ones, other, out=out)
    with device.capture() as graph:
        matmul(ones, other, out=out)
    del other
    assert [each() is not None for each in alive] == [False, False, True]
    out.zero_()
    graph.replay()
    assert out.eq(8).all()
