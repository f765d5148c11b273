"""On a GPU, compute-sanitizer finds the mistakes that it has a check for, and not their twins."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.mistakes import catalogue

pytestmark = pytest.mark.gpu
CHECKED = {name: mistake.tool for name, mistake in catalogue().items() if mistake.tool}
_SUMMARY = r"(?:ERROR|RACECHECK) SUMMARY: (\d+)"
_FINDINGS = {
    "memcheck": "Invalid __",
    "initcheck": "Uninitialized __",
    "racecheck": "Race reported|Potential invalid __shared__",
    "synccheck": "Barrier error|Warp error",
}


def sanitize(tool, name, version):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    command += ["--padding", "256"] * (tool == "memcheck")  # or an overrun lands in a neighbour
    command += [sys.executable, "-m", "tests.mistakes", name, version]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer can't attach to this GPU")
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(("name", "tool"), CHECKED.items())
def test_compute_sanitizer_agrees(name, tool):
    _, log = sanitize(tool, name, "wrong")
    assert re.search(_FINDINGS[tool], log), log
    status, log = sanitize(tool, name, "fixed")
    assert (status, re.findall(_SUMMARY, log)) == (0, ["0"]), log
