"""`cumsum`, on small integers, whose sums are exact in any order."""

import numpy as np
import pytest

import kaio
from kaio import bf16, boolean, f16, f32, f64, i32
from kaio.ops import _cumsum, cumsum
from tests.ops.products import DENSE, LAYOUTS, Placed, assert_same, integers, new_out, rounded


@pytest.fixture
def small_tiles(force):
    """So that a short array has a tall tree, and tiles to prefetch."""
    force(_cumsum, "_THREADS", 64)
    force(_cumsum, "_LONG_THREADS", 64)
    force(_cumsum, "_HELD_BYTES", 32)
    force(_cumsum, "_PREFETCH_BYTES", 4096)


def check(device, dtype, shape, axis=None, layouts=(DENSE, DENSE)):
    values = integers(shape)
    expected = rounded(np.cumsum(values, axis), dtype)
    out = new_out(device, expected.shape, dtype, layouts[1])
    x = Placed(device, values, dtype, layouts[0]).buffer
    assert cumsum(x, axis, out=out.buffer) is out.buffer
    out.assert_holds(expected, (shape, axis, layouts))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "layouts"),
    [
        *((f32, shape, None, (DENSE, DENSE)) for shape in [(), (0, 3), (3, 41), (20_001,)]),
        (f16, (3, 250), -1, (LAYOUTS["misaligned"], DENSE)),
        (f32, (7, 15), None, (LAYOUTS["transposed"], LAYOUTS["reversed"])),
        (f64, (3, 100, 2), 1, (DENSE, LAYOUTS["strided"])),
        (bf16, (70, 19), 1, (DENSE, DENSE)),
        (f32, (37, 2050), 0, (DENSE, DENSE)),
    ],
)
def test_shapes_and_layouts(device, dtype, shape, axis, layouts):
    check(device, dtype, shape, axis, layouts)


def test_looking_back_in_several_lines(each_target, small_tiles):
    check(each_target, bf16, (2, 512 * 34 + 8), 1)


def test_three_levels_of_64_bit_totals(device, small_tiles):
    x = np.random.default_rng(0).integers(i32.min, i32.max, 256 * 1060, np.int32)
    np.testing.assert_array_equal(cumsum(x), np.cumsum(x, dtype=np.int64), strict=True)


def test_the_smaller_blocks_of_a_long_line(device):
    check(device, f64, (32 * 4096 + 3,))


def test_the_tiles_of_large_arrays(device, small_tiles):
    check(device, f32, (2 * 132 * 1536 + 77,))


def test_booleans_are_counted():
    x = np.array([1, 0, 1, 1], boolean.dtype)
    np.testing.assert_array_equal(cumsum(x), np.array([1, 1, 2, 3], np.int64), strict=True)


def test_in_place_again_and_again_with_infinities(device, small_tiles):
    values = np.ones(1500)
    values[700], values[1300] = np.inf, -np.inf
    for _ in range(3):
        x = device.alloc_from(values, f32)
        with np.errstate(invalid="ignore"):
            assert_same(cumsum(x, out=x), np.cumsum(values))
    with pytest.raises(kaio.ArgumentError, match="overlaps"):
        cumsum(x[1:], out=x[:-1])


@pytest.mark.gpu
def test_floats_are_the_same_on_busy_streams_and_in_a_graph(device):
    torch = pytest.importorskip("torch")
    x = torch.rand(2**25 + 5, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    first, total = cumsum(x), kaio.ops.sum(x)
    torch.testing.assert_close(first.double(), x.double().cumsum(0), rtol=1e-6, atol=0)
    torch.cuda.synchronize()
    made = []
    for stream in [torch.cuda.Stream() for _ in range(4)] * 3:
        with torch.cuda.stream(stream):
            made.append((cumsum(x), kaio.ops.sum(x)))
    torch.cuda.synchronize()
    assert all(torch.equal(scan, first) and whole == total for scan, whole in made)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = cumsum(x)
    for factor in (2, 4):
        x *= 2
        graph.replay()
        assert torch.equal(captured, first * factor)


@pytest.mark.gpu
def test_more_than_two_to_the_32_elements(device):
    torch = pytest.importorskip("torch")
    if device.info().total_memory < 60e9:
        pytest.skip("needs 60 GB")
    ones = torch.ones((2**16 + 1, 2**16 + 1), dtype=torch.uint8, device="cuda")
    column = (torch.arange(len(ones), device="cuda") % 3).to(torch.uint8)[:, None]
    x = kaio.elementwise(lambda a, b: a + b)(ones, column)
    rows = (column[:, 0].long() + 1) * len(ones)
    assert torch.equal(kaio.ops.sum(x, 1), rows)
    assert kaio.ops.sum(x) == rows.sum()
    assert torch.equal(cumsum(x).view(x.shape)[:, -1], rows.cumsum(0))
    torch.cuda.empty_cache()
