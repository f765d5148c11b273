"""Inputs, and the ways in which the tests' kernels fill tiles."""

import numpy as np

import kaio


def sample(dtype, shape, seed=0):
    """Small whole numbers, whose products add up exactly in any order."""
    low = 0 if dtype.name[0] == "u" else -4
    return np.random.default_rng(seed).integers(low, 5, shape).astype(dtype.dtype)


def distinct(dtype, shape):
    """Numbers that tell the elements apart, as far as the type can."""
    count = np.arange(np.prod(shape)).reshape(shape)
    return (count % (251 if dtype.bits < 16 or dtype is kaio.bf16 else 2039)).astype(dtype.dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def window(array, at, shape):
    """The part of a matrix from `at` on, with zeros outside it."""
    margin = 600
    padded = np.pad(array, margin)
    return padded[at[0] + margin :][: shape[0], at[1] + margin :][:, : shape[1]]


def pasted(array, at, part):
    """A copy of a matrix with as much of `part` in it as fits."""
    result = array.copy()
    target = result[at[0] :, at[1] :][: len(part), : part.shape[1]]
    target[...] = part[: len(target), : target.shape[1]]
    return result


def same(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


def filled(array, shape):
    """In a kernel: a tile that the block has filled from an array."""
    tile = kaio.tile(array.dtype, shape)
    kaio.cp_async.load(tile, array, (0, 0))
    kaio.cp_async.commit()
    kaio.cp_async.wait()
    kaio.barrier()
    return tile


def fetched(array, shape, at=(0, 0), **how):
    """In a kernel: a tile that TMA has filled."""
    tile, landed = kaio.tile(array.dtype, shape), kaio.mbarrier()
    if kaio.thread_idx.x == 0:
        landed.arrive(tile.nbytes)
        kaio.tma.load(tile, array, at, landed, **how)
    landed.wait(0)
    return tile


def send(array, at, tile, **how):
    """In a kernel: have TMA write a tile that the block has written."""
    kaio.tma.fence()
    kaio.barrier()
    if kaio.thread_idx.x == 0:
        kaio.tma.store(array, at, tile, **how)
        kaio.tma.wait_stores()
