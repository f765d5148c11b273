"""Random control flow gives each thread what Python does, however lanes split and merge."""

import itertools
import random

import pytest

from tests.hardware.blocks import zeros
from tests.sim.harness import run

THREADS, REGISTERS = 70, 5
OPERATORS = {"add.u32": "+", "sub.u32": "-", "xor.b32": "^", "mul.lo.u32": "*"}


def program(generator, labels, depth):
    """Return the same random statements as lines of PTX and of Python."""
    ptx, python = [], []
    for _ in range(generator.randint(1, 4)):
        d, a, b = (generator.randrange(REGISTERS) for _ in range(3))
        label, bit = f"L{next(labels)}", 1 << generator.randrange(4)
        test = f"and.b32 %r9, %r{b}, {bit}; setp.ne.u32 %p0, %r9, 0;"
        kinds = ["op", "op", "mov", "literal", "guarded", "leave"] + ["if", "loop"] * depth
        kind = generator.choice(kinds)
        if kind == "op":
            mnemonic, operator = generator.choice(list(OPERATORS.items()))
            ptx.append(f"{mnemonic} %r{d}, %r{a}, %r{b};")
            python.append(f"r[{d}] = (r[{a}] {operator} r[{b}]) % 2**32")
        elif kind == "mov":
            ptx.append(f"mov.b32 %r{d}, %r{a};")
            python.append(f"r[{d}] = r[{a}]")
        elif kind == "literal":
            ptx.append(f"mov.b32 %r{d}, {bit + 1};")
            python.append(f"r[{d}] = {bit + 1}")
        elif kind == "guarded":
            ptx.append(f"{test} @%p0 add.u32 %r{d}, %r{a}, 1;")
            python.append(f"if r[{b}] & {bit}: r[{d}] = (r[{a}] + 1) % 2**32")
        elif kind == "leave":
            ptx.append(f"and.b32 %r9, %r{b}, 15; setp.eq.u32 %p0, %r9, 11; @%p0 bra end;")
            python.append(f"if r[{b}] & 15 == 11: return")
        elif kind == "if":
            (yes, py_yes), (no, py_no) = (program(generator, labels, depth - 1) for _ in range(2))
            ptx += [
                f"{test} @!%p0 bra {label};",
                *yes,
                f"bra {label}_; {label}:",
                *no,
                f"{label}_:",
            ]
            python += [f"if r[{b}] & {bit}:", *indented(py_yes), "else:", *indented(py_no)]
        else:
            (body, py_body), trips = program(generator, labels, depth - 1), f"%r{10 + depth}"
            yields = generator.choice(["", "nanosleep.u32 1;"])
            ptx += [f"and.b32 {trips}, %r{b}, 3; {label}: {yields}", *body]
            ptx.append(
                f"sub.s32 {trips}, {trips}, 1; setp.ge.s32 %p0, {trips}, 0; @%p0 bra {label};"
            )
            python += [f"for _ in range(1 + (r[{b}] & 3)):", *indented(py_body)]
    return ptx, python


def indented(lines):
    return [f" {line}" for line in lines]


@pytest.mark.parametrize("seed", range(30))
def test_random_program(seed):
    ptx, python = program(random.Random(seed), itertools.count(), 3)
    start = "mov.b32 %r0, %i; mov.b32 %r1, %t; mov.b32 %r2, %b; mov.b32 %r3, 6; mov.b32 %r4, %i;"
    end = [f"st.global.u32 [%e{n}], %r{n};" for n in range(REGISTERS)]
    arrays = [zeros(THREADS)] * REGISTERS
    got = run("\n".join([start, *ptx, "end:", *end]), *arrays, grid=2, block=THREADS // 2)
    scope = {}
    exec("\n".join(["def thread(r):", *indented(python)]), scope)
    for i in range(THREADS):
        block, t = divmod(i, THREADS // 2)
        registers = [i, t, block, 6, i]
        scope["thread"](registers)
        assert [array[i] for array in got] == registers


def test_lanes_meet_again_wherever_a_compiler_has_put_the_blocks():
    body = """mov.u32 %r0, 0; and.b32 %r1, %t, 3; bra test;
        done: activemask.b32 %r2; st.global.u32 [%e0], %r2; ret;
        turn: setp.eq.u32 %p0, %r0, 1; @%p0 bra rare;
        back: add.u32 %r0, %r0, 1;
        test: setp.lt.u32 %p0, %r0, %r1; @%p0 bra turn; bra done;
        rare: setp.eq.u32 %p0, %t, 7; @%p0 bra done; bra back;"""
    assert set(run(body, zeros(32), block=32)[0].tolist()) == {0xFFFFFFFF}
