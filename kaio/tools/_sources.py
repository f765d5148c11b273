"""Finds the source lines that a kernel's instructions come from."""

import ast
import inspect
import io
import linecache
from collections.abc import Collection
from pathlib import Path
from typing import Any

from kaio.ir import Loc
from kaio.runtime._formats._nvrtc import NAMELESS_FILE

#: A file and a line number.
Place = tuple[str, int]
#: The file that the parser gives for an instruction with no line information.
PTX_ITSELF = "<ptx>"
_CONTEXT_LINES = 2


class Sources:
    """The lines of each file, as they were when first asked for."""

    def __init__(self, ptx: str, cuda_text: str | None = None) -> None:
        self._files = {PTX_ITSELF: _split(ptx)}
        self._cuda_text = cuda_text

    def lines(self, file: str) -> list[str]:
        if file not in self._files:
            given = self._cuda_text if Path(file).name == NAMELESS_FILE else None
            self._files[file] = _split(given) if given else linecache.getlines(file)
        return self._files[file]

    def text(self, file: str, number: int) -> str:
        return "".join(self.lines(file)[number - 1 : number]).strip()


def _split(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def _functions(lines: list[str]) -> list[ast.FunctionDef]:
    try:
        tree = ast.parse("".join(lines))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def _span(function: ast.FunctionDef) -> range:
    first = min([function.lineno, *(each.lineno for each in function.decorator_list)])
    return range(first, (function.end_lineno or first) + 1)


def definition_at(file: str, first_line: int) -> Place:
    """Return the `def` line of the function that starts, perhaps with decorators, at a line."""
    starting = (f for f in _functions(linecache.getlines(file)) if _span(f).start == first_line)
    return file, next((function.lineno for function in starting), first_line)


def definition_of(kernel: Any) -> Place | None:
    code = getattr(inspect.unwrap(kernel), "__code__", None)
    return code and definition_at(code.co_filename, code.co_firstlineno)


def place_of(loc: Loc, definition: Place | None) -> Place:
    """Return an instruction's source line. One without any, like a parameter load, gets `def`'s."""
    has_line = loc.file != PTX_ITSELF and loc.line > 0
    return (loc.file, loc.line) if has_line or not definition else definition


def excerpt(lines: list[str], used: Collection[int]) -> list[int]:
    """Return the line numbers to show: whole Python functions, or else a few lines of context."""
    spans, shown = sorted(map(_span, _functions(lines)), key=len), set(used)
    for number in used:
        nearby = range(
            max(number - _CONTEXT_LINES, 1), min(number + _CONTEXT_LINES, len(lines)) + 1
        )
        shown.update(next((span for span in spans if number in span), nearby))
    return sorted(shown)
