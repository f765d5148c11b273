"""Runs NVIDIA's assembler, from its PyPI wheels, as the oracle for emitted PTX."""

import functools
import hashlib
import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# The targets that only one of the two major versions takes.
ONLY_12 = {"sm_70", "sm_72", "sm_101", "sm_101a", "sm_101f"}
ONLY_13 = {"sm_88", "sm_107", "sm_107a", "sm_107f", "sm_110", "sm_110a", "sm_110f"}


@functools.cache
def find(major):
    spec = importlib.util.find_spec("nvidia")
    folder = {12: "cuda_nvcc", 13: "cu13"}[major]
    for root in spec.submodule_search_locations if spec else ():
        if found := shutil.which("ptxas", path=Path(root, folder, "bin")):
            return found
    return None


def for_target(target):
    return find(13 if target in ONLY_13 else 12)


required = pytest.mark.skipif(not (find(12) and find(13)), reason="needs NVIDIA's ptxas wheels")


def run(ptx, *options, program=None, timeout=None):
    """Assemble PTX for its own target, or sm_70 if that is older. Return (succeeded, log)."""
    target = re.search(r"^\.target (\w+)", ptx, re.MULTILINE)[1]
    if re.fullmatch(r"sm_[1-6]\d", target):
        target = "sm_70"
    if not program and re.search(r"^\.version 9", ptx, re.MULTILINE):
        program = find(13)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx, encoding="ascii")
        command = [program or for_target(target), f"-arch={target}", *options, source]
        command += "-o", Path(folder, "kernel.cubin")
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    return done.returncode == 0, done.stdout + done.stderr


def assert_assembles(ptx, cache):
    """With pytest's cache, text that this ptxas took in an earlier run is not assembled again."""
    programs = [(path, Path(path).stat().st_mtime) for path in filter(None, map(find, (12, 13)))]
    name = hashlib.sha256(repr((programs, ptx)).encode()).hexdigest()
    verdict = cache.mkdir("assembled") / name if cache else None
    if not (verdict and verdict.exists()):
        succeeded, log = run(ptx, "-O0")
        assert succeeded, f"ptxas refuses PTX that the validator accepts:\n{log}\n{ptx}"
        if verdict:
            verdict.touch()
