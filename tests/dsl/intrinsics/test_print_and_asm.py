import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import kaio
from kaio import Array, bf16, f16, f32, i32, u16, u32
from tests.dsl.oracle import launch


class Pair(NamedTuple):
    a: int
    b: int


@dataclasses.dataclass
class Box:
    v: int


def test_print_shows_what_python_shows(capsys):
    def kernel(i, u, x, h):
        print(i[0], u[0], x[0], h[0], i[0] < 0, None, "100% {}", sep="|")
        print(f"{i[0]:+05d} {u[0]:#x} {x[0]:8.3f} {x[0]!s:>{3 + 4}} {x[1]:e}")
        for k in range(i[1]):
            if k != 1:
                print(f"é {k} {x[0]:.1f}", end=";")
        print(", ".join(str(i[k]) for k in range(2)) + ".")
        print()

    args = np.int8([-3, 3]), np.uint64([2**64 - 1]), np.float32([0.1, np.inf]), np.float16([1.5])
    kernel(*args)
    expected = capsys.readouterr().out
    launch(kernel, *args)
    assert capsys.readouterr().out == expected


def test_print_looks_inside_containers(capsys):
    def kernel(x):
        print((x[0],), [x[0], "s"], {"k": x[1]}, Pair(x[0], 2), Box(x[1]))

    launch(kernel, np.int32([7, 8]))
    assert capsys.readouterr().out == "(7,) [7, 's'] {'k': 8} Pair(a=7, b=2) Box(v=8)\n"


def test_every_thread_prints(capsys):
    @kaio.kernel
    def kernel():
        print(kaio.global_idx.x)

    kernel[3, 40]()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(120))


def test_an_asserts_message_is_evaluated_only_when_it_fails():
    @kaio.kernel(check=True)
    def kernel(x: Array[i32]):
        i = kaio.thread_idx.x
        assert x[i] >= 0, f"x[{i}] is {x[i]}, after {x[i - 1]}"
        if x[i] == 9:
            assert False  # noqa: B011

    kernel[1, 3](np.int32([1, 2, 3]))
    with pytest.raises(kaio.KernelError, match=r"(?s)x\[2\] is -3, after 2.*thread \(2, 0, 0\)"):
        kernel[1, 3](np.int32([1, 2, -3]))
    with pytest.raises(kaio.KernelError, match="assertion failed: False"):
        kernel[1, 1](np.int32([9]))


def test_asm_takes_and_returns_every_kind_of_operand():
    @kaio.kernel
    def kernel(x: Array[f32], out: Array[f32]):
        scratch = kaio.shared(f32, 4)
        out[0] = kaio.asm("ex2.approx.ftz.f32", x[0])
        out[1] = kaio.asm("lop3.b32", i32(x[0]), 6, -1, 0x80)
        out[2] = kaio.asm("setp.gt.and.f32", x[0], 1, x[1] > 0)
        out[3] = kaio.asm("add.rn.f16", f16(x[0]), 0.5)
        out[4] = kaio.asm("add.s16", kaio.i16(-x[0]), 1)
        out[5] = kaio.asm("mov.u32", "%ntid.x")
        out[6] = kaio.bitcast(u16(kaio.asm("cvt.rn.bf16x2.f32", x[0], x[1])), bf16)
        kaio.asm("st.v2.f32", scratch[2:], kaio.asm("ld.global.v2.f32", x))
        out[7] = scratch[3]
        out[8] = kaio.asm("mul.wide.u32", u32(x[0]) << 30, 4)
        kaio.asm("red.global.add.f32", out[9:], 2.0)
        assert kaio.asm("bar.sync", 0) is None

    out = np.zeros(10, np.float32)
    kernel[1, 1](np.float32([3, 5]), out)
    assert out.tolist() == [8, 2, 1, 3.5, -2, 1, 5, 5, 3 * 2**32, 2]


def test_asm_runs_a_tensor_core_product():
    @kaio.kernel(block=32)
    def kernel(a: kaio.Array2D[f32], b: kaio.Array2D[f32], d: kaio.Array2D[f32]):
        g, t = divmod(kaio.thread_idx.x, 4)
        bits = lambda v: kaio.asm("cvt.rna.tf32.f32", v)
        left = [bits(a[g + 8 * (r % 2), t + 4 * (r // 2)]) for r in range(4)]
        right = [bits(b[t + 4 * r, g]) for r in range(2)]
        sums = kaio.asm(
            "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", left, right, [0.0] * 4
        )
        for r in range(4):
            d[g + 8 * (r // 2), 2 * t + r % 2] = sums[r]

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((16, 8), (8, 8)))
    d = np.zeros((16, 8), np.float32)
    kernel[1, 32](a, b, d)
    assert np.array_equal(d, a @ b)
