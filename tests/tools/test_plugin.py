"""Runs pytest on small projects that have only the plugins named, as if kaio were installed."""

import importlib.util
import re
import tomllib

import pytest

import kaio
from tests.docs.test_docs import BLOCK
from tests.runtime.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["kaio"]
needs_syrupy = pytest.mark.skipif(not importlib.util.find_spec("syrupy"), reason="needs syrupy")
needs_xdist = pytest.mark.skipif(not importlib.util.find_spec("xdist"), reason="needs xdist")
KERNEL = """
import numpy as np
import pytest
import kaio

@kaio.kernel
def scale(x: kaio.Array[kaio.f32]):
    x[kaio.thread_idx.x] *= 3.0
"""
SNAPSHOTS = """
def test_several(ptx_snapshot):
    assert scale.ptx("sm_80") == ptx_snapshot
    assert scale.ptx("sm_86") == ptx_snapshot
    assert scale.ptx("sm_90") == ptx_snapshot(name="hopper")

@pytest.mark.parametrize("target", ["sm_70", "sm_75"])
def test_each(target, ptx_snapshot):
    assert scale.ptx(target) == ptx_snapshot

def test_runs(kaio_device):
    x = np.ones(4, np.float32)
    scale[1, 4](x)
    assert kaio.Device() is kaio_device and x[0] > 1
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name in ("KAIO_DEVICE", "CI", "BUILD_NUMBER"):  # on CI, pytest cuts no output short
        monkeypatch.delenv(name, raising=False)

    def run(source, *options):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_subprocess("-p", PLUGIN, "-Werror", *options, timeout=120)

    return run


@needs_syrupy
@needs_xdist
def test_the_life_of_snapshots(run, pytester):
    result = run(KERNEL + SNAPSHOTS, "-p", "syrupy")
    result.assert_outcomes(failed=3, passed=1)
    result.stdout.fnmatch_lines(["*'test_several' does not exist*", "*--snapshot-update to write*"])

    parallel = "-p", "syrupy", "-p", "xdist", "-n", "2"
    run(KERNEL + SNAPSHOTS, *parallel, "--snapshot-update").assert_outcomes(passed=4)
    files = {path.name: path for path in (pytester.path / "__snapshots__" / "test_it").iterdir()}
    assert {name: path.read_text().splitlines()[1] for name, path in files.items()} == {
        "test_several.ptx": ".target sm_80",
        "test_several.1.ptx": ".target sm_86",
        "test_several[hopper].ptx": ".target sm_90",
        "test_each[sm_70].ptx": ".target sm_70",
        "test_each[sm_75].ptx": ".target sm_75",
    }

    for path in files.values():  # as git and an editor may leave them on Windows
        path.write_bytes(path.read_text().rstrip().replace("\n", "\r\n").encode())
    run("\n\n" + KERNEL + SNAPSHOTS, "-p", "syrupy").assert_outcomes(passed=4)

    misuse = "def test_misuse(ptx_snapshot):\n    assert scale == ptx_snapshot"
    result = run(
        KERNEL.replace("3.0", "4.25 + kaio.global_idx.y") + SNAPSHOTS + misuse, "-p", "syrupy"
    )
    result.assert_outcomes(failed=4, passed=1)
    diff = ["*has changed (-* +* lines)*", "*Diff of test_several.ptx*"]
    diff += ["- *mul*0f40400000*", "+ *0f40880000*"]
    result.stdout.fnmatch_lines([*diff, "*compares with PTX text*not with a Kernel"])


def test_it_does_no_harm_and_asks_for_syrupy_only_on_use(run):
    result = run("""
        import sys

        def test_other():
            assert not {"numpy", "cuda", "syrupy", "kaio.runtime", "kaio.ir"} & sys.modules.keys()

        def test_snapshot(ptx_snapshot):
            pass
    """)
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(['ptx_snapshot needs the syrupy plugin: pip install "syrupy>=5"'])


def test_a_test_runs_on_the_simulator_and_each_gpu(run, pytester):
    pytest.importorskip("cuda.bindings.driver")
    pytester.makeconftest("""
        from kaio.runtime._backends._cuda import _bindings
        from tests.runtime.fake_driver import FakeDriver

        _bindings.driver = lambda fake=FakeDriver(): fake
    """)
    source = """
import os

def test_all(kaio_device):
    assert kaio.Device() is kaio_device

def test_restored():
    assert "KAIO_DEVICE" not in os.environ

@pytest.mark.parametrize("n, kaio_device", [(1, "sim:sm_75")], indirect=["kaio_device"])
def test_chosen(n, kaio_device):
    assert kaio.Device().info().target == "sm_75"

class TestOverridden:
    @pytest.fixture(params=["sim:sm_86"])
    def kaio_device(self, kaio_device):
        return kaio_device

    def test_chosen(self, kaio_device):
        assert kaio.Device().info().target == "sm_86"

@pytest.mark.parametrize("kaio_device", ["cuda:1"], indirect=True)
def test_late_fault(kaio_device):
    scale[1, 1024](kaio_device.alloc_zeros(1, kaio.f32))
"""
    result = run(KERNEL + source, "-v")
    result.assert_outcomes(passed=7, errors=1)
    passed = [f"*test_all?{name}? PASSED*" for name in ("sim", "cuda:0", "cuda:1")]
    result.stdout.fnmatch_lines([*passed, "*ERROR at teardown of test_late_fault*"])


def test_a_device_that_was_asked_for_must_be_there(run):
    source = "def test_it(kaio_device):\n    assert kaio_device.info().target == 'sm_80'"
    result = run(source, "--kaio-device=sim:sm_80", "--kaio-device=cuda:0")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["kaio_device: there is no GPU 0*"])


def test_the_projects_own_tests_have_it(kaio_device):
    assert kaio.Device() is kaio_device


@needs_syrupy
def test_the_tests_in_the_docs_pass(run, pytester):
    page = (ROOT / "docs" / "guides" / "testing.md").read_text(encoding="utf-8")
    result = run("\n".join(BLOCK.findall(page)), "-p", "syrupy", "--snapshot-update")
    assert result.ret == 0 and result.parseoutcomes()["passed"] >= 6
    written = {path.name for path in pytester.path.rglob("*.ptx")}
    assert written == set(re.findall(r"^__snapshots__/\w+/(.*)", page, re.MULTILINE))
