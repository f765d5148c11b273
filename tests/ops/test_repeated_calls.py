"""A call like an earlier one skips the checks, and must still see all that can differ."""

import pytest

import kaio
from kaio import f32
from kaio.ops import _op, matmul
from tests.ops.products import assert_same, integers


def scaled(total, factor, offset):
    return total * factor + offset


def test_it_takes_new_arrays_and_numbers_without_the_checks(device, monkeypatch):
    for seed in range(5):
        a, b, c = (integers((8, 8), 3 * seed + n) for n in range(3))
        a_, b_, c_ = (device.alloc_from(each, f32) for each in (a, b, c))
        if seed == 3:
            monkeypatch.setattr(_op, "Call", None)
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
    with pytest.raises(kaio.ArgumentError, match="needs a gradient"):
        matmul(weight, weight)
