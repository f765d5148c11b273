"""Chooses the device that the tests run on, and has ptxas assemble all the PTX that they emit."""

import functools
import gc
import importlib
import itertools
import os
import sys

import pytest

import kaio
import kaio.emit
from tests import ptxas

#: The quick subset is the first case of each test in these folders, but for the slow files.
QUICK = "dsl/", "emit/", "ir/", "jit/", "mistakes/", "parse/", "runtime/", "sim/", "tuning/"
QUICK += "ops/test_docstrings", "ops/test_repeated_calls", "operators/test_lent", "test_layout"
SLOW = "test_agreement", "test_autotune_cache", "test_cuda_source", "test_formats", "test_in_cuda"
SLOW += "test_pickling", "test_random_races", "test_structure"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        test = item.nodeid.removeprefix("tests/").partition("[")[0]
        # syrupy would take the snapshots of the cases that are left out for unused ones.
        is_wanted = test not in seen or "snapshot" in item.fixturenames
        if is_wanted and test.startswith(QUICK) and item.path.stem not in SLOW:
            item.add_marker("quick")
        seen.add(test)


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.has_plugin("kaio"):  # there is no entry point unless kaio is installed
        pluginmanager.register(importlib.import_module("kaio.tools._pytest_plugin"), "kaio")
    parser.addoption(
        "--device", default="sim", help="where behaviour tests run: sim (default) or cuda:N"
    )


def pytest_configure(config):
    os.environ["KAIO_DEVICE"] = config.getoption("--device")
    gc.set_threshold(50_000)  # tracing and parsing make many objects that live on


def pytest_report_header(config):
    assembler = "on" if ptxas.find(12) else "off, its wheels are not installed"
    return f"device: {config.getoption('--device')}; ptxas checks: {assembler}"


@pytest.fixture(autouse=True)
def _choose_device(request, monkeypatch):
    if request.node.get_closest_marker("sim"):
        monkeypatch.setenv("KAIO_DEVICE", "sim")
    elif request.node.get_closest_marker("gpu") and os.environ["KAIO_DEVICE"].startswith("sim"):
        pytest.skip("needs --device cuda:N")


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """Compiled kernels pile up, and every collection would take seconds to go through them."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def device(_choose_device):
    return kaio.Device()


@pytest.fixture
def place(device):
    """Where torch keeps the tensors."""
    return "cpu" if str(device).startswith("sim") else str(device)


@pytest.fixture
def early_wrapper(monkeypatch):
    """Make a launch wrapper at a kernel's first launch, so that the test's second one runs it."""
    monkeypatch.setattr("kaio.runtime._launch._executable.Executable.has_run", True)


@pytest.fixture
def hopper(device):
    if device.info().target != "sm_90a":
        pytest.skip("needs sm_90a")
    return device


if "syrupy" not in sys.modules:

    @pytest.fixture
    def snapshot():
        pytest.skip("needs syrupy")

    @pytest.fixture
    def ptx_snapshot():
        pytest.skip("needs syrupy")


_emit_ptx = kaio.emit.emit_ptx
_unassembled = {}
_assembled = set()
_cache_numbers = itertools.count()


@functools.wraps(_emit_ptx)
def _recording_emit_ptx(module, **options):
    """Note the text for ptxas, and return it unchanged."""
    text = _emit_ptx(module, **options)
    if hash(text) not in _assembled:
        _unassembled[text] = module
    return text


# The rest of kaio is imported later, so it finds this under the usual name.
assert "kaio.runtime" not in sys.modules
kaio.emit.emit_ptx = _recording_emit_ptx


@pytest.fixture(autouse=True)
def _assemble_what_was_emitted(pytestconfig):
    yield
    while _unassembled:
        text, module = _unassembled.popitem()
        _assembled.add(hash(text))
        try:
            module.validate()
        except kaio.ValidationError:
            continue
        if ptxas.for_target(module.target):
            ptxas.assert_assembles(text, getattr(pytestconfig, "cache", None))


@pytest.fixture(autouse=True)
def cache_dir(monkeypatch, tmp_path_factory):
    """An empty place for tuning results, so that no test reads or fills the user's."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{next(_cache_numbers)}"
    monkeypatch.setenv("KAIO_CACHE_DIR", str(folder))
    monkeypatch.delenv("KAIO_PROGRESS", raising=False)
    return folder
