"""pyright and mypy accept users' kernels, calls of ops and the examples, and find real mistakes."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.types import user_code

ROOT = Path(__file__).parents[2]
OPTIONS = {"pyright": ["--pythonpath", sys.executable], "mypy": ["--strict"]}

pytestmark = pytest.mark.sim


def rejected_lines(checker, path, options=None):
    """Return the source lines at which a checker finds errors, and all of its output."""
    pytest.importorskip(checker)
    command = [sys.executable, "-m", checker, *(options or OPTIONS[checker]), path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    places = re.findall(r"^\s*(.+?\.pyi?):(\d+)(?::\d+ -|:) error", done.stdout, re.MULTILINE)
    assert done.returncode == bool(places), done.stdout + done.stderr
    lines = {(ROOT / file).read_text("utf-8").splitlines()[int(n) - 1] for file, n in places}
    return lines, done.stdout


@pytest.mark.parametrize("checker", OPTIONS)
def test_only_the_mistakes_in_a_users_program_are_errors(checker):
    source = Path(user_code.__file__)
    marked = {line for line in source.read_text().splitlines() if line.endswith("# mistake")}
    rejected, output = rejected_lines(checker, source)
    assert rejected == marked, output


@pytest.mark.parametrize("checker", OPTIONS)
@pytest.mark.parametrize("name", ["host_code.py", "kernel_code.py"])
def test_results_have_their_real_types(checker, name):
    rejected, output = rejected_lines(checker, Path(__file__).with_name(name))
    assert not rejected, output


def test_the_language_allows_the_indexing_that_the_checkers_accept():
    a, m, h = (np.ones(shape, np.float32) for shape in [4, (2, 2), (2, 2, 2, 2)])
    c = np.ones((2, 2, 2), np.int32)
    user_code.indexing[1, 1](a, m, c, h, np.ones((2, 2)), 3)
    assert m.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(("library", "array"), [("torch", "Tensor"), ("jax", "Array")])
def test_an_op_returns_the_frameworks_own_type(tmp_path, library, array):
    pytest.importorskip(library)
    source = tmp_path / "framework.py"
    source.write_text(
        f"import kaio, typing, {library}\n"
        f"def norm(x: {library}.{array}) -> None:\n"
        f"    typing.assert_type(kaio.ops.rms_norm(x, x), {library}.{array})\n"
    )
    rejected, output = rejected_lines("pyright", source)
    assert not rejected, output


@pytest.mark.parametrize("checker", OPTIONS)
def test_the_examples_pass(checker):
    # The examples don't annotate every function, which mypy's strict mode would demand.
    options = {"mypy": ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]}
    rejected, output = rejected_lines(checker, "examples", options.get(checker))
    assert not rejected, output
