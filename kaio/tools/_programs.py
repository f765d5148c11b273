"""Finds and runs NVIDIA's programs, from its wheels, a CUDA toolkit or PATH."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

INSTALL = 'pip install "kaio-ptx[inspect]"'


class Program(NamedTuple):
    path: str
    version: tuple[int, ...]

    @property
    def release(self) -> str:
        return ".".join(map(str, self.version))

    def __str__(self) -> str:
        return f"{Path(self.path).stem} {self.release}"

    def run(self, *arguments: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.path, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )


def _folders() -> Iterator[Path]:
    spec = importlib.util.find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or ():
        yield from sorted(Path(root).glob("*/bin"))
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield Path(home, "bin")
    yield from map(Path, filter(None, os.get_exec_path()))
    yield Path("/usr/local/cuda/bin")


def find(name: str) -> list[Program]:
    """Return each working copy of a program, the newest first."""
    paths = filter(None, (shutil.which(name, path=folder) for folder in _folders()))
    programs = map(_identify, dict.fromkeys(map(os.path.realpath, paths)))
    return sorted(filter(None, programs), key=lambda program: program.version, reverse=True)


@functools.cache
def _identify(path: str) -> Program | None:
    try:
        banner = Program(path, ()).run("--version").stdout
    except OSError:  # such as a program for another processor
        return None
    found = re.search(r"release (\d+)\.(\d+)", banner)
    return Program(path, (int(found[1]), int(found[2]))) if found else None
