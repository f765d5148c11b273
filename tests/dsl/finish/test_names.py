"""Registers and labels are named after the Python, and an edit changes only its own part."""

import difflib
import re
import runpy
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, f32, i32

PROGRAM = """
import math
import kaio
from kaio import Array, f32

def helper(v):
    square = v * v
    return square + 1.0

@kaio.kernel
def k(x: Array[f32], out: Array[f32], scale: f32):
    i = kaio.global_idx.x
    if i >= len(x):
        return
    value = x[i]
    #
    for turn in kaio.range(10):
        value = value * scale + helper(value)
    value = value * 3.0 + 1.0
    value = math.exp(value) + math.sin(value)
    value = value * 5.0 + 2.0
    if value > scale:
        out[i] = value
    while value > 1.0:
        value /= x[i + 1]
    out[i] += value
"""


def ptx_of(folder, source, name="k.py", **options):
    (folder / name).write_text(source)
    return runpy.run_path(str(folder / name))["k"].ptx(**options)


def test_variables_and_constructs_give_their_names(tmp_path):
    ptx = ptx_of(tmp_path, PROGRAM)
    assert "ld.param.f32 %scale, [scale];" in ptx
    assert re.search(r"ld\.global\.nc\.f32 %value, ", ptx)
    assert "mul.rn.f32 %square, %value, %value;" in ptx
    assert "add.s32 %turn, %turn, 1;" in ptx
    labels = re.findall(r"^(\$\w+):", ptx, re.MULTILINE)
    assert {"$for_turn", "$while_value", "$while_value_done"} <= set(labels)
    assert any(label.startswith("$if_value_scale") for label in labels)


@pytest.mark.parametrize(
    "edit",
    [
        "value = value * 7.0 + 4.0",
        "other = value + scale; value = other * other",
        "if value < 0.0: out[i + 2] = value",
        "for n in kaio.range(3): value += scale",
    ],
)
def test_a_new_statement_leaves_the_other_instructions_alone(tmp_path, edit):
    before = ptx_of(tmp_path, PROGRAM).splitlines()
    after = ptx_of(tmp_path, PROGRAM.replace("#", edit), "edited.py").splitlines()
    changes = [line for line in difflib.ndiff(before, after) if line[0] in "+-"]
    changes = [line for line in changes if ".reg" not in line]
    assert len(before) > 100
    assert [line for line in changes if line[0] == "-"] == []
    assert 0 < len(changes) < 10


@pytest.mark.parametrize("annotate", [False, True])
def test_moving_a_function_changes_nothing(tmp_path, annotate):
    (tmp_path / "elsewhere").mkdir()
    moved = ptx_of(tmp_path / "elsewhere", "\n" * 9 + PROGRAM, "other.py", annotate=annotate)
    assert moved == ptx_of(tmp_path, PROGRAM, annotate=annotate)


def test_items_and_fields_have_names():
    class Pair(NamedTuple):
        low: f32
        high: f32

    @kaio.kernel
    def k(x: Array[f32]):
        sums = [0.0, 0.0]
        for i in range(len(x)):
            pair = Pair(x[i] - 1, x[i] + 1)
            sums[0], sums[1] = sums[0] + pair.low, sums[1] + pair.high
        x[0] = sums[0] * sums[1]

    assert {"%sums_0", "%sums_1", "%pair_low", "%pair_high"} <= set(re.findall(r"%\w+", k.ptx()))


def test_names_that_ptx_or_kaio_have_a_use_for():
    @kaio.kernel
    def k(out: Array[i32], r1: i32, tid: i32):
        clock, p1, größe, _ = r1 + 1, tid + 2, r1 * 3, tid * 4
        v, v_2, out_ptr = r1 - 5, tid - 6, r1 * tid
        first = v
        v = f32(v) * 2
        for i, value in enumerate((clock, p1, größe, _, first, v, v_2, out_ptr, r1 + tid + r1)):
            out[i] = i32(value)

    out = np.zeros(9, np.int32)
    k[1, 1](out, 10, 20)
    assert out.tolist() == [11, 22, 30, 80, 5, 10, 14, 200, 40]
    assert k.ptx().isascii()


def test_names_that_end_in_numbers():
    @kaio.kernel
    def k(out: Array[i32], n: i32):
        pm8, clock65, envreg40, x999999, x01, x1 = n + 1, n + 2, n + 3, n + 4, n + 5, n + 6
        for i, value in enumerate((pm8, clock65, envreg40, x999999, x01, x1)):
            out[i] = value

    out = np.zeros(6, np.int32)
    k[1, 1](out, 10)
    assert out.tolist() == [11, 12, 13, 14, 15, 16]
    assert "%x999999" in k.ptx().partition("ld.param")[0]
