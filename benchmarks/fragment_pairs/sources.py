"""Reads a side's file: to count its lines of kernel code, or to make kernels that are new."""

import ast
import importlib.util
import itertools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_numbers = itertools.count(1)


class Lines(NamedTuple):
    total: int
    #: Without the signatures, since ruff gives each parameter of a long one its own line.
    bodies: int


def text_of(module: str) -> str:
    return Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")


def count_lines(module: str) -> Lines:
    """Count every function but `prepare`, less decorators, docstrings, comments and blank lines."""
    text = text_of(module)
    is_code = [line.strip()[:1] not in ("", "#") for line in text.splitlines()]
    signatures = bodies = 0
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef) and node.name != "prepare":
            first = node.body[ast.get_docstring(node) is not None]
            signatures += sum(is_code[node.lineno - 1 : node.body[0].lineno - 1])
            bodies += sum(is_code[first.lineno - 1 : node.end_lineno])
    return Lines(signatures + bodies, bodies)


def new_prepare(module: str, folder: str) -> Callable[..., Any]:
    """Return `prepare` of a copy of the file, for which no cache can answer.

    kaio's caches tell files apart, and Triton's the lines on which functions start.
    """
    number = next(_numbers)
    path = Path(folder, f"copy_{number}.py")
    path.write_text("\n" * number + text_of(module), encoding="utf-8")
    return runpy.run_path(str(path), run_name=path.stem)["prepare"]
