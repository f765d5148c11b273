"""Products and their pipelines: the values on three targets, and the instructions that they use."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import kaio
from kaio import Const, bf16, block, f8e4m3, f8e5m2, f16, f32, f64, i8, i16, i32, u8
from tests.dsl.fragments.support import agrees, box, compiled, numbers, same

EXAMPLES = Path(__file__).parents[3] / "examples"


def exactly(a, b, dtype=np.float32):
    return (a.astype(np.float64) @ b.astype(np.float64) + 0.0).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (f16, f16, f32),
        (bf16, bf16, f32),
        (f8e4m3, f8e5m2, f32),
        (i8, u8, i32),
        (i16, i16, i32),
        (f16, f32, f32),
        (f64, f64, f64),
    ],
    ids=str,
)
def test_operand_types_with_awkward_sizes(left, right, result):
    a, b = numbers((19, 21), left.dtype, most=4), numbers((21, 11), right.dtype, 1, most=4)
    agrees(lambda a, b: (a @ b,), a, b, reference=lambda a, b: (exactly(a, b, result.dtype),))


@pytest.mark.parametrize(("team", "rows"), [("warp", 16), ("warpgroup", 64)])
def test_smaller_teams_multiply_and_chain(each_target, team, rows):
    def reference(a, b, c):
        return (exactly((exactly(a, b) + c).astype(np.float16), b.T),)

    a, b = numbers((rows, 16), np.float16, most=2), numbers((16, 24), np.float16, 1, most=2)
    agrees(
        lambda a, b, c: (kaio.dot(a, b, c).astype(f16) @ b.T,),
        *(a, b, numbers((rows, 24))),
        team=team,
        reference=reference,
    )


def test_vectors_and_stacks():
    def results(stack, m, v):
        return m @ v, v @ m.T, v @ v, np.dot(m, v), np.matmul(stack, m), 1 + m @ m.T

    agrees(results, 10 + numbers((2, 3, 5)), 10 + numbers((5, 7)), 10 + numbers(7))


def test_padding_adds_nothing_even_if_it_would_be_infinite(each_target):
    a, b = np.full((5, 7), 0.5, np.float16), np.full((7, 3), 0.25, np.float16)
    a[2, 3] = np.nan
    agrees(lambda a, b: ((1 / a) @ (1 / b),), a, b, reference=lambda a, b: (exactly(1 / a, 1 / b),))


@pytest.mark.parametrize("tf32", [False, True])
def test_f32_is_rounded_only_if_asked(device, tf32):
    a, unit = np.full((16, 8), 1 + 2**-20, np.float32), np.eye(8, dtype=np.float32)
    expected = np.ones_like(a) if tf32 and kaio.ir.Target(device.info().target).sm >= 80 else a
    agrees(lambda a, b: (kaio.dot(a, b, tf32=tf32),), a, unit, reference=lambda *_: (expected,))


@functools.cache
def matmul(stages=None, rows=64, threads=128, tf32=False):
    @kaio.kernel(block=threads)
    def matmul(a, b, c, start: int, stop: int):
        sums = block.zeros((rows, 32), c.dtype)
        for k in kaio.range(32 * start, 32 * stop, 32, stages=stages):
            left, right = block.load(a, (0, k), (rows, 32)), block.load(b, (k, 0), (32, 32))
            sums = kaio.dot(left, right, sums, tf32)
        sums.store(c)

    return matmul


def test_every_depth_gives_the_same_bits(each_target):
    def product(stages):
        @kaio.kernel(block=128)
        def prefixes(a, b, trips, c):
            sums = block.zeros((64, 16), f32)
            for n in kaio.range(trips[kaio.block_idx.x], stages=stages):
                sums += block.load(a, (0, 16 * n), (64, 16)) @ block.load(b, (16 * n, 0), (16, 16))
            sums.store(c, (kaio.block_idx.x, 0, 0))

        c = np.full((len(trips), 60, 16), np.nan, np.float32)
        prefixes[len(trips), 128](a, b, trips, c)
        return c

    rng, trips = np.random.default_rng(0), np.int32([0, 1, 2, 11])
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in ((60, 168), (168, 16)))
    plain = product(1)
    expected = [exactly(a[:, : 16 * n], b[: 16 * n]) for n in trips]
    np.testing.assert_allclose(plain, expected, atol=1e-4)
    for stages in (2, 3, 5, None):
        assert product(stages).tobytes() == plain.tobytes(), stages


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:64], lambda x: x[1:, 3:], lambda x: x[::2, ::-1], lambda x: x[:0]],
    ids=["whole", "unaligned", "stepped", "empty"],
)
def test_a_pipeline_takes_any_strides_and_places_outside_the_array(device, view):
    a, b = numbers((72, 72), np.float16), numbers((96, 32), np.float16, 1)
    c = np.full((64, 32), np.nan, np.float32)
    matmul(3)[1, 128](view(device.alloc_from(a)), b, c, -1, 4)
    same(c, exactly(box(view(a), (0, 0), (64, 96)), b))


def test_a_pipeline_takes_transposed_views():
    @kaio.kernel(block=128)
    def turned(a, b, c):
        sums = block.zeros((64, 32), f32)
        for k in kaio.range(0, len(a), 32, stages=2):
            sums += block.load(a.T, (0, k), (64, 32)) @ block.load(b.T, (k, 0), (32, 32))
        sums.store(c)

    a, b = numbers((72, 56), np.float16), numbers((30, 72), np.float16, 1)
    c = np.zeros((56, 30), np.float32)
    turned[1, 128](a, b, c)
    same(c, exactly(a.T, b.T))


def test_a_pipeline_follows_a_page_table_and_reads_no_further(each_target):
    @kaio.kernel(block=128)
    def paged(q, pages, table, out):
        queries, sums = block.load(q, (0, 0), (64, 16)), block.zeros((64, 16), f32)
        for n in kaio.range(len(table), stages=3):
            sums += queries @ block.load(pages, (table[n], 0, 0), (16, 16))
        sums.store(out)

    q, pages = numbers((64, 16), np.float16), numbers((6, 16, 16), np.float16, 1)
    for table in ([5, 0, 2**32 + 1, 3, -1, 3], [4]):
        out = np.zeros((64, 16), np.float32)
        paged[1, 128](q, pages, np.int64(table), out)
        same(out, exactly(q, sum(pages[n] for n in table if 0 <= n < 6)))


def test_a_pipeline_starts_afresh_in_each_trip_of_an_outer_loop(each_target):
    @kaio.kernel(block=128)
    def prefixes(a, b, out):
        for n in range(len(out)):
            sums = block.zeros((64, 16), f32)
            for k in kaio.range(16 * n - 16, -1, -16, stages=3):
                sums += block.load(a, (0, k), (64, 16)) @ block.load(b, (k, 0), (16, 16))
            sums.store(out, (n, 0, 0))

    a, b = numbers((64, 64), np.float16), numbers((64, 16), np.float16, 1)
    out = np.full((5, 64, 16), np.nan, np.float32)
    prefixes[1, 128](a, b, out)
    same(out, [exactly(a[:, : 16 * n], b[: 16 * n]) for n in range(5)])


def test_stages_fetch_loads_that_feed_no_product_and_keep_their_fill(each_target):
    @kaio.kernel(block=64)
    def peaks(x, out):
        rows, tiles = block.full(40, -99, f32), block.full((8, 40), -99, f32)
        for n in kaio.range(len(x), stages=3):
            rows = np.maximum(rows, block.load(x, (n, 0), 40, fill=-50))
            tiles = np.maximum(tiles, block.load(x, (8 * n, 0), (8, 40), fill=-50))
        np.stack([rows, tiles.max(0)]).store(out)

    x, out = -10 + numbers((11, 36)), np.zeros((2, 40), np.float32)
    peaks[1, 64](x, out)
    same(out, [box(x.max(0), (0,), (40,), -50)] * 2)


def examples(dtype, inner=64):
    a, b = np.zeros((64, inner), dtype.dtype), np.zeros((inner, 32), dtype.dtype)
    c = np.zeros((64, 32), np.int32 if dtype.is_integer else np.float32)
    return {"a": a, "b": b, "c": c, "start": 0, "stop": 2}


INSTRUCTIONS = {
    "wgmma": r"\bwgmma\.mma_async",
    "mma.sync": r"\bmma\.sync",
    "TMA": r"\bcp\.async\.bulk\.tensor",
    "cp.async": r"\bcp\.async\.c[ag]",
}


@pytest.mark.parametrize(
    ("target", "dtype", "options", "expected"),
    [
        ("sm_90a", f16, {}, "wgmma TMA"),
        ("sm_90a", bf16, {"threads": 256, "rows": 128}, "wgmma TMA"),
        ("sm_90a", f16, {"rows": 48}, "mma.sync TMA"),
        ("sm_90a", f16, {"threads": 64}, "mma.sync TMA"),
        ("sm_90a", f8e4m3, {}, "mma.sync TMA"),
        ("sm_90a", f32, {}, "TMA"),
        ("sm_90a", f32, {"tf32": True}, "mma.sync TMA"),
        ("sm_120", f16, {}, "mma.sync cp.async"),
        ("sm_80", f16, {}, "mma.sync cp.async"),
        ("sm_80", f8e4m3, {}, "mma.sync cp.async"),
        ("sm_80", i8, {}, "mma.sync cp.async"),
        ("sm_75", f16, {}, ""),
    ],
    ids=str,
)
def test_the_instructions_of_each_target(target, dtype, options, expected):
    ptx, _ = compiled(matmul(**options), target, **examples(dtype))
    assert [name for name, text in INSTRUCTIONS.items() if re.search(text, ptx)] == expected.split()


def test_rows_that_tma_cannot_take_go_by_cp_async():
    _, notes = compiled(matmul(), "sm_90a", **examples(f16, inner=68))
    assert notes["pipeline"] == ["4 stages of a, b, by cp.async"]


@pytest.mark.parametrize(("stages", "expected"), [(1, []), (7, ["7 stages of a, b, by TMA"])])
def test_a_loop_gets_the_stages_that_it_asks_for(stages, expected):
    assert compiled(matmul(stages), "sm_90a", **examples(f16))[1]["pipeline"] == expected


def test_a_constant_loop_with_a_product_is_not_unrolled():
    @kaio.kernel(block=128)
    def short(a, b, c, start: Const[int], stop: Const[int]):
        sums = block.zeros((64, 32), f32)
        for k in range(start, stop):
            sums += block.load(a, (0, 32 * k), (64, 32)) @ block.load(b, (32 * k, 0), (32, 32))
        sums.store(c)

    _, notes = compiled(short, "sm_80", **examples(f16))
    assert (len(notes["product"]), len(notes["pipeline"])) == (1, 1)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_attention_converts_nothing_in_its_loop(target):
    attention = runpy.run_path(str(EXAMPLES / "fragment_attention.py"))["attention"]
    arrays = {name: np.zeros((2, 128, 64), np.float16) for name in ("q", "k", "v", "out")}
    special = attention.specialize(**arrays, scale=1.0, dim=64)
    notes = special._traced(target, sizes=special._small).signature.fragment_notes
    assert [
        each.loc.text
        for each in notes
        if each.kind == "conversion" and ".store" not in each.loc.text
    ] == []
    assert [each.kind for each in notes if each.kind.startswith("p")] == [
        "pipeline",
        "product",
        "product",
    ]


def test_a_conversion_is_noted():
    @kaio.kernel(block=128)
    def symmetric(x):
        matrix = block.load(x, (0, 0), (32, 32))
        (matrix + matrix.T).store(x)

    _, notes = compiled(symmetric, "sm_80", x=numbers((32, 32)))
    assert notes["conversion"] == ["f32 (32, 32) goes through shared memory"]
