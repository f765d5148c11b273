"""The tensor cores' fragments have every operation, and other layouts are converted."""

import numpy as np
import pytest

import kaio
from kaio import f32, mma, warp
from tests.dsl.tensor_cores.support import filled, product, same, sample

A, B, C = sample(kaio.f16, (16, 16)), sample(kaio.f16, (16, 16), 1), sample(f32, (16, 16), 2)
#: Functions of the operands a and b and the sums c, each with its result.
CASES = {
    "operands swapped": (lambda a, b, c: mma.multiply(b, a, c), product(B, A) + C),
    "sums transposed": (lambda a, b, c: mma.multiply(a, b, c.T), product(A, B) + C.T),
    "a loaded operand": (
        lambda a, b, c: mma.multiply(warp.load(B, (0, 0), (16, 16)), b, c),
        product(B, B) + C,
    ),
    "comparison": (lambda a, b, c: c != 0, C != 0),
    "equality": (lambda a, b, c: a == b, A == B),
    "arithmetic": (lambda a, b, c: 3 * c + 1, 3 * C + 1),
    "product": (lambda a, b, c: a @ b, product(A, B)),
    "element": (lambda a, b, c: c[9, 3] * c, C[9, 3] * C),
    "slice": (lambda a, b, c: c[4:], C[4:]),
    "map of two layouts": (lambda a, b, c: c.map(max, c.T), np.maximum(C, C.T)),
    "map to a tuple": (lambda a, b, c: np.stack(c.map(divmod, 2)).sum(0), sum(divmod(C, 2))),
    "rows of a transpose": (lambda a, b, c: c.T.reduce_rows(max), C.max(0)[:, None]),
}


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_the_value_is_numpys(device, function, expected):
    @kaio.kernel(block=32)
    def apply(a, b, c, out):
        operands = mma.load_a(filled(a, (16, 16))), mma.load_b(filled(b, (16, 16)))
        function(*operands, mma.fragment(f32, (16, 16)).load_like(c)).store(out)

    out = np.full(expected.shape, np.nan, np.float32)
    apply[1, 32](A, B, C, out)
    same(out, expected)


def test_a_store_may_be_larger_than_a_tile_or_at_a_place_in_it(device):
    @kaio.kernel(block=32)
    def paste(c, out):
        sums, tile = mma.fragment(f32, (16, 16)).load_like(c), kaio.tile(f32, (8, 8))
        sums.store(tile)
        kaio.barrier()
        (-sums).store(tile, (5, 2))
        kaio.barrier()
        tile.copy_to(out, (0, 0))

    out, expected = np.zeros((8, 8), np.float32), C[:8, :8].copy()
    expected[5:, 2:] = -C[:3, :6]
    paste[1, 32](C, out)
    same(out, expected)


def test_wgmma_gives_a_fragment_that_joins_the_warpgroups_own(hopper):
    @kaio.kernel(block=128)
    def centred(a, b, bias, out):
        left, right = filled(a, (64, 16)), filled(b, (16, 16))
        kaio.tma.fence()
        kaio.barrier()
        sums = kaio.wgmma.accumulator(f32, (64, 16))
        sums.multiply(left, right)
        kaio.wgmma.wait()
        found = sums.read() + kaio.warpgroup.load(bias, 0, 16)
        (found - found.max(0)).store(out)

    a, out = sample(kaio.f16, (64, 16)), np.zeros((64, 16), np.float32)
    centred[1, 128](a, B, C[0], out)
    expected = product(a, B) + C[0]
    same(out, expected - expected.max(0))
