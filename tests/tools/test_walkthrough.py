"""Follows the debugging guide as a user would, and checks the output that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"^```(\w*)\n(.*?)^```$",
    (ROOT / "docs/guides/debugging.md").read_text("utf-8"),
    re.MULTILINE | re.DOTALL,
)


def blocks(language):
    return [text for kind, text in BLOCKS if kind == language]


def patched(source, diff):
    old, new = ("".join(x[1:] for x in diff.splitlines(True) if x[0] != drop) for drop in "+-")
    assert old in source
    return source.replace(old, new)


@pytest.mark.sim
def test_from_a_race_and_a_conflict_to_a_tested_kernel(tmp_path):
    pytest.importorskip("syrupy")

    def run(*arguments):
        (tmp_path / "transpose.py").write_text(source)
        settings = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        options = {"cwd": tmp_path, "env": os.environ | settings, "text": True}
        done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, **options)
        return done.returncode, (done.stdout + done.stderr).replace(f"{tmp_path}{os.sep}", "")

    (source, tests), (barrier, padding), (race, table) = map(blocks, ("py", "diff", ""))
    status, output = run("transpose.py")
    assert (status, output[-len(race) :]) == (1, race)
    source = patched(source, barrier)
    assert run("transpose.py") == (0, table)

    (tmp_path / "test_transpose.py").write_text(tests)
    pytest_ = "-m", "pytest", "-p", "syrupy", "-p", "kaio.tools._pytest_plugin", "--kaio-device=sim"
    assert "1 failed, 2 passed" in run(*pytest_, "--snapshot-update")[1]
    source = patched(source, padding)
    assert re.search(r"(?s)\+ .*132, %tile.*1 failed, 2 passed", run(*pytest_, "-vv")[1])
    assert run(*pytest_, "--snapshot-update")[0] == 0
    assert (tmp_path / "__snapshots__/test_transpose/test_code.ptx").exists()
