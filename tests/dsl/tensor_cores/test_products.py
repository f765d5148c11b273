"""`mma` and `wgmma`, for every type and layout of their operands."""

import dataclasses
import re

import numpy as np
import pytest

import kaio
from kaio import Const, bf16, f8e4m3, f8e5m2, f16, f32, i8, i32, u8
from tests.dsl.tensor_cores.support import fetched, filled, product, same, sample

PAIRS = [(f16, f16), (bf16, bf16), (f32, f32), (i8, i8), (u8, i8), (i8, u8)]
PAIRS += [(f8e4m3, f8e4m3), (f8e4m3, f8e5m2), (f8e5m2, f8e4m3)]


@kaio.kernel(block=32)
def by_mma(a, b, c, shapes: Const[tuple], turned: Const[tuple]):
    left, right = filled(a, shapes[0]), filled(b, shapes[1])
    left, right = left.T if turned[0] else left, right.T if turned[1] else right
    sums = kaio.mma.fragment(c.dtype, (left.shape[0], right.shape[1]), 1)
    factors = kaio.mma.load_a(left), kaio.mma.load_b(right)
    kaio.mma.multiply(*factors, sums, tf32=a.dtype is f32).store(c)


@kaio.kernel(block=128)
def by_wgmma(a, b, c, shapes: Const[tuple], turned: Const[tuple], held: Const[bool]):
    left, right = fetched(a, shapes[0]), fetched(b, shapes[1])
    left, right = left.T if turned[0] else left, right.T if turned[1] else right
    sums = kaio.wgmma.accumulator(c.dtype, (left.shape[0], right.shape[1]))
    sums.write(sums.read().map(lambda x: x + 1))
    sums.multiply(kaio.mma.load_a(left, warps=4) if held else left, right, tf32=a.dtype is f32)
    kaio.wgmma.wait()
    sums.read().store(c)


def check(kernel, types, sizes, turned, *more):
    m, n, k = sizes
    a, b = sample(types[0], (m, k)), sample(types[1], (k, n), 1)
    stored = [np.ascontiguousarray(x.T if t else x) for x, t in zip((a, b), turned, strict=True)]
    c = np.zeros((m, n), np.float32 if types[0].is_float else np.int32)
    kernel.over(1)(*stored, c, tuple(x.shape for x in stored), turned, *more)
    same(c, product(a, b) + 1)


@pytest.mark.parametrize("types", PAIRS, ids=str)
def test_mma_of_each_type(device, types):
    check(by_mma, types, (32, 24, 64 // types[0].itemsize), (False, True))


def test_an_emulated_mma_writes_no_register_that_it_has_yet_to_read():
    a, b, c = sample(f8e4m3, (16, 32)), sample(f8e4m3, (8, 32)), np.zeros((16, 8), np.float32)
    chosen = by_mma.specialize(a=a, b=b, c=c, shapes=(a.shape, b.shape), turned=(False, True))
    ((results, sums),) = re.findall(r"mma\S* \{(.*?)\}.*\{(.*?)\};", chosen.ptx("sm_90a"))
    assert not set(results.split(", ")) & set(sums.split(", "))


@pytest.mark.parametrize("dtype", [f16, f32, i8], ids=str)
def test_mma_of_operands_that_lie_the_other_way(device, dtype):
    check(by_mma, (dtype, dtype), (32, 32, 32 // dtype.itemsize), (True, False))


@pytest.mark.parametrize("sizes", [(16, 16, 16), (48, 32, 48), (64, 128, 16)], ids=str)
@pytest.mark.parametrize("turned", [(False, True), (True, False)], ids=str)
def test_mma_with_each_swizzle(device, sizes, turned):
    check(by_mma, (bf16, bf16), sizes, turned)


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [f16, f32, i8], ids=str)
def test_mma_on_sm_80(monkeypatch, dtype):
    monkeypatch.setenv("KAIO_DEVICE", "sim:sm_80")
    check(by_mma, (dtype, dtype), (16, 8, 128 // dtype.itemsize), (False, True))


@pytest.mark.parametrize("types", PAIRS, ids=str)
@pytest.mark.parametrize("held", [False, True])
def test_wgmma_of_each_type(device, types, held):
    check(by_wgmma, types, (64, 24, 64 // types[0].itemsize), (False, True), held)


@pytest.mark.parametrize(
    "sizes", [(64, 16, 16), (128, 48, 48), (64, 96, 96), (64, 128, 128)], ids=str
)
@pytest.mark.parametrize("turned", [(False, True), (True, False)], ids=str)
def test_wgmma_with_each_swizzle(device, sizes, turned):
    check(by_wgmma, (f16, f16), sizes, turned, False)


def test_wgmma_from_registers_with_several_row_blocks(device):
    check(by_wgmma, (bf16, bf16), (192, 16, 32), (True, False), True)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("late", [False, True], ids=["constant", "run-time"])
def test_sliced_operands(device, turned, late):
    @kaio.kernel(block=128)
    def sliced(a, b, c, d, one):
        one = one if late else 1
        left, right = fetched(a, (128, 128)), fetched(b, (128, 128))
        left, right = (left.T, right) if turned else (left, right.T)
        m, k = one * 64, one * 48
        n = one * 64 if late and turned else one * 72
        left, right = left[m : m + 64, k : k + 32], right[k : k + 32, n : n + 24]
        sums = kaio.wgmma.accumulator(f32, (64, 24))
        sums.multiply(left, right)
        kaio.wgmma.wait()
        sums.read().store(c)
        top = kaio.warp.index() * 16
        factors = kaio.mma.load_a(left[top : top + 16]), kaio.mma.load_b(right)
        kaio.mma.multiply(*factors, kaio.mma.fragment(f32, (16, 24))).store(d, (top, 0))

    a, b = sample(f16, (128, 128)), sample(f16, (128, 128), 1)
    c, d = np.zeros((64, 24), np.float32), np.zeros((64, 24), np.float32)
    sliced.over(1)(a, b, c, d, 1)
    a, b = (a.T, b) if turned else (a, b.T)
    n = 64 if late and turned else 72
    same(c, product(a[64:, 48:80], b[48:80, n : n + 24]))
    same(d, c)


def test_an_accumulator_in_branches_and_loops(device):
    @kaio.kernel(block=128)
    def steps(a, b, c, first, plan):
        left, right = fetched(a, (64, 16)), fetched(b, (8, 16))
        sums = kaio.wgmma.accumulator(f32, (64, 8))
        sums.multiply(left, right.T)
        kaio.wgmma.wait()
        early = kept = sums.read()
        for n in range(len(plan)):
            step = plan[n]
            sums.multiply(left, right.T, add=step != 0)
            if step == 3:
                kaio.wgmma.wait()
            if step == 3:
                kept = sums.read()
            kaio.wgmma.wait()
            if step == 2:
                sums.write(early)
            if step == 4:
                sums.write(sums.read().map(lambda x, y: x + y, kept))
        sums.read().store(c)
        early.store(first)

    a, b = sample(f16, (64, 16)), sample(f16, (8, 16), 1)
    c, first = np.zeros((64, 8), np.float32), np.zeros((64, 8), np.float32)
    for plan, times in [([1, 1], 3), ([1, 0, 1], 2), ([1, 2], 1), ([1, 3, 0, 4, 1], 6)]:
        steps.over(1)(a, b, c, first, np.array(plan, np.int32))
        same(c, times * product(a, b.T))
        same(first, product(a, b.T))


def test_operands_from_pairs(device):
    def held(matrix, rows):
        line, quarter = divmod(kaio.warp.lane(), 4)
        return [
            [kaio.f16x2(*matrix.load((i + line, j + 2 * quarter), 2)) for j in (0, 8)] for i in rows
        ]

    @kaio.kernel(block=128)
    def multiply(a, b, c):
        top = 16 * kaio.warp.index()
        left = kaio.mma.from_pairs(held(a, (top, top + 8)), warps=4)
        right = kaio.mma.from_pairs(held(b, [0])).T
        kaio.mma.multiply(left, right, kaio.mma.fragment(f32, (64, 8), warps=4)).store(c)

    a, b, c = sample(f16, (64, 16)), sample(f16, (8, 16), 1), np.zeros((64, 8), np.float32)
    multiply.over(1)(a, b, c)
    same(c, product(a, b.T))


def test_sums_become_operands(device):
    @kaio.kernel(block=128)
    def chain(a, b, c, d):
        left, right = fetched(a, (64, 16)), fetched(b, (16, 16))
        first, second = (kaio.wgmma.accumulator(f32, (64, 16)) for _ in range(2))
        first.multiply(left, right)
        kaio.wgmma.wait()
        halves = first.read().astype(f16)
        second.multiply(halves, right)
        kaio.wgmma.wait()
        second.read().store(c)
        zeros = kaio.mma.fragment(f32, (64, 16), warps=4)
        kaio.mma.multiply(halves, kaio.mma.load_b(right), zeros).store(d)

    a, b = sample(f16, (64, 16)), sample(f16, (16, 16), 1)
    c, d = np.zeros((64, 16), np.float32), np.zeros((64, 16), np.float32)
    chain.over(1)(a, b, c, d)
    same(c, product(product(a, b), b))
    same(d, c)


@pytest.mark.parametrize("dtype", [f16, f32, u8], ids=str)
def test_operands_from_plain_shared_arrays(device, dtype):
    @kaio.kernel(block=32)
    def direct(a, b, c, k):
        left, right = kaio.shared(dtype, (16, 32)), kaio.shared(dtype, (32, 9))
        kaio.cp_async.load(left, a, (0, k))
        kaio.cp_async.load(right, b, (k, 0))
        kaio.cp_async.commit()
        kaio.cp_async.wait()
        kaio.barrier()
        factors = kaio.mma.load_a(left), kaio.mma.load_b(right[:, :8])
        sums = kaio.mma.fragment(c.dtype, (16, 8))
        kaio.mma.multiply(*factors, sums, tf32=a.dtype is f32).store(c)

    a, b = sample(dtype, (16, 48)), sample(dtype, (48, 8), 1)
    c = np.zeros((16, 8), np.float32 if dtype.is_float else np.int32)
    direct.over(1)(a, b, c, 3)
    same(c, product(a[:, 3:35], b[3:35]))


@dataclasses.dataclass
class State:
    tile: object
    other: object
    sums: object


def test_handles_are_carried_in_a_dataclass(device):
    @kaio.kernel(block=32)
    def turns(a, b, c, count):
        both = filled(a, (16, 64))
        state = State(both[:, :32], both[:, 32:], kaio.mma.fragment(i32, (16, 8)))
        right = kaio.mma.load_b(filled(b, (8, 32)).T)
        for n in range(count):
            if n != 2:
                state.sums = kaio.mma.multiply(kaio.mma.load_a(state.tile), right, state.sums)
            state.tile, state.other = state.other, state.tile
        state.sums.store(c)

    a, b, c = sample(i8, (16, 64)), sample(i8, (8, 32), 1), np.zeros((16, 8), np.int32)
    turns.over(1)(a, b, c, 4)
    same(c, product(a[:, :32] + 2 * a[:, 32:], b.T))
