import re
import subprocess
import sys

import numpy as np
import pytest

import kaio
from kaio import Array, Const, f32
from kaio.parse import parse_ptx
from tests.runtime.support import ROOT

PTX = """.version 6.0
// Not .target sm_90
.target sm_70
.address_size 64
.visible .entry _ZN5space4usedEv() { ret; }
.visible .entry unused() { ret; }
"""


def make_kernel():
    @kaio.kernel
    def größe(x: Array, step: Const[object] = 1):
        x[kaio.thread_idx.x] += 1

    return größe


@pytest.fixture
def dumped(tmp_path, monkeypatch):
    folder = tmp_path / "not" / "there"
    monkeypatch.setenv("KAIO_DUMP_PTX", str(folder))
    return lambda: {path.name: path.read_text() for path in folder.glob("*")}


def test_each_specialisation_is_written_once(kaio_device, dumped):
    kernel, x = make_kernel(), kaio_device.alloc_zeros(4, f32)
    kernel.specialize(x=x).ptx(), kernel[0, 4](x)
    assert not dumped()
    for _ in range(3):
        kernel[1, 4](x), kernel[1, 2](x), kernel[1, 4](x, "a\nb"), kernel[1, 4](np.zeros(4))
    make_kernel()[1, 4](x)
    files, target = dumped(), kaio_device.info().target
    assert sorted(
        text.split("\n")[0].split()[2] + text.split("\n")[1] for text in files.values()
    ) == [
        "f32[:]// step: Const 'a\\\\nb'",
        "f32[:]// step: Const 1",
        "f64[:]// step: Const 1",
    ]
    for name, text in files.items():
        assert re.fullmatch(rf"gr\w+-{target}-[0-9a-f]{{10}}\.ptx", name, re.ASCII)
        assert "// x[kaio.thread_idx.x] += 1" in text and __file__ not in text
        parse_ptx(text).validate()


def test_loaded_code_is_written_when_it_is_launched(kaio_device, dumped):
    function = kaio_device.load_ptx(PTX).function("space::used")
    assert not dumped()
    function[1, 1]()
    ((name, text),) = dumped().items()
    assert name.startswith("space_used-sm_70-") and text == PTX
    module = make_kernel().specialize(x=Array[f32]).ir()
    kaio_device.load_module(module).function(module.kernels[0].name)[1, 1](np.zeros(1, np.float32))
    assert [parse_ptx(text) for name, text in dumped().items() if "-sm_80-" in name] == [module]


def test_cuda_source_is_written_as_ptx(kaio_device, dumped):
    try:
        module = kaio_device.load_cuda("__global__ void one(int* x) { *x = 1; }")
    except kaio.CompileError:
        pytest.skip("needs NVRTC")
    module.function("one")[1, 1](np.zeros(1, np.int32))
    ((name, text),) = dumped().items()
    assert name.startswith("one-sm_") and ".entry _Z3onePi" in text


def test_a_kernel_that_was_compiled_earlier_or_that_fails(monkeypatch, tmp_path):
    launch = make_kernel().configure(1, 4, device="sim")
    launch(np.zeros(4))
    monkeypatch.setenv("KAIO_DUMP_PTX", str(tmp_path))
    with pytest.raises(kaio.OutOfBoundsError):
        launch(np.zeros(2))
    assert len([*tmp_path.iterdir()]) == 1


@pytest.mark.parametrize("folder", ["file", "file/below"])
def test_a_folder_that_can_not_be_written(monkeypatch, tmp_path, folder):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KAIO_DUMP_PTX", str(tmp_path / folder))
    kernel, x = make_kernel(), np.zeros(4)
    for _ in range(2):
        with pytest.raises(kaio.KaioError, match=r"KAIO_DUMP_PTX: can't write to .*file"):
            kernel[1, 4](x)
    assert not x.any()


def test_processes_at_once_agree_on_the_files(dumped, monkeypatch):
    monkeypatch.setenv("KAIO_DEVICE", "sim")
    code = """if True:
        from tests.tools.test_dump import make_kernel, np
        for step in (1, lambda: 0, (object(), frozenset("abcdef"))):
            make_kernel()[1, 4](np.zeros(4), step)
    """
    processes = [subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert [text[-2:] for text in dumped().values()] == ["}\n"] * 3
