"""Colours output, but only for a terminal."""

import os
import sys
from typing import Any, Literal, TextIO

_CODES = {"red": 31, "green": 32, "yellow": 33}


def _takes_colour(stream: TextIO | None) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # Windows' old console shows the codes as text, and sets none of these.
    if sys.platform == "win32" and not os.environ.keys() & {"WT_SESSION", "TERM", "TERM_PROGRAM"}:
        return False
    return stream is not None and stream.isatty()


def paint(text: str, colour: Literal["red", "green", "yellow"], stream: TextIO | None) -> str:
    return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if _takes_colour(stream) else text


def print_code(text: str) -> None:
    """Print PTX or SASS, which are alike enough for one lexer."""
    if _takes_colour(sys.stdout):
        from pygments import highlight
        from pygments.formatters import TerminalFormatter

        text = highlight(text, _lexer(), TerminalFormatter())
    print(text, end="")


def _lexer() -> Any:
    """Return Pygments' PTX lexer, with rules for the tokens that it rejects or splits up."""
    from pygments import token
    from pygments.lexer import inherit
    from pygments.lexers.ptx import PtxLexer

    rules = [
        (r"/\*.*?\*/", token.Comment),
        (r"\b0[fFdD][0-9a-fA-F]+", token.Number),
        (r"(?<=\w)\.(?:[subf]|bf)\d+(?:x\d)?\b", token.Keyword.Type),
        (r"(?<=\w)\.[a-zA-Z]\w*(?:::\w+)*", token.Keyword.Pseudo),
        (r"(?:(?<=^    )|(?<=\*/ .{6} ))[a-zA-Z]\w*(?![\w$]*:)", token.Keyword),
        (r"@!?[%\w$]+ ", token.Name, "opcode"),
        (r"[a-zA-Z_%$][\w$]*(?![\w$:])", token.Name),
        inherit,
        (r".", token.Punctuation),
    ]
    return type(
        "Lexer",
        (PtxLexer,),
        {"tokens": {"root": rules, "opcode": [(r"\w*", token.Keyword, "#pop")]}},
    )()
