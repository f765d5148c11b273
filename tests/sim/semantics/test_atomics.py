"""Atomics against a plain loop over the threads."""

import ml_dtypes
import numpy as np
import pytest

from tests.hardware.blocks import zeros
from tests.sim.harness import run

THREADS = 512
OPERATIONS = {
    "add.u32": (np.uint32, lambda old, x, y: old + x),
    "add.u64": (np.uint64, lambda old, x, y: old + x),
    "add.f32": (np.float32, lambda old, x, y: old + x),
    "add.f64": (np.float64, lambda old, x, y: old + x),
    "add.noftz.f16": (np.float16, lambda old, x, y: old + x),
    "add.noftz.bf16": (ml_dtypes.bfloat16, lambda old, x, y: old + x),
    "min.s32": (np.int32, lambda old, x, y: min(old, x)),
    "max.s64": (np.int64, lambda old, x, y: max(old, x)),
    "and.b32": (np.uint32, lambda old, x, y: old & x),
    "or.b32": (np.uint32, lambda old, x, y: old | x),
    "xor.b64": (np.uint64, lambda old, x, y: old ^ x),
    "inc.u32": (np.uint32, lambda old, x, y: 0 if old >= x else old + 1),
    "dec.u32": (np.uint32, lambda old, x, y: x if old == 0 or old > x else old - 1),
    "exch.b32": (np.uint32, lambda old, x, y: x),
    "cas.b32": (np.uint32, lambda old, x, y: y if old == x else old),
    "cas.b16": (np.uint16, lambda old, x, y: y if old == x else old),
}


def check(op, opcode, bins, first=None):
    dtype, function = OPERATIONS[op]
    generator, size = np.random.default_rng(0), np.dtype(dtype).itemsize

    def draw(count):
        if "add" in op and "f" in op:
            return generator.normal(size=count).astype(dtype)
        return generator.integers(-3 * (".s" in op), 6, count).astype(dtype)

    cells, xs, ys = draw(64), draw(THREADS) if first is None else first, draw(THREADS)
    r = {2: "%h", 4: "%r", 8: "%d"}[size]
    operands = f"[%d9], {r}1" + f", {r}2" * op.startswith("cas")
    body = f"""
        ld.global.u32 %r9, [%e1]; mad.wide.u32 %d9, %r9, {size}, %a0;
        mad.wide.u32 %e2, %i, {size}, %a2; ld.global.b{8 * size} {r}1, [%e2];
        mad.wide.u32 %e3, %i, {size}, %a3; ld.global.b{8 * size} {r}2, [%e3];
    """
    if opcode == "atom":
        body += f"atom.global.{op} {r}0, {operands}; st.global.b{8 * size} [%e2], {r}0;"
    else:
        body += f"red.global.{op} {operands};"
    got, _, found, _ = run(body, cells, bins.astype(np.uint32), xs, ys, grid=4, block=THREADS // 4)
    olds = []
    for cell, x, y in zip(bins, xs, ys, strict=True):
        olds.append(cells[cell])
        cells[cell] = function(cells[cell], x, y)
    assert got.tolist() == cells.tolist()
    if opcode == "atom":
        assert found.tobytes() == np.array(olds, dtype).tobytes()


# A few long queues and many short ones.
SKEWED = np.minimum(np.random.default_rng(1).geometric(0.15, THREADS), 63)


@pytest.mark.parametrize("op", OPERATIONS)
def test_lanes_take_effect_in_order(op):
    check(op, "atom", SKEWED)
    check(op, "atom", np.full(THREADS, 3))
    if not op.startswith(("cas", "exch")):
        check(op, "red", SKEWED)


@pytest.mark.parametrize("op", ["inc.u32", "dec.u32"])
@pytest.mark.parametrize("limit", [0, 3, 2**32 - 1])
def test_counting_to_a_common_limit(op, limit):
    check(op, "atom", SKEWED, np.full(THREADS, limit, np.uint32))


def test_packed_halves_add_separately():
    body = "mov.b32 %r1, 0x40003c00; atom.global.add.noftz.f16x2 %r0, [%a0], %r1;"
    arrays = np.zeros(2, np.float16), np.zeros((5, 2), np.float16)
    total, found = run(body + "st.global.b32 [%e1], %r0;", *arrays, block=5)
    assert total.tolist() == [5, 10]
    assert found.tolist() == [[n, 2 * n] for n in range(5)]


def test_f32_sums_flush_subnormals_in_global_memory_only():
    body = """
        .shared .b32 cell; st.shared.u32 [cell], 0; bar.sync 0;
        red.shared.add.f32 [cell], 0f00000001; red.global.add.f32 [%a0], 0f00000001; bar.sync 0;
        ld.shared.u32 %r0, [cell]; st.global.u32 [%a0+4], %r0;
    """
    assert run(body, zeros(2), block=8)[0].tolist() == [0, 8]


def test_each_block_has_its_own_shared_counter():
    body = """
        .shared .b32 cell; st.shared.u32 [cell], 0; bar.sync 0;
        atom.shared.add.u32 %r0, [cell], 1; st.global.u32 [%e0], %r0;
    """
    assert run(body, zeros(120), grid=3, block=40)[0].tolist() == list(range(40)) * 3
