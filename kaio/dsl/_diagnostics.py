"""Turns whatever stopped a trace into a CompileError at the user's line."""

import itertools
import linecache
import os
from types import CodeType, FunctionType, TracebackType
from typing import NamedTuple

from kaio._errors import CompileError, KaioError
from kaio.dsl._core._refusal import DoesNotFit, Refusal
from kaio.dsl._flow._frame import run
from kaio.dsl._rewrite._statements import ORIGIN
from kaio.dsl._rewrite._user_code import is_untraced

_PACKAGE = __file__.removesuffix(f"dsl{os.sep}_diagnostics.py")
_SHOWN_CALLS = 8


class _Place(NamedTuple):
    file: str
    line: int
    text: str
    #: Byte offsets in the line.
    columns: tuple[int, int] | None = None


def _places(traceback: TracebackType | None) -> list[_Place]:
    """Return where each call of the user's stood, outermost first."""
    places: list[_Place] = []
    lines: dict[str, list[str]] = {}
    starting = False
    while traceback is not None:
        frame, code = traceback.tb_frame, traceback.tb_frame.f_code
        following = traceback.tb_next
        if not is_untraced(frame.f_globals.get("__name__")):
            if following and following.tb_frame.f_code is run.__code__:
                origin = frame.f_locals[ORIGIN]
                lines[origin.file], starting = origin.lines, True
            else:
                if places and not starting and _is_part_of_a_function(code):
                    places.pop()
                places.append(_place(traceback, lines.get(code.co_filename)))
                starting = False
        traceback = following
    return places


def _is_part_of_a_function(code: CodeType) -> bool:
    """Whether this is a comprehension, or one of the closures that a function was split into."""
    if code.co_name == "<lambda>":
        return "_kaio_" in code.co_qualname
    return code.co_name.startswith(("<", "_kaio_"))


def _place(traceback: TracebackType, lines: list[str] | None) -> _Place:
    code, line = traceback.tb_frame.f_code, traceback.tb_lineno
    if lines and line <= len(lines):
        text = lines[line - 1].rstrip()
    else:
        text = linecache.getline(code.co_filename, line).rstrip()
    positions = itertools.islice(code.co_positions(), traceback.tb_lasti // 2, None)
    first, last, start, end = next(positions, (None, None, None, None))
    if start is None or end is None or first != line:
        return _Place(code.co_filename, line, text)
    return _Place(
        code.co_filename, line, text, (start, end if last == first else len(text.encode()))
    )


def _excerpt(place: _Place) -> list[str]:
    shown = place.text.lstrip()
    if not shown:
        return []
    if place.columns is None:
        return [f"    {shown}"]
    indent = len(place.text) - len(shown)
    start, end = (
        len(place.text.encode()[:at].decode(errors="ignore")) - indent for at in place.columns
    )
    return [f"    {shown}", "    " + " " * start + "^" * max(end - start, 1)]


def _message(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return (
            "the kernel nests too deeply for Python's stack\n"
            "Write recursion as a loop, and split a very long expression."
        )
    if isinstance(error, NameError) and "free variable" in str(error):
        return f"{error.name} is used before it is set"
    if isinstance(error, Refusal | KaioError):
        return str(error)
    text = (
        str(error).replace("'Value' object", "a scalar").replace("'ArrayValue' object", "an array")
    )
    return f"{type(error).__name__}: {text}".replace("'Value'", "'scalar'")


def compile_error(error: BaseException, kernel: FunctionType) -> CompileError:
    traceback = error.__traceback__
    places = _places(traceback)
    if isinstance(error, Refusal) and error.__cause__ is not None:
        places[-1:] = _places(error.__cause__.__traceback__) or places[-1:]
    loc = error.loc if isinstance(error, Refusal) else None
    places = [] if loc else places
    while loc:
        places.insert(0, _Place(loc.file, loc.line, loc.text))
        loc = loc.caller
    if not places:
        code = kernel.__code__
        text = linecache.getline(code.co_filename, code.co_firstlineno).rstrip()
        places = [_Place(code.co_filename, code.co_firstlineno, text)]
    *callers, place = places
    callers = [each for each in callers if not each.file.startswith(_PACKAGE)]
    headline, *advice = _message(error).split("\n")
    lines = [f"{place.file}:{place.line}: {headline}", *_excerpt(place)]
    chain = [caller for caller, _ in itertools.groupby(reversed(callers))]
    for position, caller in enumerate(chain):
        if position < _SHOWN_CALLS - 1 or position == len(chain) - 1:
            lines += [f"  called from {caller.file}:{caller.line}", *_excerpt(caller)[:1]]
        elif position == _SHOWN_CALLS - 1:
            lines.append("  ...")
    failure = CompileError("\n".join([*lines, *getattr(error, "__notes__", ()), *advice]))
    failure._does_not_fit = isinstance(error, DoesNotFit)
    return failure
