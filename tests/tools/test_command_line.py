import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kaio
from kaio.tools import _programs
from kaio.tools._cli import _doctor, main
from tests.runtime.support import ROOT

KERNELS = """\
import kaio
from kaio import Array, Const, f32
from sibling import FACTOR

print("chatter")
WIDE = 64

@kaio.kernel
def scale(x: Array[f32]):
    x[kaio.thread_idx.x] *= FACTOR

@kaio.kernel
def fill(x: Array, n: Const[int]):
    tile = kaio.shared(x.dtype, n)
    tile[0] = x[0]
    x[1] = tile[kaio.thread_idx.x]

narrow = fill.specialize(x=Array[f32], n=8)

if __name__ == "__main__":
    raise SystemExit("this must not run")
"""
ONE = "import kaio\n\n@kaio.kernel\ndef only(x: kaio.Array[kaio.f32]):\n    x[0] = {}\n"
PTX = """\
// A comment
.version 7.0
.target sm_80
.address_size 64
.file 1 "sum.cu"
.visible .entry _ZN5space3sumEv()
{
    .reg .b32 a;
    .loc 1 40 0
    redux.sync.add.u32 a, a, -1;
}
"""
FILES = {
    "kernels.py": KERNELS,
    "sibling.py": "FACTOR = 3.0\n",
    "random.py": ONE.format(1.0),
    "pack/__init__.py": "",
    "pack/values.py": "TWO = 2.0\n",
    "pack/inner.py": "from .values import TWO\n" + ONE.format("TWO"),
    "wrong.py": ONE.format("missing"),
    "raises.py": "import kaio\n1 / 0\n",
    "syntax.py": "def f(:\n",
    "exits.py": "import sys\nsys.exit(0)\n",
    "interrupts.py": "raise KeyboardInterrupt\n",
    "binary.py": "\0\1\2",
    "sum.ptx": PTX,
    "old.ptx": PTX.replace("7.0", "6.5"),
    "cut.ptx": PTX[:-2],
    "empty.ptx": "",
    "noise.ptx": "some noise with a \0 in it",
    "code.cubin": "\x7fELF",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")

    def run(command, status=0):
        try:
            assert main(command.split()) == status
        except SystemExit as exit:
            assert exit.code == status
        finally:
            for name in ("kernels", "sibling", "wrong", "raises", "syntax", "exits", "binary"):
                sys.modules.pop(name, None)
            for name in ("pack", "pack.values", "pack.inner", "interrupts"):
                sys.modules.pop(name, None)
        return capsys.readouterr()

    return run


def test_ptx_is_the_kernels_own_and_nothing_else(run):
    output, errors = run("ptx kernels.py:scale --target sm_90 --annotate")
    import kernels

    assert output == kernels.scale.ptx("sm_90", annotate=True) and errors == "chatter\n"


def test_open_parameters_are_set(run):
    output = run("ptx kernels.py:fill --set x=Array[f16] --set n=2*WIDE").out
    assert "ld.shared.b16" in output
    assert kaio.stats(output).shared_bytes == 2 * 128
    assert kaio.stats(run("ptx kernels.py:narrow").out).shared_bytes == 4 * 8


def test_files_in_packages_and_with_taken_names(run):
    assert "0f40000000" in run("ptx pack/inner.py").out
    assert "0f3F800000" in run("ptx random.py").out
    assert hasattr(sys.modules["random"], "shuffle")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "usage: kaio"),
        ("ptx kernels.py:scale --target sm_12", 2, "unknown target 'sm_12'"),
        ("ptx kernels.py:fill --set n", 2, "NAME=VALUE"),
        ("stats sum.ptx --block big", 2, "256 or 16,16"),
        ("ptx absent.py:k", 1, "absent.py: No such file"),
        ("ptx pack", 1, "error: pack: "),
        ("ptx kernels.py", 1, "one of: scale, fill, narrow"),
        ("ptx kernels.py:scal", 1, "no kernel 'scal'; it has: scale, fill, narrow"),
        ("ptx kernels.py:WIDE", 1, "not a @kaio.kernel"),
        ("ptx sibling.py", 1, "has no @kaio.kernel"),
        ("ptx kernels.py:fill --set x=f32", 1, "'n' open: give its value, as in --set n=..."),
        ("ptx kernels.py:fill --set m=1", 1, "it has: x, n"),
        ("ptx kernels.py:fill --set n=wide", 1, "name 'wide' is not defined"),
        ("ptx kernels.py:narrow --set n=1", 1, "is specialised"),
        ("ptx wrong.py", 1, "wrong.py:5"),
        ("ptx raises.py", 1, "raises.py:2\n    1 / 0\nZeroDivisionError"),
        ("ptx syntax.py", 1, "SyntaxError"),
        ("ptx binary.py", 1, "null bytes"),
        ("ptx exits.py", 1, "__main__"),
        ("ptx interrupts.py", 130, ""),
        ("stats sum.ptx:other", 1, "it has: space::sum"),
        ("stats sum.ptx --set n=1", 1, "is PTX"),
        ("stats sum.ptx --block 2048", 1, "1 to 1024"),
        ("stats sum.ptx --device tpu", 1, "does not name a device"),
        ("report sum.ptx -o absent/page.html", 1, "page.html: No such file"),
        ("check sum.ptx --target sm_70", 1, "sum.ptx:10: redux.sync"),
        ("check old.ptx", 1, "old.ptx:2: sm_80 requires .version 7.0"),
        ("check cut.ptx", 1, "cut.ptx:1"),
        ("check empty.ptx", 1, "empty.ptx: the PTX text is empty"),
        ("check noise.ptx", 1, "noise.ptx: this is not PTX text"),
        ("check code.cubin", 1, "machine code"),
        ("check kernels.py", 1, "try kaio ptx kernels.py"),
    ],
)
def test_mistakes(run, command, status, message):
    output, errors = run(command, status)
    assert message in errors and not output and "Traceback" not in errors


def test_check_goes_on_after_a_bad_file(run):
    Path("windows.ptx").write_text(PTX, encoding="utf-16", newline="\r\n")
    output, errors = run("check absent.ptx sum.ptx windows.ptx", 1)
    assert output.splitlines() == [
        f"{n}.ptx: valid for sm_80 (1 kernel)" for n in ("sum", "windows")
    ]
    assert errors.startswith("absent.ptx: ")
    assert "// sum.cu:40" in run("check windows.ptx --target sm_75", 1).err


def test_stats_and_report(run):
    assert run("stats sum.ptx:space::sum --block 16,4").out == f"{kaio.stats(PTX, block=64)}\n"
    assert run("report kernels.py:scale").out == "scale.html\n"
    assert "FACTOR" in Path("scale.html").read_text(encoding="utf-8")


@pytest.mark.skipif(not all(map(_programs.find, ("ptxas", "nvdisasm"))), reason="needs nvdisasm")
def test_sass(run):
    assert re.search(r"// kernels.py:10: .*FMUL", run("sass kernels.py:scale --annotate").out, re.S)


def test_missing_tools_come_with_advice(run, monkeypatch):
    monkeypatch.setattr(_programs, "_folders", list)
    assert "kaio-ptx[inspect]" in run("sass sum.ptx", 1).err
    assert re.search(r"ptxas +missing: .*kaio-ptx\[inspect\]", run("doctor").out)


def test_colour_is_for_terminals(run, monkeypatch):
    plain = run("ptx kernels.py:scale --annotate").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    coloured = run("ptx kernels.py:scale --annotate").out
    assert coloured != plain == re.sub("\x1b\\[[\\d;]*m", "", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert run("ptx kernels.py:scale --annotate").out == plain


def test_doctor_runs_a_kernel(kaio_device, run):
    assert run("doctor").out.endswith(f"passed on {kaio_device.info().name}\n")
    run("doctor --require-gpu", int(str(kaio_device).startswith("sim")))


def test_doctor_lists_gpus(driver, run):
    assert re.search(r"CUDA 13.0.*cuda:1 +Fake GPU 1", run("doctor --require-gpu").out, re.S)


def test_doctor_fails_with_its_kernel(run, monkeypatch):
    @kaio.kernel
    def idle(a, x, y):
        pass

    monkeypatch.setattr(_doctor, "saxpy", idle)
    assert "wrong result" in run("doctor", 1).out
    monkeypatch.setenv("KAIO_DEVICE", "cuda:99")
    assert "failed: there is no GPU 99" in run("doctor", 1).out


def test_version_and_help(run):
    assert run("--version").out == f"kaio {kaio.__version__}\n"
    assert "--require-gpu" in run("doctor --help").out


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGPIPE")
def test_standard_input_and_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kaio", "ptx", "-"]
    done = subprocess.run(
        command, cwd=ROOT, input=PTX.encode(), stdout=writer, stderr=subprocess.PIPE, timeout=60
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
