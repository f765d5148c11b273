import os
import subprocess
import sys

import numpy as np
import pytest

import kaio
from kaio import Array, Array2D, f16, f32, i32
from kaio.emit import emit_ptx
from kaio.ir import Addr, Imm, Instr, Kernel, Loc, Param, PtxModule, Reg, Special, Symbol, Variable
from kaio.parse import parse_ptx


@kaio.kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = kaio.global_idx.x
    if i < len(y):
        y[i] += a * x[i]


@kaio.kernel(block=256)
def scale_vectors(x: Array[f16], y: Array[f16]):
    i = kaio.global_idx.x * 8
    if i + 8 <= len(x):
        y.store(i, [v * 2 for v in x.load(i, 8)])


@kaio.kernel(block=(16, 16))
def transpose(a: Array2D[f32], b: Array2D[f32]):
    tile = kaio.shared(f32, (16, 17))
    tx, ty = kaio.thread_idx.x, kaio.thread_idx.y
    row, col = kaio.block_idx.y * 16, kaio.block_idx.x * 16
    tile[ty, tx] = a[row + ty, col + tx]
    kaio.barrier()
    b[col + ty, row + tx] = tile[tx, ty]


@kaio.kernel
def collatz(start: Array[i32], steps: Array[i32]):
    for i in range(kaio.global_idx.x, len(start), kaio.global_dim.x):
        n, count = start[i], 0
        while n > 1:
            n = 3 * n + 1 if n % 2 else n // 2
            count += 1
        steps[i] = count


KERNELS = [saxpy, scale_vectors, transpose, collatz]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)


@each_kernel
def test_snapshot(kernel, ptx_snapshot):
    assert kernel.ptx("sm_80", annotate=True) == ptx_snapshot


@each_kernel
def test_parsing_gives_the_module_back(kernel):
    module = kernel.ir("sm_90")
    for options in ({}, {"annotate": True}, {"line_info": True}):
        assert parse_ptx(emit_ptx(module, **options)) == module


@pytest.mark.parametrize("target", kaio.ir.Target.all())
def test_every_target_compiles(target):
    assert f".target {target}\n" in transpose.ptx(target)


def test_the_text_is_the_same_in_every_process_and_names_no_file():
    script = "from tests.emit.test_emit import KERNELS; print(*(k.ptx() for k in KERNELS), sep='')"
    expected = "".join(kernel.ptx() for kernel in KERNELS)
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=environment, text=True
        )
        assert printed == expected + "\n"
    assert ".loc" not in expected and "test_emit" not in expected


def test_the_version_rises_only_as_far_as_an_instruction_needs():
    def version(*body, params=()):
        return emit_ptx(PtxModule("sm_70", [Kernel("k", params, body)])).split()[1]

    assert version(Instr("ret")) == "6.0"
    assert version(Instr.of("nanosleep.u32", 1)) == "6.2"
    assert version(params=[Param("large", "b8", 5000)]) == "8.1"


def test_users_text_stays_text():
    loc = Loc('C:\\Zoë\\50%41 "x".py', 3, "größe = 1 # */ \r trap; \\")
    module = PtxModule("sm_80", [Kernel("k", body=[Instr("ret", loc=loc)])])
    text = emit_ptx(module, annotate=True, line_info=True)
    assert text.isascii()
    (parsed,) = parse_ptx(text).kernels[0].body
    assert (parsed.form.mnemonic, parsed.loc.file, parsed.loc.line) == ("ret", loc.file, 3)


def test_names_that_ptx_forbids_are_mangled(device):
    @kaio.kernel
    def größe(α: f32, WARP_SZ: i32, _: Array[f32], __ptr: f32):
        _[0] = α + WARP_SZ + __ptr

    out = np.zeros(1, np.float32)
    größe[1, 1](1.5, 2, out, 4)
    assert out[0] == 7.5 and größe.ptx(annotate=True).isascii()


def test_a_module_built_by_hand_runs(device):
    out, at, lane, value = (
        Reg("%out", "u64"),
        Reg("%at", "u64"),
        Reg("%lane", "u32"),
        Reg("%v", "f32"),
    )
    body = [
        Instr.of("ld.param.u64", out, Addr(Symbol("out"))),
        Instr.of("mov.u32", lane, Special("%tid.x")),
        Instr.of("mad.wide.u32", at, lane, 4, out),
        Instr.of("ld.const.f32", value, Addr(Symbol("table"), 4)),
        Instr.of("add.rn.f32", value, value, Imm.f32(0.25)),
        Instr.of("st.f32", Addr(at), value),
        Instr("ret"),
    ]
    table = Variable("table", "const", "f32", 2, initial=np.float32([1, 2]).tobytes())
    module = PtxModule("sm_70", [Kernel("fill", [Param("out", "u64")], body)], [table])
    assert parse_ptx(emit_ptx(module)) == module
    result = device.alloc_zeros(4, f32)
    device.load_module(module).function("fill")[1, 3](result)
    assert result.to_host().tolist() == [2.25, 2.25, 2.25, 0]
