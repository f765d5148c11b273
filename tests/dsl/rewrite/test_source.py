"""Kernels wherever Python code can come from: files, edited files, notebooks, strings."""

import compileall
import importlib
import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import kaio

PRELUDE = "import math\nimport numpy as np\nimport kaio\nfrom kaio import Array, f32, i32\n"
ROOT = Path(kaio.__file__).parent.parent


def run(kernel, *values, dtype=np.int32):
    x = np.array(values, dtype)
    kernel[1, 1](x)
    return x.tolist()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a module, and forget it after the test."""
    folder = tmp_path / "é"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    names = set()

    def write(name, text):
        names.add(name)
        path = folder / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(text), encoding="utf-8")
        importlib.invalidate_caches()
        return path

    yield write
    for name in names:
        sys.modules.pop(name, None)


BRANCHING = """
    @kaio.kernel
    def k(x: Array[i32]):
        if x[0] > 0:
            x[0] = 4
"""
HELPER = """
    def pick(v):
        return 4 if v > 0 else 0
"""


def test_a_kernel_edited_after_import_compiles_as_it_was(write):
    write("edited", BRANCHING)
    module = importlib.import_module("edited")
    write("edited", "\n\n" + BRANCHING.replace("4", "5"))
    linecache.checkcache()
    assert run(module.k, 1) == [4]
    assert run(importlib.reload(module).k, 1) == [5]


@pytest.mark.parametrize(
    "edit", [("4", "5"), (">", "<"), ("def", "\n    def"), ("else 0", "else (")]
)
def test_a_helper_edited_after_import_is_refused(write, edit):
    write("library", HELPER)
    library = importlib.import_module("library")
    write("library", HELPER.replace(*edit))

    @kaio.kernel
    def kernel(x):
        x[0] = library.pick(x[0])

    with pytest.raises(kaio.CompileError, match=r"library\.py has changed since it was imported"):
        run(kernel, 1)


def test_a_reloaded_helper_is_seen(write):
    write("reloaded", HELPER)
    library = importlib.import_module("reloaded")

    @kaio.kernel
    def kernel(x):
        x[0] = library.pick(x[0])

    assert run(kernel, 1) == [4]
    write("reloaded", HELPER.replace("4", "55"))
    importlib.reload(library)
    assert run(kernel, 1) == [55]


def test_awkward_layouts(write):
    write(
        "awkward",
        '''
        from collections import OrderedDict
        from math import floor

        first, second = (lambda v: 1 if v else 2), (lambda v: 3 if v else 4)

        def factory(a):
            if True:
                @kaio.kernel(
                    block=1,
                )
                def k(x: Array[i32],
                      n: int = 10): x[0] = first(x[0]) + second(x[0]) * n + a; x[1] = helper(x[1])
            return k

        def helper(v):
            """A string whose lines
        start at the margin."""
        # and a comment that does
            names = OrderedDict.fromkeys("ab")
            if v > 0 and \\
        v < 9:
                class Local:
                    def get(self):
                        return 7 if v > 1 else 8
                return floor(2.5) + len(names) + Local().get()
            return 0
            pass
        ''',
    )
    assert run(importlib.import_module("awkward").factory(100), 0, 2) == [142, 11]


def test_a_module_with_only_bytecode_imports_and_runs_straight_code(write):
    path = write("frozen", BRANCHING + "    @kaio.kernel\n    def plain(x):\n        x[0] += 1\n")
    compileall.compile_file(path, legacy=True, quiet=1)
    path.unlink()
    module = importlib.import_module("frozen")
    assert run(module.plain, 1) == [2]
    with pytest.raises(kaio.CompileError, match="keeps no source"):
        run(module.k, 1)


def absolute(v):
    return -v if v < 0 else v


def executed(text):
    namespace = {"absolute": absolute}
    exec(PRELUDE + textwrap.dedent(text), namespace)
    return namespace


def test_straight_code_without_source_means_the_same():
    namespace = executed("""
        import types
        settings = types.SimpleNamespace(offset=1)

        @kaio.kernel
        def k(x: Array[f32]):
            x[3] = x[0] * x[0] - x[1]
            x[4] = x[1] - x[0] * x[0]
            held = x[0] * x[0]
            x[5] = held - x[1]
            for k in range(2):
                x[k] = max(math.sqrt(absolute(x[2])), k) + len(x) + int(x[2]) + settings.offset
    """)
    values = 1 + 2**-12, 1 + 2**-11, -4, 9, 9, 9
    # No product is fused, so each is rounded and the differences are 0.
    assert run(namespace["k"], *values, dtype=np.float32) == [5, 5, -4, 0, 0, 0]
    namespace["settings"].offset = 2
    assert run(namespace["k"], *values, dtype=np.float32)[0] == 6


def test_a_branch_without_source_gives_the_way_out():
    with pytest.raises(kaio.CompileError, match=r"(?s)<string>:8: .*Define it in a file"):
        run(executed(BRANCHING)["k"], 1)


def python(*arguments, text=None):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], input=text, capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


LAUNCH = "x = np.int32([1]); k[1, 1](x); print('result', x[0])\n"


def test_standard_input():
    kernel = "@kaio.kernel\ndef k(x: Array[i32]):\n    x[0] += 3\n"
    assert python("-", text=PRELUDE + kernel + LAUNCH) == "result 4\n"


def test_ipython_cells_can_be_run_again_with_changes():
    pytest.importorskip("IPython")
    kernel = (
        "@kaio.kernel\ndef k(x):\n    if x[0] > 0:\n        x[0] = pick(int(math.sqrt(x[0])))\n"
    )
    helper = textwrap.dedent(HELPER)
    cells = [
        PRELUDE + helper + kernel + LAUNCH,
        helper.replace("4", "5"),
        "%time pass\n" + kernel,
        LAUNCH,
    ]
    script = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        "from traitlets.config import Config\n"
        "shell = InteractiveShell.instance(config=Config(HistoryManager={'enabled': False}))\n"
        f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    )
    results = [line for line in python("-c", script).splitlines() if line.startswith("result")]
    assert results == ["result 4", "result 5"]


@pytest.mark.parametrize("edited", ["v < 20", "10 < v", "not v < 10"])
def test_an_edited_assert_is_noticed_under_pytests_rewriting(write, edited):
    source = "def check(v):\n    assert v < 10\n    return 1 if v else 2\n"
    write("test_rewritten", source)
    module = importlib.import_module("test_rewritten")
    assert "@pytest_ar" in vars(module)
    write("test_rewritten", source.replace("v < 10", edited) + "\n")

    @kaio.kernel
    def kernel(x):
        x[0] = module.check(x[0])

    with pytest.raises(kaio.CompileError, match="has changed since it was imported"):
        run(kernel, 1)


def test_asserts_that_pytest_has_rewritten():
    limit = 10

    @kaio.kernel
    def kernel(x):
        assert x.ndim == 1 and not isinstance(limit, str), "static"
        for k in range(len(x)):
            assert 0 <= x[k] < limit or x[k] in (20, 30), f"{x[k]} is too large"
            assert abs(-x[k]) + max(1, 2) * 2 != -1
            step, last = 1, limit
            assert all(n > 0 for n in (step, last)) and step < last
            x[k] += step

    assert run(kernel, 1, 20) == [2, 21]
    with pytest.raises(kaio.KernelError, match="assertion failed: 11 is too large"):
        run(kernel, 1, 11)


def test_helpers_of_an_installed_package(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed.py").write_text(
        "STEP = 1\ndef _step(): return STEP\ndef step(): return _step()\n" + textwrap.dedent(HELPER)
    )
    monkeypatch.syspath_prepend(folder)
    installed = importlib.import_module("installed")
    del sys.modules["installed"]

    @kaio.kernel
    def kernel(x):
        x[0] = installed.pick(x[0]) + installed.step()

    assert run(kernel, 1) == [5]
    installed.STEP = 3
    assert run(kernel, 1) == [7]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameters_and_aliases(write):
    text = """
        class Box[T]:
            def __init__(self, v: T):
                self.v = v if v > 0 else 0

        @kaio.kernel
        def k(x):
            type Whole = int
            def twice[U](v: U) -> U:
                return 2 * v
            x[0], x[1] = twice(Box[Whole](x[0]).v), Box(x[1]).v
    """
    write("generic", text)
    assert run(importlib.import_module("generic").k, 4, -4) == [8, 0]
