"""Code from other compilers, with checks on. `python -m tests.corpus` runs all of the corpus."""

import functools

import pytest

import kaio
from tests import ptxas
from tests.corpus import cuda_programs, triton_programs
from tests.parse.cubins import changed_by_printing

pytest.importorskip("cuda.bindings.nvrtc")

TARGET = "sm_80"
BUILDS = [("language", "optimised"), ("language", "debug"), ("maths", "lineinfo")]


@functools.cache
def loaded(device, program, mode):
    return device.load_ptx(cuda_programs.compiled(program, TARGET, mode))


@pytest.mark.parametrize(("program", "mode"), BUILDS)
def test_cuda_kernels(device, program, mode):
    for name in cuda_programs.kernels_of(program, TARGET):
        cuda_programs.check(loaded(device, program, mode), program, name)


@pytest.mark.sim
@pytest.mark.parametrize("mode", ["optimised", "debug"])
def test_printf_and_assert(device, mode, capsys):
    module = loaded(device, "language", mode)
    assert cuda_programs.launch(module, "printing")[0] == 20
    assert capsys.readouterr().out.splitlines() == [
        "0| 0.00|zero|a|10000000000|  0|%",
        "1| 0.12|one |b|10000000000|  1|%",
        "128|16.00|zero|a|10000000000|  0|%",
        "129|16.12|one |b|10000000000|  1|%",
        "done",
        "é -1",
    ]
    expected = r"`.* != 130 && .not this one.` failed at .*language\.cu:\d+ .* thread \(2, 0, 0\)"
    with pytest.raises(kaio.KernelError, match=expected):
        cuda_programs.launch(module, "asserting")


@pytest.mark.sim
@pytest.mark.parametrize("program", triton_programs.PROGRAMS)
def test_triton_kernels(device, program):
    triton_programs.check(device, program)


@ptxas.required
@pytest.mark.parametrize(("program", "mode"), BUILDS[:2])
def test_printed_cuda_assembles_to_the_same_machine_code(program, mode):
    assert changed_by_printing(cuda_programs.compiled(program, TARGET, mode)) == []


@ptxas.required
@pytest.mark.parametrize("program", ["collatz sm_80", "attention sm_90", "matmul_tma sm_90"])
def test_printed_triton_assembles_to_the_same_machine_code(program):
    assert changed_by_printing(triton_programs.PROGRAMS[program]["ptx"]) == []
