"""Fragments in Python's variables: totals, narrow types, and what mapped functions change."""

import numpy as np
import pytest

import kaio
from kaio import CompileError, block, f16, f32, u8
from tests.dsl.fragments.support import agrees, numbers


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_total_may_start_as_zero(rows, dtype):
    @kaio.kernel(block=64)
    def totals(x, sums, squares):
        total = products = 0
        for i in range(len(x)):
            rows = block.load(x, (i, 0, 0), (16, 16))
            total += rows
            products += rows @ rows
        total.store(sums)
        (products if len(x) > 1 else 0).store(squares)

    x = numbers((rows, 16, 16), dtype)
    sums, squares = np.ones((2, 16, 16), np.float32)
    totals[1, 64](x, sums, squares)
    assert np.array_equal(sums, x.sum(0))
    assert np.array_equal(squares, (x @ x).sum(0))


def test_a_variable_that_starts_as_a_conversion_keeps_its_type():
    def crc(f, wide):
        h = f.astype(u8 if type(f) is not np.ndarray else np.uint8)
        for _ in range(3):
            h = np.where(h & 128 > 0, (h << 1) ^ 7, h << 1)
        kept = h
        h = h + wide
        return kept, h

    agrees(crc, numbers(40, np.uint8, most=255), numbers(40, np.int64, most=999))


@pytest.mark.parametrize("method", ["for_each", "map"])
def test_a_count_of_calls_differs_between_threads(method):
    @kaio.kernel(block=64)
    def count(x):
        calls = 0

        def see(value, *_):
            nonlocal calls
            calls += 1
            return value

        getattr(block.load(x, 0, 10), method)(see)
        (block.zeros(64, f32) + calls).store(x)

    with pytest.raises(CompileError, match="may differ between threads"):
        count[1, 64](np.zeros(64, np.float32))


def test_captured_matrices_and_more_of_numpy():
    table = numbers((3, 8), np.float32, seed=1)

    def uses(f, picks):
        return (
            *(table @ f, f.T.dot(table.T), f[picks], f[:, picks], f[..., picks[:, None]]),
            *(f[1:4, picks], np.triu(f[0]), f.repeat(2, 0), f[:1].squeeze(), f.flatten()),
            np.linalg.norm(f, axis=1),
        )

    agrees(uses, numbers((8, 12)), numbers(5, np.int32, most=7), rtol=1e-6)


def test_dynamic_shared_memory_leaves_room_for_fragments():
    @kaio.kernel(block=64)
    def symmetric(x):
        own = kaio.dynamic_shared(f32)
        own[kaio.thread_idx.x] = 1
        f = block.load(x, (0, 0), (10, 10)) + block.ones(10)
        (f + f.T + block.uniform(own[kaio.thread_idx.x])).store(x)

    x = numbers((10, 10))
    expected = x + x.T + 3
    symmetric.configure(1, 64, shared_bytes=256)(x)
    assert np.array_equal(x, expected)


def test_a_pipeline_fetches_from_an_empty_array():
    @kaio.kernel(block=128, any_size=True)
    def product(k, out):
        sums = block.zeros((64, 64), f32)
        for at in range(0, k.shape[2], 64):
            sums += block.ones((64, 16), f16) @ block.load(k, (0, 0, at, 0), (64, 16)).T
        sums.store(out)

    out = np.ones((64, 64), np.float32)
    product[1, 128](np.zeros((1, 1, 8, 0), np.float16), out)
    assert not out.any()


def test_a_pipeline_runs_beside_a_residual_that_is_written_in_place():
    @kaio.kernel(block=128)
    def residual(a, b, old, new):
        sums = block.load(old, (0, 0), (64, 64))
        for at in kaio.range(0, a.shape[1], 32, stages=2):
            sums += block.load(a, (0, at), (64, 32)) @ block.load(b, (at, 0), (32, 64))
        sums.store(new)

    a, b, c = numbers((64, 96), np.float16), numbers((96, 64), np.float16), numbers((64, 64))
    expected = c + a.astype(np.float32) @ b
    residual[1, 128](a, b, c, c)
    assert np.array_equal(c, expected)
